"""The files that are generated, and what each must hold."""

import json
from pathlib import Path

from . import openapi, typescript

ROOT = Path(__file__).resolve().parents[2]


def generated() -> dict[Path, str]:
    description = json.dumps(openapi.document(), indent=2) + "\n"
    return {
        ROOT / "jupyter_kernel_recovery/server/openapi.json": description,
        ROOT / "labextension/src/protocol.ts": typescript.module(),
    }

"""What a cell showed, in a form that can be compared between processes."""

import hashlib
import json
import re

from jupyter_kernel_recovery.headless.result import Result

#: The text of each part of a cell's output, under a name such as "stdout" or "display 2 image/png".
Shown = dict[str, str]

_BINARY = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")
#: What no two processes have in common. Anything else that varies is learnt from clean runs.
_ACCIDENTS = [
    (re.compile(pattern, re.MULTILINE), replacement)
    for pattern, replacement in (
        (r"\b0x[0-9a-fA-F]{7,16}\b", "<address>"),
        (r"ipykernel_\d+", "ipykernel_<pid>"),
        (r"^(CPU times|Wall time): .*", r"\1: <time>"),
        (r"^.* per loop \(mean ± std\. dev\. of .*", "<time> per loop"),
        (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "<id>"),
        (r'(?<="model_id": ")[0-9a-f]{32}', "<id>"),
        # Ids of HTML elements: a pandas Styler's, and an estimator diagram's.
        (r"\bT_[0-9a-f]{5}", "T_<id>"),
        (r"\b(sk-(container|estimator)-id)-\d+", r"\1-<id>"),
    )
]


def shown(result: Result, run_folder: str) -> Shown:
    parts = {"stdout": result.stdout, "stderr": result.stderr}
    if error := result.error:
        parts = {"error": f"{error.ename}: {error.evalue}", **parts, "traceback": error.traceback}
    displays = 0
    for output in result.outputs:
        displays += output.kind != "execute_result"
        name = "result" if output.kind == "execute_result" else f"display {displays}"
        for mime, value in output.content["data"].items():
            parts[f"{name} {mime}"] = _text(mime, value)
    parts["execution count"] = str(result.execution_count)
    return {name: text.replace(run_folder, "<run>") for name, text in parts.items() if text}


def lines(text: str) -> list[str]:
    for pattern, replacement in _ACCIDENTS:
        text = pattern.sub(replacement, text)
    return text.split("\n") if text else []


def _text(mime: str, value: object) -> str:
    if not isinstance(value, str):
        return json.dumps(value, indent=0, sort_keys=True)
    return f"sha256 {hashlib.sha256(value.encode()).hexdigest()[:16]}" if mime in _BINARY else value

"""What torch keeps globally, or for the thread that runs the cells."""

from __future__ import annotations

from typing import Any

from .setting import Partly, Setting, accessors, attributes

_GPU = {"the GPU's random state": "a snapshot cannot read the GPU; it starts from its seed again"}


def _read_random(torch: Any) -> Partly:
    state = bytes(torch.get_rng_state().tolist())
    return Partly((torch.initial_seed(), state), _GPU if torch.cuda.is_initialized() else {})


def _write_random(torch: Any, state: tuple[int, bytes]) -> None:
    torch.manual_seed(state[0])
    torch.set_rng_state(torch.tensor(list(state[1]), dtype=torch.uint8, device="cpu"))


def _read_device(torch: Any) -> str | None:
    """To ask for it would start the GPU."""
    context = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
    return str(context.device) if context else None


SETTINGS = (
    accessors(
        "torch's modes",
        "torch",
        {
            "set_default_dtype": "get_default_dtype",
            "set_grad_enabled": "is_grad_enabled",
            "set_num_threads": "get_num_threads",
            "set_deterministic_debug_mode": "get_deterministic_debug_mode",
            "set_float32_matmul_precision": "get_float32_matmul_precision",
            "set_anomaly_enabled": "is_anomaly_enabled",
            "set_warn_always": "is_warn_always_enabled",
        },
        (
            *("torch.set_default_tensor_type", "torch.use_deterministic_algorithms"),
            *("torch.autograd.set_grad_enabled", "torch.autograd.set_detect_anomaly"),
        ),
    ),
    attributes(
        "torch's backends",
        "torch.backends",
        "cudnn.enabled cudnn.benchmark cudnn.deterministic mkldnn.enabled",
        (),
    ),
    attributes(
        "torch's print options",
        "torch._tensor_str",
        " ".join(
            f"PRINT_OPTS.{n}"
            for n in ("precision", "threshold", "edgeitems", "linewidth", "sci_mode")
        ),
        ("torch.set_printoptions",),
    ),
    # Or a new hook would take the number, and so the place, of a restored one.
    attributes(
        "torch's count of hooks", "torch.utils.hooks", "RemovableHandle.next_id", (), drifts=True
    ),
    Setting(
        "torch's random state",
        "torch",
        _read_random,
        _write_random,
        ("torch*.manual_seed*", "torch*.seed", "torch*.set_rng_state"),
        drifts=True,
    ),
    Setting(
        "torch's default device",
        "torch",
        _read_device,
        lambda torch, device: torch.set_default_device(device),
        ("torch.set_default_device",),
    ),
)

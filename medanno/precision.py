"""Full float32, for what is cached, ranked or compared with a threshold."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

from medanno.errors import require


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Switches autocast and TF32 off for the block, whatever the Trainer or the user's script has switched on."""
    cudnn: Any = torch.backends.cudnn
    mkldnn: Any = torch.backends.mkldnn
    switches: list[Any] = [torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn]
    with ExitStack() as undo, torch.autocast(device.type, enabled=False):
        reduced = [switch for switch in switches if switch.fp32_precision not in ("ieee", "none")]
        for switch in switches:
            undo.callback(_restore, switch, switch.fp32_precision)
        with suppress(RuntimeError):  # The older switch refuses to be read once it disagrees with the newer ones.
            if (before := torch.get_float32_matmul_precision()) != "highest":
                undo.callback(torch.set_float32_matmul_precision, before)
                torch.set_float32_matmul_precision("highest")
        for switch in reduced:
            switch.fp32_precision = "ieee"
        yield


def _restore(switch: Any, precision: str) -> None:
    """Tries "none" first, so that a switch that followed `torch.backends.fp32_precision` goes on following it."""
    for attempt in ("none", precision):
        if switch.fp32_precision != precision:
            switch.fp32_precision = attempt


def require_float64(device: torch.device) -> None:
    require(
        device.type != "mps",
        "Apple's GPU lacks the float64 in which ranks and thresholds are settled. "
        'Set accelerator="cpu" in the Trainer, or device="cpu" in medanno.load.',
    )


def require_precision(precision: str) -> None:
    require(
        precision in ("32", "32-true", "16-mixed", "bf16-mixed"),
        f"--trainer.precision {precision} would change stored weights and banks. Use bf16-mixed or 32.",
    )

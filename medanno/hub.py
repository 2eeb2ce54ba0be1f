"""How pretrained models are named and loaded: weights and configs come from the hub, and code never does."""

import re
from pathlib import Path
from typing import Any

from medanno.errors import require, some_of

NO_HUB_CODE: dict[str, Any] = {
    "trust_remote_code": False,
    "use_kernels": False,  # Or on CUDA, each switch between train and eval would fetch kernels.
    "attn_implementation": None,  # A model's config can name a kernel's repository here.
}
"""For `from_pretrained` of a transformers network."""

UNUSED_WEIGHTS = re.compile(r"(^|\.)(pooler\.|mask_token$|num_batches_tracked$)")
"""What publishers leave out of their files, and no result of medanno's depends on."""


def load_network(model_class: Any, name: str, **options: Any) -> tuple[Any, set[str]]:
    """A transformers network, and the unused weights that its files lack. Raises if they lack any other.

    transformers itself would leave those random.
    """
    network, report = model_class.from_pretrained(name, output_loading_info=True, **NO_HUB_CODE, **options)
    missing = sorted(key for key in report["missing_keys"] if not UNUSED_WEIGHTS.search(key))
    others = f" They hold {some_of(sorted(found), 2)} instead." if (found := report["unexpected_keys"]) else ""
    require(
        not missing,
        f"{name}: its files lack {len(missing)} weight(s) of a {type(network).__name__}: {some_of(missing, 2)}."
        f"{others} Save the plain model with `save_pretrained`, without torch.compile or another wrapper around it.",
    )
    return network, set(report["missing_keys"])


def split_weights_file(name: str) -> tuple[str, Path | None]:
    """The two parts of `resnet50@weights.pt`. Any other name has no file."""
    network, mark, file = name.partition("@")
    is_pair = mark and "/" not in network and not Path(name).exists()
    return (network, Path(file).expanduser()) if is_pair else (name, None)

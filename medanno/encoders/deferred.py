"""A checkpoint's frozen encoder that is neither built nor hashed again while the cache has all its vectors."""

from pathlib import Path
from typing import Any, Self

from torch import Tensor, nn
from torch.random import fork_rng

from medanno.cache.memos import file_signature, memoised
from medanno.encoders.backbones import rebuild_backbone
from medanno.encoders.image import ImageEncoder
from medanno.encoders.preprocessing import Preprocessing


class DeferredEncoder(ImageEncoder):
    """An encoder whose key and width are known. Whatever needs its network builds that first."""

    def __init__(self, record: dict[str, Any], key: str, width: int) -> None:
        nn.Module.__init__(self)
        self.name, self.features, self.trained_on = record["name"], record["features"], record["trained_on"]
        self.preprocessing, self.key, self.frozen = Preprocessing(**record["preprocessing"]), key, True
        self._record, self._width, self._hashed = record, width, (None, key)
        self.bound_key = None

    @property
    def width(self) -> int:
        return self._width

    @property
    def is_users(self) -> bool:
        return False

    def forward(self, pixels: Tensor) -> Tensor:
        self._build()
        return super().forward(pixels)

    def named_modules(self, *args: Any, **kwargs: Any) -> Any:
        self._build()
        return super().named_modules(*args, **kwargs)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        self._build()
        return super().state_dict(*args, **kwargs)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        self._build()
        return super().to(*args, **kwargs)

    def unfreeze(self, *args: Any, **kwargs: Any) -> None:
        self._build()
        super().unfreeze(*args, **kwargs)

    def record(self) -> dict[str, Any]:
        return self._record or super().record()

    def update_key(self) -> None:
        if not self._record:
            super().update_key()

    def _build(self) -> None:
        if record := self._record:
            self._record = {}
            with fork_rng(devices=[]):  # Its initial weights must not shift a run's seed.
                self.backbone = rebuild_backbone(record["architecture"])
            self.backbone.load_state_dict(record["weights"])
            self.requires_grad_(False).eval()
            self._hashed = self.checksums(), self.key


def open_encoder(record: dict[str, Any], checkpoint: Path, place: str, network: Any = None) -> ImageEncoder:
    """The encoder at that `place` in the checkpoint's file. Only its first opening builds it at once."""
    built = []

    def facts() -> tuple[str, int]:
        built.append(encoder := ImageEncoder.from_record(record))
        return encoder.key, encoder.width

    is_own = record["architecture"]["library"] == "module"
    if is_own or not (checkpoint.is_file() and (unchanged := file_signature([checkpoint]))):
        return ImageEncoder.from_record(record, network)
    key, width = memoised("encoders", [unchanged, place], facts)
    return built[0] if built else DeferredEncoder(record, key, width)

"""GPT-2 and GPT-Neo as language models of captions, which never see the image (section 3.2.1)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from medanno.batches import Batch
from medanno.errors import require
from medanno.models.captions.generator import IGNORED, token_losses
from medanno.models.captions.pretrained_generator import PretrainedGenerator
from medanno.models.images import ImageBatch, Images
from medanno.predictions import CaptionPrediction


class Block(NamedTuple):
    """A run of tokens to train on."""

    id: str
    tokens: list[int]


def token_blocks(captions: Sequence[Sequence[int]], separator: int, size: int) -> list[list[int]]:
    """Table 6, II: all captions in one stream, which is cut into blocks."""
    stream = [token for caption in captions for token in (separator, *caption)] + [separator]
    return [block for start in range(0, len(stream), size) if len(block := stream[start : start + size]) > 1]


@dataclass(eq=False, repr=False)
class LanguageModel(PretrainedGenerator):
    """A language model of captions that never sees the image.

    Beam search is deterministic, so every image gets the same caption, as the paper observed.
    """

    packing: bool = True
    """Pack the captions into blocks, as the paper does, or pad each one. --data.batch_size counts blocks.
    The captions of your own loaders are always padded."""
    block_size: int = 52
    """The tokens of a block, or the most of a padded caption."""
    patience: int | None = None
    """Stop after this many epochs without a lower validation loss, and keep the best. null keeps the last epoch."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.block_size > 1, "--model.block_size must be at least 2.")
        self._caption: str | None = None
        self.register_load_state_dict_post_hook(_forget_caption)

    def longest_input(self) -> int:
        return max(self.block_size, super().longest_input())

    def training_items(self, train: Images) -> list[Block] | None:
        if not self.packing:
            return None
        blocks = token_blocks(
            [self.caption_tokens(s.caption) for s in train.samples], self.text_model.end, self.block_size
        )
        return [Block(str(number), tokens) for number, tokens in enumerate(blocks)]

    def on_train_end(self) -> None:
        super().on_train_end()
        self._caption = None  # Weight averaging has just changed the weights.

    def losses(self, batch: Batch[Any]) -> Tensor:
        self._caption, end = None, self.text_model.end
        rows = [
            item.tokens
            if isinstance(item, Block)
            else [end, *self.caption_tokens(item.caption), end][: self.block_size]
            for item in batch.samples
        ]
        # Padding follows the real tokens, which cannot attend to it, so it needs no mask.
        logits = self.text_model.network(self.padded([row[:-1] for row in rows], end), use_cache=False).logits
        return token_losses(logits, self.padded([row[1:] for row in rows], IGNORED))

    def predict_batch(self, batch: ImageBatch) -> list[CaptionPrediction]:
        if self._caption is None:
            self._caption = self.generate(self.embedded([[self.text_model.end]]))[0]
        return [CaptionPrediction(id_, self._caption) for id_ in batch.ids]


def _forget_caption(model: Any, _: Any) -> None:
    model._caption = None

"""Writes a picture of each prediction's attention maps."""

from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer

from medanno.callbacks.results import ResultsCallback
from medanno.distributed import collectives
from medanno.formats.atomic import atomic_path
from medanno.report.attention import draw_attention


class AttentionWriter(ResultsCallback):
    """Draws the attention maps of `AttentionCaptioner` into a folder."""

    needs_files = True

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)

    def on_results(self, trainer: Trainer, module: Any) -> None:
        with collectives.barrier():
            for sample, prediction, _ in collectives.shard(module.outcomes):
                with atomic_path(self.folder / f"{sample.id}.attention.png") as scratch:
                    draw_attention(sample.image, prediction.attention).save(scratch, "PNG")

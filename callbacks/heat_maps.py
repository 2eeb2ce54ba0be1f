"""Heat maps for a concept system's predictions."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer

from medanno.callbacks.results import ResultsCallback
from medanno.distributed import collectives
from medanno.errors import require
from medanno.formats.atomic import atomic_path
from medanno.metrics.concepts import image_f1
from medanno.models.concepts.occlusion import heat_maps
from medanno.progress import progress
from medanno.report.attention import draw_attention


class HeatMaps(ResultsCallback):
    """Gives predictions their `heat_maps`, for a `ReportWriter` that comes later, and draws them into any `folder`.

    With a `count`, only that many images get them: half the worst and half the best.
    """

    needs_files = True

    def __init__(self, folder: str | Path | None = None, count: int | None = None) -> None:
        self.folder, self.count = folder and Path(folder), count

    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        super().setup(trainer, module, stage)
        require(module.task == "concepts", f"Heat maps are for concepts, and this system predicts {module.task}.")

    def on_results(self, trainer: Trainer, module: Any) -> None:
        ranked = sorted(module.outcomes, key=lambda o: image_f1(o.sample, o.prediction.concepts))
        if self.count is not None and self.count < len(ranked):
            ranked = ranked[: (self.count + 1) // 2] + ranked[len(ranked) - self.count // 2 :]
        maps = {}
        with collectives.barrier():
            for sample, prediction, _ in progress(collectives.shard(ranked), "Heat maps", "image"):
                maps[sample.id] = heat_maps(module, sample, prediction)
                if self.folder:
                    with atomic_path(Path(self.folder, f"{sample.id}.heat.png")) as scratch:
                        draw_attention(sample.image, maps[sample.id]).save(scratch, "PNG")
        maps = collectives.gather_by_id(maps)
        module.outcomes = [
            outcome._replace(prediction=replace(outcome.prediction, heat_maps=maps.get(outcome.sample.id)))
            for outcome in module.outcomes
        ]

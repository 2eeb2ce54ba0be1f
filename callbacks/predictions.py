"""Writes what a system predicted."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer

from medanno.callbacks.results import ResultsCallback
from medanno.distributed import collectives
from medanno.formats.forms import annotations
from medanno.formats.images.run_files import write_details, write_run
from medanno.formats.tables.table import spreadsheet_text, write_table


class PredictionWriter(ResultsCallback):
    """Writes a run file. `file_format` is csv or an ImageCLEF submission's. `details` gets scores and neighbours.

    Rows follow the ids in `order`, such as a form's own, and else are sorted by id. A submission must answer for
    every image, so no system abstains while one is written.
    """

    def __init__(
        self, path: str | Path, file_format: str = "csv", details: str | Path | None = None, order: Sequence[str] = ()
    ) -> None:
        self.path, self.file_format, self.details = Path(path), file_format, Path(details) if details else None
        self.positions = {id_: position for position, id_ in enumerate(order)}

    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        super().setup(trainer, module, stage)
        if self.file_format != "csv" and module.source:
            module.source.answers_all = True

    def on_results(self, trainer: Trainer, module: Any) -> None:
        collectives.on_rank_zero(lambda: self._write(module.task, [outcome.prediction for outcome in module.outcomes]))

    def _write(
        self, task: str, predictions: Sequence[Any], confirmed: Mapping[str, Collection[str]] | None = None
    ) -> None:
        predictions = sorted(predictions, key=lambda prediction: self.positions.get(prediction.id, 0))
        labels = {prediction.id: prediction.label for prediction in predictions}
        if task == "forms":
            annotations.write_run(self.path, labels, confirmed, all(held.is_calibrated for held in predictions))
        else:
            write_run(self.path, task, labels, self.file_format, {own.id for own in predictions if own.is_withheld})
        if self.details:
            write_details(self.details, predictions)


class ProbabilityWriter(ResultsCallback):
    """Writes a table with a row for each image, and each concept's probability in a column.

    An image without an answer has empty cells.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)

    def on_results(self, trainer: Trainer, module: Any) -> None:
        def row(prediction: Any) -> list[str]:
            own = prediction.probabilities
            cells = ("" if prediction.is_withheld else f"{own.get(c, 0):.6g}" for c in module.vocabulary)
            return [spreadsheet_text(prediction.id), *cells]

        rows = (row(outcome.prediction) for outcome in module.outcomes)
        collectives.on_rank_zero(
            lambda: write_table(self.path, ["ID", *map(spreadsheet_text, module.vocabulary)], rows)
        )

"""Writes an evaluation's folder."""

import json
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer

from medanno.callbacks.results import ResultsCallback
from medanno.distributed import collectives
from medanno.formats.atomic import write_text
from medanno.formats.images.run_files import write_records
from medanno.formats.run_folder import METRICS
from medanno.report.collect import report_into


class ReportWriter(ResultsCallback):
    """Writes report.html, samples.csv, the system's own tables and metrics.json after `validate` or `test`."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)

    def on_results(self, trainer: Trainer, module: Any) -> None:
        if trainer.state.fn != "predict":
            data = getattr(module.source, "data", None)
            report_into(self.folder, module, data, data.evaluated_split if data else module.split_name)
            collectives.on_rank_zero(lambda: self._write_scores(module))

    def _write_scores(self, module: Any) -> None:
        for name, rows in module.tables().items():
            write_records(self.folder / name, rows)
        # Last, because it marks the evaluation as finished.
        write_text(self.folder / METRICS, json.dumps(module.metrics, indent=2) + "\n")

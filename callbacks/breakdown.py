"""An evaluation's scores for each value of a column, such as the modality."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer

from medanno.callbacks.results import ResultsCallback
from medanno.distributed import collectives
from medanno.formats.images.run_files import write_records


class BreakdownWriter(ResultsCallback):
    """Writes a row for each value that `column` has in metadata.csv. `rows` holds them afterwards."""

    needs_files = True

    def __init__(self, path: str | Path, column: str) -> None:
        self.path, self.column = Path(path), column
        self.rows: list[dict[str, Any]] = []

    def on_results(self, trainer: Trainer, module: Any) -> None:
        if module.metrics:
            self.rows = collectives.on_rank_zero(lambda: self._write(trainer.datamodule, module))  # type: ignore[attr-defined]

    def _write(self, data: Any, module: Any) -> list[dict[str, Any]]:
        values, groups = data.column_values(self.column, [o.sample for o in module.outcomes]), defaultdict(list)
        for outcome in module.outcomes:
            groups[values.get(outcome.sample.id, "")].append(outcome)
        scored = {value: module.score(own) for value, own in sorted(groups.items())}
        names = dict.fromkeys(name for scores in scored.values() for name in scores)
        rows = [{self.column: value, "count": len(groups[value]), **names, **own} for value, own in scored.items()]
        write_records(self.path, rows)
        return rows

"""An evaluation's scores for each value of a column, such as the modality, or for each range of a number."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pytorch_lightning import Trainer

from medanno.callbacks.results import ResultsCallback
from medanno.distributed import collectives
from medanno.formats.images.label_table import heading_words
from medanno.formats.images.run_files import write_records

MAX_NUMBERS = 10  # A column with more different ones is binned.
NUMBER = re.compile(r"[<>]?\s*(-?\d+(?:[.,]\d+)?)\s*([YMWD+]?)")  # Also >89, 90+ and DICOM's age, 058Y.
YEARS = {"M": 1 / 12, "W": 7 / 365, "D": 1 / 365}
ID_WORDS = {"id", "uid", "no", "nr", "code", "site", "center", "centre", "hospital", "scanner", "reader", "form"}


class BreakdownWriter(ResultsCallback):
    """Writes a row for each value that a column, or each of several, has in metadata.csv. `rows` then holds them."""

    needs_files = True

    def __init__(self, path: str | Path, column: str | Sequence[str]) -> None:
        self.path, self.columns = Path(path), [column] if isinstance(column, str) else list(dict.fromkeys(column))
        self.rows: list[dict[str, Any]] = []

    def on_results(self, trainer: Trainer, module: Any) -> None:
        if module.metrics:
            self.rows = collectives.on_rank_zero(lambda: self._write(trainer.datamodule, module))  # type: ignore[attr-defined]

    def _write(self, data: Any, module: Any) -> list[dict[str, Any]]:
        rows, samples = [], [outcome.sample for outcome in module.outcomes]
        for column in self.columns:
            values, groups = data.column_values(column, samples), defaultdict(list)
            cells = [values.get(sample.id, "") for sample in samples]
            ranges = ranges_of(cells) if ID_WORDS.isdisjoint(heading_words(column)) else {}
            for cell, outcome in zip(cells, module.outcomes, strict=True):
                groups[ranges.get(cell, (np.inf, cell))].append(outcome)
            for (_, value), own in sorted(groups.items()):
                rows.append({column: value, "count": len(own), **module.score(own), "by": column})
        names = dict.fromkeys([*self.columns, *(name for row in rows for name in row if name != "by"), "by"])
        write_records(self.path, rows := [names | row for row in rows])
        return rows


def ranges_of(cells: Sequence[str]) -> Mapping[str, tuple[float, str]]:
    """For cells that are mostly numbers, and many: each one's quartile, as its place and a text such as 18 to 44."""
    matches = {cell: match for cell in set(cells) if (match := NUMBER.fullmatch(cell))}
    numbers = {cell: float(match[1].replace(",", ".")) * YEARS.get(match[2], 1) for cell, match in matches.items()}
    if len(set(numbers.values())) <= MAX_NUMBERS or 2 * len(numbers) < len(set(cells)):
        return {}
    edges = np.quantile([numbers[cell] for cell in cells if cell in numbers], [0.25, 0.5, 0.75], method="lower")
    quartiles = defaultdict(list)
    for number in numbers.values():
        quartiles[bisect_left(edges, number)].append(number)
    texts = {
        place: " to ".join(dict.fromkeys(f"{end(own):g}" for end in (min, max))) for place, own in quartiles.items()
    }
    return {cell: (place := bisect_left(edges, number), texts[place]) for cell, number in numbers.items()}

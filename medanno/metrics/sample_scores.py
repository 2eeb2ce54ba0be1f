"""Each sample's part in a task's scores: what samples.csv holds, and what subsets and comparisons are made from."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from medanno.errors import InputError, require
from medanno.formats.tables.table import from_spreadsheet_text, read_table, spreadsheet_text, write_table
from medanno.metrics import captions, concepts, forms
from medanno.metrics.bootstrap import interval, ratio

SCORES = {
    "concepts": ("f1", "precision", "recall"),
    "captions": (*captions.SCORES, "supported"),
    "forms": ("f1", "precision", "recall"),
}
"""Each task's scores, the main one first."""
SET_SCORES = (
    *("normal_flagged", "macro_auroc"),
    *("concept_f1", "cider_d", "bertscore", "bertscore_precision", "bertscore_recall"),
)
"""Scores that metrics.json has and samples.csv has not, because they need other images or a terminology."""
COLUMNS = {**SCORES, "forms": ("correct", "predicted", "gold")}
TEXT_COLUMNS = ("id", "group", "gold_digest", "leaks")


@dataclass(frozen=True)
class SampleScores:
    """An entry for each sample in each list. `values` is (samples, the task's `COLUMNS`)."""

    task: str
    ids: list[str]
    groups: list[str]
    gold_digests: list[str]
    leaks: list[str]  # Kinds of leak, joined by ;
    values: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def names(self) -> tuple[str, ...]:
        """The scores that it has columns for."""
        return SCORES[self.task][: self.values.shape[1]]

    def score(self, name: str) -> float:
        return float(ratio(self._fractions(name).sum(0)))

    def interval(self, name: str) -> tuple[float, float]:
        return interval(self._fractions(name), self.groups)

    def difference_interval(self, reference: Self, name: str) -> tuple[float, float]:
        """A paired bootstrap: each draw of groups scores both. They must have the same samples, in the same order."""
        both = np.hstack([self._fractions(name), reference._fractions(name)])
        # Only one of the two may have known the cases, and to ignore them would make the interval too narrow.
        groups = min(reference.groups, self.groups, key=lambda groups: len(set(groups)))
        return interval(both, groups, lambda sums: ratio(sums[:, :2]) - ratio(sums[:, 2:]))

    def each(self, name: str) -> list[float]:
        """Each sample's own score. Giving nothing where there is nothing to find scores 1."""
        fractions = self._fractions(name)
        return np.where(fractions[:, 1] > 0, ratio(fractions), 1.0).tolist()

    def leaked_ids(self) -> list[str]:
        return [id_ for id_, leaks in zip(self.ids, self.leaks, strict=True) if leaks]

    def without(self, ids: Collection[str]) -> Self:
        rows = [row for row, id_ in enumerate(self.ids) if id_ not in ids]
        lists: Any = {
            name: [getattr(self, name)[row] for row in rows] for name in ("ids", "groups", "gold_digests", "leaks")
        }
        return replace(self, values=self.values[rows], **lists)

    def _fractions(self, name: str) -> np.ndarray:
        """(samples, 2). Every score is the sum of the first column over the sum of the second."""
        if self.task != "forms":
            return np.column_stack([self.values[:, COLUMNS[self.task].index(name)], np.ones(len(self))])
        return forms.fractions(self.values, name)


def gold_of(task: str, sample: Any) -> Any:
    """None where the image or question has no label."""
    return sample.gold if task == "forms" else sample.label(task)


def answer_of(task: str, prediction: Any) -> Any:
    return getattr(prediction, {"captions": "caption", "concepts": "scored_concepts"}.get(task, "concepts"))


def score_samples(task: str, samples: Sequence[Any], answers: Sequence[Any]) -> SampleScores:
    """`samples` are labelled images or questions, and `answers` their predicted captions or concepts.

    Images that do not count in F1 are left out.
    """
    if task == "concepts":
        answers = [answer for sample, answer in zip(samples, answers, strict=True) if sample.counts_in_f1]
        samples = [sample for sample in samples if sample.counts_in_f1]
    ids, gold = [sample.id for sample in samples], [gold_of(task, sample) for sample in samples]
    if task == "forms":
        groups = list(forms.resampling_groups(ids, [question.form for question in samples]))
        values = forms.pair_counts(gold, answers)
    else:
        groups = [sample.group for sample in samples]
        values_of: Any = concepts.image_scores if task == "concepts" else captions.sample_values
        values = np.array(list(map(values_of, samples, answers)))
    if task == "concepts":  # A normal image that counts differs from one with an empty list.
        gold = [[*sample.concepts, *(f"?{concept}" for concept in sample.uncertain)] or [""] for sample in samples]
    texts = (label if task == "captions" else repr(sorted(map(str.upper, label))) for label in gold)
    digests = list(map(_digest, texts))
    return SampleScores(task, ids, groups, digests, [""] * len(ids), values)


def write_sample_scores(path: Path, scores: SampleScores) -> None:
    texts = zip(scores.ids, scores.groups, scores.gold_digests, scores.leaks, strict=True)
    # The prefix keeps a spreadsheet from reading a digest such as 12e345 as a number.
    cells = ([spreadsheet_text(id_), spreadsheet_text(group), f"x{gold}", leaks] for id_, group, gold, leaks in texts)
    rows = ([*text, *values] for text, values in zip(cells, scores.values.tolist(), strict=True))
    write_table(path, [*TEXT_COLUMNS, *COLUMNS[scores.task]], rows)


def read_sample_scores(path: Path, task: str) -> SampleScores:
    """Sorted by id, whatever a spreadsheet has done to the order."""
    names = (*TEXT_COLUMNS, *COLUMNS[task])
    table = read_table(
        path, {name: (name,) for name in names}, required=[name for name in names if name != "supported"]
    )
    columns = [name for name in COLUMNS[task] if name in table.positions]
    require(bool(table.rows), f"{path}: has a header, but no rows. Evaluate again.")
    rows = sorted(table.rows, key=lambda row: from_spreadsheet_text(table.cell(row, "id")))
    values = np.empty((len(rows), len(columns)))
    for number, row in enumerate(rows):
        try:
            values[number] = [float(table.cell(row, name).replace(",", ".")) for name in columns]
        except ValueError:
            raise InputError(f"{table.place(row)}: a score is no number. Evaluate again.") from None
    ids, groups, digests, leaks = (
        [from_spreadsheet_text(table.cell(row, name)) for row in rows] for name in TEXT_COLUMNS
    )
    return SampleScores(task, ids, groups, [digest.removeprefix("x") for digest in digests], leaks, values)


def _digest(gold: str) -> str:
    return hashlib.sha256(gold.encode()).hexdigest()[:12]

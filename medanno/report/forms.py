"""A report's section on forms: precision and recall by result size, form and language."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from medanno.metrics.forms import RESULT_SIZES, from_counts, pair_counts
from medanno.report.evaluated import Evaluated
from medanno.report.parts import Chart, Score, Section, Table

SCORES = {"precision": "Precision", "recall": "Recall", "f1": "F1"}


def form_section(evaluated: Evaluated) -> Section:
    assert evaluated.scores
    questions, predictions = zip(*evaluated.labelled(), strict=True)
    gold = [question.gold for question in questions]
    at_k = {k: pair_counts(gold, [prediction.concepts_at(k) for prediction in predictions]) for k in RESULT_SIZES}
    chosen, everything = evaluated.scores.values, list(range(len(questions)))
    lines = {text: [_scores(at_k[k], everything)[name] for k in RESULT_SIZES] for name, text in SCORES.items()}
    parts: list[Table | Chart] = [
        Chart("By k", "k, the concepts asked for", RESULT_SIZES, RESULT_SIZES, lines),
        Table(
            "By k, and as predicted",
            ["k", "Concepts a question", *SCORES.values()],
            [
                [str(k), float(counts[:, 1].mean()), *_cells(counts, everything)]
                for k, counts in [*at_k.items(), ("as predicted", chosen)]
            ],
        ),
    ]
    for field in ("language", "form"):
        rows_of = defaultdict(list)
        for row, question in enumerate(questions):
            rows_of[getattr(question, field) or "(not stated)"].append(row)
        rows = [
            [name, len(held), *_cells(chosen, held), *(c for counts in at_k.values() for c in _cells(counts, held)[:2])]
            for name, held in sorted(rows_of.items())
        ]
        headings = [field.title(), "Questions", *SCORES.values(), *(f"{s}@{k}" for k in RESULT_SIZES for s in "PR")]
        note = "The first three scores are as predicted. P@k and R@k are precision and recall at k."
        parts.append(Table(f"By {field}", headings, rows, note, is_wide=True))
    return Section("Precision and recall", parts)


def _scores(counts: np.ndarray, rows: Sequence[int]) -> dict[str, float]:
    return from_counts(counts[list(rows)].sum(0))


def _cells(counts: np.ndarray, rows: Sequence[int]) -> list[Any]:
    scores = _scores(counts, rows)
    return [scores["precision"], scores["recall"], Score(scores["f1"])]

"""A report's section on each concept as a diagnostic test: its figures, and its ROC and reliability curves."""

from collections.abc import Mapping, Sequence

import numpy as np

from medanno.metrics.per_concept import Row, per_concept_scores
from medanno.report.evaluated import Evaluated
from medanno.report.parts import Curves, Score, Section, Table
from medanno.report.summary import interval_text

FIGURES = {
    "threshold": "Threshold",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
    "brier": "Brier",
}
LINES, MAX_CURVES, MAX_POINTS = 5, 15, 400


def diagnostic_section(evaluated: Evaluated) -> Section:
    assert evaluated.matrix
    rows = {row["concept"]: row for row in per_concept_scores(evaluated.matrix, evaluated.thresholds)}
    table = Table(
        "Accuracy by concept",
        ["Concept", "Positives", "AUROC", "95% interval", "Average precision", "95% interval", *FIGURES.values()],
        [_cells(_name(evaluated, concept), row) for concept, row in rows.items()],
        "Intervals are by case. Sensitivity, specificity, PPV and NPV are those of the predictions. "
        "A dash stands where a figure has no cases to rest on.",
        is_wide=True,
    )
    ranked = evaluated.matrix.ranked_rows()
    drawn = ranked if len(ranked) <= MAX_CURVES else ranked[:LINES]
    charts = [own for start in range(0, len(drawn), LINES) for own in _curves(evaluated, drawn[start:][:LINES], rows)]
    note = f"Curves are drawn for the {LINES} commonest concepts." if drawn != ranked else ""
    return Section("Diagnostic accuracy", [table, *charts], note)


def _cells(name: str, row: Row) -> list[object]:
    auroc, precision = (
        None if row[score] is None else interval_text(row[f"{score}_low"], row[f"{score}_high"])
        for score in ("auroc", "average_precision")
    )
    bar = auroc and Score(row["auroc"])
    return [name, row["gold"], bar, auroc, row["average_precision"], precision, *map(row.get, FIGURES)]


def _curves(evaluated: Evaluated, places: Sequence[int], rows: Mapping[str, Row]) -> list[Curves]:
    from sklearn.calibration import calibration_curve
    from sklearn.metrics import roc_curve

    assert evaluated.matrix
    roc, in_use, reliability = {}, {}, {}
    for place in places:
        row, (scores, truth) = rows[evaluated.matrix.concepts[place]], evaluated.matrix.known(place)
        name = _name(evaluated, row["concept"])
        name = row["concept"] if name in roc else name
        points = np.column_stack(roc_curve(truth, scores)[:2])
        roc[name] = [*points[:: len(points) // MAX_POINTS + 1].tolist(), (1, 1)]
        in_use[name] = [(1 - row["specificity"], row["sensitivity"])]
        if scores.min() >= 0 and scores.max() <= 1:  # A user's own system may score on any scale.
            observed, expected = calibration_curve(truth, scores, n_bins=10 if row["gold"] >= 200 else 5)
            reliability[name] = list(zip(expected, observed, strict=True))
    binned = "Images are binned by score. On the diagonal, a score is the probability that the concept is present."
    return [
        Curves(
            "ROC curves", "1 − specificity", "Sensitivity", roc, in_use, "A dot marks the system's own predictions."
        ),
        Curves("Reliability", "Mean score", "Share that is positive", reliability, reliability, binned),
    ]


def _name(evaluated: Evaluated, concept: str) -> str:
    return evaluated.concept_names.get(concept.upper()) or concept

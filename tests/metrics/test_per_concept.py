import numpy as np
import pytest
from sklearn.metrics import average_precision_score, brier_score_loss, precision_score, recall_score, roc_auc_score

from medanno.formats.images.folder import ImageSample
from medanno.metrics import ranking
from medanno.metrics.per_concept import macro_scores, per_concept_scores, score_matrix
from medanno.predictions import ConceptPrediction

RANDOM = np.random.default_rng(0)
CONCEPTS = np.array(["Edema", "Mass", "Never"])
MARKS = RANDOM.choice([1, 0, -1], (300, 3), p=[0.3, 0.6, 0.1]) * [1, 1, 0]
MARKS[-1, 0] = -1
SCORES = (0.3 * (MARKS > 0) + 0.7 * RANDOM.random(MARKS.shape)).round(2).astype(np.float32)  # With ties.
IMAGES = np.arange(300)


def samples():
    return [
        ImageSample(
            f"{n:03}", concepts=tuple(CONCEPTS[own > 0]), marked=tuple(CONCEPTS), uncertain=tuple(CONCEPTS[own < 0])
        )
        for n, own in enumerate(MARKS)
    ]


def matrix():
    predictions = [
        ConceptPrediction("", dict.fromkeys(CONCEPTS[own > 0.5], 1), all_scores=own, vocabulary=list(CONCEPTS))
        for own in SCORES
    ]
    return score_matrix(samples(), predictions)


@pytest.mark.parametrize("column", [0, 1])
def test_a_concepts_figures_are_scikit_learns_without_the_uncertain_cells(column):
    (row,) = (row for row in per_concept_scores(matrix(), {"EDEMA": 0.5}) if row["concept"] == CONCEPTS[column])
    truth, scores = (own[MARKS[:, column] >= 0, column] for own in (MARKS, SCORES))
    expected = {
        "auroc": roc_auc_score(truth, scores),
        "average_precision": average_precision_score(truth, scores),
        "sensitivity": recall_score(truth, scores > 0.5),
        "specificity": recall_score(truth, scores > 0.5, pos_label=0),
        "ppv": precision_score(truth, scores > 0.5),
        "npv": precision_score(truth, scores > 0.5, pos_label=0),
        "brier": brier_score_loss(truth, scores),
        "threshold": [0.5, None][column],
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected)
    for name in ("auroc", "average_precision"):
        assert row[f"{name}_low"] < row[name] < row[f"{name}_high"]


def test_a_concept_without_a_positive_case_has_empty_cells_and_moves_no_mean():
    *others, never = per_concept_scores(matrix(), {})
    filled = {name for name, value in never.items() if value is not None}
    assert filled == {"concept", "gold", "predicted", "specificity", "npv", "brier"}
    means = macro_scores(matrix())
    assert means["macro_auroc"] == pytest.approx(np.mean([row["auroc"] for row in others]))
    assert means["macro_auroc"] == pytest.approx(ranking.mean_auroc(samples(), SCORES, CONCEPTS))
    assert means["macro_auroc_low"] < means["macro_auroc"] < means["macro_auroc_high"]


def test_the_variance_of_a_difference_in_auroc_is_delongs():
    truth, systems = MARKS[:, 0] > 0, [SCORES[:, 0], SCORES[:, 0] + SCORES[:, 2]]
    wins = [(np.sign(own[truth, None] - own[~truth]) + 1) / 2 for own in systems]
    gained = wins[0] - wins[1].astype(float)
    delong = sum(gained.mean(axis).var(ddof=1) / len(gained.mean(axis)) for axis in (0, 1))
    first, second = (ranking.auroc(own, truth, IMAGES) for own in systems)
    assert (first.minus(second).value, first.minus(second).variance) == pytest.approx((gained.mean(), delong))


@pytest.mark.parametrize(
    ("ours", "theirs"), [(ranking.auroc, roc_auc_score), (ranking.average_precision, average_precision_score)]
)
def test_the_interval_is_that_of_a_bootstrap_of_the_cases_not_the_images(ours, theirs):
    truth, scores, random = MARKS[:, 0] > 0, SCORES[:, 0], np.random.default_rng(0)
    draws = [theirs(truth[drawn], scores[drawn]) for drawn in random.integers(300, size=(300, 300))]
    estimate = ours(scores.repeat(4), truth.repeat(4), IMAGES.repeat(4))
    assert estimate.variance**0.5 == pytest.approx(np.std(draws), rel=0.1)
    assert estimate.interval() == pytest.approx(np.percentile(draws, [2.5, 97.5]), abs=0.02)


def test_a_perfect_score_on_few_cases_is_not_certain():
    lows = [ranking.auroc(-IMAGES, cases > IMAGES, IMAGES).interval()[0] for cases in (1, 10, 100)]
    assert lows[0] < 0.1 < lows[1] < 0.8 < lows[2] < 1

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score, precision_score, recall_score

from medanno.metrics import ImageF1
from medanno.metrics.bootstrap import mean_with_interval
from medanno.metrics.concepts import concept_scores, coverage, mean_f1, secondary_scores
from medanno.metrics.multilabel import THRESHOLDS, f1_by_threshold, mean_with_gold

RANDOM = np.random.default_rng(0)
GOLD, SCORES = RANDOM.random((200, 6)) < 0.25, RANDOM.random((200, 6)) ** 3


def as_sets(matrix):
    return [[f"C{column}" for column in np.flatnonzero(row)] for row in matrix]


def official(predicted):
    """The organisers leave out the images with empty gold."""
    return f1_score(GOLD[GOLD.any(1)], predicted[GOLD.any(1)], average="samples")


def test_the_function_agrees_with_scikit_learn():
    scores = concept_scores(as_sets(GOLD), as_sets(SCORES > 0.5), list(map(str, range(200))))
    assert scores["f1"] == pytest.approx(official(SCORES > 0.5))
    assert scores["f1_low"] < scores["f1"] < scores["f1_high"]


def test_precision_and_recall_agree_with_scikit_learn():
    rows = GOLD.any(1) & (SCORES > 0.3).any(1)
    gold, predicted = GOLD[rows], SCORES[rows] > 0.3
    scores = concept_scores(as_sets(gold), as_sets(predicted), ["one case"] * len(gold))
    assert scores["precision"] == pytest.approx(precision_score(gold, predicted, average="samples"))
    assert scores["recall"] == pytest.approx(recall_score(gold, predicted, average="samples"))


def test_the_torchmetrics_metric_agrees_with_scikit_learn():
    metric = ImageF1()
    for scores, gold in zip(torch.tensor(SCORES).split(33), torch.tensor(GOLD).split(33), strict=True):
        metric.update(scores > 0.5, gold)
    assert metric.compute().item() == pytest.approx(official(SCORES > 0.5))


def test_the_threshold_curve_agrees_with_scikit_learn():
    scores = SCORES.round(2)  # So that many lie exactly on a threshold, which they do not exceed.
    sizes = torch.tensor(GOLD.sum(1))
    curve = mean_with_gold(f1_by_threshold(torch.tensor(scores), torch.tensor(GOLD), sizes), sizes)
    assert curve.tolist() == pytest.approx([official(scores > threshold) for threshold in THRESHOLDS.tolist()])


def test_empty_gold_and_letter_case():
    gold, predicted = [[], [], ["c1", "C2"]], [[], ["a"], ["C1"]]
    expected = {"f1": 2 / 3, "f1_low": 2 / 3, "f1_high": 2 / 3, "precision": 1, "recall": 0.5}
    assert concept_scores(gold, predicted, list("abc")) == pytest.approx(expected)
    assert mean_f1(gold, predicted) == pytest.approx(2 / 3)
    assert concept_scores(gold[:2], predicted[:2], list("ab")) == {}


def test_the_secondary_score_sees_only_its_concepts():
    gold = [["C0040405", "C0817096", "C9"], ["C9"], ["C0024485"]]
    predicted = [["c0040405", "C8"], ["C0040405"], ["C0024485"]]
    assert secondary_scores(gold, predicted) == {"secondary_f1": pytest.approx((2 / 3 + 1) / 2)}


def test_coverage_counts_uses():
    assert coverage([["a", "b"], ["a", "c"]], ["A"]) == 0.5


def test_the_interval_is_that_of_the_cases_not_the_images():
    values = RANDOM.normal(size=100)
    scores = mean_with_interval("x", np.repeat(values, 9), np.repeat(np.arange(100), 9).astype(str))
    assert scores["x_high"] - scores["x_low"] == pytest.approx(2 * 1.96 * values.std() / 10, rel=0.1)


@pytest.mark.parametrize("cases", [1, 7, 301])
def test_the_interval_is_that_of_a_naive_bootstrap(cases):
    values, random = np.random.default_rng(1).random((cases, 3)), np.random.default_rng(0)
    means = [values[random.integers(cases, size=cases)].mean() for _ in range(2000)]
    scores = mean_with_interval("x", values.ravel(), [f"{case:03}" for case in range(cases) for _ in range(3)])
    assert [scores["x_low"], scores["x_high"]] == pytest.approx(np.percentile(means, [2.5, 97.5]), abs=1e-12)

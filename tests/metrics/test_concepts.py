import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score, precision_score, recall_score

from medanno.formats.images.folder import ImageSample
from medanno.metrics import ImageF1
from medanno.metrics.bootstrap import mean_with_interval
from medanno.metrics.concepts import concept_scores, coverage, mean_f1, secondary_scores
from medanno.metrics.multilabel import THRESHOLDS, Gold, f1_by_threshold

RANDOM = np.random.default_rng(0)
GOLD, SCORES = RANDOM.random((200, 6)) < 0.25, RANDOM.random((200, 6)) ** 3


def as_sets(matrix):
    return [[f"C{column}" for column in np.flatnonzero(row)] for row in matrix]


def images(gold, **facts):
    return [ImageSample(str(number), concepts=tuple(own), **facts) for number, own in enumerate(gold)]


def with_normal(predicted):
    return f1_score(GOLD, predicted, average="samples", zero_division=1)


def official(predicted):
    """The organisers leave out the images with empty gold."""
    return f1_score(GOLD[GOLD.any(1)], predicted[GOLD.any(1)], average="samples")


def test_the_function_agrees_with_scikit_learn():
    scores = concept_scores(images(as_sets(GOLD)), as_sets(SCORES > 0.5))
    assert scores["f1"] == pytest.approx(official(SCORES > 0.5))
    assert scores["f1_low"] < scores["f1"] < scores["f1_high"]
    marked = concept_scores(images(as_sets(GOLD), marked=("C0",)), as_sets(SCORES > 0.5))
    assert marked["f1"] == pytest.approx(with_normal(SCORES > 0.5))
    assert marked["normal_flagged"] == scores["normal_flagged"] == (SCORES > 0.5)[~GOLD.any(1)].any(1).mean()


def test_precision_and_recall_agree_with_scikit_learn():
    rows = GOLD.any(1) & (SCORES > 0.3).any(1)
    gold, predicted = GOLD[rows], SCORES[rows] > 0.3
    scores = concept_scores(images(as_sets(gold)), as_sets(predicted))
    assert scores["precision"] == pytest.approx(precision_score(gold, predicted, average="samples"))
    assert scores["recall"] == pytest.approx(recall_score(gold, predicted, average="samples"))


@pytest.mark.parametrize(("counts_normal", "expected"), [(False, official), (True, with_normal)])
def test_the_torchmetrics_metric_agrees_with_scikit_learn(counts_normal, expected):
    metric = ImageF1()
    for scores, gold in zip(torch.tensor(SCORES).split(33), torch.tensor(GOLD).split(33), strict=True):
        metric.update(scores > 0.5, gold, counts_normal=counts_normal)
    assert metric.compute().item() == pytest.approx(expected(SCORES > 0.5))


def test_the_threshold_curve_agrees_with_scikit_learn():
    scores = SCORES.round(2)  # So that many lie exactly on a threshold, which they do not exceed.
    sizes = torch.tensor(GOLD.sum(1))
    curve = f1_by_threshold(torch.tensor(scores), torch.tensor(GOLD), sizes).mean(0)
    assert curve.tolist() == pytest.approx([with_normal(scores > threshold) for threshold in THRESHOLDS.tolist()])


def test_the_curve_leaves_uncertain_cells_out_and_lets_no_finding_give_way():
    uncertain = (np.random.default_rng(1).random(GOLD.shape) < 0.2) & ~GOLD
    gold = Gold(torch.tensor(GOLD), torch.tensor(GOLD.sum(1)), torch.tensor(uncertain), no_finding=[0])
    for threshold, f1 in zip(
        THRESHOLDS.tolist()[::9], gold.f1_by_threshold(torch.tensor(SCORES)).mean(0)[::9], strict=True
    ):
        predicted = threshold < SCORES
        predicted[:, 0] &= ~predicted[:, 1:].any(1)
        assert f1.item() == pytest.approx(with_normal(predicted & ~uncertain))


def test_empty_gold_and_letter_case():
    gold, predicted = [[], [], ["c1", "C2"]], [[], ["a"], ["C1"]]
    expected = {"f1": 2 / 3, "f1_low": 2 / 3, "f1_high": 2 / 3, "precision": 1, "recall": 0.5}
    expected |= {"normal_flagged": 0.5, "normal_flagged_low": 0, "normal_flagged_high": 1}
    assert concept_scores(images(gold), predicted) == pytest.approx(expected)
    assert mean_f1(images(gold), predicted) == pytest.approx((1 + 0 + 2 / 3) / 3)
    assert concept_scores(images(gold[:2]), predicted[:2]) == {}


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

import pytest

from medanno.metrics.forms import accuracies
from tests.support import shared


def test_accuracy_takes_gold_as_alternatives_and_leaves_out_questions_without_any():
    ids, gold, ranked = ["1.1", "1.2", "c", "d"], [["A", "B"], ["C"], [], ["D"]], [["B"], ["A", "C"], ["A"], []]
    assert [accuracies(ids, gold, ranked, ids, k)[f"accuracy_at_{k}"] for k in (1, 2)] == [1 / 3, 2 / 3]
    assert "composite_accuracy_at_1" not in accuracies(ids, gold, ranked, ids, 1)


def test_a_composite_is_right_only_if_all_its_parts_are():
    ids = ["m.0", "m.1", "n"]
    scores = accuracies(ids, [["A"], ["B"], ["C"]], [["A"], ["C"], ["C"]], ids, 1)
    assert (scores["accuracy_at_1"], scores["composite_accuracy_at_1"]) == (2 / 3, 1 / 2)


def test_biosyn_gets_its_published_accuracy(cli):
    root = shared("data/forms/ncbi-disease")
    scores = cli(f"score forms --gold {root}/gold.test.tsv --run {root}/run.biosyn.tsv").json
    assert scores["composite_accuracy_at_1"] == pytest.approx(0.911, abs=5e-4)

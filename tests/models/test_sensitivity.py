import numpy as np
import pytest

from medanno.models.concepts.sensitivity import cases_needed, threshold_for


@pytest.mark.parametrize("images_in_a_case", [1, 4])
@pytest.mark.parametrize("cases", [12, 30, 200])
def test_the_sensitivity_holds_on_validation_and_seven_times_in_ten_on_new_cases(cases, images_in_a_case):
    """Scores are uniform, so a threshold is the share of new positives that it misses."""
    random, missed = np.random.default_rng(0), []
    for _ in range(1000):
        positives = random.random(cases).repeat(images_in_a_case)
        missed.append(threshold_for(0.9, positives, np.linspace(0, 1, 2000), cases))
        assert (positives > missed[-1]).mean() >= 0.9
    assert 0.66 < np.mean(np.array(missed) <= 0.1) < 0.85


def test_the_threshold_lies_in_the_gap_between_the_classes():
    assert threshold_for(0.9, np.linspace(0.8, 1, 10), np.array([0.1, 0.2]), 10) == pytest.approx(0.5, abs=1e-4)


def test_how_many_cases_a_sensitivity_needs():
    assert [cases_needed(sensitivity) for sensitivity in (0.5, 0.8, 0.9, 0.95)] == [2, 6, 12, 24]

"""Bootstrap intervals that resample whole groups, because the images of one case rise and fall together."""

from collections.abc import Callable, Sequence

import numpy as np

RESAMPLES = 2000
MAX_DRAWN = 2**18  # Groups drawn at once.


def ratio(sums: np.ndarray) -> np.ndarray:
    """The first of (…, 2) over the second, and 0 where there is nothing to divide by."""
    return sums[..., 0] / np.maximum(sums[..., 1], 0.5)


def interval(
    counts: np.ndarray, groups: Sequence[str], statistic: Callable[[np.ndarray], np.ndarray] = ratio
) -> tuple[float, float]:
    """The 95% percentile interval of a `statistic` of the column sums of `counts` (samples, columns)."""
    _, group_of = np.unique(np.asarray(groups), return_inverse=True)
    sums = np.stack([np.bincount(group_of, column) for column in counts.T])
    random, size = np.random.default_rng(0), sums.shape[1]
    step = max(MAX_DRAWN // size, 1)
    draws = (random.integers(size, size=(min(step, RESAMPLES - done), size)) for done in range(0, RESAMPLES, step))
    resampled = np.concatenate([sums.take(drawn, axis=1).sum(2).T for drawn in draws])
    low, high = np.percentile(statistic(resampled), [2.5, 97.5])
    return float(low), float(high)


def mean_with_interval(name: str, values: Sequence[float], groups: Sequence[str]) -> dict[str, float]:
    low, high = interval(np.column_stack([values, np.ones(len(values))]), groups)
    return {name: float(np.mean(values)), f"{name}_low": low, f"{name}_high": high}

"""Precision, recall and F over all question–concept pairs, as in section 4 of the forms paper; and accuracy at k."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from statistics import fmean

import numpy as np

from medanno.metrics.bootstrap import interval, mean_with_interval, ratio

Concepts = Collection[str]
RESULT_SIZES = (1, 2, 3, 5)
SCORES = ("precision", "recall", "f1")


def pair_counts(gold: Sequence[Concepts], predicted: Sequence[Concepts]) -> np.ndarray:
    """(questions, 3): the correct, the predicted and the gold pairs."""
    pairs = zip(map(set, gold), map(set, predicted), strict=True)
    return np.array([(len(right & given), len(given), len(right)) for right, given in pairs], float).reshape(-1, 3)


def fractions(counts: np.ndarray, name: str) -> np.ndarray:
    """(…, 2) from `pair_counts` (…, 3): the numerator and the denominator of one of `SCORES`."""
    correct, predicted, gold = np.moveaxis(counts, -1, 0)
    return np.stack([correct, {"precision": predicted, "recall": gold, "f1": (predicted + gold) / 2}[name]], -1)


def from_counts(sums: np.ndarray) -> dict[str, float]:
    """The scores of the summed `pair_counts`."""
    return {name: float(ratio(fractions(sums, name))) for name in SCORES}


def pair_scores(
    gold: Sequence[Concepts], predicted: Sequence[Concepts], groups: Sequence[str] | None = None
) -> dict[str, float]:
    """With `groups`, each score has a bootstrap interval too."""
    counts = pair_counts(gold, predicted)
    scores = from_counts(counts.sum(0))
    for name in SCORES if groups else ():
        scores[f"{name}_low"], scores[f"{name}_high"] = interval(fractions(counts, name), groups or ())
    return scores


def accuracies(
    ids: Sequence[str], gold: Sequence[Concepts], ranked: Sequence[Sequence[str]], groups: Sequence[str], k: int
) -> dict[str, float]:
    """The share of the questions with gold that have any of it among their first k concepts.

    Where ids such as `m.0` and `m.1` may be the parts of one mention, a second figure counts those as one.
    """
    rows = [row for row, own in enumerate(gold) if own]
    if not rows:
        return {}
    hits = {ids[row]: not set(gold[row]).isdisjoint(ranked[row][:k]) for row in rows}
    scores = mean_with_interval(f"accuracy_at_{k}", list(hits.values()), [groups[row] for row in rows])
    mentions = defaultdict(list)
    for id_, hit in hits.items():
        first_part = re.sub(r"\.\d+$", ".0", id_)
        mentions[first_part if first_part in hits else id_].append(hit)
    if len(mentions) < len(hits):
        scores[f"composite_accuracy_at_{k}"] = fmean(map(all, mentions.values()))
    return scores


def resampling_groups(ids: Sequence[str], forms: Sequence[str]) -> Sequence[str]:
    """Forms, because one instrument's questions rise and fall together; questions where there is only one form."""
    return forms if len(set(forms)) > 1 else ids


def concepts_per_question(annotations: Sequence[Concepts]) -> dict[int, int]:
    """The paper's Figure 3: how many questions have each number of concepts."""
    return dict(sorted(Counter(map(len, annotations)).items()))

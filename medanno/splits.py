"""Seeded splits that keep each case whole."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from medanno.errors import require
from medanno.formats.images.folder import ImageSample
from medanno.formats.images.layout import SPLITS

HELD_OUT = "held_out"
"""The split of an outer fold's images, which take no part in training or tuning."""
Splits = dict[str, list[ImageSample]]


@dataclass(frozen=True)
class Cuts:
    """How a data set's given splits are cut. `ImageData` explains each setting."""

    resplit: bool
    fractions: list[float] | None
    folds: int | None
    fold: int
    outer_folds: int | None
    outer_fold: int
    final: bool
    holdout: float | None
    split_seed: int

    def __post_init__(self) -> None:
        for name, count, own in (("fold", self.folds, self.fold), ("outer_fold", self.outer_folds, self.outer_fold)):
            require(count is None or count > 1, f"--data.{name}s must be at least 2.")
            require(0 <= own < (count or 1), f"--data.{name} counts from 0, and must be below --data.{name}s.")
        require(0 <= (self.holdout or 0) < 1, "--data.holdout must be at least 0, and below 1.")
        if self.fractions is not None:
            is_whole = len(self.fractions) == 3 and min(self.fractions) > 0 and abs(sum(self.fractions) - 1) < 1e-6
            require(is_whole, "--data.fractions needs three positive shares that add up to 1, such as [0.8,0.1,0.1].")

    def apply(self, given: Splits, task: str, check_cases: Callable[[list[ImageSample]], None]) -> Splits:
        """The splits in force. If anything is cut, `check_cases` first gets the samples whose cases that relies on."""
        splits = dict(given)
        labelled = [sample for sample in merged(*splits.values()) if sample.label(task) is not None]
        if self.resplit or self.folds or self.outer_folds or (self.holdout and (self.final or not given.get("valid"))):
            check_cases(labelled if self.final or self.resplit else splits["train"])
        if self.final:
            splits |= {"train": labelled, "valid": []}
        elif self.resplit:
            splits = dict(zip(SPLITS, split_by_case(labelled, self.fractions or (), self.split_seed), strict=True))
        if self.outer_folds:  # Before the holdout, so that every training image is in one of them.
            folds = stratified_folds(splits["train"], self.outer_folds, self.split_seed + 2)
            splits[HELD_OUT] = folds.pop(self.outer_fold)
            splits["train"], held = merged(*folds), {sample.group for sample in splits[HELD_OUT]}
            splits["valid"] = [sample for sample in splits.get("valid", []) if sample.group not in held]
        if not splits.get("valid") and self.holdout:
            shares = [1 - self.holdout, self.holdout]
            splits["train"], splits["valid"] = split_by_case(splits["train"], shares, self.split_seed)
        if self.folds:
            # Folds cut the training split alone: an ensemble of them tunes on the validation split.
            folds = split_by_case(splits["train"], [1] * self.folds, self.split_seed + 1)
            splits["valid"] = folds.pop(self.fold)
            splits["train"] = merged(*folds)
        return splits


def split_by_case(samples: Sequence[ImageSample], shares: Sequence[float], seed: int) -> list[list[ImageSample]]:
    """One part for each share, none empty, each sorted by id. The order of `samples` does not matter."""
    cases = _shuffled_cases(samples, len(shares), seed)
    ends = [len(samples) * share / sum(shares) for share in accumulate(shares)]
    parts: list[list[ImageSample]] = [[] for _ in shares]
    part = placed = 0
    for position, case in enumerate(cases):
        parts_left = len(parts) - 1 - part
        is_full = placed + len(case) / 2 > ends[part] or len(cases) - position <= parts_left
        if parts[part] and parts_left and is_full:
            part += 1
        parts[part] += case
        placed += len(case)
    return list(map(merged, parts))


def stratified_folds(samples: Sequence[ImageSample], count: int, seed: int) -> list[list[ImageSample]]:
    """Like `split_by_case` with equal shares, but each concept's cases are spread evenly, the rarest concept's first.

    scikit-learn's StratifiedGroupKFold takes only one label for each image.
    """
    cases = _shuffled_cases(samples, count, seed)
    concepts = [{concept.upper() for sample in case for concept in sample.concepts or ()} for case in cases]
    uses = Counter(concept for own in concepts for concept in own)
    # A concept of one case cannot be spread, and must not decide where the case's other concepts go.
    ranked = [sorted((uses[concept], concept) for concept in own if uses[concept] > 1) for own in concepts]
    folds: list[list[ImageSample]] = [[] for _ in range(count)]
    held = [Counter[tuple[int, str]]() for _ in folds]
    for own, case in sorted(zip(ranked, cases, strict=True), key=lambda pair: (not pair[0], pair[0][:1])):
        *_, fold = min(([held[fold][concept] for concept in own], len(folds[fold]), fold) for fold in range(count))
        folds[fold] += case
        held[fold].update(own)
    return list(map(merged, folds))


def _shuffled_cases(samples: Sequence[ImageSample], parts: int, seed: int) -> list[list[ImageSample]]:
    cases = defaultdict(list)
    for sample in samples:
        cases[sample.group].append(sample)
    require(len(cases) >= parts, f"{len(cases)} case(s) cannot be split into {parts} parts. More data is needed.")
    return [cases[case] for case in sorted(cases, key=lambda case: hashlib.sha256(f"{seed} {case}".encode()).digest())]


def merged(*parts: Sequence[ImageSample]) -> list[ImageSample]:
    return sorted((sample for part in parts for sample in part), key=lambda sample: sample.id)


def in_cases_of(samples: Sequence[ImageSample], others: Sequence[ImageSample]) -> list[ImageSample]:
    """Those of `samples` that share a case with one of `others`."""
    groups = {sample.group for sample in others}
    return [sample for sample in samples if sample.group in groups]

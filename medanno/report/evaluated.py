"""What a report is made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from medanno.metrics.leaks import Audit
from medanno.metrics.per_concept import ScoreMatrix
from medanno.metrics.sample_scores import SampleScores, gold_of


class ThresholdCurve(NamedTuple):
    """The F1 that a split would get at each threshold.

    `name` says what the threshold applies to. `in_use` is None if the system chooses by another rule.
    """

    name: str
    f1: Mapping[float, float]
    in_use: float | None


@dataclass
class Evaluated:
    """One evaluation. `scores` and `baseline` cover its labelled samples, and are None if it has none."""

    task: str
    system: str
    data: str
    split: str
    samples: Sequence[Any]
    predictions: Sequence[Any]
    metrics: Mapping[str, float] = field(default_factory=dict)
    scores: SampleScores | None = None
    baseline: SampleScores | None = None
    name: str = ""
    baseline_system: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    audit: Audit | None = None
    curve: ThresholdCurve | None = None
    concept_names: Mapping[str, str] = field(default_factory=dict)
    matrix: ScoreMatrix | None = None
    thresholds: Mapping[str, float] = field(default_factory=dict)

    @property
    def unit(self) -> str:
        return "question" if self.task == "forms" else "pool" if "pools" in self.metrics else "image"

    def labelled(self) -> list[tuple[Any, Any]]:
        """The labelled samples, each with its prediction."""
        pairs = zip(self.samples, self.predictions, strict=True)
        return [pair for pair in pairs if gold_of(self.task, pair[0]) is not None]

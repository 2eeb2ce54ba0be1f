"""The tables and charts that a report's sections are made of. The template draws them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

MAX_ROWS = 2000


class Score(NamedTuple):
    """A cell that is drawn as a bar, with whiskers for its interval and a tick for its baseline."""

    value: float
    low: float | None = None
    high: float | None = None
    baseline: float | None = None


@dataclass
class Table:
    """A cell is a text, a count, a fraction, a `Score` or None. Rows beyond `MAX_ROWS` are not shown."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[Any]]
    note: str = ""
    is_wide: bool = False


@dataclass
class Chart:
    """Lines of fractions over `x`. `mark` draws a labelled vertical line, and `level` a horizontal one."""

    title: str
    x_name: str
    x: Sequence[float]
    ticks: Sequence[float]
    lines: Mapping[str, Sequence[float]]
    note: str = ""
    mark: tuple[str, float] | None = None
    level: tuple[str, float] | None = None


@dataclass
class Curves:
    """Lines of (x, y) in the unit square, beside its diagonal. `dots` are the points to mark on each."""

    title: str
    x_name: str
    y_name: str
    lines: Mapping[str, Sequence[tuple[float, float]]]
    dots: Mapping[str, Sequence[tuple[float, float]]]
    note: str


@dataclass
class Section:
    title: str
    parts: Sequence[Table | Chart | Curves] = field(default_factory=list)
    note: str = ""


def match_cells(correct: int, predicted: int, gold: int) -> list[Any]:
    """The cells below `MATCH_HEADINGS`. A share of nothing is None."""
    precision, recall = (correct / whole if whole else None for whole in (predicted, gold))
    return [gold, predicted, correct, precision, recall, Score(2 * correct / max(predicted + gold, 1))]


MATCH_HEADINGS = ("Gold", "Predicted", "Correct", "Precision", "Recall", "F1")

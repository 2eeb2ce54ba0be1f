"""The base class of the caption systems, which scores them."""

from collections.abc import Sequence
from dataclasses import dataclass

from medanno.formats.text import stated_encoding
from medanno.metrics.captions import split_scores
from medanno.models.familiarity import ImageSystem, unfamiliar_share
from medanno.models.images import Images, overlap_scores
from medanno.models.scoring import Outcome


@dataclass(eq=False, repr=False)
class CaptionSystem(ImageSystem):
    """A system that gives each image a caption."""

    task = "captions"
    baseline_system = "captions/constant"

    def score(self, outcomes: Sequence[Outcome]) -> dict[str, float]:
        outcomes = [outcome for outcome in outcomes if outcome.sample.caption is not None]
        if not outcomes:
            return {}
        samples, predictions, baselines = zip(*outcomes, strict=True)
        data = getattr(self.source, "data", None)
        folder = getattr(data, "folder", None)
        predicted, trivial = ([one.caption for one in system if one] for system in (predictions, baselines))
        with stated_encoding(getattr(data, "encoding", None)):
            scores = split_scores(samples, predicted, trivial, folder.terms() if folder else ())
        return scores | unfamiliar_share(predictions) | overlap_scores(self, samples)


def captions_of(split: Images) -> list[str]:
    return [sample.caption or "" for sample in split.samples]

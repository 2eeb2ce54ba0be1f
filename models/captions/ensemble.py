"""Votes among caption systems (section 3.2.3)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from medanno.batches import digests_of
from medanno.errors import require
from medanno.metrics.captions import mean_rouge1
from medanno.models.base import Ensemble
from medanno.models.captions.base import CaptionSystem, captions_of
from medanno.models.images import ImageBatch, Images
from medanno.predictions import CaptionPrediction
from medanno.retrieval.captions import frequent_sentences
from medanno.retrieval.votes import vote


@dataclass(eq=False, repr=False)
class CaptionEnsemble(Ensemble, CaptionSystem):
    """The caption that most members give. Of two that are given equally often, the earlier member's."""

    on_disagreement: Literal["best", "last"] = "best"
    """Where all disagree: the member with the best ROUGE-1 on validation; or the last member, which does not vote."""
    sentences: int | None = None
    """Join this many of the most frequent sentences, in place of the most frequent caption."""

    adjustable = ("sentences",)
    remembered = ("deciding_member",)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.sentences is None or self.sentences > 0, "--model.sentences must be at least 1.")
        self.deciding_member = -1

    @property
    def tunes(self) -> bool:
        return self.on_disagreement == "best"

    def tuned_hparams(self) -> dict[str, Any]:
        return {"best member": self.deciding_member} if self.tunes else {}

    def check_members(self, tasks: Sequence[str]) -> None:
        require(len(tasks) > 1 and set(tasks) == {self.task}, "This ensemble needs two or more caption systems.")

    def build(self, train: Images, valid: Images) -> None:
        if self.tunes:
            gold = captions_of(valid)
            scores = [mean_rouge1(gold, [p.caption for p in member.predict_split(valid)]) for member in self.members]
            self.deciding_member = scores.index(max(scores))

    def use_holdout(self, valid: Images) -> bool:
        unseen = [member for member in self.members if set(member.trained_on).isdisjoint(digests_of(valid.samples))]
        return sum(member.use_holdout(valid) for member in unseen) > 0

    def predict_batch(self, batch: ImageBatch) -> list[CaptionPrediction]:
        return list(map(self._join, zip(*(member.predict_batch(batch) for member in self.members), strict=True)))

    def _join(self, predictions: Sequence[CaptionPrediction]) -> CaptionPrediction:
        voters = predictions[:-1] if self.on_disagreement == "last" else predictions
        captions = [voter.caption for voter in voters]
        if not self.sentences:
            agreed = next(iter(vote([[caption] for caption in captions], 2)), "")
        else:
            agreed = frequent_sentences(captions, 1, votes=2) and frequent_sentences(captions, self.sentences)
        if not agreed:
            return predictions[self.deciding_member]
        behind = [voter for voter in voters if self.sentences or voter.caption == agreed]
        return CaptionPrediction(voters[0].id, agreed, [n for voter in behind for n in voter.neighbours])

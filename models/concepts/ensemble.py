"""Votes among systems: the paper's Systems 1 and 2 (sections 3.1.1, 3.1.2 and 4.1)."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, Literal

import torch
from torch import Tensor, nn

from medanno.errors import require
from medanno.formats.images.folder import ImageSample
from medanno.metrics.multilabel import best_threshold
from medanno.models.base import Ensemble
from medanno.models.concepts.base import f1_of
from medanno.models.concepts.sensitivity import ThresholdSystem
from medanno.models.images import ImageBatch, Images
from medanno.predictions import ConceptPrediction
from medanno.retrieval.votes import Rule, vote, votes_needed


@dataclass(eq=False, repr=False)
class ConceptEnsemble(Ensemble, ThresholdSystem):
    """Joins its members' concepts. A score is the share of the voters that gave the concept."""

    rule: Rule | Literal["mean"] | int = "majority"
    """union, intersection, majority (more than half), the number of votes that a concept needs, or mean: the members'
    mean probability must exceed the threshold. A sensitivity implies mean."""
    within_folds: Rule | Literal["best"] | None = None
    """First join each member's folds by this rule, or keep only its best fold. By default every fold votes."""
    keep: int | None = None
    """Keep only this many voters, the best on the validation split."""
    threshold: float | None = field(default=None, kw_only=True)
    """For the rule mean. By default it is tuned for F1 on the validation split."""

    adjustable = ("rule", "threshold")
    threshold_name = "share of the voters, or their mean"
    remembered = (*ThresholdSystem.remembered, "kept", "member_f1", "tuned_threshold")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(isinstance(self.rule, str) or self.rule > 0, "--model.rule needs at least 1 vote.")
        require(self.keep is None or self.keep > 0, "--model.keep must be at least 1.")
        require(self.threshold is None or self.rule == "mean", "--model.threshold is for --model.rule mean.")
        require(
            self.sensitivity is None or self.rule in ("majority", "mean"),
            f"--model.sensitivity takes the place of the rule {self.rule}. Add --model.rule mean.",
        )
        self.tuned_threshold: float | None = None
        self.kept: list[int] = []
        self.member_f1: list[float] = []

    @property
    def shared_threshold(self) -> float:
        if self.rule != "mean" and not self.sensitivity:
            return (votes_needed(self.rule, voters := len(self._voters())) - 0.5) / voters
        threshold = self.tuned_threshold if self.threshold is None else self.threshold
        require(threshold is not None, "This ensemble was not tuned for the rule mean. Add --model.threshold 0.5.")
        return threshold or 0

    @property
    def tunes(self) -> bool:
        return self._selects or self._tunes_threshold

    @property
    def _tunes_threshold(self) -> bool:
        return (self.rule == "mean" and self.threshold is None) or self.sensitivity is not None

    @property
    def _selects(self) -> bool:
        return self.keep is not None or self.within_folds == "best"

    def tuned_hparams(self) -> dict[str, Any]:
        selected = {"members kept": self.kept, "members' F1": [round(f1, 3) for f1 in self.member_f1]}
        return (selected if self._selects else {}) | (
            {"threshold": self.tuned_threshold} if self.tuned_threshold and not self.sensitivity else {}
        )

    def check_members(self, tasks: Sequence[str]) -> None:
        require(set(tasks) == {self.task}, "This ensemble needs members, and all must predict concepts.")
        self._require_enough(len(tasks))

    def build(self, train: Images, valid: Images) -> None:
        if self._selects:
            predictions = [member.predict_split(valid) for member in self.members]
            self.member_f1 = [f1_of(member, valid) for member in predictions]
            voters = self._voters()
            if self.within_folds == "best":
                voters = [[max(folds, key=self.member_f1.__getitem__)] for folds in voters]
            voters.sort(key=lambda voter: -f1_of(self._voter_predictions(voter, predictions), valid))
            self.kept = sorted(index for voter in voters[: self.keep] for index in voter)
            self.members = nn.ModuleList(self.members[index] for index in self.kept)
            self.member_groups = [self.member_groups[index] for index in self.kept]
        if self._tunes_threshold:
            scores = torch.cat([self._mean_scores(batch.to(self.device)) for batch in valid.batches()])
            self.tune_thresholds(valid.samples, scores)

    def tune_thresholds(self, samples: Sequence[ImageSample], scores: Tensor) -> None:
        """From mean probabilities, (images, concepts), for images that the members have not learnt from."""
        self.tuned_threshold = best_threshold(self.f1_by_threshold(samples, scores).mean(0).cpu())
        if self.sensitivity:
            self.tune_sensitivity(samples, scores.cpu().numpy())

    def predict_batch(self, batch: ImageBatch) -> list[ConceptPrediction]:
        if self.rule == "mean" or self.sensitivity:
            return list(map(self.prediction, batch.ids, self.above_thresholds(self._mean_scores(batch))))
        voters = self._voters()
        self._require_enough(len(voters))
        predictions = [member.predict_batch(batch) for member in self.members]
        ballots = [self._voter_predictions(voter, predictions) for voter in voters]
        chosen = [[ImageSample(held.id, concepts=tuple(held.concepts)) for held in voter] for voter in ballots]
        shares = torch.stack(list(map(self.multi_hot, chosen))).mean(0).cpu().numpy()
        return [replace(own, all_scores=row) for own, row in zip(self._join(ballots, self.rule), shares, strict=True)]

    def _mean_scores(self, batch: ImageBatch) -> Tensor:
        """A concept that a member does not know counts as 0 for it."""
        total = torch.zeros(len(batch.samples), len(self.vocabulary), dtype=torch.float64)
        for member in self.members:
            columns = self.columns_of(member.vocabulary)
            rows = (prediction.probabilities for prediction in member.predictions(batch))
            total[:, columns] += total.new_tensor([[row.get(c, 0) for c in member.vocabulary] for row in rows])
        return total.to(self.device) / len(self.members)

    def _require_enough(self, voters: int) -> None:
        is_possible = isinstance(self.rule, str) or self.rule <= voters
        require(is_possible, f"--model.rule asks for {self.rule} votes, but there are {voters} voters. Lower it.")

    def _voters(self) -> list[list[int]]:
        """Each voter's members."""
        indices = range(len(self.members))
        if self.within_folds is None:
            return [[index] for index in indices]
        return [list(folds) for _, folds in groupby(indices, key=self.member_groups.__getitem__)]

    def _voter_predictions(
        self, voter: list[int], predictions: Sequence[list[ConceptPrediction]]
    ) -> list[ConceptPrediction]:
        if self.within_folds is None or self.within_folds == "best":
            return predictions[voter[0]]
        return self._join([predictions[index] for index in voter], self.within_folds)

    def _join(self, voters: Sequence[list[ConceptPrediction]], rule: Rule | int) -> list[ConceptPrediction]:
        return [
            self.prediction(
                ballots[0].id,
                vote([ballot.concepts for ballot in ballots], rule),
                [neighbour for ballot in ballots for neighbour in ballot.neighbours],
            )
            for ballots in zip(*voters, strict=True)
        ]

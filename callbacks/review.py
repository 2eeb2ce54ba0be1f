"""Applies a review sheet's decisions to a run's predictions, and brings the sheet up to date."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer

from medanno.cache.terminologies import Terminology
from medanno.callbacks.predictions import PredictionWriter
from medanno.distributed import collectives
from medanno.errors import some_of
from medanno.formats.forms import Question
from medanno.formats.review.decisions import Review, ids_to_look_up
from medanno.formats.review.merging import GONE, KEPT, NEW_CANDIDATES, REPLACED, Merge, Proposal
from medanno.formats.review.pairing import Pairing
from medanno.formats.review.sheet import REMOVED, REWORDED, Sheet, read_sheet
from medanno.formats.review.writing import SheetChanged, locked_sheet, sheet_to_extend, write_sheet
from medanno.formats.text import stated_encoding
from medanno.predictions import FormPrediction
from medanno.progress import warn
from medanno.retrieval.lookup import look_up_decided, look_up_in_store, put_preferred_first

RETRIES = 3
CHANGES = {
    REWORDED: "are reopened, because their wording, section or parent has changed",
    REMOVED: "are no longer in the form. Their rows stay, and are not exported",
    REPLACED: "are reopened, because their concept is retired. Its successor is proposed",
    GONE: "are reopened, because their concept is not in this release under its name",
    NEW_CANDIDATES: 'are reopened, because they had "no concept" and this release has new candidates',
}


class ReviewWriter(PredictionWriter):
    """Writes a run file with a review sheet's decisions in it, and writes or extends that sheet.

    The sheet is read only at the end, so that decisions saved during a long run count too.
    """

    def __init__(self, sheet: str | Path, path: str | Path, details: str | Path | None = None) -> None:
        super().__init__(path, details=details)
        self.sheet, self.decided, self.release_counts = Path(sheet), 0, ""

    def on_results(self, trainer: Trainer, module: Any) -> None:
        data = trainer.datamodule  # type: ignore[attr-defined]
        self.terminology, questions = data.concepts, data.splits[data.evaluated_split]
        self.positions = {question.id: position for position, question in enumerate(questions)}
        outcomes = sorted(module.outcomes, key=lambda outcome: self.positions[outcome.sample.id])
        with stated_encoding(data.encoding):
            collectives.on_rank_zero(
                lambda: self._review([o.sample for o in outcomes], [o.prediction for o in outcomes])
            )

    def _review(self, questions: Sequence[Question], predictions: Sequence[FormPrediction]) -> None:
        with locked_sheet(self.sheet):
            for _ in range(RETRIES):  # A person's spreadsheet knows nothing of the lock.
                with suppress(SheetChanged):
                    return self._merge(questions, predictions)
            return self._merge(questions, predictions)

    def _merge(self, questions: Sequence[Question], predictions: Sequence[FormPrediction]) -> None:
        proposals = [
            Proposal(
                q,
                p.annotations,
                p.by_size[max(p.by_size)],
                p.terminology,
                p.is_calibrated,
                p.reading,
                p.is_unsure,
                p.precedents,
            )
            for q, p in zip(questions, predictions, strict=True)
        ]
        sheet = sheet_to_extend(self.sheet)
        shown = {held.concept_id for own in proposals for held in [*own.chosen, *own.candidates, *own.question.codes]}
        shown |= {id_ for own in proposals for id_ in own.remarks if id_}
        concepts = look_up_decided(self.terminology, ids_to_look_up(sheet) | shown)
        put_preferred_first(concepts, self.terminology)
        merge = Merge(earlier := Review(sheet, concepts), proposals)
        earlier.require_known_ids(merge.pairing.earlier.values())
        review, reviewed, confirmed = Review(merge.sheet, concepts), [], {}
        for prediction, proposal, coded in zip(predictions, merge.proposals, review.questions, strict=False):
            unrounded = {held.concept_id: held for held in [*proposal.candidates, *proposal.chosen]}
            annotations = [unrounded.get(held.concept_id, held) for held in coded.annotations]
            annotations = list(map(concepts.named, annotations)) if coded.confirmed else annotations
            reviewed.append(
                replace(
                    prediction,
                    annotations=annotations,
                    is_unsure=proposal.is_unsure and not coded.confirmed,
                    precedents={} if coded.confirmed else dict(proposal.remarks),
                )
            )
            confirmed[prediction.id] = coded.verdicts
        self.decided = sum(map(bool, confirmed.values()))
        self._write("forms", reviewed, confirmed)
        write_sheet(merge.sheet)
        self._report(merge.fates)

    def _report(self, fates: Mapping[str, Sequence[str]]) -> None:
        for fate, what in CHANGES.items():
            if ids := fates.get(fate):
                warn(f"{self.sheet}: {len(ids)} decided question(s) {what}: {some_of(ids)}.")
        counts = {fate: len(fates.get(fate, ())) for fate in (KEPT, REPLACED, GONE, NEW_CANDIDATES)}
        if any(counts.values()):
            self.release_counts = (
                f"Under the new release, {counts[KEPT]} decision(s) are kept, {counts[REPLACED]} replaced and "
                f'{counts[GONE]} gone; {counts[NEW_CANDIDATES]} of "no concept" have new candidates'
            )


def checked_review(path: Path, terminology: Terminology, questions: Sequence[Question]) -> Review:
    """Stops at a mistyped decision, and at an id typed for one of these questions that the terminology lacks."""
    sheet = read_sheet(path) if path.exists() else Sheet(path)
    wanted = ids_to_look_up(sheet)
    review = Review(sheet, look_up_in_store(terminology, wanted) if wanted else None)
    review.require_known_ids(Pairing(review, questions).earlier.values())
    return review

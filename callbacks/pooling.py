"""One prediction and one score for all the images of a study."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pytorch_lightning import Trainer

from medanno.batches import vocabulary_of
from medanno.callbacks.results import ResultsCallback
from medanno.distributed import collectives
from medanno.errors import require
from medanno.formats.images.folder import ImageSample
from medanno.formats.images.marks import is_no_finding, without_contradiction
from medanno.models.scoring import Outcome
from medanno.predictions import ConceptPrediction


class StudyPooling(ResultsCallback):
    """Joins the images that have one value in `column`, and scores those pools. It goes before the writers.

    A pool has a concept if any of its images has, in the gold as in the prediction, and its score is their highest.
    """

    needs_files = True

    def __init__(self, column: str) -> None:
        self.column = column

    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        super().setup(trainer, module, stage)
        require(module.task == "concepts", f"Only concepts can be pooled, and this system predicts {module.task}.")

    def on_results(self, trainer: Trainer, module: Any) -> None:
        pools, data = defaultdict(list), module.source.data
        with collectives.barrier():
            values = data.column_values(self.column, [outcome.sample for outcome in module.outcomes])
            require(any(values.values()), f"None of these images has a {self.column}, so they cannot be pooled.")
        for outcome in module.outcomes:
            pools[values.get(outcome.sample.id) or f"image {outcome.sample.id}"].append(outcome)
        module.outcomes, module.threshold_curve = [_outcome(name, pools[name]) for name in sorted(pools)], {}
        if module.metrics:
            module.metrics = module.score(module.outcomes) | module.source.counts() | {"pools": len(pools)}
            for logger in trainer.loggers:
                logger.log_metrics({f"{module.split_name}_pooled_{name}": v for name, v in module.metrics.items()})


def _outcome(name: str, outcomes: Sequence[Outcome]) -> Outcome:
    samples, predictions, baselines = zip(*outcomes, strict=True)
    return Outcome(
        _sample(name, samples), _prediction(name, predictions), baselines[0] and _prediction(name, baselines)
    )


def _sample(name: str, samples: Sequence[ImageSample]) -> ImageSample:
    labelled = [sample for sample in samples if sample.concepts is not None]
    concepts = without_contradiction(vocabulary_of([c for sample in labelled for c in sample.concepts or ()]))
    uncertain = {concept for sample in labelled for concept in sample.uncertain}
    if len(labelled) < len(samples):  # An unlabelled image may have any finding.
        uncertain.update(concept for sample in labelled for concept in sample.marked)
        concepts = [concept for concept in concepts if not is_no_finding(concept)]
    return replace(
        (labelled or samples)[0],
        id=name,
        case=samples[0].case or name,
        concepts=tuple(concepts) if concepts or len(labelled) == len(samples) else None,
        manual_concepts=tuple(concept for sample in labelled for concept in sample.manual_concepts or ()),
        uncertain=tuple(sorted(uncertain - set(concepts))),
        pooled=tuple(sample.id for sample in samples),
    )


def _prediction(name: str, predictions: Sequence[ConceptPrediction]) -> ConceptPrediction:
    best: dict[str, float] = {}
    for concept, score in sorted((pair for own in predictions for pair in own.scores.items()), key=lambda p: -p[1]):
        best.setdefault(concept, score)
    every = [own.all_scores for own in predictions if own.all_scores is not None]
    verdicts = [own.is_familiar for own in predictions]
    # Else a study with an unanswered image would pass as normal.
    is_withheld = all(map(is_no_finding, best)) and any(own.is_withheld for own in predictions)
    return ConceptPrediction(
        name,
        {} if is_withheld else {concept: best[concept] for concept in without_contradiction(best)},
        [neighbour for own in predictions for neighbour in own.neighbours],
        {concept: text for own in predictions for concept, text in own.names.items()},
        np.max(every, axis=0) if every else None,
        predictions[0].vocabulary,
        is_familiar=None if None in verdicts else all(verdicts),
        is_withheld=is_withheld,
    )

"""Gathers what a finished evaluation's report.html and samples.csv need from the system and the data."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from medanno.datamodules.base import Data
from medanno.datamodules.images import ImageData
from medanno.distributed import collectives
from medanno.errors import InputError
from medanno.formats import run_folder
from medanno.formats.text import stated_encoding
from medanno.metrics.leaks import NEAR_COPY, Audit
from medanno.metrics.sample_scores import answer_of, gold_of, score_samples, write_sample_scores
from medanno.models.base import System
from medanno.models.concepts.base import ConceptSystem
from medanno.models.systems import system_name
from medanno.progress import warn
from medanno.report.evaluated import Evaluated, ThresholdCurve
from medanno.report.leak_audit import audit_leaks
from medanno.report.page import write_report
from medanno.report.ranks import write_ranks
from medanno.report.results import leak_warnings
from medanno.retrieval.lookup import look_up_in_store


def report_into(out: Path, system: System, data: Data | None, split: str) -> None:
    """Writes report.html and samples.csv. Every rank runs it. `data` is None for a user's own loaders."""
    audit = audit_leaks(system, data, split) if isinstance(data, ImageData) else None
    collectives.on_rank_zero(lambda: _write(out, _evaluated(system, data, split, audit)))


def score_warnings(metrics: Mapping[str, float], split: str) -> Iterator[str]:
    """What a reader of these scores must know."""
    if not metrics:
        yield f"The {split} split has no labels, so there are predictions but no scores."
    if metrics.get("vocabulary_coverage", 1) < 0.5:
        yield (
            f"The model's vocabulary covers only {metrics['vocabulary_coverage']:.0%} of this gold, and the rest can "
            "never be predicted. Does this data use other label ids?"
        )
    if metrics.get("terminology_coverage", 1) < 0.9:
        yield f"The terminology has only {metrics['terminology_coverage']:.0%} of the gold. Check its ids and filters."
    yield from leak_warnings(metrics, f"the {split} split")
    if metrics.get("tuning_overlap") and split == "test":
        yield f"The model was tuned on {metrics['tuning_overlap']:.1%} of the test split, which flatters the scores."


def _write(out: Path, evaluated: Evaluated) -> None:
    if evaluated.scores:
        write_sample_scores(out / run_folder.SAMPLES, evaluated.scores)
    if evaluated.matrix:
        write_ranks(out / run_folder.RANKS, evaluated.matrix, evaluated.audit.ids() if evaluated.audit else ())
    write_report(out / run_folder.REPORT, replace(evaluated, name=out.absolute().name))
    if evaluated.audit and evaluated.scores and (copies := evaluated.audit.ids(NEAR_COPY)):
        warn(
            f"{len(copies)} of the {evaluated.split} images are near copies of training images. "
            f"{out / run_folder.REPORT} has the scores without them."
        )


def _evaluated(system: System, data: Data | None, split: str, audit: Audit | None) -> Evaluated:
    task = system.task
    if audit:  # A pool has leaked if one of its images has.
        pools = {image: outcome.sample.id for outcome in system.outcomes for image in outcome.sample.pooled}
        audit = audit._replace(leaks=[leak._replace(id=pools.get(leak.id, leak.id)) for leak in audit.leaks])
    evaluated = Evaluated(
        task,
        system_name(system),
        _data_name(data) if data else "your own data",
        split,
        [outcome.sample for outcome in system.outcomes],
        [outcome.prediction for outcome in system.outcomes],
        system.metrics,
        baseline_system=system.baseline_system or "",
        settings=_settings(system),
        warnings=list(score_warnings(system.metrics, split)),
        audit=audit,
        concept_names=_concept_names(system, data),
    )
    if isinstance(system, ConceptSystem) and system.threshold_curve:
        evaluated.curve = ThresholdCurve(system.threshold_name, system.threshold_curve, system.threshold_in_use)
    if labelled := [outcome for outcome in system.outcomes if gold_of(task, outcome.sample) is not None]:
        samples, predictions, baselines = zip(*labelled, strict=True)
        scores = score_samples(task, samples, [answer_of(task, prediction) for prediction in predictions])
        evaluated.scores = replace(scores, leaks=audit.kinds_of(scores.ids)) if audit else scores
        if isinstance(system, ConceptSystem):
            evaluated.matrix, evaluated.thresholds = system.score_matrix(labelled), system.thresholds_by_name()
        if audit:
            evaluated.baseline = score_samples(task, samples, [answer_of(task, baseline) for baseline in baselines])
    return evaluated


def _concept_names(system: System, data: Any) -> dict[str, str]:
    """For images by the id in capitals, because their concepts' letter case does not count."""
    if system.task == "forms":
        gold = {concept for outcome in system.outcomes for concept in outcome.sample.gold or ()}
        found = look_up_in_store(data.concepts, gold)
        return {concept: names[0].name for concept, names in found.names.items()}
    if not isinstance(system, ConceptSystem):
        return {}
    try:
        with stated_encoding(data and data.encoding):
            names = data.folder.concept_names() if data else {}
    except InputError as error:  # A checkpoint's scores need no names.
        warn(f"The report lacks some concepts' names. {error}")
        names = {}
    return {concept.upper(): name for concept, name in (names | system.concept_names).items()}


def _settings(system: System) -> dict[str, Any]:
    members = {"members": ", ".join(map(system_name, system.members))} if system.members else {}
    given = {name: value for name, value in system.settings().items() if value is not None}
    return given | members | {f"{name} (tuned)": value for name, value in system.tuned_hparams().items()}


def _data_name(data: Data) -> str:
    """A folder's or a file's name, without the rest of a path that the reader has no use for."""
    sources = [source for name in data.source_settings if isinstance(source := getattr(data, name), str)]
    source = getattr(data, "questions", None) or next(iter(sources), None)
    return Path(source).absolute().name if source else "the data"

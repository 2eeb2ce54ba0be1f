"""A finished evaluation, read back from its folder without torch."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from medanno import migrations
from medanno.config.recipes import read_yaml
from medanno.errors import InputError, require
from medanno.formats.forms.annotations import read_annotations
from medanno.formats.forms.folder import find_table, shown_questions, with_gold
from medanno.formats.images.folder import ImageFolder
from medanno.formats.images.labels import read_labels
from medanno.formats.images.layout import SPLITS
from medanno.formats.run_folder import CONFIG, METRICS, PREDICTIONS, RANKS, SAMPLES
from medanno.formats.text import read_bytes
from medanno.metrics.per_concept import Ranking
from medanno.metrics.sample_scores import SCORES, SampleScores, gold_of, read_sample_scores, score_samples
from medanno.report.ranks import read_ranks
from medanno.splits import merged


@dataclass(frozen=True)
class Result:
    """An evaluation without labels has no metrics and no task. `samples` is None where they cannot be had."""

    name: str
    task: str
    metrics: Mapping[str, float]
    samples: SampleScores | None = None
    ranking: Ranking | None = None
    leaked: Sequence[str] = ()
    """Of the ranking's images, which include the normal ones that F1 leaves out."""


def leak_warnings(metrics: Mapping[str, float], split: str) -> Iterator[str]:
    if share := metrics.get("training_overlap"):
        yield f"{share:.1%} of {split} was trained on, which flatters the scores."
    if share := metrics.get("case_overlap"):
        yield f"{share:.1%} of {split} shares a case with images that were trained on, which flatters the scores."


def read_result(folder: Path, name: str) -> Result:
    metrics = _read_metrics(folder / METRICS)
    if not metrics:
        return Result(name, "", {})
    task = "captions" if "rouge1" in metrics else "forms" if "precision_low" in metrics else "concepts"
    main = SCORES[task][0]
    require(main in metrics, f"{folder / METRICS}: lacks a task's scores. Evaluate again.")

    def fits(samples: SampleScores) -> bool:
        return math.isclose(samples.score(main), metrics[main], abs_tol=1e-6)

    ranks = read_ranks(folder / RANKS) if (folder / RANKS).exists() else (None, ())
    if (folder / SAMPLES).exists():
        samples = read_sample_scores(folder / SAMPLES, task)
        require(fits(samples), f"{folder / SAMPLES}: does not add up to the {main} of {METRICS}. Evaluate again.")
        if task == "concepts" and (empty := migrations.ids_with_empty_gold(samples.ids, samples.gold_digests)):
            return _from_samples(name, samples.without(empty))
        return Result(name, task, metrics, samples, *ranks)
    with suppress(InputError):  # The data may have moved, or be on another machine.
        return Result(name, task, metrics, next(filter(fits, _scored_again(folder, task)), None), *ranks)
    return Result(name, task, metrics)


def _from_samples(name: str, samples: SampleScores) -> Result:
    """An evaluation of concepts whose scores are computed from these samples alone."""
    if not samples:
        return Result(name, "", {})
    metrics = {score: samples.score(score) for score in SCORES["concepts"]}
    metrics["f1_low"], metrics["f1_high"] = samples.interval("f1")
    return Result(name, "concepts", metrics, samples)


def _read_metrics(path: Path) -> dict[str, float]:
    try:
        metrics = json.loads(read_bytes(path))
    except (json.JSONDecodeError, UnicodeDecodeError):
        metrics = None
    is_sound = isinstance(metrics, dict) and all(isinstance(value, int | float) for value in metrics.values())
    require(is_sound, f"{path}: is damaged, or was not written by medanno. Evaluate again.")
    return metrics


def _scored_again(folder: Path, task: str) -> Iterator[SampleScores]:
    """For an evaluation from before samples.csv: its predictions against each gold that its config.yaml may mean."""
    run, data = folder / PREDICTIONS, read_yaml(folder / CONFIG).get("data") or {}
    answers = read_annotations(run) if task == "forms" else read_labels(run, task)
    for candidates in _question_sets(data) if task == "forms" else [_images(data, task)]:
        by_id = {sample.id: sample for sample in candidates if gold_of(task, sample) is not None}
        if ids := sorted(answers.keys() & by_id.keys()):
            yield score_samples(task, [by_id[id_] for id_ in ids], [answers[id_] for id_ in ids])


def _images(data: Mapping[str, Any], task: str) -> list[Any]:
    names = ("root", "cases", *(f"{split}_{task}" for split in SPLITS))
    paths = {name: Path(data[name]) for name in names if data.get(name)}
    return merged(*ImageFolder(paths.pop("root", None), paths).read(task).values())


def _question_sets(data: Mapping[str, Any]) -> Iterator[list[Any]]:
    def file(kind: str, split: str) -> Path | None:
        if data.get(kind):
            return Path(data[kind])
        return find_table(Path(data["root"]), f"{kind}.{split}") if data.get("root") else None

    for split in ("test", "dev"):
        if (questions := file("questions", split)) and (gold := file("gold", split)):
            with suppress(InputError):  # The other split may lack the language.
                yield with_gold(shown_questions([questions], data.get("language"), data.get("text_column")), gold)

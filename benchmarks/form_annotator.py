"""Measures forms/best on a folder of questions and gold, step by step and under the conditions of real studies.

    python benchmarks/form_annotator.py steps DIR@de                # what each step adds
    python benchmarks/form_annotator.py context DIR@de              # on other forms than whole instruments
    python benchmarks/form_annotator.py unmatched DIR@de            # with some gold taken out of the terminology
    python benchmarks/form_annotator.py lazy DIR                    # each form alone, with and without an index
    python benchmarks/form_annotator.py calibrate DIR…              # the default confidence_weights, from dev

Several measures may be named at once, as in steps,context. All but steps are of forms/best, or of `--system fast`.
"""

import argparse
import random
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import yaml

from medanno.annotation import reading
from medanno.annotation.calibrations import FAST, TWO_ENCODERS
from medanno.annotation.confidence import fit_confidence
from medanno.batches import Split
from medanno.cli.process import keep_freed_memory, quiet_libraries
from medanno.datamodules.forms import FormData
from medanno.encoders.questions import QuestionEncoder
from medanno.formats.forms import Question
from medanno.formats.tables.table import write_table
from medanno.inputs.questions import QuestionInputs, forms_of
from medanno.metrics.forms import pair_scores, resampling_groups
from medanno.models.forms.contextual import ContextualAnnotator
from medanno.models.forms.sbert import PAPER_MODELS, SentenceAnnotator
from medanno.predictions import FormPrediction
from medanno.translators.glossary import Entries, built_in_entries, small_words

M1 = PAPER_MODELS["M1"]
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
JOINED, LAZY_FORM = 8, 40


@cache
def encoder(name: str, cleans: int) -> QuestionEncoder:
    return QuestionEncoder(None, name, cleans=cleans)


def paper(name: str) -> SentenceAnnotator:
    system = SentenceAnnotator()
    system.encoders = [encoder(name, False)]
    return system


def best(**settings: Any) -> ContextualAnnotator:
    system = ContextualAnnotator(**settings)
    system.encoders = [encoder(name, system.clean_up) for name in system.encoder]
    system.create_layers()
    return system


STEPS = {
    "m1": lambda: paper(M1),
    "question": lambda: best(**TWO_ENCODERS, glossary="none", structure=False, context=0),
    "reading": lambda: best(structure=False, context=0),
    "structure": lambda: best(context=0),
    "best": best,
    "no-ding": lambda: best(glossary=[]),
    "no-built-in": best,
    "fast": lambda: best(**FAST),
}


@contextmanager
def small_words_only() -> Iterator[None]:
    """Leaves the built-in glossary only its articles and prepositions."""

    def entries(language: str = "de") -> Entries:
        return {key: built_in_entries(language)[key] for key in small_words(language)}

    with patch.object(reading, "built_in_entries", entries):
        yield


def embedded(system: Any, questions: Sequence[Question], data: FormData) -> Split[Question]:
    return Split(list(questions), lambda: QuestionInputs(system.encoders, questions, data, DEVICE), data.batch_size)


def questions_of(data: FormData, split: str) -> list[Question]:
    data.load([split])
    return data.splits[split]


def predict(system: Any, questions: Sequence[Question], data: FormData) -> list[FormPrediction]:
    return system.to(DEVICE).predict_split(embedded(system, questions, data))


def show(name: str, questions: Sequence[Question], predictions: Sequence[FormPrediction]) -> None:
    """Intervals resample the forms that the questions came from."""
    groups = resampling_groups([q.id for q in questions], [q.form for q in questions])
    by_id, gold = {p.id: p for p in predictions}, [q.gold or () for q in questions]
    cells = []
    for score, k in [("precision", 1), ("recall", 5), ("f1", None)]:
        given = [by_id[q.id].concepts_at(k) if k else by_id[q.id].concepts for q in questions]
        scores = pair_scores(gold, given, groups)
        cells.append(
            f"{score}@{k or 'own'} {scores[score]:.3f} ({scores[f'{score}_low']:.2f}–{scores[f'{score}_high']:.2f})"
        )
    print(f"{name:24}", *cells, sep="  ", flush=True)


def regrouped(questions: Sequence[Question]) -> Iterator[tuple[str, list[Question]]]:
    """Other forms made of the same questions, each in one language."""
    by_language: dict[str, dict[str, list[Question]]] = defaultdict(lambda: defaultdict(list))
    for question in questions:
        by_language[question.language][question.form].append(question)
    draw = random.Random(0)
    languages = [draw.sample(list(forms.values()), len(forms)) for forms in by_language.values()]
    joined = [sum(forms[at : at + JOINED], []) for forms in languages for at in range(0, len(forms), JOINED)]  # noqa: RUF017
    conditions = {
        "single questions": [[question] for question in questions],
        f"{JOINED} forms joined": joined,
        "joined and shuffled": [draw.sample(form, len(form)) for form in joined],
        "one item of each form": [list(filter(None, items)) for forms in languages for items in zip_longest(*forms)],
    }
    for name, forms in conditions.items():
        yield name, [replace(question, form=str(number)) for number, form in enumerate(forms) for question in form]


def without_quarters(questions: Sequence[Question], data: FormData) -> Iterator[tuple[list[Question], FormData]]:
    """Four times the questions, each time with a terminology that lacks another quarter of their gold."""
    answers = sorted({question.gold or () for question in questions})
    random.Random(1).shuffle(answers)
    for fold in range(4):
        removed = {concept for gold in answers[fold::4] for concept in gold}
        with tempfile.TemporaryDirectory() as folder:
            names = [name for _, name in data.concepts.all_names() if name.concept_id not in removed]
            write_table(path := Path(folder, "terminology.csv"), names[0]._fields, names)
            left = [replace(q, gold=tuple(c for c in q.gold or () if c not in removed)) for q in questions]
            yield left, FormData(terminology=str(path), fast=data.fast, lazy=data.lazy)


def measure_unmatched(system: Any, questions: Sequence[Question], data: FormData) -> None:
    asked, predictions = [], []
    for left, rest in without_quarters(questions, data):
        asked += left
        predictions += predict(system, left, rest)
    has_none = np.array([not question.gold for question in asked])
    answers_given = np.array(["unsure" if p.is_unsure else "match" if p.concepts else "no match" for p in predictions])
    for answer in np.unique(answers_given):
        held = has_none[answers_given == answer]
        print(f"{answer}: {len(held)} of {len(asked)} answers, and {held.mean():.3f} of them have no concept")
    show_calibration(asked, predictions)


def show_calibration(questions: Sequence[Question], predictions: Sequence[FormPrediction]) -> None:
    pairs = zip(questions, predictions, strict=True)
    confidences, right = np.array([(a.score, a.concept_id in (q.gold or ())) for q, p in pairs for a in p.by_size[1]]).T
    bands = np.digitize(confidences, [0.3, 0.6, 0.8, 0.9])
    print("first candidates, mean confidence → share right (count):", end="")
    for held in (bands == band for band in np.unique(bands)):
        print(f"  {confidences[held].mean():.2f} → {right[held].mean():.2f} ({held.sum()})", end="")
    print()


def calibration_examples(system: Any, data: FormData) -> list[Any]:
    """The gold is really taken out, since the terminology has a say in the reading."""
    splits = (embedded(system, *pair) for pair in without_quarters(questions_of(data, "dev"), data))
    return [example for split in splits for example in system.to(DEVICE).calibration_examples(split, takes_out=False)]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measures", type=lambda text: text.split(","))
    parser.add_argument("roots", nargs="+", metavar="DIR", help="DIR@de takes the questions of one language")
    parser.add_argument("--split", default="test")
    parser.add_argument("--fast", action="store_true", help="embed as with --data.fast true")
    parser.add_argument("--lazy", action="store_true", help="embed as with --data.lazy true")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--system", choices=STEPS, default="best")
    args = parser.parse_args(argv)
    system = STEPS[args.system]
    if unknown := set(args.measures) - {"steps", "context", "unmatched", "lazy", "calibrate"}:
        parser.error(f"no such measure: {', '.join(unknown)}")
    folders = [
        FormData(root=root, language=language or None, fast=args.fast, lazy=args.lazy)
        for root, _, language in (named.partition("@") for named in args.roots)
    ]
    if "calibrate" in args.measures:
        weights = fit_confidence(
            *(calibration_examples(system(), data) for data in folders), threshold=system().threshold
        )
        return print(yaml.safe_dump({"confidence_weights": weights}, sort_keys=False))
    for data in folders:
        forms = forms_of(questions := questions_of(data, args.split))
        print(f"{data.root}, {args.split}: {len(questions)} questions")
        for step in args.steps if "steps" in args.measures else ():
            with small_words_only() if step == "no-built-in" else nullcontext():
                show(step, questions, predictions := predict(STEPS[step](), questions, data))
            if step == "best":
                show_calibration(questions, predictions)
        if "lazy" in args.measures:
            parts = [
                [questions[row] for row in form[at : at + LAZY_FORM]]
                for form in forms
                for at in range(0, len(form), LAZY_FORM)
            ]
            for data.lazy in (False, True):
                predictions = [one for part in parts for one in predict(system(), part, data)]
                show(f"form by form, lazy {data.lazy}", questions, predictions)
            data.lazy = args.lazy
        for name, others in regrouped(questions) if "context" in args.measures else ():
            show(name, questions, predict(system(), others, data))
        if "unmatched" in args.measures:
            measure_unmatched(system(), questions, data)


if __name__ == "__main__":
    keep_freed_memory()
    with quiet_libraries():
        main()

"""Measures forms/best on a folder of questions and gold, step by step and under the conditions of real studies.

    python benchmarks/form_annotator.py steps DIR --language de     # what each step adds
    python benchmarks/form_annotator.py context DIR --language de   # on other forms than whole instruments
    python benchmarks/form_annotator.py unmatched DIR --language de # with some gold taken out of the terminology
    python benchmarks/form_annotator.py lazy DIR                    # each form alone, with and without an index
    python benchmarks/form_annotator.py calibrate DIR…              # the default confidence_weights, from dev

Several measures may be named at once, as in steps,context.
"""

import argparse
import random
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from medanno.annotation.calibrations import LABSE, RELEASE_0_1
from medanno.annotation.confidence import fit_weights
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
    system.encoders = [encoder(name, 1 + system.drop_tags) for name in system.encoder]
    return system


STEPS = {
    "m1": lambda: paper(M1),
    "release-0.1": lambda: best(**RELEASE_0_1, drop_tags=False),
    "labse": lambda: best(encoder=[LABSE], spelling=0, section=0, context=0),
    "two-encoders": lambda: best(spelling=0, section=0, context=0),
    "spelling": lambda: best(section=0, context=0),
    "section": lambda: best(context=0),
    "best": best,
}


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


def measure_unmatched(questions: Sequence[Question], data: FormData) -> None:
    answers = sorted({question.gold or () for question in questions})
    removed = {concept for gold in random.Random(1).sample(answers, len(answers) // 4) for concept in gold}
    questions = [replace(q, gold=tuple(c for c in q.gold or () if c not in removed)) for q in questions]
    with tempfile.TemporaryDirectory() as folder:
        names = [name for _, name in data.concepts.all_names() if name.concept_id not in removed]
        write_table(path := Path(folder, "terminology.csv"), names[0]._fields, names)
        predictions = predict(best(), questions, FormData(terminology=str(path), fast=data.fast, lazy=data.lazy))
    has_none, says_none = np.array(
        [(not q.gold, not p.concepts) for q, p in zip(questions, predictions, strict=True)]
    ).T
    show("a quarter of gold out", questions, predictions)
    print(f"no match: {says_none[has_none].mean():.3f} of {has_none.sum()} questions without a concept, ", end="")
    print(f"{says_none[~has_none].mean():.3f} of {(~has_none).sum()} with one")
    show_calibration(questions, predictions)


def show_calibration(questions: Sequence[Question], predictions: Sequence[FormPrediction]) -> None:
    pairs = zip(questions, predictions, strict=True)
    confidences, right = np.array([(a.score, a.concept_id in (q.gold or ())) for q, p in pairs for a in p.by_size[1]]).T
    bands = np.digitize(confidences, [0.3, 0.6, 0.8, 0.9])
    print("first candidates, mean confidence → share right (count):", end="")
    for held in (bands == band for band in np.unique(bands)):
        print(f"  {confidences[held].mean():.2f} → {right[held].mean():.2f} ({held.sum()})", end="")
    print()


def calibrate(roots: Sequence[str], **options: Any) -> None:
    """Each folder counts equally."""
    system = best(calibrate=True).to(DEVICE)
    folders = [FormData(root=root, **options) for root in roots]
    rows = [system.calibration_rows(embedded(system, questions_of(data, "dev"), data)) for data in folders]
    counts = np.hstack([np.full(len(right), 1000 / right.sum()) for _, right in rows])
    weights = fit_weights(np.vstack([features for features, _ in rows]), np.hstack([r for _, r in rows]), counts)
    print(yaml.safe_dump({"confidence_weights": weights}, sort_keys=False))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measures", type=lambda text: text.split(","))
    parser.add_argument("roots", nargs="+", metavar="DIR")
    parser.add_argument("--split", default="test")
    parser.add_argument("--language")
    parser.add_argument("--fast", action="store_true", help="embed as with --data.fast true")
    parser.add_argument("--lazy", action="store_true", help="embed as with --data.lazy true")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=list(STEPS))
    args = parser.parse_args(argv)
    if unknown := set(args.measures) - {"steps", "context", "unmatched", "lazy", "calibrate"}:
        parser.error(f"no such measure: {', '.join(unknown)}")
    if "calibrate" in args.measures:
        return calibrate(args.roots, fast=args.fast, lazy=args.lazy)
    for root in args.roots:
        data = FormData(root=root, language=args.language, fast=args.fast, lazy=args.lazy)
        forms = forms_of(questions := questions_of(data, args.split))
        print(f"{root}, {args.split}: {len(questions)} questions")
        for step in args.steps if "steps" in args.measures else ():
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
                predictions = [one for part in parts for one in predict(best(), part, data)]
                show(f"form by form, lazy {data.lazy}", questions, predictions)
            data.lazy = args.lazy
        for name, others in regrouped(questions) if "context" in args.measures else ():
            show(name, questions, predict(best(), others, data))
        if "unmatched" in args.measures:
            measure_unmatched(questions, data)


if __name__ == "__main__":
    keep_freed_memory()
    with quiet_libraries():
        main()

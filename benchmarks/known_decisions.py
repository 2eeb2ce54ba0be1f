"""Measures accuracy at 1 with and without `--data.known`, and fits the weights of near variants.

    python benchmarks/known_decisions.py measure DIR --split test                    # each form, the others known
    python benchmarks/known_decisions.py measure DIR --split test --known train dev  # those splits known
    python benchmarks/known_decisions.py fit DIR… --known train                      # with train, or else other forms

`--model` takes the `--model.*` flags as JSON, and may be repeated for each DIR.
"""

import argparse
import json
import tempfile
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import medanno
from medanno.annotation.memory import WEIGHTS
from medanno.cli.process import quiet_libraries
from medanno.datamodules.forms import FormData
from medanno.formats.forms import Question
from medanno.formats.forms.folder import find_table, shown_questions, with_gold
from medanno.formats.tables.table import write_table

KEYS = ("id", "text", "section", "parent", "options", "form", "language")


def questions_of(root: Path, split: str) -> list[Question]:
    return with_gold(shown_questions([root / f"questions.{split}.tsv"]), root / f"gold.{split}.tsv")


def cases(args: argparse.Namespace, root: Path, model: dict[str, Any], scratch: Path) -> Iterator[tuple[Any, ...]]:
    """Each question with the system's own prediction, and the memory that `--data.known` would amend that with."""
    settings = {"terminology": str(args.terminology or find_table(root, "terminology")), "lazy": args.lazy}
    annotator, questions = medanno.load(args.config, model=model, data=settings), questions_of(root, args.split)
    # Without context, a repeated question gets the same answer.
    keys = {q.id: (q.text, q.section, q.parent) if model.get("context") == 0 else q.id for q in questions}
    distinct = {keys[question.id]: {key: getattr(question, key) for key in KEYS} for question in questions}
    predictions = dict(zip(distinct, annotator.predict(distinct.values()), strict=True))
    data, system = FormData(**settings, known=str(scratch / "gold.known.csv")), annotator.system
    embed = partial(system.embedded, system.device, False, True)
    splits = [name for name in args.known if find_table(root, f"gold.{name}")]
    for form in [None] if splits else sorted({question.form for question in questions}):
        decided = [q for name in splits for q in questions_of(root, name)] or [q for q in questions if q.form != form]
        rows = ((n, q.text, q.section, q.parent) for n, q in enumerate(decided))
        write_table(scratch / "questions.known.csv", KEYS[:4], rows)
        pairs = ((n, ";".join(q.gold or ())) for n, q in enumerate(decided))
        write_table(scratch / "gold.known.csv", ["question_id", "concept_id"], pairs)
        own = [question for question in questions if splits or question.form == form]
        (memory := system.create_memory(data.precedents(), embed)).meet(own, embed)
        yield from ((question, predictions[keys[question.id]], memory) for question in own)


def measure(found: Iterable[tuple[Any, ...]]) -> str:
    rows = np.array(
        [
            [not memory.precedents.alike(question)]
            + [not set(held.concepts_at(1)).isdisjoint(question.gold) for held in (own, memory.amended(question, own))]
            for question, own, memory in found
        ]
    )
    parts = {"questions": rows, "with a new wording": rows[rows[:, 0]]}
    return "; ".join(
        f"{len(own)} {name}: {own[:, 1].mean():.3f} with none, {own[:, 2].mean():.3f} with known"
        for name, own in parts.items()
    )


def examples(found: Iterable[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
    """For each new wording: its answers' features, which of them are right, and the system's confidence in the gold."""
    for question, own, memory in found:
        if not memory.precedents.alike(question):
            answers, features = memory.features(question, own)
            gold, ranked = set(question.gold), own.by_size[max(own.by_size)]
            confidence = max((held.score for held in ranked if held.concept_id in gold), default=0)
            yield features, [not gold.isdisjoint(answer) for answer in answers], 0.97 * confidence + 0.003


def fit(sets: list[list[Any]]) -> dict[str, float]:
    """By the likelihood of the gold under the mixture. Each data set counts the same."""
    rows, most = [(1 / len(own), *row) for own in sets for row in own], max(len(row[1]) for own in sets for row in own)
    features, right = torch.zeros(len(rows), most + 1, len(WEIGHTS)).double(), torch.zeros(len(rows), most + 1)
    absent = torch.ones(len(rows), most + 1, dtype=torch.bool)
    for at, (_, own, is_right, confidence) in enumerate(rows):  # The first column stands for "none of them".
        features[at, 1 : len(own) + 1], absent[at, : len(own) + 1] = torch.from_numpy(own), False
        right[at, : len(own) + 1] = torch.tensor([confidence, *is_right])
    weights = torch.zeros(len(WEIGHTS), dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.LBFGS([weights], max_iter=500, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        shares = (features @ weights).masked_fill(absent, -np.inf).log_softmax(1)
        likelihoods = (shares + right.log()).logsumexp(1)
        (total := 1e-4 * weights @ weights - torch.tensor([row[0] for row in rows]).double() @ likelihoods).backward()
        return total

    optimiser.step(loss)
    return {name: round(weight, 2) for name, weight in zip(WEIGHTS, weights.tolist(), strict=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["measure", "fit"])
    parser.add_argument("roots", type=Path, nargs="+", metavar="DIR")
    parser.add_argument("--split", default="dev")
    parser.add_argument("--known", nargs="*", default=[], metavar="SPLIT")
    parser.add_argument("--terminology", type=Path, help="in place of the folder's")
    parser.add_argument("--config", default="forms/best")
    parser.add_argument("--model", type=json.loads, action="append", default=[])
    parser.add_argument("--lazy", action="store_true")
    args = parser.parse_args()
    models = args.model if len(args.model) > 1 else (args.model or [{}]) * len(args.roots)
    with tempfile.TemporaryDirectory() as scratch, quiet_libraries():
        jobs = [(args, root, model, Path(scratch)) for root, model in zip(args.roots, models, strict=True)]
        if args.action == "fit":
            print(json.dumps(fit([list(examples(cases(*job))) for job in jobs]), indent=4))
        for job in jobs if args.action == "measure" else ():
            print(f"{job[1].name} {args.split}: {measure(cases(*job))}", flush=True)


if __name__ == "__main__":
    main()

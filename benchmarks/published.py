"""Accuracy at 1 on the public benchmarks, with and without earlier decisions.

    python benchmarks/published.py DATA [ROW…]

DATA has forms/{ncbi-disease,askapatient,codiesp,german} and images/{vqamed2019,vqamed2019-official}.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import medanno
from medanno.cli.process import keep_freed_memory, quiet_libraries
from medanno.datamodules.forms import FormData
from medanno.formats.forms import Question
from medanno.formats.forms.coded import plain_wording
from medanno.formats.forms.folder import find_table, shown_questions, with_gold
from medanno.formats.images.labels import read_concepts
from medanno.formats.tables.table import write_table
from medanno.metrics.forms import accuracies, resampling_groups

KEYS = ("id", "text", "section", "parent", "options", "form", "language")
OTHER_FORMS = ("other forms",)


class Row(NamedTuple):
    """`seen` names the splits, or `OTHER_FORMS`, that an unseen wording is not in. With `knows`, they are known."""

    folder: str
    seen: Sequence[str]
    knows: bool = False
    split: str = "test"
    terminology: str = ""
    finetunes: bool = False


ROWS = {
    "ncbi": Row("ncbi-disease", ["train", "dev"]),
    "ncbi-finetuned": Row("ncbi-disease", ["train", "dev"], finetunes=True),
    "ncbi-medic": Row("ncbi-disease", ["train", "dev"], terminology="other/medic.tsv"),
    "ncbi-medic-known": Row("ncbi-disease", ["train", "dev"], knows=True, terminology="other/medic.tsv"),
    "askapatient": Row("askapatient", OTHER_FORMS),
    "askapatient-known": Row("askapatient", OTHER_FORMS, knows=True),
    "codiesp": Row("codiesp", ["train"]),
    "codiesp-known": Row("codiesp", ["train"], knows=True),
    "german": Row("german", OTHER_FORMS, split="dev"),
    "german-known": Row("german", OTHER_FORMS, knows=True, split="dev"),
}


def questions_of(root: Path, split: str) -> list[Question]:
    return with_gold(shown_questions([root / f"questions.{split}.tsv"]), root / f"gold.{split}.tsv")


def folds(root: Path, split: str, seen: Sequence[str]) -> Iterator[tuple[list[Question], list[Question]]]:
    """The questions to annotate, and those that were decided before."""
    questions = questions_of(root, split)
    if seen != OTHER_FORMS:
        yield questions, [question for name in seen for question in questions_of(root, name)]
        return
    for form in sorted({question.form for question in questions}):
        yield [q for q in questions if q.form == form], [q for q in questions if q.form != form]


def write_decisions(path: Path, decided: Sequence[Question]) -> None:
    rows = ((n, q.text, q.section, q.parent, ";".join(q.gold or ())) for n, q in enumerate(decided))
    write_table(path, ["question_id", "question", "section", "parent", "concept_id"], rows)


def as_inputs(questions: Sequence[Question]) -> list[dict[str, Any]]:
    return [{key: getattr(question, key) for key in KEYS} for question in questions]


def shown(
    ids: Sequence[str], gold: Sequence[Sequence[str]], ranked: Sequence[Sequence[str]], groups: Sequence[str]
) -> str:
    scores = accuracies(ids, gold, ranked, groups, 1)
    text = f"{scores['accuracy_at_1']:.3f} ({scores['accuracy_at_1_low']:.3f}–{scores['accuracy_at_1_high']:.3f})"
    composite = scores.get("composite_accuracy_at_1")
    return f"{text} of {len(ids)}" + (f", {composite:.3f} with composites as one" if composite else "")


def measure_form(name: str, args: argparse.Namespace, scratch: Path) -> None:
    row, known, model = ROWS[name], scratch / "known.csv", dict(args.model)
    root = args.folder / "forms" / row.folder
    data = {"terminology": root / row.terminology if row.terminology else find_table(root, "terminology"), **args.data}
    if row.finetunes:
        model["encoder"] = str(medanno.train("forms/finetune", root, scratch / "encoder", model=args.finetune))
    write_decisions(known, [])
    annotator = medanno.load(args.config, model=model, data=data | {"known": known} if row.knows else data)
    names = {plain_wording(text) for text in FormData(terminology=str(data["terminology"])).concepts.texts}
    results = []
    for questions, decided in folds(root, row.split, row.seen):
        write_decisions(known, decided)
        seen = names | {plain_wording(question.text) for question in decided}
        pairs = zip(questions, annotator.predict(as_inputs(questions)), strict=True)
        results += [(q.id, q.gold, p.concepts_at(1), q.form, plain_wording(q.text) not in seen) for q, p in pairs]
    for part, own in {"all": results, "unseen wordings": [result for result in results if result[-1]]}.items():
        ids, gold, ranked, forms, _ = zip(*own, strict=True)
        print(f"{name}, {part}: {shown(ids, gold, ranked, resampling_groups(ids, forms))}", flush=True)


def measure_images(args: argparse.Namespace, scratch: Path) -> None:
    """An image is asked for one kind of label, and answers with its likeliest of that kind."""
    official = args.folder / "images/vqamed2019-official"
    # All three splits of vqamed2019 come from the official training and validation images.
    data = {"root": args.folder / "images/vqamed2019", **args.data}
    tagger = medanno.load(medanno.train("concepts/best", data, scratch / "tagger", final=True))
    for kind in ("plane:", "organ:"):
        gold = {id_: own for id_, own in read_concepts(official / "test_concepts.csv").items() if kind in own[0]}
        ranked = [
            sorted((label for label in own.probabilities if kind in label), key=own.probabilities.get, reverse=True)
            for own in tagger.predict(next(official.rglob(f"{id_}.*")) for id_ in gold)
        ]
        print(f"vqamed2019, {kind} {shown(list(gold), list(gold.values()), ranked, list(gold))}")
        strict = [own[:1] * (len(right) == 1) for own, right in zip(ranked, gold.values(), strict=True)]
        print(f"  with several answers as wrong: {shown(list(gold), list(gold.values()), strict, list(gold))}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="DATA")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}, vqamed2019 (default: all)")
    parser.add_argument("--config", default="forms/best", help="the annotator")
    for section, help_ in {"model": "its flags", "data": "the data's flags", "finetune": "forms/finetune's"}.items():
        parser.add_argument(f"--{section}", type=json.loads, default={}, metavar="JSON", help=help_)
    args = parser.parse_args()
    for name in args.rows or [*ROWS, "vqamed2019"]:
        with tempfile.TemporaryDirectory() as scratch:
            measure_images(args, Path(scratch)) if name == "vqamed2019" else measure_form(name, args, Path(scratch))


if __name__ == "__main__":
    keep_freed_memory()
    with quiet_libraries():
        main()

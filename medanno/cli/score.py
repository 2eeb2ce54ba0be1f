"""Scores a run file against gold, and prints the metrics as JSON.

medanno score concepts --gold test_concepts.csv --run predictions.csv
"""

import argparse
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from medanno.cli.arguments import add_bertscore_argument, add_column_arguments, label_columns, naming_own_flags
from medanno.errors import require, some_of
from medanno.formats.forms import form_format
from medanno.formats.forms.annotations import read_annotations, read_coded, read_current
from medanno.formats.forms.coded import CodedQuestion, Lookup
from medanno.formats.forms.folder import CODED_FORMS, codes_of_form, shown_questions, with_gold
from medanno.formats.images.cases import cases_of
from medanno.formats.images.folder import ImageFolder, ImageSample
from medanno.formats.images.ids import listed_id, renamed_to, require_same_ids
from medanno.formats.images.label_table import LabelColumns, read_label_table
from medanno.formats.images.labels import labels_by_id, read_concepts, read_labelled, read_labels
from medanno.formats.images.layout import manual_file_beside
from medanno.formats.review.sheet import is_review_sheet
from medanno.metrics.caption_text import references
from medanno.metrics.captions import caption_scores
from medanno.metrics.concepts import concept_scores, left_out, secondary_scores
from medanno.metrics.factuality import ConceptFinder
from medanno.metrics.forms import RESULT_SIZES, accuracies, pair_scores, resampling_groups
from medanno.progress import warn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", choices=SCORERS)
    parser.add_argument("--gold", type=Path, required=True, metavar="FILE")
    parser.add_argument("--run", type=Path, required=True, metavar="FILE")
    parser.add_argument(
        "--cases", type=Path, metavar="FILE", help="for intervals; default: metadata.csv beside the gold"
    )
    parser.add_argument(
        "--secondary_gold",
        type=Path,
        metavar="FILE",
        help="for the secondary F1; default: …_manual.csv beside the gold",
    )
    parser.add_argument("--questions", type=Path, metavar="FILE", help="forms: score these, with intervals by form")
    parser.add_argument("--language", metavar="CODE", help="forms: of those, only the ones in this language")
    parser.add_argument(
        "--gold_concepts", type=Path, metavar="FILE", help="captions: for `supported`; default: those beside the gold"
    )
    parser.add_argument(
        "--concept_names", type=Path, metavar="FILE", help="captions: default: cui_mapping.csv beside the gold"
    )
    parser.add_argument("--terminology", type=Path, metavar="FILE", help="captions: the names that concept_f1 finds")
    add_bertscore_argument(parser)
    add_column_arguments(parser)


def run(args: argparse.Namespace) -> None:
    with naming_own_flags(args):
        print(json.dumps(SCORERS[args.task](args), indent=2))


def _score_concepts(args: argparse.Namespace) -> dict[str, float]:
    samples, _, predicted = _paired_labels(args)
    ids, scores = [sample.id for sample in samples], concept_scores(samples, predicted) | left_out(samples)
    if manual_file := args.secondary_gold or manual_file_beside(args.gold):
        manual = renamed_to(ids, read_concepts(manual_file))
        secondary = secondary_scores([manual.get(id_, ()) for id_ in ids], predicted)
        require(
            bool(secondary) or not args.secondary_gold,
            f"{manual_file}: none of the scored images has one of the 15 secondary concepts. Check the file.",
        )
        scores |= secondary
    return scores


def _score_captions(args: argparse.Namespace) -> dict[str, float]:
    samples, gold, predicted = _paired_labels(args)
    ids, groups = [sample.id for sample in samples], [sample.group for sample in samples]
    named = {"test_concepts": args.gold_concepts, "concept_names": args.concept_names, "terminology": args.terminology}
    folder = ImageFolder(args.gold.parent, {name: path for name, path in named.items() if path}, kind="captions")
    names = renamed_to(ids, folder.names_by_image())
    finder = ConceptFinder(folder.terms(), [*(text for own in gold for text in references(own)), *predicted])
    scores = caption_scores(gold, predicted, groups, concept_names=[names.get(id_, ()) for id_ in ids], finder=finder)
    if args.bertscore:
        from medanno.metrics.bertscore import BertScore

        scores |= BertScore(args.bertscore).with_intervals(gold, predicted, groups)
    return scores


def _score_forms(args: argparse.Namespace) -> dict[str, float]:
    run, is_sheet = read_current(args.run), is_review_sheet(args.gold)
    is_form = not is_sheet and form_format(args.gold) in CODED_FORMS
    predicted = {id_: question.concepts for id_, question in run.items()}
    require(args.questions or not args.language, "--language needs --questions FILE, which gives the languages.")
    if args.questions:
        questions = shown_questions([args.questions], args.language, None)
        questions = with_gold(questions, args.gold) if is_sheet or is_form else questions
        gold = {q.id: q.gold or () for q in questions} if is_sheet or is_form else read_annotations(args.gold)
        forms = {question.id: question.form for question in questions}
    elif is_form:
        gold = {id_: own for id_, own in codes_of_form(args.gold).items() if id_ in run or "#" not in id_}
        forms = dict.fromkeys(gold, "")
    else:
        gold = _decided(args.gold, run) if is_sheet else read_annotations(args.gold)
        forms = dict.fromkeys(gold if is_sheet else [*gold, *predicted], "")
    require(bool(gold.keys() & predicted.keys()), f"{args.run}: has no question of {args.gold}. Check both files.")
    if confirmed := sum(bool(run[id_].confirmed) for id_ in forms if id_ in run):
        warn(
            f"{args.run} holds a person's decisions on {confirmed} question(s), so this is no score of a system alone."
        )
    ids = sorted(forms)
    if unlisted := [id_ for id_ in ids if id_ not in gold]:
        warn(f"{args.gold}: lacks {len(unlisted)} question(s), which count as having no concept: {some_of(unlisted)}")
    if missing := [id_ for id_ in ids if id_ not in predicted]:
        warn(
            f"{args.run} lacks {len(missing)} question(s), whose gold counts as missed: {some_of(missing, 3)}. "
            "--questions FILE --language CODE scores one language."
        )
    right, given = ([held.get(id_, ()) for id_ in ids] for held in (gold, predicted))
    groups = resampling_groups(ids, [forms[id_] for id_ in ids])
    scores = pair_scores(right, given, groups)
    for k in RESULT_SIZES:
        scores |= accuracies(ids, right, given, groups, k) if k == 1 or k <= max(map(len, given)) else {}
    return scores


def _decided(sheet: Path, run: Mapping[str, CodedQuestion]) -> dict[str, tuple[str, ...]]:
    """The sheet's decisions, by the run's ids. One on another wording of a question is no gold for it."""
    held = read_coded(sheet)
    require(any(own.confirmed for own in held), f"{sheet}: has no decision yet. Accept some concepts in it first.")
    lookup = Lookup(held)
    found = {id_: own for id_, question in run.items() if (own := lookup.find_like(question)) and own.confirmed}
    used = set(map(id, found.values()))
    missed = {
        own.id: own for own in held if own.confirmed and not (own.is_outdated or id(own) in used or own.id in run)
    }
    if undecided := len(run) - len(found):
        warn(f"{sheet} has no decision on {undecided} of the run's questions, which are left out.")
    return {id_: own.concepts for id_, own in (found | missed).items()}


def _paired_labels(args: argparse.Namespace) -> tuple[list[ImageSample], list[Any], list[Any]]:
    """The labelled images, their gold and their predictions. Of a table with several splits, the run's counts."""
    columns = label_columns(args)
    predicted = read_labels(args.run, args.task, LabelColumns(label_separator=args.label_separator))
    names = set(map(listed_id, predicted))
    table = read_label_table(args.gold, columns, lambda cell: listed_id(cell) in names)
    metadata = ImageFolder(args.gold.parent, {"cases": args.cases} if args.cases else {}, columns).metadata_table()
    is_by_image = not table.headings or any(listed_id(table.cell(row, "id")) in names for row in table.rows)
    images = read_labelled(table, args.task, columns, None if is_by_image else metadata)
    by_id = dict(zip(labels := labels_by_id(images, args.task), images, strict=True))
    predicted = renamed_to(labels, predicted)
    splits = {by_id[id_].split for id_ in predicted if id_ in by_id}
    gold = {id_: label for id_, label in labels.items() if by_id[id_].split in splits or not splits}
    if columns.uncertain == "drop":
        predicted = {id_: label for id_, label in predicted.items() if id_ in gold}
    unlabelled = {id_ for id_, image in by_id.items() if image.labels is None}
    gold, predicted = ({id_: own for id_, own in held.items() if id_ not in unlabelled} for held in (gold, predicted))
    require(
        any(label or by_id[id_].marked for id_, label in gold.items()),
        f"{args.gold}: no image has {args.task}, so there is nothing to score against.",
    )
    require_same_ids(list(gold), args.gold, list(predicted), args.run)
    several = [id_ for id_, label in predicted.items() if args.task == "captions" and not isinstance(label, str)]
    require(not several, f"{args.run}: has several captions for {some_of(several)}. A run has one for each image.")
    ids = sorted(gold)
    cases = cases_of(by_id, [metadata] if metadata else [])
    samples = [
        ImageSample(id_, None, cases.get(id_, ""), image.labels, marked=image.marked, uncertain=image.uncertain)
        for id_, image in zip(ids, map(by_id.__getitem__, ids), strict=True)
    ]
    return samples, [gold[id_] for id_ in ids], [predicted[id_] for id_ in ids]


SCORERS = {"concepts": _score_concepts, "captions": _score_captions, "forms": _score_forms}

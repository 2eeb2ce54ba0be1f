"""Writes what a person has confirmed as SSSOM, as OMOP's source_to_concept_map, or into a copy of the form.

medanno export review.xlsx --out mappings.sssom.tsv
medanno export review.xlsx --into dictionary.csv --out dictionary-coded.csv

Of a checkpoint, it writes a tagger for ONNX or torch.export, or the LoRA adapter of captions/vlm:

medanno export RUN/model.ckpt --out tagger.onnx
medanno export RUN/model.ckpt --out tagger.pt2
"""

import argparse
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from medanno.errors import require, some_of
from medanno.formats.atomic import atomic_path
from medanno.formats.digests import content_digest
from medanno.formats.exports.changes import Change, change_for
from medanno.formats.exports.into_form import coded_form
from medanno.formats.exports.omop import source_to_concept_map
from medanno.formats.exports.sssom import NO_LICENSE, QUESTION_BASE, sssom_text
from medanno.formats.forms.annotations import read_coded
from medanno.formats.forms.coded import CodedQuestion
from medanno.formats.images.run_files import require_other_file
from medanno.formats.review.decisions import OWN_ROW, Review, ids_to_look_up
from medanno.formats.review.known import with_own_ids
from medanno.formats.review.mappings import read_mappings
from medanno.formats.review.sheet import is_review_sheet, read_sheet, require_no_sheet
from medanno.formats.run_folder import MODEL, require_free, require_new_file
from medanno.formats.terminologies import TerminologyFilters, read_names
from medanno.formats.terminologies.code_systems import LOCAL_SYSTEM, kind_of
from medanno.formats.terminologies.concepts import Concepts, look_up
from medanno.formats.terminologies.preferred import preferred_names
from medanno.progress import warn

FORMATS = SSSOM, OMOP_MAP = "sssom", "source_to_concept_map"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("annotations", type=Path, metavar="SHEET_RUN_FILE_OR_CHECKPOINT")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the SSSOM file, or the form's copy")
    parser.add_argument("--into", type=Path, metavar="FORM", help="a FHIR Questionnaire, ODM file or REDCap dictionary")
    parser.add_argument("--format", choices=FORMATS, default=FORMATS[0], help="of the mappings, without --into")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--proposals", action="store_true", help="add the unconfirmed codes, marked as such")
    choice.add_argument("--confirmed_only", action="store_false", dest="proposals", default=False, help="the default")
    parser.add_argument(
        "--terminology", type=Path, action="append", metavar="FILE", help="checks the ids, and gives preferred names"
    )
    parser.add_argument("--system", default=LOCAL_SYSTEM, metavar="URI", help="the code system of opaque concept ids")
    parser.add_argument("--question_base", default=QUESTION_BASE, metavar="URI", help="SSSOM: goes before question ids")
    parser.add_argument("--license", default=NO_LICENSE, metavar="URI", help="SSSOM: the mappings' licence")
    parser.add_argument("--source_vocabulary", default="medanno", metavar="ID", help="OMOP: the source_vocabulary_id")
    parser.add_argument("--overwrite", action="store_true", help="replace --out")


def run(args: argparse.Namespace) -> None:
    if args.annotations.suffix == ".ckpt" or (args.annotations / MODEL).is_file():
        _export_model(args.annotations, args.out, args.overwrite)
        return
    _check_flags(args)
    questions = _read(args.annotations, args.terminology or [])
    current = [question for question in questions if not question.is_outdated]
    if args.into:
        content, changes = coded_form(args.into, questions, args.system, args.proposals)
    else:
        decided = {question.field for question in current if question.confirmed}
        if outdated := [q.field for q in questions if q.is_outdated and q.confirmed and q.field not in decided]:
            warn(f"{args.annotations}: the outdated decisions on {some_of(dict.fromkeys(outdated))} are left out.")
        changes = [change_for(question, args.system, args.proposals) for question in current]
        require(
            bool(decided) or any(change.codes for change in changes),
            f"{args.annotations}: holds no {'confirmed ' * (not args.proposals)}annotation to export. "
            f"Decide on some in a review sheet first{'' if args.proposals else ', or add --proposals'}.",
        )
        if args.format == OMOP_MAP:
            content = source_to_concept_map(current, args.terminology or [], args.source_vocabulary).encode()
        else:
            content = sssom_text(current, changes, args.question_base, args.license).encode()
    with atomic_path(args.out) as scratch:
        scratch.write_bytes(content)
    _report(changes, args)
    if not args.proposals and (left := sum(bool(q.annotations) and not q.confirmed for q in current)):
        print(f"Left out the proposals for {left} undecided question(s)")


def _check_flags(args: argparse.Namespace) -> None:
    require_other_file("--out", args.out, [args.annotations, args.into, *(args.terminology or [])])
    require_no_sheet("--out", args.out)
    require_new_file(args.out, args.overwrite)
    for flag in ("system", "question_base", "license"):
        uri = getattr(args, flag)
        is_uri = bool(re.fullmatch(r"(https?://|urn:)[\w.~:/?#@!$&()*+,;=%-]+", uri, re.ASCII))
        require(is_uri, f"--{flag} {uri}: is no URI. Give one that starts with http://, https:// or urn:.")
    if args.format == OMOP_MAP:
        require(not args.into, f"--format {OMOP_MAP} is a table of its own. Leave out --into.")
        require(not args.proposals, f"{OMOP_MAP} has no column that could mark a proposal. Leave out --proposals.")
        require(args.out.suffix.lower() == ".csv", f"--out {args.out}: {OMOP_MAP} is a CSV file. End its name in .csv.")
    elif args.into:
        is_alike = (args.out.suffix.lower() == ".xlsx") == (args.into.suffix.lower() == ".xlsx")
        require(is_alike, f"--out {args.out}: the copy keeps the form's format. End its name in {args.into.suffix}.")
    else:
        remedy = "End its name in .sssom.tsv, or add --into FORM for a coded copy of the form."
        require(args.out.suffix.lower() in (".tsv", ""), f"--out {args.out}: SSSOM is a TSV file. {remedy}")


def _read(path: Path, terminology: Sequence[Path]) -> list[CodedQuestion]:
    if not is_review_sheet(path):
        questions = with_own_ids(read_mappings(path) or read_coded(path), terminology)
        if not (concepts := _concepts(terminology, {id_ for question in questions for id_ in question.concepts})):
            return questions
        # Where the file states no release, it may be any other.
        dated = [
            replace(q, releases={c: q.releases.get(c) or q.terminology or "?" for c in q.confirmed}) for q in questions
        ]
        _require_none_retired(dated, concepts, path)
        return [replace(q, annotations=list(map(concepts.named, q.annotations))) for q in questions]
    sheet = read_sheet(path)
    review = Review(sheet, _concepts(terminology, ids_to_look_up(sheet) | {row["concept_id"] for row in sheet.rows}))
    current = [question for question in review.questions if not question.is_outdated]
    review.require_known_ids(current)
    if review.concepts:
        _require_none_retired(current, review.concepts, path)
    # LOINC's check digit has vouched for its codes.
    unchecked = [(id_, row) for id_, row in review.unchecked_ids(current) if kind_of(id_) != "LOINC"]
    require(
        not unchecked,
        f"Nothing has checked the typed id {some_of(f'{id_} ({sheet.place(row)})' for id_, row in unchecked)}. "
        f"Add its --terminology FILE. {OWN_ROW}",
    )
    if unnamed := dict.fromkeys(id_ for id_, _ in review.unchecked_ids(current)):
        warn(f"{path}: {some_of(unnamed)} are exported without a name. Add LOINC as a --terminology FILE.")
    return review.questions


def _require_none_retired(questions: Sequence[CodedQuestion], concepts: Concepts, path: Path) -> None:
    retired = [f"{id_} of {question.id}" for question in questions for id_ in concepts.retired(question)]
    require(
        not retired,
        f"{path}: the --terminology lacks {some_of(retired)}, decided under another release. Run predict --review with "
        "this release to decide those again, or give the one that they were made under.",
    )


def _concepts(terminology: Sequence[Path], wanted: Collection[str]) -> Concepts | None:
    if not terminology:
        return None
    concepts = look_up(read_names(terminology, TerminologyFilters(languages=())), wanted)
    concepts.prefer(preferred_names(terminology, concepts.names.keys()))
    concepts.release = "; ".join(f"({content_digest(path)[:12]})" for path in terminology)
    return concepts


def _report(changes: Sequence[Change], args: argparse.Namespace) -> None:
    codes = [code for change in changes for code in change.codes]
    if opaque := [code.concept_id for code in codes if code.system.fhir == (LOCAL_SYSTEM,)]:
        warn(f"Ids such as {opaque[0]} are of no code system that medanno knows. Name theirs with --system URI.")
    confirmed, coded = sum(code.is_confirmed for code in codes), sum(bool(change.codes) for change in changes)
    print(f"Wrote {args.out}: {len(codes)} annotation(s) of {coded} question(s), {confirmed} confirmed by a person")


def _export_model(checkpoint: Path, out: Path, overwrite: bool) -> None:
    from medanno.models import VisionLanguageCaptioner
    from medanno.models.concepts.export import export_onnx, export_program
    from medanno.models.storage import load_system

    system = load_system(checkpoint)
    if isinstance(system, VisionLanguageCaptioner):
        is_file = out.is_file() or out.suffix in (".onnx", ".pt2")
        require(not is_file, f"{out}: names a file. captions/vlm exports only its adapter, which goes into a folder.")
        require_free(out, overwrite)
        system.save_adapter(out)
        print(f"Wrote the adapter to {out}")
        return
    require(out.suffix in (".onnx", ".pt2"), f"--out {out}: name a tagger's file such as tagger.onnx or tagger.pt2.")
    require_new_file(out, overwrite)
    if out.suffix == ".onnx":
        export_onnx(system, out)
        print(f"Wrote {out}")
    else:
        require_new_file(out.with_suffix(".json"), overwrite)
        print(f"Wrote {out} and {export_program(system, out)}")

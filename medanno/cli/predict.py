"""Applies a checkpoint, or a recipe in which nothing trains, to new inputs.

medanno predict --ckpt RUN/model.ckpt IMAGE_OR_FOLDER… --out predictions.csv
medanno predict --config forms/multi --data.terminology FILE FORM… --out predictions.csv [--review review.xlsx]

Unreadable inputs are listed at the end, and the exit code is then 2.
"""

import argparse
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from medanno.cli.arguments import add_recipe_arguments
from medanno.errors import require, some_of
from medanno.formats.forms import Question
from medanno.formats.forms.folder import joined, readable_forms
from medanno.formats.images.ids import renamed_to, require_same_ids
from medanno.formats.images.labels import read_ids
from medanno.formats.images.run_files import FORMATS, require_format, require_other_file
from medanno.formats.review.known import holds_decisions
from medanno.formats.review.sheet import require_no_sheet
from medanno.formats.review.writing import require_sheet_name
from medanno.formats.run_folder import new_file
from medanno.formats.text import stated_encoding
from medanno.lists import as_list

READ_FILES = ("translator", "glossary")  # The model's settings that may name a table.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="*", type=Path, metavar="INPUT", help="images or forms, or folders of them")
    parser.add_argument("--out", type=Path, metavar="FILE", help="the run file")
    parser.add_argument("--format", choices=FORMATS, default="csv", help="2021: id|labels lines; 2025 and 2026: a zip")
    parser.add_argument(
        "--ids", type=Path, metavar="FILE", help="the test ids: the inputs must match them, and rows follow them"
    )
    parser.add_argument("--details", type=Path, metavar="FILE", help="also write names, scores and neighbours")
    parser.add_argument("--review", type=Path, metavar="SHEET", help="forms: write or extend this xlsx or CSV sheet")
    parser.add_argument("--attention", type=Path, metavar="DIR", help="also draw captions/attention's maps there")
    parser.add_argument("--heat_maps", type=Path, metavar="DIR", help="also draw a heat map for each concept there")
    parser.add_argument("--probabilities", type=Path, metavar="FILE", help="also write every concept's probability")
    parser.add_argument(
        "--pool", metavar="COLUMN", help="concepts: one prediction for the images that share this column"
    )
    add_recipe_arguments(parser, takes_checkpoint=True)


def run(args: argparse.Namespace) -> None:
    from medanno.cli.request import requested

    if request := requested(args):
        with ExitStack() as locks:
            _predict(args, *request, locks)


def _predict(args: argparse.Namespace, request: Any, tracking: Any, locks: ExitStack) -> None:
    from medanno.callbacks import AttentionWriter, HeatMaps, PredictionWriter, ProbabilityWriter, StudyPooling
    from medanno.callbacks.review import ReviewWriter, checked_review
    from medanno.distributed import collectives
    from medanno.runs.outputs import predict_inputs, require_columns
    from medanno.runs.stored import Stored
    from medanno.runs.trainers import start_processes

    _check_flags(args, request)
    device = start_processes(request.trainer)
    collectives.on_rank_zero(partial(_claim_outputs, args, locks))
    data: Any = request.make_data() if isinstance(request, Stored) else request.read_data()
    with collectives.barrier(), stated_encoding(data.encoding):
        ids, questions, failures = _read_inputs(args, data, request.system_class.task)
    require_columns(data, pooling := [StudyPooling(args.pool)] if args.pool else [])
    writer = PredictionWriter(args.out, args.format, args.details, ids)
    if args.review:
        with stated_encoding(data.encoding):
            collectives.on_rank_zero(lambda: bool(checked_review(args.review, data.concepts, questions)))
        writer = ReviewWriter(args.review, args.out, args.details)
    system = request.system if isinstance(request, Stored) else _built(request, data, tracking, device, args.out)
    data.load(["predict"], bool(system.all_encoders()))  # Unreadable images drop out before the loader is made.
    others = {AttentionWriter: args.attention, ProbabilityWriter: args.probabilities, HeatMaps: args.heat_maps}
    writers = [*pooling, writer, *(cls(path) for cls, path in others.items() if path)]
    predict_inputs(system, data, request.trainer, writers)
    if collectives.is_rank_zero():
        print(f"Wrote {len(system.outcomes)} predictions to {args.out}")
        strange = [own for _, own, _ in system.outcomes if getattr(own, "is_familiar", None) is False]
        for is_withheld, fate in {True: "empty, which does not mean normal", False: "guesses"}.items():
            if own_ids := [own.id for own in strange if own.is_withheld == is_withheld]:
                print(f"{len(own_ids)} of them, for unfamiliar images, are {fate}: {some_of(own_ids)}")
        if isinstance(writer, ReviewWriter):
            print(f"Wrote {args.review}: {writer.decided} of {len(ids)} questions are decided")
            print(writer.release_counts, end="\n" * bool(writer.release_counts))
    failures += data.failures
    listed = "".join(f"\n  {failure}" for failure in failures)
    collectives.on_rank_zero(
        partial(require, not failures, f"{args.out} lacks {len(failures)} unreadable input(s):{listed}")
    )


def _check_flags(args: argparse.Namespace, request: Any) -> None:
    from medanno.config.jobs import require_evaluation_only
    from medanno.models.captions.attention import AttentionCaptioner
    from medanno.runs.stored import Stored

    cls = request.system_class
    require(bool(args.inputs), "Nothing to predict for. Name the inputs, as in: medanno predict --ckpt FILE images/")
    require(
        not args.attention or issubclass(cls, AttentionCaptioner),
        "--attention needs a checkpoint of captions/attention.",
    )
    require(
        not args.review or cls.task == "forms",
        f"--review is for forms, but this system predicts {cls.task}. Leave it out.",
    )
    require(
        cls.task == "concepts" or not (args.heat_maps or args.probabilities or args.pool),
        f"--heat_maps, --pool and --probabilities are for concepts, not {cls.task}. Leave them out.",
    )
    require(not (args.pool and (args.heat_maps or args.ids)), "--heat_maps and --ids are for images, not for --pool.")
    if not isinstance(request, Stored):
        require_evaluation_only(request)
    require_format(cls.task, args.format)
    require(
        bool(args.ids) or args.format != "imageclef-2026",
        "ImageCLEF 2026 wants the rows in the order of its test ids. Add --ids FILE.",
    )
    if args.review:
        require_sheet_name(args.review)
    terminology, known = (
        request.data.get("terminology") or [],
        list(map(Path, as_list(request.data.get("known") or []))),
    )
    is_stored = isinstance(request, Stored)
    settings = (
        [part.settings() for part in request.system.walk()] if is_stored else [job.model for job in request.walk()]
    )
    others = [
        args.ckpt,
        args.ids,
        *args.inputs,
        *map(Path, as_list(terminology)),
        *(Path(name).expanduser() for own in settings for key in READ_FILES for name in as_list(own.get(key) or [])),
    ]
    for flag, path in _outputs(args).items():
        require_other_file(flag, path, others if flag == "--review" else [*others, *known])
        others.append(path)


def _outputs(args: argparse.Namespace) -> dict[str, Path]:
    return {
        f"--{name}": path for name in ("details", "probabilities", "review", "out") if (path := getattr(args, name))
    }


def _claim_outputs(args: argparse.Namespace, locks: ExitStack) -> None:
    """The review sheet is extended, so it may exist."""
    for flag, path in _outputs(args).items():
        if flag != "--review":
            require_no_sheet(flag, path)
            locks.enter_context(new_file(path, args.overwrite))


def _read_inputs(args: argparse.Namespace, data: Any, task: str) -> tuple[list[str], list[Question], list[str]]:
    """The ids and, of forms, the questions and the unreadable files. Where every id is needed, nothing is skipped."""
    data.skips_unreadable = args.format == "csv" and not args.ids
    inputs, questions, failures = args.inputs, [], list[str]()
    if task == "forms":
        sheets = [path for path in inputs if data.known and holds_decisions(path)]  # As in --data.known A B.
        inputs = [path for path in inputs if path not in sheets]
        data.known = [*as_list(data.known or []), *map(str, sheets)]
        forms, failures = readable_forms(inputs, *data.reading)
        require(data.skips_unreadable or not failures, "\n".join(failures))
        inputs, questions = list(forms), joined(forms)
        for flag, path in _outputs(args).items():
            require_other_file(flag, path, inputs)
    ids = data.read_inputs(inputs)
    if args.ids:
        require_same_ids(order := read_ids(args.ids), args.ids, ids, "The input")
        own = renamed_to(order, dict(zip(ids, ids, strict=True)))
        ids = [own[id_] for id_ in order]
    return ids, questions, failures


def _built(job: Any, data: Any, tracking: Any, device: Any, out: Path) -> Any:
    from medanno.distributed import collectives
    from medanno.runs.fitting import fit
    from medanno.runs.members import Members

    # Beside the output, where the ranks of every node can reach it.
    with tempfile.TemporaryDirectory(dir=_existing_parent(out), prefix=".members-") as scratch:
        members = Members(Path(collectives.on_rank_zero(lambda: scratch)), tracking, device)
        system = members.prepare(job, data, ["predict"], lambda: None)
        fit(job, system, data, device, members.folder)
    return system


def _existing_parent(path: Path) -> Path:
    return next(parent for parent in path.absolute().parents if parent.is_dir())

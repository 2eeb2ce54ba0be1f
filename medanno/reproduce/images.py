"""`reproduce` for images: the walk of `train` over many recipes that share their members, and then a table."""

import json
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from functools import partial
from typing import Any

from medanno.config.flags import Flags
from medanno.config.jobs import MEMBER_FLAGS, Job, resolve
from medanno.config.recipes import FOLDER, Profile, load_recipe, read_yaml
from medanno.distributed import collectives
from medanno.errors import did_you_mean, require
from medanno.formats import run_folder
from medanno.formats.atomic import write_text
from medanno.formats.tables.table import write_table
from medanno.report.markdown import markdown_table
from medanno.reproduce.plan import Plan, Reproduction, Result, Step
from medanno.runs.execution import evaluate_job, evaluate_stored
from medanno.runs.members import Members, pretrained_parts
from medanno.runs.stored import open_checkpoint
from medanno.runs.tracking import tracking_of


class ImagePlan(Plan):
    def __init__(self, args: Reproduction) -> None:
        self.args, self.table = args, read_yaml(FOLDER / "tables" / f"{args.task}.yaml")
        require(not args.translators, "--translators is for forms. Leave it out.")
        self.rows = row_jobs(args.task, args.rows, args.quick, args.flags, args.seed, args.final)
        self.trainer = next(iter(self.rows.values())).trainer
        self.members = Members(args.out / "members", tracking_of({}, args.flags), stores_checkpoints=True)
        self.shared = {self.members.key(part): part for job in self.rows.values() for part in _shared_parts(job)}

    def steps(self) -> list[Step]:
        members, is_finished = self.members, self.members.is_finished
        steps = [
            Step(
                _stage(job), members.folder_of(job).name, partial(members.checkpoint_of, job), partial(is_finished, job)
            )
            for job in self.shared.values()
        ]
        last = max((step.stage for step in steps), default=0) + 1
        steps += [Step(last, row, partial(self._run_row, row), partial(self._has_row, row)) for row in self.rows]
        steps.append(Step(last + 1, "table", self._write_table, lambda: False))
        return sorted(steps, key=lambda step: step.stage)

    def check_input(self) -> None:
        for row in self.rows:
            self._result(row).require_free()
        unfinished = [job for job in self.shared.values() if not self.members.is_finished(job)]
        if unfinished := unfinished + [job for row, job in self.rows.items() if not self._has_row(row)]:
            unfinished[-1].read_data().load(["train", "valid", "test"], any(map(Job.needs_inputs, unfinished)))
            for _ in pretrained_parts(unfinished):
                pass

    def _result(self, row: str) -> Result:
        job = self.rows[row]
        return Result(self.args.out / row, *(self.members.made_from(job, "test", old) for old in (False, True)))

    def _has_row(self, row: str) -> bool:
        needs_model = self.args.save_checkpoints and not self.rows[row].system_class.trains
        has_model = collectives.on_rank_zero((self.args.out / row / run_folder.MODEL).exists)
        return self._result(row).is_finished() and (has_model or not needs_model)

    def _evaluate(self, row: str) -> None:
        job, folder, tracking = self.rows[row], self.args.out / row, self.members.tracking
        if job.system_class.trains:
            settings = {"data": job.data, "trainer": job.trainer}
            evaluate_stored(
                open_checkpoint(self.members.checkpoint_of(job), Flags(), settings),
                self.members.device,
                tracking,
                folder,
                "test",
            )
        else:
            evaluate_job(job, self.members, tracking, folder, "test", save_model=self.args.save_checkpoints)

    def _run_row(self, row: str) -> None:
        with redirect_stdout(sys.stderr):  # A row's scores are progress here. The result is the table.
            self._result(row).make(partial(self._evaluate, row))

    def _write_table(self) -> None:
        def write() -> None:
            results: dict[str, Any] = {
                row: json.loads((self.args.out / row / run_folder.METRICS).read_text()) for row in self.rows
            }
            print(_write_paper_table(self.table, results, self.args))

        collectives.on_rank_zero(write)


def row_jobs(
    task: str, rows: list[str] | None, quick: bool, flags: Flags, seed: int | None = None, final: bool = False
) -> dict[str, Job]:
    """Those rows of the task's table, or all."""
    table = read_yaml(FOLDER / "tables" / f"{task}.yaml")["rows"]
    for name in flags.model:
        require(name in MEMBER_FLAGS, f"--model.{name} does not fit every row. Use `train` for a single recipe.")
    for row in rows or []:
        require(row in table, f"--rows: there is no row {row}.{did_you_mean(row, table)}")
    profile = Profile(**read_yaml(FOLDER / "tables" / "quick.yaml")) if quick else Profile()
    recipes = {row: table[row].get("recipe", f"{task}/{row}") for row in table if row in (rows or [row])}
    return {
        row: resolve(load_recipe(name, profile), flags, seed, final, as_member=True) for row, name in recipes.items()
    }


def _shared_parts(job: Job) -> list[Job]:
    """All that lives in members/: a row's dependencies, and the row itself if it trains."""
    return [part for part in job.walk() if part is not job or job.system_class.trains]


def _stage(job: Job) -> int:
    return 1 + max(map(_stage, job.dependencies()), default=0)


def _write_paper_table(table: Mapping[str, Any], results: Mapping[str, Mapping[str, float]], args: Reproduction) -> str:
    """`table` is one of recipes/tables/. Returns the Markdown."""
    quick, path = args.quick, args.out / f"{table['file']}{'-some-rows' if args.rows else ''}"
    headings = ["ID", "approach", *table["columns"].values(), *table["paper_columns"]]
    rows, numbers = [], []
    for row, metrics in results.items():
        entry = table["rows"][row]
        paper = entry.get("paper", [None] * len(table["paper_columns"]))
        ours = [_with_interval(metrics, key) for key in table["columns"]]
        rows.append([f"{row} †" if metrics.get("training_overlap") else row, entry["approach"], *ours, *paper])
        ends = [metrics.get(f"{key}{end}", "") for key in table["columns"] for end in ("", "_low", "_high")]
        numbers.append(
            [row, entry["approach"], "quick" if quick else "full", *ends, *paper, metrics.get("training_overlap", "")]
        )
    changes = [f"--{part}.{name} {value}" for part, given in vars(args.flags).items() for name, value in given.items()]
    changes += ["--final"] * args.final + [f"--seed {args.seed}"] * (args.seed is not None)
    notes = [table["quick_note"]] * quick + [table["note"], f"Flags: `{' '.join(changes)}`"]
    if any(metrics.get("training_overlap") for metrics in results.values()):
        notes.append(
            "† Trained on some of the test images, so its scores are not honest. `training_overlap` has the share."
        )
    title = f"# {table['title']}{', quick profile' if quick else ''}"
    text = "\n\n".join([title, markdown_table(headings, rows), *notes]) + "\n"
    write_text(path.with_suffix(".md"), text)
    keys = [f"{key}{end}" for key in table["columns"] for end in ("", "_low", "_high")]
    write_table(
        path.with_suffix(".csv"),
        ["ID", "approach", "profile", *keys, *table["paper_columns"], "training_overlap"],
        numbers,
    )
    return text


def _with_interval(metrics: Mapping[str, float], key: str) -> str:
    if key not in metrics:
        return "–"
    interval = f" ({metrics[f'{key}_low']:.3f}–{metrics[f'{key}_high']:.3f})" if f"{key}_low" in metrics else ""
    return f"{metrics[key]:.3f}{interval}"

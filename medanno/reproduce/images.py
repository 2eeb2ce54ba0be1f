"""`reproduce` for images: the walk of `train` over many recipes that share their members, and then a table."""

import json
import sys
from contextlib import redirect_stdout
from functools import partial
from typing import Any

from medanno.config.flags import Flags
from medanno.config.jobs import MEMBER_FLAGS, Job, resolve
from medanno.config.recipes import FOLDER, Profile, load_recipe, read_yaml
from medanno.distributed import collectives
from medanno.errors import did_you_mean, require
from medanno.formats import run_folder
from medanno.reproduce.image_table import write_paper_table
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
            print(write_paper_table(self.table, results, self.args))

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

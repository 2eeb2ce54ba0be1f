"""Numbered jobs in stages, to run all in turn or one at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from medanno.config.flags import Flags
from medanno.distributed import collectives
from medanno.errors import require, some_of
from medanno.formats.atomic import write_text
from medanno.runs.members import Members, owning
from medanno.runs.trainers import start_processes

MADE_FROM = "made_from.txt"


@dataclass
class Step:
    stage: int
    name: str
    run: Callable[[], object]
    is_finished: Callable[[], bool]


@dataclass
class Reproduction:
    """What `reproduce` was asked for."""

    task: str
    out: Path
    flags: Flags
    quick: bool = False
    save_checkpoints: bool = False
    rows: list[str] | None = None
    translators: list[str] | None = None
    english_column: str = "text_en"
    seed: int | None = None
    final: bool = False


class Plan:
    trainer: dict[str, Any]
    members: Members

    def steps(self) -> list[Step]:
        """All steps, sorted by stage. Their order, which numbers them, depends on the recipes and the flags alone."""
        raise NotImplementedError

    def check_input(self) -> None:
        """Finds what would fail later, before the first job runs."""

    def listing(self) -> str:
        lines = []
        for stage, numbered in groupby(enumerate(self.steps()), key=lambda pair: pair[1].stage):
            steps = list(numbered)
            lines.append(f"stage {stage}: --array={steps[0][0]}-{steps[-1][0]}")
            lines += [f"  {n:3}  {step.name}{'  (finished)' if step.is_finished() else ''}" for n, step in steps]
        return "\n".join(lines)

    def run_all(self) -> None:
        self.members.device = start_processes(self.trainer)
        self.check_input()
        for step in self.steps():
            if not step.is_finished():
                step.run()

    def run_one(self, number: int) -> None:
        self.members.device = start_processes(self.trainer)
        steps = self.steps()
        require(0 <= number < len(steps), f"--job {number}: the jobs are numbered from 0 to {len(steps) - 1}.")
        # Two array tasks would otherwise both make what they lack.
        waiting = [n for n, step in enumerate(steps) if step.stage < steps[number].stage and not self.is_settled(step)]
        require(not waiting, f"Job {number} must wait for the earlier stages: job {some_of(waiting)}. Run those first.")
        if not steps[number].is_finished():
            steps[number].run()

    def is_settled(self, step: Step) -> bool:
        """Whether later stages may start without waiting for this step."""
        return step.is_finished()


@dataclass
class Result:
    """A folder, and a digest of the settings and data of what belongs there, so that no other run's passes for it."""

    folder: Path
    made_from: str
    replaces: str | None = None
    """Its digest by `migrations.signature_by_size`. That does not cover the images, so such a result is made again."""

    def is_finished(self) -> bool:
        return collectives.on_rank_zero(self._marker) == self.made_from

    def require_free(self) -> None:
        require(
            collectives.on_rank_zero(self._marker) in (None, self.made_from, self.replaces),
            f"{self.folder}: holds results from other settings or data. Choose another --out, or remove that folder.",
        )

    def make(self, work: Callable[[], object]) -> None:
        with owning(self.folder):
            self.require_free()
            work()
            collectives.on_rank_zero(lambda: write_text(self.folder / MADE_FROM, self.made_from))

    def _marker(self) -> str | None:
        return (self.folder / MADE_FROM).read_text() if (self.folder / MADE_FROM).exists() else None

"""`reproduce forms`: every annotator on every corpus, at the largest result size. The tables come from those runs."""

import contextlib
import io
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import cast

from medanno.config.flags import Flags
from medanno.config.jobs import Job, resolve
from medanno.config.local_models import local_model
from medanno.config.recipes import load_recipe
from medanno.datamodules.forms import FormData
from medanno.distributed import collectives
from medanno.encoders.questions import translated
from medanno.errors import InputError, require
from medanno.formats import run_folder
from medanno.formats.atomic import write_text
from medanno.formats.digests import content_digest
from medanno.formats.forms.annotations import read_annotations
from medanno.metrics.forms import RESULT_SIZES
from medanno.progress import note, warn
from medanno.reproduce import form_grid
from medanno.reproduce.form_grid import ORIGINAL, UNTRANSLATED, Results, Run, Setting
from medanno.reproduce.form_tables import INTRODUCTION, FormTables
from medanno.reproduce.plan import Plan, Reproduction, Result, Step
from medanno.runs.execution import evaluate_job
from medanno.runs.members import Members
from medanno.runs.tracking import tracking_of

PAPER_CORPORA = {"GO": "google", "DL": "deepl", "MS": "microsoft"}
UNAVAILABLE, TIMING = "unavailable.txt", "milliseconds.txt"
TIMED_NAMES = 64


class FormPlan(Plan):
    def __init__(self, args: Reproduction) -> None:
        require(
            not args.flags.model and not args.rows and not args.final,
            "reproduce forms takes no --model.*, --rows or --final.",
        )
        self.args, self.translators = args, named_translators(args.translators or [])
        self.settings = annotators(args.quick)
        self.tracking = tracking_of({"wandb": {"mode": "disabled"}}, args.flags)
        self.members = Members(args.out / "members", self.tracking)
        first = self._job(Run(form_grid.ANNOMAP[0], UNTRANSLATED))
        self.trainer, self.data = first.trainer, cast(FormData, first.make_data())
        self.splits = [split for split in ("dev", "test") if self.data.has_split(split)]
        require(bool(self.splits), "No questions are named. Add --data.root DIR, or --data.questions and --data.gold.")

    def check_input(self) -> None:
        self.data.load(self.splits)
        for corpus in self._corpora():
            self._corpus_result(corpus).require_free()
        for split in self.splits:
            require(self.data.splits[split][0].gold is not None, f"The {split} split has no gold. Add it.")

    def steps(self) -> list[Step]:
        annotating = [
            self._step(2, s.name, partial(self._annotate, s), partial(self._has_annotated, s)) for s in self.settings
        ]
        return [*self._corpus_steps(), *annotating, Step(3, "tables", self._write_tables, lambda: False)]

    def is_settled(self, step: Step) -> bool:
        return step.is_finished() or collectives.on_rank_zero((self.args.out / step.name / UNAVAILABLE).exists)

    def _step(self, stage: int, name: str, work: Callable[[], None], is_finished: Callable[[], bool]) -> Step:
        """A step that notes a model or translator as unavailable, rather than fail. The next run tries it again."""

        def run() -> None:
            marker = self.args.out / name / UNAVAILABLE
            try:
                work()
                collectives.on_rank_zero(partial(marker.unlink, missing_ok=True))
            except Unavailable as error:
                warn(f"{name} is left out. {error}")
                collectives.on_rank_zero(partial(write_text, marker, str(error)))

        return Step(stage, name, run, is_finished)

    def _corpus_steps(self) -> list[Step]:
        return [
            self._step(1, f"corpus-{c}", partial(self._prepare_corpus, c), self._corpus_result(c).is_finished)
            for c in self._corpora()
        ]

    def _corpora(self) -> list[str]:
        return [*self.translators, ORIGINAL]

    def _job(self, run: Run) -> Job:
        model = {
            **run.setting.model_settings(),
            "top_k": max(RESULT_SIZES),
            "translator": self.translators.get(run.corpus),
        }
        column = {"text_column": self.args.english_column} if run.corpus == ORIGINAL else {}
        flags = Flags(data=self.args.flags.data | column, trainer=self.args.flags.trainer)
        return resolve(load_recipe({"base": run.setting.recipe, "name": str(run), "model": model}), flags)

    def _result(self, run: Run, split: str) -> Result:
        return Result(
            self.args.out / run.setting.name / f"{run.corpus}-{split}", self.members.made_from(self._job(run), split)
        )

    def _corpus_result(self, corpus: str) -> Result:
        source = self.translators.get(corpus, self.args.english_column)
        source = content_digest(path) if (path := local_model(source)) else source
        return Result(self.args.out / f"corpus-{corpus}", f"{source} {self.data.signature(self.splits)[:10]}\n")

    def _prepare_corpus(self, corpus: str) -> None:
        """Translates once, into the cache, before the jobs that would each pay for it."""

        def prepare() -> None:
            data = self._job(Run(form_grid.ANNOMAP[0], corpus)).make_data()
            with _may_be_unavailable():
                data.load(self.splits)
                for split in self.splits if corpus != ORIGINAL else ():
                    collectives.on_rank_zero(partial(translated, self.translators[corpus], data.splits[split]))

        self._corpus_result(corpus).make(prepare)

    def _runs(self, setting: Setting) -> list[Run]:
        ready = [corpus for corpus in self._corpora() if self._corpus_result(corpus).is_finished()]
        return [Run(setting, corpus) for corpus in ([UNTRANSLATED] if setting.kind == "multi" else ready)]

    def _has_annotated(self, setting: Setting) -> bool:
        is_waiting = not all(map(self.is_settled, self._corpus_steps()))
        return not is_waiting and all(self._is_done(run) for run in self._runs(setting))

    def _is_done(self, run: Run) -> bool:
        return all(self._result(run, split).is_finished() for split in self.splits)

    def _annotate(self, setting: Setting) -> None:
        if setting.kind != "annomap":
            self._time_encoder(setting)
        for run in self._runs(setting):
            note(f"Annotating with {run}")
            for split in self.splits:
                if not (result := self._result(run, split)).is_finished():
                    work = partial(evaluate_job, self._job(run), self.members, self.tracking, result.folder, split)
                    with contextlib.redirect_stdout(io.StringIO()):
                        result.make(partial(work, save_model=self.args.save_checkpoints))

    def _time_encoder(self, setting: Setting) -> None:
        """Table 8, on a batch of names from all over the terminology, past the cache."""
        system = self._job(Run(setting, UNTRANSLATED)).bare_system()
        with _may_be_unavailable(), collectives.barrier():
            system.load_pretrained()
        texts, device = self.data.concepts.texts, self.members.device
        names = [texts[row] for row in range(0, len(texts), -(-len(texts) // TIMED_NAMES))]
        system.encoders[0].sentences.encode(names[:2], device)  # The first call pays for starting up.
        start = time.perf_counter()
        system.encoders[0].sentences.encode(names, device)
        milliseconds = 1000 * (time.perf_counter() - start) / len(names)
        collectives.on_rank_zero(lambda: write_text(self.args.out / setting.name / TIMING, f"{milliseconds}\n"))

    def _write_tables(self) -> None:
        self.check_input()
        out = self.args.out
        runs = [run for setting in self.settings for run in self._runs(setting) if self._is_done(run)]
        require(bool(runs), f"No annotator could run. The {UNAVAILABLE} files in {out} say why.")
        results = [self._results(runs, split) for split in self.splits]
        tables = FormTables(runs, results[-1], results[0] if len(results) > 1 else None)
        names = [step.name for step in self.steps()]
        missing = {name: text for name in names if (text := _text_of(out / name / UNAVAILABLE))}
        timings = {name: float(text) for name in names if (text := _text_of(out / name / TIMING))}
        if len(self.translators) < len(PAPER_CORPORA):
            flag = " ".join(f"{code}={name}" for code, name in PAPER_CORPORA.items())
            missing["three translations"] = f"{len(self.translators)} named. The paper's: --translators {flag}"
        notes = [
            f"# Lin, Hoffmann and Rahm: Tables 3 to 9{', quick profile' * self.args.quick}",
            *["This is the quick profile: of the paper's encoders, only M1 and DistilBERT (NLI+STSb)."]
            * self.args.quick,
            INTRODUCTION.format(split=self.splits[-1]),
            f"Terminology: {self.data.concepts.release}. Translations: {self.translators or 'none'}.",
        ]
        collectives.on_rank_zero(lambda: print(tables.write(out, notes, timings, missing)))

    def _results(self, runs: list[Run], split: str) -> Results:
        gold = {question.id: question.gold for question in self.data.splits[split]}
        return Results(
            gold, {r: read_annotations(self._result(r, split).folder / run_folder.PREDICTIONS) for r in runs}
        )


class Unavailable(InputError):
    """A model, a translator or the original English cannot be had."""


@contextlib.contextmanager
def _may_be_unavailable() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise Unavailable(str(error)) from error


def _text_of(path: Path) -> str:
    return path.read_text(encoding="utf-8") if path.exists() else ""


def annotators(quick: bool) -> list[Setting]:
    return form_grid.QUICK if quick else [*form_grid.ENGLISH, *form_grid.MULTILINGUAL, *form_grid.ANNOMAP]


def named_translators(translators: list[str]) -> dict[str, str]:
    named = {code: name for code, _, name in (entry.partition("=") for entry in translators)}
    is_sound = len(named) == len(translators) and all(c.isalnum() and c != ORIGINAL and n for c, n in named.items())
    require(is_sound, "--translators takes different codes, each with its translator, as in: GO=google LOCAL=opus-mt")
    return named

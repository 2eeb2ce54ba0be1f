"""Whole processes on a large terminology, in turn with those of the earlier release that `--release` names."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryFile
from typing import NamedTuple

from benchmarks.speed.images import files_of
from benchmarks.speed.lazy import QUESTIONS, write_names_and_form
from benchmarks.speed.race import Setting, private_gib
from medanno.formats.tables.table import write_table

HERE = Path(__file__).parents[2]
PREPARE = """
import sys
from pathlib import Path
from medanno.annotation.wordings import Wordings
from medanno.cache.folder import cache_root
from medanno.cache.terminologies import open_terminology
from medanno.formats.terminologies import TerminologyFilters
wordings = Wordings(open_terminology([Path(sys.argv[1])], TerminologyFilters(), cache_root()), 2)
wordings.spelling
"""
INDEX = f"""{PREPARE}
from benchmarks.speed.growth import write_generated_index
from medanno.annotation.calibrations import CURRENT
for encoder in CURRENT["encoder"]:
    write_generated_index(wordings, encoder)
"""


class Cost(NamedTuple):
    seconds: float
    gib: float


def preparing_beside_release(setting: Setting) -> None:
    root, count = setting.scratch / "preparing", setting.size(10_000_000)
    write_names_and_form(setting, root, count, 1)
    costs = [_run(code, root / side, "-c", PREPARE, f"{root}/terminology.csv") for side, code in _sides(setting)]
    _show(f"reading, cleaning and spelling {count:,} names", *costs)


def first_form_beside_release(setting: Setting) -> None:
    root, count = setting.scratch / "first", setting.size(1_000_000)
    write_names_and_form(setting, root, count, QUESTIONS)
    pairs = zip(_sides(setting), ["forms/best --data.lazy true", "forms/fast"], strict=True)
    _show(f"a first form on {count:,} names, forms/fast", *(_predict(setting, root, *s, recipe) for s, recipe in pairs))


def warm_form_beside_release(setting: Setting) -> None:
    """The indexes are generated. The first turn checks their files, and does not count."""
    root, count, (theirs, ours) = setting.scratch / "warm", setting.size(60_000), _sides(setting)
    write_names_and_form(setting, root, count, 1)
    for side, code in (theirs, ours):
        _run(code, root / side, "-c", INDEX, f"{root}/terminology.csv")
    sides, turns = [(*theirs, "forms/best"), (*ours, "forms/best"), (*ours, "forms/fast")], []
    for number in range(setting.rounds + 1):
        (root / "form.txt").write_text("".join(f"Wie stark war Symptom {n} in Woche {number}?\n" for n in range(20)))
        imports = _run(HERE, root, "-c", "import pytorch_lightning, sentence_transformers")
        turns.append([*(_predict(setting, root, *side) for side in sides), imports])
    release, *costs = (Cost(*map(median, zip(*own, strict=True))) for own in zip(*turns[1:], strict=True))
    works = (
        f"20 questions on a warm index of {count:,} names",
        "the same with forms/fast",
        "only the libraries' imports",
    )
    for work, cost in zip(works, costs, strict=True):
        _show(work, release, cost)


def first_images_beside_release(setting: Setting) -> None:
    """The default depends on the CPU, so int8 is timed too."""
    root, (theirs, ours) = setting.scratch / "first-images", _sides(setting)
    labels = [(path.stem, f"C{n % 3}") for n, path in enumerate(files_of(setting, setting.size(300)))]
    write_table(root / "labels.csv", ["ID", "CUIs"], labels)
    line = f"-m medanno train --config concepts/best --data.train_concepts {root}/labels.csv {setting.device_flags}"
    line += f" --data.images {setting.images or setting.scratch} --wandb.mode disabled"
    release, default, fast = (
        _run(code, root / name, *f"{line} --out {root}/run-{name} {flags}".split())
        for name, code, flags in [(*theirs, ""), (*ours, ""), ("fast", HERE, "--data.fast true")]
    )
    _show(f"a first concepts/best on {len(labels)} images", release, default)
    _show("the same with --data.fast true", release, fast)


def _sides(setting: Setting) -> list[tuple[str, Path]]:
    assert setting.release
    return [("theirs", setting.release), ("ours", HERE)]


def _predict(setting: Setting, root: Path, side: str, code: Path, recipe: str) -> Cost:
    line = f"-m medanno predict {root}/form.txt --data.terminology {root}/terminology.csv --out {root}/run.csv"
    return _run(code, root / side, *f"{line} --overwrite {setting.device_flags} --config {recipe}".split())


def _show(work: str, theirs: Cost, ours: Cost) -> None:
    before, now = (f"{cost.seconds:6.1f} s in {cost.gib:.2f} GiB" for cost in (theirs, ours))
    print(f"{work:52}{before}, now {now}: {theirs.seconds / ours.seconds:.2f} times as fast", flush=True)


def _run(code: Path, cache: Path, *arguments: str) -> Cost:
    """Python finds medanno in its working folder first."""
    environment = {**os.environ, "MEDANNO_CACHE": str(cache), "PYTHONPATH": str(code)}
    start, peak = time.perf_counter(), 0.0
    with TemporaryFile("w+") as log:
        process = subprocess.Popen([sys.executable, *arguments], cwd=code, env=environment, stdout=log, stderr=log)
        while process.poll() is None:
            with suppress(OSError, IndexError):  # It has just ended.
                peak = max(peak, private_gib(process.pid))
            time.sleep(0.05)
        if process.returncode:
            log.seek(0)
            raise RuntimeError(log.read())
    return Cost(time.perf_counter() - start, peak)

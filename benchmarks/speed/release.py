"""Whole processes on a large terminology, in turn with those of the earlier release that `--release` names."""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from benchmarks.speed.lazy import write_names_and_form
from benchmarks.speed.race import Setting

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


def beside_release(setting: Setting) -> None:
    if not (release := setting.release):
        return print("\nbeside_release needs --release DIR")
    root, count = setting.scratch / "release", setting.size(1_000_000)
    print("\nbeside the release")
    write_names_and_form(setting, root, 10 * count, 20)
    seconds = [
        _seconds(code, root / f"all-{n}", "-c", PREPARE, f"{root}/terminology.csv")
        for n, code in enumerate([release, HERE])
    ]
    _show(f"reading, cleaning and spelling {10 * count:,} names", *seconds)

    write_names_and_form(setting, root, count, 70)
    line = f"-m medanno predict {root}/form.txt --data.terminology {root}/terminology.csv --out {root}/run.csv"
    line += f" --overwrite {setting.device_flags} --config"
    theirs = _seconds(release, root / "theirs", *f"{line} forms/best --data.lazy true".split())
    ours = _seconds(HERE, root / "ours", *f"{line} forms/fast".split())
    _show(f"a first form on {count:,} names, forms/fast", theirs, ours)

    _seconds(release, root / "theirs", "-c", INDEX, f"{root}/terminology.csv")
    _seconds(HERE, root / "ours", "-c", INDEX, f"{root}/terminology.csv")
    sides = [(release, "theirs", "forms/best"), (HERE, "ours", "forms/best"), (HERE, "ours", "forms/fast")]
    turns = []
    for number in range(setting.rounds + 1):  # The first turn checks the indexes' files, and does not count.
        (root / "form.txt").write_text("".join(f"Wie stark war Symptom {n} in Woche {number}?\n" for n in range(20)))
        turns.append([_seconds(code, root / cache, *f"{line} {recipe}".split()) for code, cache, recipe in sides])
    theirs, best, fast = map(median, zip(*turns[1:], strict=True))
    _show("20 questions on their warm index", theirs, best)
    _show("the same with forms/fast", theirs, fast)


def _show(work: str, theirs: float, ours: float) -> None:
    print(f"  {work:56}{theirs:8.1f} s, now {ours:6.1f} s, {theirs / ours:.2f} times as fast", flush=True)


def _seconds(code: Path, cache: Path, *arguments: str) -> float:
    """Python finds medanno in its working folder first."""
    environment, start = {**os.environ, "MEDANNO_CACHE": str(cache), "PYTHONPATH": str(code)}, time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], cwd=code, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return time.perf_counter() - start

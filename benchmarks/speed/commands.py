"""Whole commands, from the start of their process."""

import os
import subprocess
import sys
import time
from statistics import median

from benchmarks.speed.images import ENCODER as IMAGE_ENCODER
from benchmarks.speed.images import files_of
from benchmarks.speed.race import Setting
from benchmarks.speed.texts import ENCODER, names_of
from medanno.formats.tables import write_table

# Runs a command, and prints its seconds beyond importing and beyond opening the checkpoint with its models.
STOPWATCH = """
import builtins, sys, time
from medanno.commands import main, request
spent, depth = 0.0, 0
def untimed(function):
    def run(*args, **kwargs):
        global spent, depth
        start, depth = time.perf_counter(), depth + 1
        try:
            return function(*args, **kwargs)
        finally:
            depth -= 1
            spent += 0 if depth else time.perf_counter() - start
    return run
builtins.__import__ = untimed(builtins.__import__)
request.restore_system, request.checkpoint.read = untimed(request.restore_system), untimed(request.checkpoint.read)
start = time.perf_counter()
assert main.main(sys.argv[1:]) == 0
print(time.perf_counter() - start - spent)
"""


def commands(setting: Setting) -> None:
    root, paths = setting.scratch / "commands", files_of(setting, 8)
    write_table(labels := root / "train_concepts.csv", ["ID", "CUIs"], [(path.stem, "C1") for path in paths])
    write_table(root / "names.csv", ["concept_id", "name"], list(enumerate(names_of(setting, 100))))
    write_table(root / "form.csv", ["question_id", "text"], [(n, f"How bad was symptom {n}?") for n in range(30)])
    environment = {**os.environ, "MEDANNO_CACHE": str(root / "cache"), "WANDB_MODE": "disabled"}

    def python(*arguments: str) -> tuple[float, str]:
        start = time.perf_counter()
        done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return time.perf_counter() - start, done.stdout

    print("\nwhole commands")
    for line in (f"score concepts --gold {labels} --run {labels}", f"check {labels}"):
        seconds = median(python("-m", "medanno", *line.split())[0] for _ in range(setting.rounds))
        print(f"  {line.split()[0]:32}{seconds:8.2f} s")
    images = f"--split train --data.train_concepts {labels} --data.images {os.path.commonpath(paths)}"
    form = f"--data.terminology {root}/names.csv --data.questions {root}/form.csv"
    for name, recipe, given in [
        ("image", f"concepts/nn --model.encoder {IMAGE_ENCODER} {images}", paths[0]),
        ("form", f"forms/best --model.encoder {ENCODER} {form}", root / "form.csv"),
    ]:
        python("-m", "medanno", *f"evaluate --config {recipe} --out {root}/{name}".split())
        line = f"predict --ckpt {root}/{name} {given} --out {root}/run.csv --overwrite"
        runs = [python("-c", STOPWATCH, *line.split()) for _ in range(setting.rounds)]
        whole, own = median(seconds for seconds, _ in runs), median(float(out.split()[-1]) for _, out in runs)
        print(f"  {f'warm predict, one {name}':32}{whole:8.2f} s, of which {own:.2f} s beyond imports and models")

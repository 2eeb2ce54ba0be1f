"""A first form against a million names, from a cold cache, with --data.lazy true."""

import os
import random
import time
from pathlib import Path

import numpy as np

from benchmarks.speed.race import Setting, alone, medanno
from benchmarks.speed.texts import names_of
from medanno.annotation.calibrations import CURRENT
from medanno.cli.process import keep_freed_memory
from medanno.formats.tables.table import write_table

QUESTIONS, SAMPLE = 70, 1000


def write_names_and_form(setting: Setting, root: Path, count: int, questions: int) -> list[str]:
    """Each name joins the halves of two given ones. Returns some of the names."""
    draw, real = random.Random(0), [name.split() for name in names_of(setting, 40_000)]
    pairs = (draw.sample(real, 2) for _ in range(count))
    names = [" ".join([*first[: (len(first) + 1) // 2], *second[len(second) // 2 :]]) for first, second in pairs]
    write_table(root / "terminology.csv", ["concept_id", "name"], enumerate(names))
    (root / "form.txt").write_text("".join(f"{' '.join(words)}\n" for words in draw.sample(real, questions)))
    return names[:SAMPLE]


def first_form(setting: Setting) -> None:
    """The peer encodes a sample, whose time is multiplied."""
    root, count = setting.scratch / "lazy", setting.size(1_000_000)
    sample = write_names_and_form(setting, root, count, QUESTIONS)

    def ours() -> int:
        flags = f"--config forms/best --data.lazy true --data.terminology {root}/terminology.csv"
        medanno(f"predict {flags} {root}/form.txt --out {root}/run.csv", setting)
        shards = Path(os.environ["MEDANNO_CACHE"]).glob("embeddings-*/*/*.digests.npy")
        return sum(len(np.load(shard)) for shard in shards) // len(CURRENT["encoder"])

    def peer() -> float:
        from sentence_transformers import SentenceTransformer

        keep_freed_memory()
        models = [SentenceTransformer(name, device=str(setting.device)) for name in CURRENT["encoder"]]
        start = time.perf_counter()
        for model in models:
            model.encode(sample, batch_size=64)
        return (time.perf_counter() - start) * count / len(sample)

    timing, seconds = alone(ours, setting), alone(peer, setting).result
    print(f"\n{QUESTIONS} questions against {count:,} names: {timing.median:.0f} s and {timing.memory}, ", end="")
    print(f"{timing.result / count:.1%} embedded, {seconds / timing.median:.0f} times as fast as encoding them all")

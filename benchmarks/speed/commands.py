"""Whole commands, from the start of their process."""

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.speed.growth import write_generated_index
from benchmarks.speed.images import files_of
from benchmarks.speed.race import Setting, alone, medanno
from benchmarks.speed.texts import names_of
from medanno.annotation.calibrations import CURRENT
from medanno.annotation.wordings import Wordings
from medanno.datamodules.forms import FormData
from medanno.formats.tables.table import write_table

TRAINING_IMAGES, QUESTIONS, NAMES = 8, 20, 60_000

# What a user would write to get the same models' vectors for one input.
PLAIN_SCRIPTS = {
    "concepts/nn": """
import sys, timm, torch, pytorch_lightning
from PIL import Image
model = timm.create_model("resnet50.a1_in1k", pretrained=True, num_classes=0).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
with torch.inference_mode():
    model(transform(Image.open(sys.argv[1]).convert("RGB"))[None])
""",
    "concepts/best": """
import sys, torch, pytorch_lightning
from PIL import Image
from transformers import AutoImageProcessor, AutoModel
name = "facebook/dinov2-base"
inputs = AutoImageProcessor.from_pretrained(name)(Image.open(sys.argv[1]).convert("RGB"), return_tensors="pt")
with torch.inference_mode():
    AutoModel.from_pretrained(name)(**inputs)
""",
    "forms/best": f"""
import sys, pytorch_lightning
from sentence_transformers import SentenceTransformer
for name in {CURRENT["encoder"]}:
    SentenceTransformer(name).encode(open(sys.argv[1]).read().splitlines())
""",
}


def commands(setting: Setting) -> None:
    root = setting.scratch / "commands"
    paths = files_of(setting, TRAINING_IMAGES + setting.rounds)
    images, new_images = paths[:TRAINING_IMAGES], paths[TRAINING_IMAGES:]
    write_table(labels := root / "labels.csv", ["ID", "CUIs"], [(p.stem, f"C{n % 2}") for n, p in enumerate(images)])
    print("\nwhole commands")
    for line in (f"score concepts --gold {labels} --run {labels}", f"check {labels}"):
        seconds = median(_seconds(root, "-m", "medanno", *line.split()) for _ in range(setting.rounds))
        print(f"  {line.split()[0]:44}{seconds:8.2f} s")

    forms = [root / f"form-{number}.txt" for number in range(setting.rounds + 1)]
    for number, form in enumerate(forms):
        form.write_text("".join(f"Wie stark war Symptom {n} in Woche {number}?\n" for n in range(QUESTIONS)))
    write_table(root / "terminology.csv", ["concept_id", "name"], enumerate(names_of(setting, setting.size(NAMES))))
    alone(partial(_index_wordings, root), setting, root / "cache")
    image_flags = f"--split train --data.train_concepts {labels} --data.images {os.path.commonpath(images)}"
    for recipe, flags, inputs in [
        ("concepts/nn", image_flags, new_images),
        ("concepts/best", image_flags, new_images),
        ("forms/best", f"--data.root {root} --data.questions {forms[0]}", forms[1:]),
    ]:
        making = f"evaluate --config {recipe} {flags} --out {root}/{recipe}"
        alone(partial(medanno, making, setting), setting, root / "cache")
        line = f"predict --ckpt {root}/{recipe} --out {root}/run.csv --overwrite {setting.device_flags}"
        ours, plain = _medians(root, line, PLAIN_SCRIPTS[recipe], [[str(given)] for given in inputs])
        print(f"  {'predict, ' + recipe:44}{ours:8.2f} s, {ours / plain:.2f} times a plain script's", flush=True)


def second_evaluation(setting: Setting) -> None:
    """Of `concepts/knn` on cached vectors, report included, beside importing torch and Lightning."""
    root, count = setting.scratch / "second", setting.size(3000)
    paths = files_of(setting, count + 64)
    for split, own in {"train": paths[:64], "test": paths[64:]}.items():
        write_table(root / f"{split}_concepts.csv", ["ID", "CUIs"], [(p.stem, n % 20) for n, p in enumerate(own)])
    data = f"--data.root {root} --data.images {os.path.commonpath(paths)}"
    model = "--config concepts/knn --model.encoder resnet18.a1_in1k --model.image_size 64"
    alone(partial(medanno, f"evaluate {model} {data} --out {root}/model", setting), setting, root / "cache")
    line = f"evaluate --ckpt {root}/model {data} --out {root}/eval --overwrite --wandb.mode disabled"
    line += f" {setting.device_flags}"
    _seconds(root, "-m", "medanno", *line.split())
    ours, imports = _medians(root, line, "import torch, pytorch_lightning", [[]] * setting.rounds)
    print(f"\na second evaluation of {len(paths) - 64} images: {ours:.1f} s, of which imports {imports:.1f} s")


def _index_wordings(root: Path) -> None:
    for encoder in CURRENT["encoder"]:
        write_generated_index(Wordings(FormData(root=str(root)).concepts), encoder)


def _medians(root: Path, line: str, script: str, inputs: list[list[str]]) -> tuple[float, float]:
    """Of our command and of the script. They take turns, so that a busy minute slows both."""
    turns = [
        (_seconds(root, "-m", "medanno", *line.split(), *given), _seconds(root, "-c", script, *given))
        for given in inputs
    ]
    return median(ours for ours, _ in turns), median(plain for _, plain in turns)


def _seconds(root: Path, *arguments: str) -> float:
    environment, start = {**os.environ, "MEDANNO_CACHE": str(root / "cache")}, time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return time.perf_counter() - start

"""One new input through a warm `Predictor`, beside the same encoders called directly."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image

import medanno
from benchmarks.speed.growth import write_generated_index
from benchmarks.speed.images import files_of
from benchmarks.speed.race import Setting, alone
from benchmarks.speed.texts import names_of
from medanno.annotation.calibrations import CURRENT
from medanno.datamodules.forms import FormData
from medanno.formats.tables.table import write_table

CALLS, WARM_UP, TRAINING_IMAGES, NAMES = 40, 3, 8, 60_000


def latency(setting: Setting) -> None:
    print("\none input through a warm Predictor: the median and the 95th percentile")
    for work in (_one_image, _one_question):
        print(alone(partial(work, setting), setting).result, flush=True)


def _one_image(setting: Setting) -> str:
    from transformers import AutoImageProcessor, AutoModel

    paths, labels = files_of(setting, TRAINING_IMAGES + CALLS), setting.scratch / "latency/labels.csv"
    write_table(labels, ["ID", "CUIs"], [(path.stem, f"C{n % 2}") for n, path in enumerate(paths[:TRAINING_IMAGES])])
    data = {"train_concepts": labels, "images": setting.images or setting.scratch}
    tagger = medanno.load("concepts/best", setting.device, data=data)
    name = tagger.system.encoder
    processor, model = AutoImageProcessor.from_pretrained(name), AutoModel.from_pretrained(name).to(setting.device)

    def bare(path: Any) -> Any:
        pixels = processor(Image.open(path).convert("RGB"), return_tensors="pt").to(setting.device)
        with torch.inference_mode():
            return model(**pixels).pooler_output.cpu()

    return _compared("an image, concepts/best", tagger.predict, bare, [[path] for path in paths[TRAINING_IMAGES:]])


def _one_question(setting: Setting) -> str:
    from sentence_transformers import SentenceTransformer

    terminology = setting.scratch / "latency/terminology.csv"
    write_table(terminology, ["concept_id", "name"], enumerate(names_of(setting, setting.size(NAMES))))
    for name in CURRENT["encoder"]:
        write_generated_index(FormData(terminology=str(terminology)).wordings(3), name)
    annotator = medanno.load("forms/best", setting.device, data={"terminology": terminology, "language": "de"})
    models = [SentenceTransformer(name, device=str(setting.device)) for name in CURRENT["encoder"]]
    questions = [[f"Wie stark war der Husten an Tag {n}?"] for n in range(CALLS)]
    return _compared("a question, forms/best", annotator.predict, lambda q: [m.encode(q) for m in models], questions)


def _compared(title: str, ours: Callable[..., Any], bare: Callable[..., Any], inputs: Sequence[list[Any]]) -> str:
    def milliseconds(call: Callable[..., Any], given: Any) -> float:
        start = time.perf_counter()
        call(given)
        return 1000 * (time.perf_counter() - start)

    turns = [(milliseconds(ours, given), milliseconds(bare, *given)) for given in inputs]
    (own, other), (own_95, other_95) = np.percentile(turns[WARM_UP:], [50, 95], axis=0)
    return f"  {title:28}{own:6.0f} and {own_95:4.0f} ms; the bare model {other:4.0f} and {other_95:4.0f} ms"

"""How the time and memory of whole commands grow with generated data. Encoders are tiny, so that the rest shows."""

import secrets
import string
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import BertConfig, BertModel, BertTokenizer

from benchmarks.speed.race import Setting, alone, medanno
from medanno.annotation.wordings import Wordings
from medanno.cache.vectors import EmbeddingCache
from medanno.datamodules.forms import FormData
from medanno.demo.encoder import save_tiny_encoder
from medanno.encoders.index import Texts, index_path
from medanno.encoders.sentence import SentenceEncoder
from medanno.formats.tables.table import write_table

CONCEPTS, SIDE = 2000, 32
IMAGE_COMMANDS = (
    "evaluate --config concepts/knn",
    "train --config concepts/tagger --trainer.max_epochs 3",
    "evaluate --config concepts/best",
)


def many_images(setting: Setting) -> None:
    """Each command starts with a cold cache, and ends with its report."""
    encoder = setting.scratch / "tiny-images"
    alone(partial(save_tiny_encoder, encoder, SIDE), setting)
    print(f"\nwhole commands, on images with {CONCEPTS:,} concepts")
    for count in map(setting.size, (3000, 30_000, 60_000)):
        root = setting.scratch / f"{count}-images"
        alone(partial(_write_images, root, count), setting)
        for command in IMAGE_COMMANDS:
            recipe = command.split()[2]
            line = f"{command} --model.encoder {encoder} --data.root {root} --out {root}-{recipe}"
            _show(f"{count:,} images", recipe, partial(medanno, line, setting), setting)


def many_names(setting: Setting) -> None:
    print("\nwhole commands, on a terminology; predict finds the top 5 for 500 questions")
    for names, width in [(1_000_000, 768), (1_000_000, 64), (10_000_000, 64)]:
        count, root = setting.size(names), setting.scratch / f"{names}-names-{width}"
        alone(partial(_write_terminology, root, count, width), setting)
        show = partial(_show, f"{count:,} × {width}", setting=setting, cache=root / "cache")
        show("first reading", lambda root=root: len(FormData(root=str(root)).concepts.texts))
        if width == 64:
            show("cleaning, spelling", lambda root=root: Wordings(FormData(root=str(root)).concepts, 2).spelling.size)
        alone(partial(_index_terminology, root), setting, root / "cache")
        line = f"predict --config forms/multi --model.encoder {root}/encoder --model.top_k 5 --data.root {root}"
        show("predict", partial(medanno, f"{line} {root}/form.txt --out {root}/run.csv", setting))


def _show(size: str, name: str, work: Callable[[], object], setting: Setting, cache: Path | None = None) -> None:
    timing = alone(work, setting, cache)
    print(f"  {size:20}{name:20}{timing.median:8.1f} s {timing.memory}", flush=True)


def _write_images(root: Path, count: int) -> None:
    """An image is the sum of its four concepts' patterns, and noise. A few concepts are common, and most are rare."""
    draw = np.random.default_rng(0)
    patterns, shares = draw.normal(0, 20, (CONCEPTS, SIDE, SIDE)), 1 / np.arange(1, CONCEPTS + 1)
    concepts = draw.choice(CONCEPTS, (count, 4), p=shares / shares.sum())
    (root / "images").mkdir(parents=True)
    for row, own in enumerate(concepts):
        pixels = 128 + patterns[own].sum(0) + draw.normal(0, 20, (SIDE, SIDE))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(root / f"images/i{row}.jpg")
    valid, test = count * 8 // 10, count * 9 // 10
    for split, rows in {"train": range(valid), "valid": range(valid, test), "test": range(test, count)}.items():
        sets = [(f"i{row}", ";".join(f"C{n}" for n in sorted(set(concepts[row])))) for row in rows]
        write_table(root / f"{split}_concepts.csv", ["ID", "CUIs"], sets)


def _write_terminology(root: Path, count: int, width: int) -> None:
    rows = ((f"C{n * 5 // 12:07}", f"generated name {n} of a clinical finding", "NCI") for n in range(count))
    write_table(root / "terminology.csv", ["concept_id", "name", "source"], rows)
    (root / "form.txt").write_text("".join(f"Symptom {n}?\n" for n in range(500)))
    letters = string.ascii_lowercase + string.digits
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{letter}" for letter in letters)]
    BertTokenizer(vocab={token: number for number, token in enumerate(tokens)}).save_pretrained(root / "encoder")
    shape = {"hidden_size": width, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    BertModel(BertConfig(vocab_size=len(tokens), **shape)).save_pretrained(root / "encoder")


def _index_terminology(root: Path) -> None:
    write_generated_index(FormData(root=str(root)).concepts, str(root / "encoder"))


def write_generated_index(names: Texts, encoder_name: str) -> None:
    """And the names' entries in the embedding cache, among which a question is looked up."""
    encoder = SentenceEncoder(encoder_name)
    shape = len(names.texts), encoder.encode(["width"], torch.device("cpu")).shape[1]
    vectors = np.lib.format.open_memmap(index_path(names, encoder.key), "w+", np.float32, shape)
    for start in range(0, len(vectors), 20_000):
        block = vectors[start : start + 20_000]
        block[:] = torch.randn(block.shape).numpy()
        EmbeddingCache(encoder.key).write([([f"0012{secrets.token_hex(14)}" for _ in block], block)])
    vectors.flush()

"""Drawn mock scans, laid out like a real data folder. They depict no patient."""

import random
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from medanno.formats.images.run_files import write_run
from medanno.formats.tables.table import write_table

SIDE = 96
MODALITIES = {"ct": ("CT", 110, 4), "mr": ("MR", 170, 4), "us": ("Ultrasound", 80, 30)}  # Name, grey, noise.
REGIONS = ("head", "chest", "knee")
FINDINGS = {"mass": "a bright mass", "cyst": "a dark cyst", "normal": "no abnormality"}


def draw_data_set(root: Path, cases: dict[str, int]) -> None:
    """`cases` gives each split's number of cases. A case has one or two images."""
    rng = random.Random(0)
    (root / "images").mkdir(parents=True)
    metadata = []
    for split, count in cases.items():
        concepts, captions = {}, {}
        for case in (f"{split}{number:03}" for number in range(count)):
            modality, region, finding = (rng.choice(list(options)) for options in (MODALITIES, REGIONS, FINDINGS))
            for id_ in [f"{case}a", f"{case}b"][: rng.randint(1, 2)]:
                _draw(modality, region, finding, rng).save(root / "images" / f"{id_}.jpg", quality=90)
                concepts[id_] = [f"modality:{modality}", f"region:{region}", f"finding:{finding}"]
                captions[id_] = f"{MODALITIES[modality][0]} of the {region} shows {FINDINGS[finding]}."
                metadata.append((id_, case))
        write_run(root / f"{split}_concepts.csv", "concepts", concepts)
        write_run(root / f"{split}_captions.csv", "captions", captions)
    write_table(root / "metadata.csv", ["ID", "Case"], metadata)
    names = [(f"modality:{key}", value[0]) for key, value in MODALITIES.items()]
    names += [(f"region:{key}", key.title()) for key in REGIONS] + [(f"finding:{key}", key.title()) for key in FINDINGS]
    write_table(root / "cui_mapping.csv", ["CUI", "Name"], names)


def _draw(modality: str, region: str, finding: str, rng: random.Random) -> Image.Image:
    _, grey, noise = MODALITIES[modality]
    bone = 240 if modality == "ct" else grey // 2
    image = Image.new("L", (SIDE, SIDE))
    pen = ImageDraw.Draw(image)
    if region == "head":
        pen.ellipse((18, 8, 78, 88), grey, bone, 4)
    elif region == "chest":
        pen.ellipse((4, 20, 92, 80), grey, bone, 2)
        for left in (10, 68):
            pen.ellipse((left, 34, left + 18, 66), grey // 4)
    else:
        pen.rectangle((26, 0, 70, SIDE), grey)
        for top in (-10, 66):
            pen.rounded_rectangle((36, top, 60, top + 40), 8, bone)
    if finding != "normal":
        x, y, radius = rng.randint(42, 54), rng.randint(42, 54), rng.randint(5, 9)
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), 255 if finding == "mass" else 10)
    image = image.rotate(rng.uniform(-15, 15), translate=(rng.randint(-4, 4), rng.randint(-4, 4)))
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(1)), dtype=float) * rng.uniform(0.85, 1.15)
    pixels += np.random.default_rng(rng.getrandbits(32)).normal(0, noise, pixels.shape)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))

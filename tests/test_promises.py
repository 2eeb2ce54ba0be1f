"""What earlier releases stored still opens, and what they offered is still there."""

import argparse
import inspect
import json
import shutil
from dataclasses import fields
from importlib import import_module

import numpy as np
import pytest
import torch

import medanno
from medanno import predictions
from medanno.annotation.wordings import Wordings
from medanno.arguments import python_only
from medanno.cache.terminologies import Terminology
from medanno.cache.translations import cached_translations
from medanno.cli.main import COMMANDS
from medanno.datamodules.tasks import DATA_CLASSES
from medanno.encoders.embedding import store_pixels
from medanno.encoders.preprocessing import Preprocessing
from medanno.encoders.sentence import SentenceEncoder
from medanno.formats.forms.annotations import Annotation
from medanno.formats.images.parquet import ParquetImage
from medanno.formats.images.pictures import image_digest, open_image
from medanno.models.systems import SYSTEMS
from medanno.runs.tracking import Tracking
from tests.stored import make
from tests.support import ROOT

EXAMPLES = sorted(path.stem for path in make.HERE.glob("*.ckpt"))


@pytest.fixture(autouse=True)
def among_the_examples(monkeypatch):
    monkeypatch.chdir(make.HERE)  # Forms checkpoints name their encoder and terminology, by paths from there.


def assert_as_stored(name, scratch):
    stored = json.loads((make.HERE / f"{name}.json").read_text())
    expected = [{**one, "scores": pytest.approx(one["scores"], abs=1e-4)} for one in stored]
    assert make.predictions(name, scratch) == expected


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_stored_checkpoint_predicts_as_it_did(name, tmp_path):
    assert_as_stored(name, tmp_path)


def test_every_system_has_a_stored_checkpoint():
    assert {name.rpartition("-v")[0].replace("-", "/", 1) for name in EXAMPLES} == set(SYSTEMS)


def test_a_stored_cache_serves_without_any_encoder_running(cold_cache, monkeypatch, tmp_path):
    shutil.copytree(make.HERE / "cache-v1", cold_cache)
    monkeypatch.setattr(SentenceEncoder, "_vectors", lambda *_, **__: pytest.fail("An encoder ran."))
    monkeypatch.setattr("medanno.encoders.fast_paths.FastPaths.quickest", None)
    monkeypatch.setattr("medanno.cache.terminologies.write_store", None)
    monkeypatch.setattr("medanno.annotation.wordings._write", None)
    for name in ("concepts-knn-v1", "forms-sbert-v1", "forms-contextual-v1"):
        assert_as_stored(name, tmp_path)
    stored = ParquetImage(make.HERE / "gone.parquet", 0, "0" * 32)
    assert stored.read_bytes() == (make.HERE / make.IMAGES[0]).read_bytes()
    assert cached_translations("stored", "de", ["Husten"], None) == {"Husten": "Cough"}
    preprocessing, image = Preprocessing(8, [0] * 3, [1] * 3, "bilinear"), make.HERE / make.IMAGES[0]
    pixels = store_pixels(preprocessing, {image_digest(image): None}).read([image_digest(image)])[0]
    assert np.allclose(pixels, preprocessing.pixels(open_image(image)), atol=2)


def test_stored_cleaned_names_are_those_of_today(tmp_path, monkeypatch):
    def content(folder):
        wordings = Wordings(Terminology(folder), 3)
        return list(wordings.texts), wordings.concepts_of(np.arange(len(wordings.texts)))[1].tolist()

    stored = make.HERE / "cleaned-names-v3"
    new = content(shutil.copytree(stored, tmp_path / "new", ignore=shutil.ignore_patterns("wordings-*")))
    monkeypatch.setattr("medanno.annotation.wordings._write", None)
    assert content(stored) == new
    assert new == (["Cough", "Migraine", "Migraine, category of codes", "Migraine, unspecified"], [2, 1, 0, 1])


def public_surface():
    """A line for each name, flag and recipe."""
    for name in medanno.__all__:
        yield f"medanno.{name}"
    for package in ("models", "datamodules", "callbacks"):
        yield from (f"medanno.{package}.{name}" for name in import_module(f"medanno.{package}").__all__)
    for function in (
        medanno.load,
        medanno.evaluate,
        medanno.Predictor.predict,
        medanno.train,
        medanno.Predictor.embed,
        medanno.Predictor.search,
    ):
        for position, name in enumerate(inspect.signature(function).parameters):
            yield f"{function.__qualname__} argument {position} {name}"
    for cls in (
        predictions.ConceptPrediction,
        predictions.CaptionPrediction,
        predictions.FormPrediction,
        predictions.Neighbour,
    ):
        names = [field.name for field in fields(cls)] + [name for name in vars(cls) if not name.startswith("_")]
        yield from (f"{cls.__name__}.{name}" for name in names)
    yield f"Annotation {' '.join(Annotation._fields)}"
    for command in COMMANDS:
        import_module(f"medanno.cli.{command}").add_arguments(parser := argparse.ArgumentParser(add_help=False))
        for action in parser._actions:
            for flag in action.option_strings or [action.dest]:
                yield from (f"{command} {flag} {choice}".strip() for choice in action.choices or [""])
    for section, classes in {"model": SYSTEMS, "data": DATA_CLASSES, "wandb": {"any": Tracking}}.items():
        yield from (
            f"{name} --{section}.{field.name}"
            for name, cls in classes.items()
            for field in fields(cls)
            if field.name not in ("members", *python_only(cls))
        )
    yield from (f"recipe {path.parent.name}/{path.stem}" for path in (ROOT / "medanno/recipes").rglob("*.yaml"))


def test_public_names_flags_and_recipes_are_pinned():
    pinned, present = set((make.HERE / "public.txt").read_text().splitlines()), set(public_surface())
    assert not pinned - present, "Programs of users rely on these."
    assert not present - pinned, "Add these to tests/stored/public.txt. From then on, they stay."


def test_a_stored_config_cannot_name_code(tmp_path):
    content = torch.load("captions-language-model-v1.ckpt")
    (definition,) = [
        value for value in content["system"]["remembered"].values() if isinstance(value, dict) and "config" in value
    ]
    definition["config"]["attn_implementation"] = "no such kernel"
    torch.save(content, tmp_path / "model.ckpt")
    assert (
        medanno.load(tmp_path).predict(make.IMAGES)[0].caption
        == make.predictions("captions-language-model-v1", tmp_path)[0]["caption"]
    )


def test_a_checkpoint_of_version_2_finds_the_encoder_that_it_names(monkeypatch):
    """It is best.ckpt of a tagger whose encoder was the timm model that run-v1 holds, under a hub's name."""
    load = medanno.encoders.image.pretrained_backbone
    monkeypatch.setattr("medanno.encoders.image.pretrained_backbone", lambda _, size: load("run-v1/vit", size))
    assert torch.load("checkpoint-v2/best.ckpt")["format_version"] == 2
    (prediction,) = medanno.load("checkpoint-v2/best.ckpt").predict(make.IMAGES[0])
    stored = json.loads((make.HERE / "checkpoint-v2/probabilities.json").read_text())
    assert prediction.probabilities == pytest.approx(stored, abs=1e-4)

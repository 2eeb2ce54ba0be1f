"""Without an optional dependency, what needs it gives the install line, and all else works."""

import hashlib
import re
import shlex
import sys
import tomllib
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image

from medanno.encoders.backbones import OpenClipBackbone
from medanno.errors import EXTRAS, InputError
from medanno.formats.images.pictures import image_digest, open_image
from tests.support import ROOT, python

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
DICOM = Path(pydicom.__file__).parent / "data" / "test_files"
MODULES = [module for modules in EXTRAS.values() for module in modules]


@pytest.fixture(autouse=True)
def without_extras(monkeypatch):
    for module in MODULES:
        monkeypatch.setitem(sys.modules, module, None)


def assert_installs(extra, message):
    assert shlex.split(re.search("pip install (.*)", str(message))[1]) == PROJECT["optional-dependencies"][extra]


def test_the_messages_know_every_extra_that_all_installs():
    declared = PROJECT["optional-dependencies"]
    assert declared["all"] == [f"medanno[{','.join(EXTRAS)}]"]
    assert {extra: declared[extra] for extra in EXTRAS} == {extra: [*own.values()] for extra, own in EXTRAS.items()}


def test_bertscore(cli, data):
    gold = data / "test_captions.csv"
    assert_installs("bertscore", cli(f"score captions --gold {gold} --run {gold} --bertscore", code=2).err)


def test_lora(cli, data, encoder, tmp_path):
    line = (
        f"train --config concepts/finetune --model.encoder {encoder} --model.lora 2 --data.root {data} --out {tmp_path}"
    )
    assert_installs("lora", cli(line, code=2).err)


def test_open_clip():
    with pytest.raises(InputError) as caught:
        OpenClipBackbone({})
    assert_installs("open-clip", caught.value)


@pytest.mark.parametrize("name", ["MR_small_jpeg_ls_lossless", "SC_rgb_jpeg_gdcm", "JPGExtended"])
def test_dicom_that_pillow_cannot_decode(name):
    with pytest.raises(InputError, match=rf"{name}\.dcm: its compression, JPEG") as caught:
        open_image(DICOM / f"{name}.dcm")
    assert_installs("codecs", caught.value)
    assert caught.value.__context__ is None


@pytest.mark.parametrize("name", ["implicit", "RLE", "jp2klossless"])
def test_common_dicom_needs_no_extra(name):
    assert np.array_equal(open_image(DICOM / f"MR_small_{name}.dcm"), open_image(DICOM / "MR_small.dcm"))
    assert open_image(DICOM / "SC_rgb_jpeg_dcmtk.dcm").getpixel((0, 0)) == pytest.approx((255, 0, 0), abs=3)


def test_16_bit_colour_needs_the_codecs_and_16_bit_grey_does_not(tmp_path, monkeypatch):
    ramp = np.arange(256, dtype=np.uint16).reshape(8, 32)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "imagecodecs", imagecodecs)
        (tmp_path / "colour.png").write_bytes(imagecodecs.png_encode(np.dstack([16 * ramp] * 3)))
    tifffile.imwrite(tmp_path / "colour.tif", np.dstack([16 * ramp] * 3), photometric="rgb")
    for suffix in ("png", "tif"):
        with pytest.raises(InputError, match=f"colour.{suffix}") as caught:
            open_image(tmp_path / f"colour.{suffix}")
        assert_installs("codecs", caught.value)
        misread = hashlib.sha256((tmp_path / f"colour.{suffix}").read_bytes()).hexdigest()[:32]
        assert image_digest(tmp_path / f"colour.{suffix}") != misread  # A cache may hold Pillow's reading under that.
        Image.fromarray(16 * ramp).save(tmp_path / f"grey.{suffix}")
        assert np.array_equal(open_image(tmp_path / f"grey.{suffix}", keep_grey=True), ramp)


@pytest.mark.slow
def test_the_recommended_recipes_need_no_extra_and_opus_mt_needs_the_tokenizers(tiny_inputs, data, encoder, tmp_path):
    """In a new process, because transformers looks only once for what is installed."""
    (tmp_path / "opus").mkdir()
    (tmp_path / "opus/config.json").write_text('{"model_type": "marian"}')
    form = f"--data.root {tiny_inputs}/inputs/form --data.language de"
    lines = [
        f"evaluate --config concepts/best --model.encoder {encoder} --data.root {data} --out {tmp_path}/a",
        f"evaluate --config forms/best --model.encoder {tiny_inputs}/inputs/sentences {form} --out {tmp_path}/b",
        f"evaluate --config forms/annomap --model.translator {tmp_path}/opus {form} --out {tmp_path}/c",
    ]
    code = f"""import sys; sys.modules.update(dict.fromkeys({MODULES}))
from medanno.cli.main import main
print([main(line.split()) for line in {lines}])"""
    done = python("-c", code)
    assert done.stdout.endswith("[0, 0, 2]\n"), done.stderr
    assert_installs("tokenizers", done.stderr)

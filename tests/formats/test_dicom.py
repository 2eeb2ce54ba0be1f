import logging
import threading
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid
from pydicom.encaps import encapsulate

from medanno import InputError
from medanno.formats import limits
from medanno.formats.images.index import ImageIndex
from medanno.formats.images.pictures import open_image

SHIPPED = Path(pydicom.__file__).parent / "data" / "test_files"
RAMP = np.arange(256).reshape(8, 32)
NAME = "Secret^Patient"
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)


def item(**elements):
    dataset = pydicom.Dataset()
    dataset.update(elements)
    return dataset


def saved(path, values, photometric="MONOCHROME2", syntax=uid.ExplicitVRLittleEndian, **elements):
    dataset = item(PatientName=NAME, SOPClassUID=uid.CTImageStorage)
    dataset.set_pixel_data(values, photometric, 8 * values.itemsize)
    dataset.update(elements)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(path, enforce_file_format=True)
    return path


def grey(path):
    return np.asarray(open_image(path))[..., 0].astype(int)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("dicom") / "IM0001"


@seeded
@given(st.sampled_from([1, 2, -1]), st.integers(-1024, 0), st.integers(-500, 500), st.integers(2, 2000), st.booleans())
def test_rescale_and_window_follow_the_standard(scratch, slope, intercept, centre, width, is_negative):
    stored = (RAMP * 8 - 1000).astype(np.int16)
    elements = {
        "RescaleSlope": slope,
        "RescaleIntercept": intercept,
        "WindowCenter": [centre, 0],
        "WindowWidth": [width, 9],
    }
    saved(scratch, stored, "MONOCHROME1" if is_negative else "MONOCHROME2", **elements)
    shown = np.clip((stored * slope + intercept - (centre - 0.5)) / (width - 1) + 0.5, 0, 1)  # PS3.3, C.11.2.1.2.1.
    assert np.abs(grey(scratch) - 255 * (1 - shown if is_negative else shown)).max() <= 0.501


@pytest.mark.parametrize(
    "elements",
    [{}, {"WindowCenter": 0, "WindowWidth": 0}, {"WindowCenter": None, "WindowWidth": None, "RescaleSlope": None}],
)
def test_without_a_usable_window_values_are_stretched(scratch, elements):
    assert np.array_equal(grey(saved(scratch, (RAMP * 16 + 9).astype(np.uint16), **elements)), RAMP)
    assert np.array_equal(grey(saved(scratch, (RAMP // 2).astype(np.uint8), **elements)), RAMP // 2)


def test_padding_does_not_flatten_the_picture(scratch):
    values = np.vstack([RAMP, np.full((1, 32), -2000)]).astype(np.int16)
    assert np.array_equal(grey(saved(scratch, values, PixelPaddingValue=-2000))[:8], RAMP)


def test_a_lookup_table(scratch):
    table = item(LUTDescriptor=[512, 10, 8])
    table.add_new("LUTData", "OW", (255 - np.arange(512) // 2).astype("<u2").tobytes())
    assert np.array_equal(grey(saved(scratch, (RAMP * 2 + 10).astype(np.uint16), VOILUTSequence=[table])), 255 - RAMP)


def test_the_middle_frame_with_its_own_settings(scratch):
    frames = np.stack([RAMP * 0, RAMP, RAMP * 0]).astype(np.uint16)
    own = [item(FrameVOILUTSequence=[item(WindowCenter=centre, WindowWidth=511)]) for centre in (0, 155.5, 0)]
    shared = [item(PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=-100)])]
    saved(scratch, frames, PerFrameFunctionalGroupsSequence=own, SharedFunctionalGroupsSequence=shared)
    assert np.abs(grey(scratch) - RAMP / 2).max() <= 0.501


@pytest.mark.parametrize("name", ["implicit", "bigendian", "RLE", "jp2klossless", "jpeg_ls_lossless", "padded"])
def test_lossless_files_equal_the_plain_one(name):
    assert np.array_equal(grey(SHIPPED / f"MR_small_{name}.dcm"), grey(SHIPPED / "MR_small.dcm"))


def test_lossless_jpeg_and_colour(scratch):
    values = (RAMP * 257).astype(np.uint16)
    pixels = encapsulate([imagecodecs.jpeg8_encode(values, lossless=True, bitspersample=16)])
    assert np.array_equal(grey(saved(scratch, values, syntax=uid.JPEGLosslessSV1, PixelData=pixels)), RAMP)
    bars = np.asarray(open_image(SHIPPED / "SC_rgb_rle.dcm")).astype(int)
    assert bars[0, 0].tolist() == [255, 0, 0]
    for name in (
        "SC_rgb_jpeg_gdcm",
        "SC_rgb_rle_16bit",
        "SC_rgb_jls_lossy_line",
        "SC_rgb_jpeg_dcmtk",
        "SC_ybr_full_422_uncompressed",
    ):
        assert np.abs(np.asarray(open_image(SHIPPED / f"{name}.dcm")) - bars).mean() < 2


def test_files_with_no_extension_or_no_preamble_are_found(tmp_path):
    saved(tmp_path / "1.2.840.5", RAMP.astype(np.uint8))
    saved(tmp_path / "DICOMDIR", RAMP.astype(np.uint8))
    bare = item(SOPClassUID=uid.CTImageStorage)
    bare.set_pixel_data(RAMP.astype(np.uint8), "MONOCHROME2", 8)
    del bare.file_meta
    bare.save_as(tmp_path / "IM01", implicit_vr=True)
    (tmp_path / "README").write_text("Not an image.")
    index = ImageIndex([tmp_path])
    assert index.ids == ["1.2.840.5", "IM01"]
    assert all(np.array_equal(grey(index.find(id_)), RAMP) for id_ in index.ids)


def test_no_header_field_is_ever_shown(scratch, caplog):
    caplog.set_level(logging.DEBUG)
    content = saved(scratch, RAMP.astype(np.uint16), SpecificCharacterSet="ISO_IR 100").read_bytes()
    scratch.write_bytes(content.replace(b"MONOCHROME2 ", b"SECRET FIELD").replace(b"ISO_IR 100", b"SECRET SET"))
    caplog.clear()
    with (
        warnings.catch_warnings(record=True) as warned,
        pytest.raises(InputError, match="not a readable DICOM") as caught,
    ):
        warnings.simplefilter("always")
        open_image(scratch)
    shown = [*traceback.format_exception(caught.value), caplog.text, *map(str, warned)]
    assert "secret" not in str(shown).lower()
    assert open_image(saved(scratch, RAMP.astype(np.uint16))).info == {}


@settings(seeded, max_examples=100)
@given(
    st.sampled_from(["", "_RLE", "_jpeg_ls_lossless", "_jp2klossless"]),
    st.integers(132, 3000),
    st.binary(min_size=1, max_size=2),
    st.booleans(),
)
def test_damage_never_gives_a_traceback(scratch, name, place, noise, is_cut):
    content = (SHIPPED / f"MR_small{name}.dcm").read_bytes()
    scratch.write_bytes(content[:place] + noise + (b"" if is_cut else content[place + len(noise) :]))
    try:
        assert open_image(scratch).mode == "RGB" and not is_cut
    except InputError as error:
        assert str(error).startswith(str(scratch))


def test_threads_decode_side_by_side_and_leave_the_filters_as_they_were(scratch, monkeypatch):
    saved(scratch, RAMP.astype(np.uint8))
    meeting, read = threading.Barrier(3, timeout=20), pydicom.dcmread

    def read_when_all_are_here(*args, **options):
        meeting.wait()
        return read(*args, **options)

    monkeypatch.setattr(pydicom, "dcmread", read_when_all_are_here)
    before = list(warnings.filters), logging.getLogger("pydicom").level
    with ThreadPoolExecutor(3) as pool:
        assert all(np.array_equal(picture, RAMP) for picture in pool.map(grey, [scratch] * 6))
    assert (warnings.filters, logging.getLogger("pydicom").level) == before


def test_limits(scratch, monkeypatch):
    with pytest.raises(InputError, match="more than 178,956,970 pixels"):
        open_image(saved(scratch, RAMP.astype(np.uint8), Rows=60_000, Columns=60_000))
    saved(scratch, np.zeros((1000, 1000), np.uint8), syntax=uid.DeflatedExplicitVRLittleEndian)
    assert open_image(scratch).size == (1000, 1000)
    monkeypatch.setattr(limits, "ANY_FILE_UNPACKS_TO", 1000)
    with pytest.raises(InputError, match="unpacks to more than"):
        open_image(scratch)

import hashlib
import io
import os
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from medanno import InputError
from medanno.formats.images.index import ImageIndex
from medanno.formats.images.labels import read_ids
from medanno.formats.images.pictures import image_digest, open_image
from medanno.formats.images.run_files import write_run

RAMP = np.arange(256, dtype=np.uint8).reshape(8, 32)
COLOUR = np.dstack([RAMP, RAMP[::-1], RAMP // 2])
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("grey.png", Image.fromarray(RAMP)),
        ("palette.png", Image.fromarray(RAMP).convert("P")),
        ("alpha.png", Image.fromarray(RAMP).convert("RGBA")),
        ("cmyk.tif", Image.fromarray(RAMP).convert("CMYK")),
        ("big-endian.TIFF", Image.fromarray((RAMP.astype(np.uint16) * 16).astype(">u2"))),
        ("12-bit.png", Image.fromarray(RAMP.astype(np.uint16) * 16)),
        ("16-bit.tif", Image.fromarray(RAMP.astype(np.uint16) * 257)),
        ("float.tif", Image.fromarray(RAMP.astype(np.float32) / 255)),
    ],
)
def test_every_depth_gives_the_same_picture(name, image, tmp_path):
    image.save(tmp_path / name)
    assert np.array_equal(open_image(tmp_path / name), np.dstack([RAMP] * 3))


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RAMP)).save(tmp_path / "turned.png", exif=exif)
    assert np.array_equal(np.asarray(open_image(tmp_path / "turned.png"))[..., 0], RAMP)


def test_images_are_found_through_links_and_past_litter(tmp_path):
    for name in ["elsewhere/1.2.840.JPG", "root/a/b.png", "root/a/._b.png", "root/notes.txt"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"x")
    (tmp_path / "root/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "root/a/loop").symlink_to(tmp_path / "root")
    assert ImageIndex([tmp_path / "root"]).ids == ["1.2.840", "b"]


def test_two_different_files_with_one_id_are_refused(tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"one")
    (tmp_path / "a.png").write_bytes(b"two")
    with pytest.raises(InputError, match="Different files have the id a"):
        ImageIndex([tmp_path]).find("a")


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("images") / "wrong extension.JPG"


@seeded
@given(
    st.sampled_from(["uint16", "int16", "uint32", "float32", "float64"]),
    st.sampled_from(["minisblack", "miniswhite", "rgb"]),
    st.sampled_from([None, "lzw", "zlib"]),
    st.sampled_from("<>"),
    st.booleans(),
    st.booleans(),
)
def test_deep_tiffs_of_any_kind(scratch, dtype, photometric, compression, byteorder, is_planar, is_turned):
    picture = COLOUR if photometric == "rgb" else RAMP
    values = (255 - picture if photometric == "miniswhite" else picture).astype(dtype) * (
        2**24 if dtype == "uint32" else 16
    )
    values, is_planar = np.rot90(values) if is_turned else values, is_planar and photometric == "rgb"
    options = {"planarconfig": "separate" if is_planar else None, "extratags": [(274, "H", 1, 6 if is_turned else 1)]}
    tifffile.imwrite(
        scratch,
        values.transpose(2, 0, 1) if is_planar else values,
        photometric=photometric,
        compression=compression,
        byteorder=byteorder,
        **options,
    )
    assert np.array_equal(open_image(scratch), COLOUR if photometric == "rgb" else np.dstack([RAMP] * 3))


@pytest.mark.parametrize("picture", [COLOUR, RAMP[..., None]])
def test_12_bit_pngs_with_colour_or_alpha(scratch, picture):
    alpha = np.where(RAMP < 99, 0, 65535).astype(np.uint16)
    scratch.write_bytes(imagecodecs.png_encode(np.dstack([picture.astype(np.uint16) * 16, alpha])))
    assert np.array_equal(open_image(scratch), np.broadcast_to(picture * (alpha[..., None] > 0), COLOUR.shape))


@pytest.mark.parametrize(("scale", "picture", "is_kept"), [(16, RAMP, True), (257, COLOUR, True), (16, COLOUR, False)])
def test_a_digest_changes_only_where_the_decoding_was_corrected(scratch, scale, picture, is_kept):
    scratch.write_bytes(content := imagecodecs.png_encode(picture.astype(np.uint16) * scale))
    assert (image_digest(scratch) == hashlib.sha256(content).hexdigest()[:32]) == is_kept


@settings(seeded, max_examples=150)
@given(
    st.sampled_from(["JPEG", "PNG", "TIFF", "GIF", "BMP", "WEBP"]),
    st.integers(0, 700),
    st.binary(max_size=2),
    st.booleans(),
)
def test_damage_never_gives_a_traceback(scratch, file_format, place, noise, is_cut):
    Image.fromarray(COLOUR).save(buffer := io.BytesIO(), file_format)
    content = buffer.getvalue()
    place %= len(content)
    scratch.write_bytes(content[:place] + noise + (b"" if is_cut else content[place + len(noise) :]))
    try:
        assert image_digest(scratch) and open_image(scratch).mode == "RGB"
    except InputError as error:
        assert str(error).startswith(str(scratch))


def test_too_many_pixels_and_postscript_are_refused(scratch):
    Image.fromarray(RAMP).save(scratch, "PNG")
    content, header = scratch.read_bytes(), b"IHDR" + struct.pack(">2I5B", 20_000, 20_000, 8, 0, 0, 0, 0)
    scratch.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(InputError, match="more than 178,956,970 pixels"):
        open_image(scratch)
    Image.fromarray(RAMP).save(scratch, "EPS")
    with pytest.raises(InputError, match="not an image format that is known"):
        open_image(scratch)


@seeded
@given(st.text("aé\u0301 \xa0,;|\"'=#%\n\r.", max_size=6), st.sampled_from([".png", ".PNG", ".dcm.png", " .jpg", ""]))
def test_any_file_name_is_found_again_from_a_run_file(tmp_path_factory, name, suffix):
    folder = tmp_path_factory.mktemp("names")
    Image.fromarray(RAMP).save(path := folder / f"scan_0001{name}{suffix}", "PNG")
    index = ImageIndex([folder])
    write_run(folder / "run.csv", "concepts", dict.fromkeys(index.ids, ("C1",)))
    assert [index.find(id_) for id_ in read_ids(folder / "run.csv")] == [path]


def test_odd_names_and_more_litter(tmp_path):
    for name in [b"Gr\xf6\xdfe.png", b"scan.img", b"a.png.bak", b"@eaDir/thumb.png", b"__MACOSX/a.png", b"~$a.png"]:
        (path := tmp_path / os.fsdecode(name)).parent.mkdir(exist_ok=True)
        Image.fromarray(RAMP).save(path, "PNG")
    index = ImageIndex([tmp_path])
    assert index.ids == ["Größe", "scan.img"]
    assert index.find("scan") == index.find("scan.img") == tmp_path / "scan.img"

"""Opening and fingerprinting images."""

import hashlib
import io
import logging
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from medanno.errors import InputError, MissingExtra, first_line
from medanno.formats import limits
from medanno.formats.foreign import refuse_foreign
from medanno.formats.images.deep import PNG_START, TIFF_STARTS, is_misread_by_pillow, read_deep, stretched
from medanno.formats.images.index import is_dicom, stored_bytes
from medanno.formats.images.parquet import ParquetImage


@dataclass(frozen=True)
class ImageBytes:
    """An image file's content in memory."""

    content: bytes

    def __repr__(self) -> str:
        return f"The file of {len(self.content)} bytes"


ImageSource = Path | ParquetImage | ImageBytes | Image.Image
DECODING_VERSION = b"decoding 2"

# Images are opened in threads, where a warning cannot be filtered for one call. Our errors say all that matters.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.\w+ImagePlugin")
for _library in ("PIL", "tifffile", "imagecodecs"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


def open_image(source: ImageSource, keep_grey: bool = False) -> Image.Image:
    """The picture as a viewer shows it, in 8-bit RGB; or with `keep_grey` in 8-bit grey, if it is stored as grey."""
    return _picture(source if isinstance(source, Image.Image) else _content(source), source, keep_grey)


def image_digest(source: ImageSource) -> str:
    """A digest of the content: a file's bytes, or the pixels of an image in memory."""
    if isinstance(source, Image.Image):
        image = open_image(source)
        return hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()[:32]
    content = _content(source)
    return hashlib.sha256(content + DECODING_VERSION if _was_misread(content, source) else content).hexdigest()[:32]


def _content(source: Path | ParquetImage | ImageBytes) -> bytes:
    return source.content if isinstance(source, ImageBytes) else stored_bytes(source)


def _was_misread(content: bytes, source: object) -> bool:
    """Whether Pillow alone gives other pixels. Caches may hold vectors of those, under the digest of the bare bytes."""
    if is_dicom(content):
        return True  # Some pass for a TIFF too.
    if content.startswith((PNG_START, *TIFF_STARTS)):
        try:
            image = Image.open(io.BytesIO(content))
            return (
                is_misread_by_pillow(image, content)
                and _picture(image, source).tobytes() != _picture(content, source).tobytes()
            )
        except Exception as error:  # What cannot be opened has no vector, unless only a codec is missing.
            return isinstance(error, MissingExtra)
    return False


def _picture(given: bytes | Image.Image, source: object, keep_grey: bool = False) -> Image.Image:
    try:
        image = given if isinstance(given, Image.Image) else _decoded(given, source)
        image = _opaque_bytes(ImageOps.exif_transpose(image))
        return image if keep_grey and image.mode == "L" else image.convert("RGB")
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise limits.too_many_pixels(source) from error
    except Exception as error:  # Each decoder raises its own kinds at a damaged file.
        cause = "not an image format that is known" if isinstance(error, UnidentifiedImageError) else first_line(error)
        raise InputError(f"{source}: is not a readable image ({cause}). Replace the file, or leave it out.") from error


def _decoded(content: bytes, source: object) -> Image.Image:
    if is_dicom(content):
        from medanno.formats.images.dicom import read_dicom  # pydicom is slow to import.

        return read_dicom(content, source)
    try:
        image = Image.open(io.BytesIO(content))
    except UnidentifiedImageError:
        if content.startswith(TIFF_STARTS):  # Such as one of 64-bit floats.
            return read_deep(content, source)
        refuse_foreign(content, source)
        raise
    if image.format == "EPS":  # PostScript is a program, and Pillow would have Ghostscript run it.
        raise UnidentifiedImageError
    if image.width * image.height > limits.MAX_PIXELS:
        raise limits.too_many_pixels(source)
    return read_deep(content, source) if is_misread_by_pillow(image, content) else image


def _opaque_bytes(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        return Image.fromarray(stretched(np.asarray(image)))  # Pillow's `convert` would clip these to white.
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return image

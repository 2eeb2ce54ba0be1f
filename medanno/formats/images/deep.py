"""Images with more than 8 bits a channel, which Pillow clips to white, darkens or cannot read."""

import io

import numpy as np
from PIL import Image

from medanno.errors import require_extra
from medanno.formats import limits

PNG_START = b"\x89PNG\r\n\x1a\n"
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
BITS_PER_SAMPLE, PHOTOMETRIC, ORIENTATION, SAMPLE_FORMAT = 258, 262, 274, 339
WHITE_IS_ZERO, BLACK_IS_ZERO, RGB, UNSIGNED = 0, 1, 2, 1


def stretched(values: np.ndarray) -> np.ndarray:
    """Bytes, from the values' own minimum to their maximum. What is not a finite number counts as 0."""
    values = np.nan_to_num(values.astype(np.float64), copy=False, posinf=0, neginf=0)
    values -= values.min()
    values /= values.max() or 1
    values *= 255
    return values.round(out=values).astype(np.uint8)


def is_misread_by_pillow(image: Image.Image, content: bytes) -> bool:
    """It keeps only the high byte of colour, shows deep white-is-zero as a negative, takes 32 bits as signed, and
    swaps the bytes of compressed big-endian signed numbers twice.
    """
    if image.format == "PNG":
        return content[24] == 16 and content[25] != 0  # The header's bit depth and colour type.
    if image.format != "TIFF":
        return False
    tags = getattr(image, "tag_v2", {})
    bits, kind = tags.get(BITS_PER_SAMPLE, (1,))[0], tags.get(SAMPLE_FORMAT, (UNSIGNED,))[0]
    is_scrambled = bits == 32 if kind == UNSIGNED else content.startswith(b"MM")
    return bits > 8 and (tags.get(PHOTOMETRIC) in (WHITE_IS_ZERO, RGB) or is_scrambled)


def read_deep(content: bytes, source: object) -> Image.Image:
    """A PNG, or a TIFF's first page, stretched to 8 bits. Its EXIF says how to turn it."""
    require_extra("codecs", f"{source}: this kind of PNG or TIFF")
    if content.startswith(PNG_START):
        from imagecodecs import png_decode

        values, orientation = png_decode(content), Image.open(io.BytesIO(content)).getexif().get(ORIENTATION, 1)
        photometric = RGB if values.shape[2] > 2 else BLACK_IS_ZERO
    else:
        values, photometric, orientation = _tiff_page(content, source)
    colours = 3 if photometric == RGB else 1
    picture = stretched(values[..., :colours])
    if photometric == WHITE_IS_ZERO:
        picture = 255 - picture
    if values.shape[2] > colours:
        opaque = np.iinfo(values.dtype).max if values.dtype.kind in "iu" else 1
        picture = (picture * (values[..., colours, None] / opaque).clip(0, 1)).round().astype(np.uint8)
    image = Image.fromarray(picture if colours == 3 else picture[..., 0])
    image.getexif()[ORIENTATION] = orientation
    return image


def _tiff_page(content: bytes, source: object) -> tuple[np.ndarray, int, int]:
    """(height, width, channels), what the channels mean, and the orientation."""
    from tifffile import TiffFile

    with TiffFile(io.BytesIO(content)) as file:
        page = file.pages.first
        if page.imagelength * page.imagewidth * page.imagedepth > limits.MAX_PIXELS:
            raise limits.too_many_pixels(source)
        if page.photometric not in (WHITE_IS_ZERO, BLACK_IS_ZERO, RGB) or page.samplesperpixel > 4:
            raise ValueError("a TIFF that is neither grey nor RGB")
        planes = page.asarray(squeeze=False)[:, 0]  # (separate channels, height, width, interleaved channels)
        return np.concatenate(list(planes), axis=2), page.photometric, int(page.tags.valueof(ORIENTATION, 1))

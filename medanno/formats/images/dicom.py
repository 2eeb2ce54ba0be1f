"""A DICOM file's picture as a viewer shows it. Nothing from its header leaves this module, not even in an error."""

import io
import logging
import threading
import warnings
import zlib
from contextlib import ExitStack
from typing import Any

import numpy as np
import pydicom
from PIL import Image
from pydicom import uid
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_windowing

from medanno.errors import InputError
from medanno.formats import limits
from medanno.formats.images import dicom_codecs
from medanno.formats.images.deep import stretched

PIXEL_ELEMENTS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")


class _Silence:
    """Hides pydicom's warnings, which quote the header, while any thread reads a file.

    Filters belong to the whole process, so the first thread to come sets them and the last to leave restores them.
    """

    def __init__(self) -> None:
        self.lock, self.readers, self.restore = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            if not self.readers:
                logger = logging.getLogger("pydicom")
                self.restore.enter_context(warnings.catch_warnings(action="ignore"))
                self.restore.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.CRITICAL + 1)
            self.readers += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.readers -= 1
            if not self.readers:
                self.restore.close()


_silence = _Silence()
dicom_codecs.register()


def read_dicom(content: bytes, source: object) -> Image.Image:
    """Of several frames, the middle one: a series seldom shows much at either end."""
    cause = "its header is damaged"
    try:
        with _silence:
            dataset = _dataset(content, source)
            cause = "it is cut short or holds no picture, like a report or a plan"
            if not any(name in dataset for name in PIXEL_ELEMENTS):
                raise ValueError
            cause = "its pixel data is damaged, or is compressed in a way that is not supported, such as video"
            if dataset.Rows * dataset.Columns > limits.MAX_PIXELS:
                raise limits.too_many_pixels(source)
            frame = int(dataset.get("NumberOfFrames") or 1) // 2
            values = dicom_codecs.decoded(dataset, frame, source)
            cause = "its rescale, window or palette is damaged"
            return Image.fromarray(_shown(values, dataset, frame))
    except InputError:
        raise
    except Exception:  # pydicom raises many kinds, and their messages quote the header.
        pass
    raise InputError(f"{source}: is not a readable DICOM image ({cause}). Export it again, or leave it out.")


def _dataset(content: bytes, source: object) -> Any:
    if uid.DeflatedExplicitVRLittleEndian.encode() in content[:4096]:
        _require_small_when_inflated(content, source)
    dataset = pydicom.dcmread(io.BytesIO(content), force=True)
    if not dataset.file_meta.get("TransferSyntaxUID"):  # Old archives leave the file's own header out.
        is_implicit, is_little_endian = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if is_little_endian else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if is_implicit else explicit
    return dataset


def _require_small_when_inflated(content: bytes, source: object) -> None:
    rest = content[144 + int.from_bytes(content[140:144], "little") :]  # Past the file's own header.
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while block := inflater.decompress(rest, 2**24):
        limits.require_unpacked_size(source, len(content), size := size + len(block))
        rest = inflater.unconsumed_tail


def _shown(values: np.ndarray, dataset: Any, frame: int) -> np.ndarray:
    photometric = dataset.PhotometricInterpretation
    if photometric == "PALETTE COLOR":
        values = apply_color_lut(values, dataset)[..., :3]
    if values.ndim == 3:
        return values if values.dtype == np.uint8 else stretched(values)
    picture = _grey(values, dataset, frame)
    return (
        255 - picture if photometric == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE" else picture
    )


def _grey(stored: np.ndarray, dataset: Any, frame: int) -> np.ndarray:
    """The rescale, then the first window or lookup table. With neither, more than 8 bits are stretched."""
    rescale = _for_frame(dataset, frame, "PixelValueTransformationSequence")
    slope, intercept = float(rescale.get("RescaleSlope") or 1), float(rescale.get("RescaleIntercept") or 0)
    values = apply_modality_lut(stored, rescale) if rescale.get("ModalityLUTSequence") else stored * slope + intercept
    view = _for_frame(dataset, frame, "FrameVOILUTSequence")
    if view.get("VOILUTSequence"):
        return _looked_up(values, view.VOILUTSequence[0], dataset)
    if (windowed := _windowed(values, view)) is not None:
        return windowed
    if stored.dtype == np.uint8 and dataset.BitsStored == 8 and np.array_equal(values, stored):
        return stored
    if "PixelPaddingValue" in dataset and (inside := stored != dataset.PixelPaddingValue).any():
        values = values.clip(values[inside].min(), values[inside].max())  # Such as -2000 around a CT's circle.
    return stretched(values)


def _for_frame(dataset: Any, frame: int, name: str) -> Any:
    """An enhanced file keeps these settings for each frame, or once for all; any other at its top level."""
    own = list(dataset.get("PerFrameFunctionalGroupsSequence") or [])[frame : frame + 1]
    groups = [*own, *(dataset.get("SharedFunctionalGroupsSequence") or [])]
    return next((group[name][0] for group in groups if group.get(name)), dataset)


def _windowed(values: np.ndarray, view: Any) -> np.ndarray | None:
    """None where there is no window, or one that makes no sense, such as a width of 0."""
    window = pydicom.Dataset()  # pydicom takes the range of its result from these.
    window.PhotometricInterpretation, window.BitsStored, window.PixelRepresentation = "MONOCHROME2", 8, 0
    try:
        window.WindowCenter, window.WindowWidth = view.WindowCenter, view.WindowWidth
        window.VOILUTFunction = view.get("VOILUTFunction") or "LINEAR"
        return apply_windowing(np.nan_to_num(values), window).round().astype(np.uint8)
    except (AttributeError, TypeError, ValueError):
        return None


def _looked_up(values: np.ndarray, table: Any, dataset: Any) -> np.ndarray:
    """pydicom's `apply_voi` wraps around in a long table of 8-bit entries."""
    entries = table.LUTData
    if isinstance(entries, bytes):
        is_narrow = len(entries) == table.LUTDescriptor[0]
        entries = np.frombuffer(entries, "u1" if is_narrow else "<u2" if dataset.original_encoding[1] else ">u2")
    rows = (values - float(table.LUTDescriptor[1])).round().clip(0, len(entries) - 1)
    return stretched(np.asarray(entries))[rows.astype(np.intp)]

"""Images that a script holds: as arrays, bytes, open files or DICOM datasets."""

import io
import os
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from medanno.errors import InputError, require
from medanno.formats.images.deep import stretched
from medanno.formats.images.pictures import ImageBytes, ImageSource

CHANNELS = (1, 3, 4)


def image_source(item: Any) -> ImageSource:
    if isinstance(item, Image.Image):
        return item
    if isinstance(item, str | os.PathLike):
        return Path(item)
    if isinstance(item, np.ndarray):
        return image_from_array(item)
    if is_dicom_dataset(item):
        item = _dicom_file(item)
    if hasattr(item, "read"):
        if getattr(item, "seekable", bool)():  # Something else may have read it, as a web framework's checks do.
            item.seek(0)
        require(not isinstance(item, io.TextIOBase), "An image's file must be opened in binary mode, 'rb'.")
        item = item.read()
    require(
        isinstance(item, bytes | bytearray | memoryview),
        f"predict takes image paths, bytes, open files, PIL images, arrays, tensors and pydicom datasets, "
        f"not {type(item).__name__}.",
    )
    return ImageBytes(bytes(item))


def is_dicom_dataset(item: Any) -> bool:
    return hasattr(item, "save_as") and hasattr(item, "group_dataset")  # pydicom is slow to import.


def _dicom_file(dataset: Any) -> io.BytesIO:
    has_syntax = getattr(dataset, "file_meta", {}).get("TransferSyntaxUID") or None not in dataset.original_encoding
    dataset, file = deepcopy(dataset), io.BytesIO()
    dataset.preamble = bytes(128)
    try:
        dataset.save_as(file, **({} if has_syntax else {"implicit_vr": True, "little_endian": True}))
    except Exception:  # pydicom raises many kinds, and their messages quote the header.
        raise InputError("A pydicom dataset cannot be encoded. Give its file, or its `pixel_array`.") from None
    return file


def is_one_image(shape: tuple[int, ...]) -> bool:
    """(height, width), or that with the channels before or after. Any other shape is a batch."""
    return len(shape) == 2 or (len(shape) == 3 and (shape[0] in CHANNELS or shape[2] in CHANNELS))


def image_from_array(array: np.ndarray) -> Image.Image:
    """Bytes stay as they are, and floats from 0 to 1 are scaled. Other values are stretched, as a 16-bit file's are."""
    require(
        is_one_image(array.shape) and array.size > 0 and array.dtype.kind in "buif",
        f"An image is numbers in the shape (height, width), with 1, 3 or 4 channels first or last; not {array.shape}.",
    )
    if array.ndim == 3:
        array = array if array.shape[2] in CHANNELS else array.transpose(1, 2, 0)
        array = array[..., 0] if array.shape[2] == 1 else array
    if array.dtype.kind in "bf" and array.min() >= 0 and array.max() <= 1:
        array = (255.0 * array).round().astype(np.uint8)
    return Image.fromarray(np.ascontiguousarray(array if array.dtype == np.uint8 else stretched(array)))

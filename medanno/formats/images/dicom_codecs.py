"""A pydicom decoding plugin for what Pillow cannot decode, such as the lossless JPEG that most archives hold.

Of pydicom's own plugins for those, pylibjpeg-libjpeg is under the GPL, and GDCM lacks 12-bit JPEG.
"""

from typing import Any

import numpy as np
from pydicom import uid
from pydicom.pixels import get_decoder, pixel_array

from medanno.errors import require_extra

CODECS = {
    **dict.fromkeys([uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1], "jpeg8_decode"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls_decode"),
    **dict.fromkeys(
        [uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K], "jpeg2k_decode"
    ),
}


def register() -> None:
    for syntax in CODECS:
        get_decoder(syntax).add_plugin("medanno", (__name__, "decode_frame"))


def decoded(dataset: Any, frame: int, source: object) -> np.ndarray:
    """One frame's stored values. pydicom tries Pillow first, so most files need no extra."""
    try:
        return pixel_array(dataset, index=frame)
    except RuntimeError:  # Each plugin failed.
        if (syntax := dataset.file_meta.TransferSyntaxUID) not in CODECS:
            raise
    require_extra("codecs", f"{source}: its compression, {syntax.name},")  # Out here, it chains no quote of the header.
    raise ValueError


def is_available(syntax: str) -> bool:
    return syntax in CODECS


def decode_frame(frame: bytes, runner: Any) -> bytes:
    import imagecodecs

    codec = CODECS[runner.transfer_syntax]
    # pydicom converts colours itself, as the header says.
    as_stored = (
        {"colorspace": "RGB", "outcolorspace": "RGB"}
        if codec == "jpeg8_decode" and runner.samples_per_pixel == 3
        else {}
    )
    values = getattr(imagecodecs, codec)(frame, **as_stored)
    if values.shape == (3, runner.rows, runner.columns) and values.shape[2] != 3:
        values = values.transpose(1, 2, 0)
    runner.set_option("bits_allocated", 8 * values.itemsize)
    runner.set_option("planar_configuration", 0)
    if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):  # JPEG 2000 undoes these while decoding.
        runner.set_option("photometric_interpretation", "RGB")
    return values.tobytes()

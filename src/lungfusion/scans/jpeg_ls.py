"""A JPEG-LS plugin for pydicom. Unlike its own, imagecodecs lets go of the GIL, so slices decode side by side."""

from importlib.util import find_spec

from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

PLUGIN = "lungfusion"
DECODER_DEPENDENCIES = dict.fromkeys(uid.JPEGLSTransferSyntaxes, ("imagecodecs",))


def is_available(syntax: str) -> bool:
    """An exported bundle does without imagecodecs."""
    return syntax in DECODER_DEPENDENCIES and find_spec("imagecodecs") is not None


def decode_frame(frame: bytes, runner: DecodeRunner) -> bytearray:
    from imagecodecs import jpegls_decode

    values = jpegls_decode(frame)
    runner.set_option("bits_allocated", 8 * values.itemsize)
    return bytearray(values)


for _syntax in DECODER_DEPENDENCIES:
    get_decoder(_syntax).add_plugin(PLUGIN, (__name__, decode_frame.__name__))

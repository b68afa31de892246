"""Compressed pixel data. The decoders are given bytes, never a path, and a buffer that bounds what they can unpack."""

import zlib
from collections.abc import Container, Iterator
from struct import error as StructError
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from pydicom.encaps import generate_frames

from fedntcp_client.intake.dicom.elements import Dataset
from fedntcp_client.intake.dicom.tags import Tag
from fedntcp_common.dosimetry.problems import NotComputable

_UNCOMPRESSED, _RLE, _DEFLATED = (f"1.2.840.10008.1.2.{end}" for end in ("1.98", "5", "8.1"))
_END_OF_JPEG = b"\xff\xd9"
_DECODERS = {
    f"1.2.840.10008.1.2.4.{end}": decoder
    for decoder, ends in {
        "jpeg_decode": (50, 51, 57, 70),
        "jpegls_decode": (80, 81),
        "jpeg2k_decode": (90, 91, 201, 202, 203),
        "jpegxl_decode": (110, 111, 112),
    }.items()
    for end in ends
}


def decoded_frames(
    root: Dataset, shape: tuple[int, int, int], bits: int, wanted: Container[int]
) -> Iterator[NDArray[Any]]:
    """Each by row and column. Signed values may come as unsigned ones."""
    count = 0
    try:
        for count, frame in enumerate(generate_frames(root.raw(Tag.PixelData), number_of_frames=shape[0]), 1):
            if count - 1 in wanted:
                yield _decoded(frame, root.file.syntax, shape[1:], bits)
    except (RuntimeError, ValueError, KeyError, StructError, zlib.error):
        count = 0
    if count != shape[0]:
        raise NotComputable(f"the pixels of {root.file.name} cannot be decoded. Export it uncompressed")


def _decoded(frame: bytes, syntax: str, shape: tuple[int, int], bits: int) -> NDArray[Any]:
    count = shape[0] * shape[1]
    dtype, size = f"<u{max(bits // 8, 1)}", -(-count * bits // 8)
    if syntax in (_UNCOMPRESSED, _DEFLATED):
        plain = frame if syntax == _UNCOMPRESSED else zlib.decompressobj(-zlib.MAX_WBITS).decompress(frame, size)
    elif syntax == _RLE:
        plain = bytes(imagecodecs.dicomrle_decode(frame, dtype, out=bytearray(size + 8)))
    elif _DECODERS[syntax] == "jpeg_decode" and _END_OF_JPEG not in frame:  # the decoder would make up the rest
        raise ValueError("cut short")
    else:
        pixels: NDArray[Any] = getattr(imagecodecs, _DECODERS[syntax])(frame, out=bytearray(4 * count))
        if pixels.shape != shape:
            raise ValueError("another size than the header's")
        return pixels
    if len(plain) < size:
        raise ValueError("cut short")
    pixels = np.frombuffer(plain, dtype)
    return (np.unpackbits(pixels, bitorder="little") if bits == 1 else pixels)[:count].reshape(shape)

"""Finding a DICOM file's elements without decoding them.

A structure set has thousands of contours, of which a study needs a few, and a cohort has a CT header for every slice.
A general reader spends most of its time on the rest, and lets a file that was cut short pass as a smaller one.
"""

import mmap
import os
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from struct import Struct
from struct import error as StructError

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json

from fedntcp_client.intake.dicom.tags import Tag
from fedntcp_client.intake.exports.source_files import EXPENDABLE, MAX_FILE_BYTES, display_name, refuse_large_file
from fedntcp_common.dosimetry.problems import NotComputable
from fedntcp_common.statistics.arrays import Floats

_IMPLICIT, _EXPLICIT, _DEFLATED, _BIG_ENDIAN = (f"1.2.840.10008.1.2{end}" for end in ("", ".1", ".1.99", ".2"))
_DELIMITER, _ITEM, _END_OF_ITEM, _END_OF_SEQUENCE, _UNDEFINED = 0xFFFE, 0xE000, 0xE00D, 0xE0DD, 0xFFFFFFFF
_LONG_VRS = frozenset(b"OB OD OF OL OV OW SQ SV UC UN UR UT UV".split())
_VR_NUMBERS = {
    order: ({Struct(order + "H").unpack(vr)[0] for vr in _LONG_VRS}, Struct(order + "H").unpack(b"UN")[0])
    for order in "<>"
}
_HEADER_BYTES = 2**15
_MAX_DEPTH = 32
_MAX_ELEMENTS = 3_000_000
_UNPACKERS = {order: [Struct(order + layout).unpack_from for layout in ("HHI", "HH2sH", "I")] for order in "<>"}


class NotDicom(Exception):
    pass


class DicomFile:
    """Also reads the files that have no preamble or file meta information, as some planning systems write them."""

    def __init__(self, path: Path, *, header_only: bool = False, mapped: bool = False) -> None:
        """A header is read as far as it is asked for, without its pixels. A mapped file is read where it is looked at.

        Only an expendable process maps: the system kills it if the file shrinks, or its network share drops.
        """
        self.path, self.name = path, display_name(path)
        with path.open("rb", buffering=0) as file:
            start = file.read(132)
            self.has_preamble = start[128:] == b"DICM"
            if not self.has_preamble and (len(start) < 132 or start[:2] not in (b"\x02\0", b"\x08\0")):
                raise NotDicom
            self.size = os.fstat(file.fileno()).st_size
            if not header_only:
                refuse_large_file(path, self.size)
            file.seek(0)
            self._is_whole = not header_only or self.size <= _HEADER_BYTES
            self.data: bytes | mmap.mmap
            if mapped and EXPENDABLE in os.environ:
                self.data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            else:
                self.data = file.read(-1 if self._is_whole else _HEADER_BYTES)
        self.meta, self.root = Dataset(self, explicit=True), Dataset(self, explicit=False)
        self._rewind()

    def _rewind(self) -> None:
        self.byte_order, self._elements_left = "<", _MAX_ELEMENTS
        self._at, self.syntax = 132 if self.has_preamble else 0, ""
        for dataset in (self.meta, self.root):
            dataset.spans, dataset.sequences, dataset.unknown_vr = {}, {}, ()

    @property
    def has_plain_pixels(self) -> bool:
        return self.syntax in (_IMPLICIT, _EXPLICIT, _DEFLATED, _BIG_ENDIAN)

    def read_through(self, last: int) -> "Dataset":
        """The file's elements up to this tag. It carries on from the last call, and keeps what came before a fault."""
        if last > Tag.FrameOfReferenceUID:
            refuse_large_file(self.path, self.size)
        while not self._is_whole:
            with suppress(NotComputable):
                self._read(last, self.size)
                if self._at < len(self.data) or self.root.spans.get(Tag.PixelData, (0, 0))[1] == self.size:
                    return self.root
            wanted = min(32 * len(self.data), MAX_FILE_BYTES)
            with self.path.open("rb") as file:
                self.data = file.read(min(wanted, self.size))
            self._is_whole = len(self.data) < wanted or wanted == MAX_FILE_BYTES
            self._rewind()
        self._read(last)
        return self.root

    def _read(self, last: int, end: int = 0) -> None:
        if not self.syntax:
            self._read_meta()
        self._at = self._elements(self.root, self._at, end or len(self.data), last, nested=False)

    def stored(self, start: int, end: int) -> NDArray[np.uint8]:
        """Not copied. Those beyond a header are read now."""
        if end <= len(self.data):
            return np.frombuffer(self.data, np.uint8)[start:end]
        return np.fromfile(self.path, np.uint8, end - start, offset=start)

    def damaged(self, cause: str = "it is cut short or damaged") -> NotComputable:
        return NotComputable(f"{self.name} cannot be read: {cause}. Export it again")

    def _read_meta(self) -> None:
        self._at = self._elements(self.meta, self._at, len(self.data), 0x0002FFFF, nested=False)
        self.syntax = self.meta.text(Tag.TransferSyntaxUID) or _IMPLICIT
        if self.syntax == _DEFLATED:
            refuse_large_file(self.path, self.size)
            if not self._is_whole:
                raise self.damaged()
            try:
                inflated = zlib.decompressobj(-zlib.MAX_WBITS).decompress(self.data[self._at :], MAX_FILE_BYTES + 1)
            except zlib.error:
                raise self.damaged() from None
            self.data, self.size = self.data[: self._at] + inflated, len(inflated)
        self.byte_order = ">" if self.syntax == _BIG_ENDIAN else "<"
        self.root.explicit = self.data[self._at + 4 : self._at + 6].isalpha()  # files can misstate their syntax

    def _elements(self, dataset: "Dataset", at: int, end: int, last: int, nested: bool) -> int:
        data, spans, explicit = self.data, dataset.spans, dataset.explicit
        unpack_implicit, unpack_explicit, unpack_length = _UNPACKERS[self.byte_order]
        vr = b""
        try:
            while at < end:
                if explicit:
                    group, element, vr, length = unpack_explicit(data, at)
                else:
                    group, element, length = unpack_implicit(data, at)
                tag = group << 16 | element
                if tag > last:
                    break
                if group < 2 or tag in spans:  # such as a stretch of zeros where a copy failed
                    raise self.damaged()
                at += 8
                if vr in _LONG_VRS:
                    (length,) = unpack_length(data, at)
                    at += 4
                if vr == b"UN":
                    dataset.unknown_vr += (tag,)
                if length != _UNDEFINED:
                    spans[tag] = (at, at := at + length)
                elif not nested and tag != Tag.PixelData:  # its items cost no more than finding its end would
                    dataset.sequences[tag], at = self.sequence(at, len(data), explicit and vr != b"UN")
                else:
                    spans[tag] = (at, at := self._end_of_sequence(at, explicit and vr != b"UN"))
        except StructError:
            raise self.damaged() from None
        if at > end:
            spans.popitem()
            raise self.damaged()
        self._spend(1 + len(spans))
        return at

    def sequence(self, at: int, end: int, explicit: bool) -> tuple[list["Dataset"], int]:
        """A sequence's items, and where it ends."""
        items, data, unpack = [], self.data, _UNPACKERS[self.byte_order][0]
        while at < end:
            if at + 8 > end:
                raise self.damaged()
            group, element, length = unpack(data, at)
            at += 8
            if (group, element) == (_DELIMITER, _END_OF_SEQUENCE):
                break
            stop = end if length == _UNDEFINED else at + length
            if (group, element) != (_DELIMITER, _ITEM) or stop > end:
                raise self.damaged()
            items.append(item := Dataset(self, explicit))
            at = self._elements(item, at, stop, (_DELIMITER << 16) - 1, nested=True)
            if length == _UNDEFINED:
                if at + 8 > end or unpack(data, at)[1] != _END_OF_ITEM:
                    raise self.damaged()
                at += 8
        return items, at

    def _end_of_sequence(self, at: int, explicit: bool, depth: int = 1) -> int:
        data, outside = self.data, depth - 1
        unpack_implicit, _, unpack_length = _UNPACKERS[self.byte_order]
        # For speed, an explicit element's VR and short length are read as one number.
        vr_shift, length_shift = (0, 16) if self.byte_order == "<" else (16, 0)
        long_vrs, unknown_vr = _VR_NUMBERS[self.byte_order]
        for steps in range(self._elements_left):
            group, element, length = unpack_implicit(data, at)
            at += 8
            if group == _DELIMITER:
                if element == _END_OF_SEQUENCE and (depth := depth - 1) == outside:
                    self._spend(steps)
                    return at
                if length != _UNDEFINED:
                    at += length
                continue
            vr = 0
            if explicit:
                if (vr := length >> vr_shift & 0xFFFF) not in long_vrs:
                    at += length >> length_shift & 0xFFFF
                    continue
                (length,) = unpack_length(data, at)
                at += 4
            if length != _UNDEFINED:
                at += length
            elif depth >= _MAX_DEPTH:
                raise self.damaged(f"its sequences nest deeper than the limit of {_MAX_DEPTH}")
            elif vr == unknown_vr:
                at = self._end_of_sequence(at, explicit=False, depth=depth + 1)
            else:
                depth += 1
        raise self._too_many()

    def _spend(self, elements: int) -> None:
        self._elements_left -= elements
        if self._elements_left < 0:
            raise self._too_many()

    def _too_many(self) -> NotComputable:
        return self.damaged(f"it has more than the limit of {_MAX_ELEMENTS:,} elements")


@dataclass(slots=True)
class Dataset:
    """An absent or empty attribute gives empty text, no numbers, None or no items."""

    file: DicomFile
    explicit: bool
    spans: dict[int, tuple[int, int]] = field(default_factory=dict)
    sequences: dict[int, list["Dataset"]] = field(default_factory=dict)
    unknown_vr: tuple[int, ...] = ()

    def __contains__(self, tag: Tag) -> bool:
        return tag in self.spans or tag in self.sequences

    def raw(self, tag: Tag, limit: int = MAX_FILE_BYTES) -> bytes:
        start, end = self.spans.get(tag, (0, 0))
        return self.file.data[start : min(end, start + limit)]

    def text(self, tag: Tag) -> str:
        value = self.raw(tag, limit=1024).strip(b" \0")
        if value.isascii() and b"\x1b" not in value:
            return value.decode()
        from pydicom.charset import convert_encodings, decode_bytes

        named = self.file.root.raw(Tag.SpecificCharacterSet, limit=1024).decode("ascii", "replace")
        return decode_bytes(value, convert_encodings([part.strip(" \0") for part in named.split("\\")]), set())

    def numbers(self, tag: Tag, count: int | None = None) -> Floats:
        """Decimal or integer strings, of which there must be `count` if that is given."""
        value = self.raw(tag).strip(b" \0")
        try:
            numbers = np.array(_split_numbers(value), np.float64)
        except (ValueError, OverflowError):
            numbers = np.array([np.nan])
        if not np.isfinite(numbers).all() or count not in (None, len(numbers)):
            raise self.file.damaged(f"its {tag.name} is missing or not valid")
        return numbers

    def integer(self, tag: Tag) -> int | None:
        value = self.raw(tag, limit=64).strip(b" \0")
        if value.isdigit():
            return int(value)
        return int(self.numbers(tag, count=1)[0]) if value else None

    def unsigned_short(self, tag: Tag) -> int:
        return int.from_bytes(self.raw(tag, limit=2), "little" if self.file.byte_order == "<" else "big")

    def items(self, tag: Tag) -> list["Dataset"]:
        if tag not in self.sequences:
            start, end = self.spans.get(tag, (0, 0))
            self.sequences[tag], _ = self.file.sequence(start, end, self.explicit and tag not in self.unknown_vr)
        return self.sequences[tag]


def _split_numbers(value: bytes) -> list[float]:
    """Most decimal strings are also JSON numbers, which parse three times as fast. `+1`, `.5` and `1.` are not."""
    if not value.translate(None, b"0123456789.-eE\\ "):
        with suppress(ValueError):
            numbers: list[float] = from_json(b"[%b]" % value.replace(b"\\", b","))
            return numbers
    return [float(number) for number in value.split(b"\\")]

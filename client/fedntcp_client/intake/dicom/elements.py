"""Finding a DICOM file's elements without decoding them.

A structure set has thousands of contours, of which a study needs a few, and a cohort has a CT header for every slice.
A general reader spends most of its time on the rest, and lets a file that was cut short pass as a smaller one.
"""

import mmap
import os
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from struct import Struct
from struct import error as StructError

import numpy as np

from fedntcp_client.intake.dicom.tags import Tag
from fedntcp_client.intake.images.source_files import MAX_FILE_BYTES, display_name, refuse_large_file
from fedntcp_common.arrays import Floats
from fedntcp_common.dosimetry.problems import NotComputable

_IMPLICIT, _EXPLICIT, _DEFLATED, _BIG_ENDIAN = (f"1.2.840.10008.1.2{end}" for end in ("", ".1", ".1.99", ".2"))
_ITEM, _END_OF_ITEM, _END_OF_SEQUENCE, _UNDEFINED = 0xFFFEE000, 0xFFFEE00D, 0xFFFEE0DD, 0xFFFFFFFF
_LONG_VRS = frozenset(b"OB OD OF OL OV OW SQ SV UC UN UR UT UV".split())
_MAX_DEPTH = 32
_MAX_ITEMS = 1_000_000
_UNPACKERS = {order: [Struct(order + layout).unpack_from for layout in ("HHI", "HH2sH", "I")] for order in "<>"}


class NotDicom(Exception):
    pass


class DicomFile:
    """Also reads the files that have no preamble or file meta information, as some planning systems write them."""

    def __init__(self, path: Path) -> None:
        self.path, self.name = path, display_name(path)
        with path.open("rb") as file:
            start = file.read(132)
            self.has_preamble = start[128:] == b"DICM"
            if not self.has_preamble and (len(start) < 132 or start[:2] not in (b"\x02\0", b"\x08\0")):
                raise NotDicom
            self.size = os.fstat(file.fileno()).st_size
            self.data: bytes | mmap.mmap = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self.byte_order, self._items_left = "<", _MAX_ITEMS
        self.meta, self.root = Dataset(self, explicit=True), Dataset(self, explicit=False)
        self._at, self._syntax = 132 if self.has_preamble else 0, ""

    @property
    def has_plain_pixels(self) -> bool:
        return self._syntax in (_IMPLICIT, _EXPLICIT, _DEFLATED)

    def read_through(self, last: int) -> "Dataset":
        """The file's elements up to this tag. It carries on from the last call, and keeps what came before a fault."""
        if not self._syntax:
            self._read_meta()
        if last > Tag.FrameOfReferenceUID:
            refuse_large_file(self.path, self.size)
        self._at = self._elements(self.root, self._at, len(self.data), last, depth=0)
        return self.root

    def damaged(self, cause: str = "it is cut short or damaged") -> NotComputable:
        return NotComputable(f"{self.name} cannot be read: {cause}. Export it again")

    def _read_meta(self) -> None:
        self._at = self._elements(self.meta, self._at, len(self.data), 0x0002FFFF, depth=0)
        self._syntax = self.meta.text(Tag.TransferSyntaxUID) or _IMPLICIT
        if self._syntax == _DEFLATED:
            refuse_large_file(self.path, self.size)
            try:
                inflated = zlib.decompressobj(-zlib.MAX_WBITS).decompress(self.data[self._at :], MAX_FILE_BYTES + 1)
            except zlib.error:
                raise self.damaged() from None
            self.data, self.size = self.data[: self._at] + inflated, len(inflated)
        self.byte_order = ">" if self._syntax == _BIG_ENDIAN else "<"
        self.root.explicit = self.data[self._at + 4 : self._at + 6].isalpha()  # files can misstate their syntax

    def _elements(self, dataset: "Dataset", at: int, end: int, last: int, depth: int) -> int:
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
                if tag > last or (tag < 0x00020000 and depth == 0):
                    return at
                at += 8
                if vr in _LONG_VRS:
                    (length,) = unpack_length(data, at)
                    at += 4
                elif tag == 0 and length == 0:  # a stretch of zeros where a copy failed
                    raise self.damaged()
                if length == _UNDEFINED:
                    inner = explicit and vr != b"UN"
                    dataset.sequences[tag], at = self.sequence(at, None, inner, depth + 1, tag == Tag.PixelData)
                    continue
                if vr == b"UN":
                    dataset.unknown_vr += (tag,)
                spans[tag] = (at, at := at + length)
        except StructError:
            raise self.damaged() from None
        if at > end:
            spans.popitem()
            raise self.damaged()
        return at

    def sequence(
        self, at: int, end: int | None, explicit: bool, depth: int, fragments: bool = False
    ) -> tuple[list["Dataset"], int]:
        """A sequence's items, and where it ends."""
        if depth > _MAX_DEPTH:
            raise self.damaged(f"its sequences nest deeper than the limit of {_MAX_DEPTH}")
        items, data, unpack = [], self.data, _UNPACKERS[self.byte_order][0]
        size = len(data)
        while end is None or at < end:
            self._items_left -= 1
            if self._items_left < 0:
                raise self.damaged(f"it has more than the limit of {_MAX_ITEMS:,} items")
            if at + 8 > size:
                raise self.damaged()
            group, element, length = unpack(data, at)
            at += 8
            if (tag := group << 16 | element) == _END_OF_SEQUENCE:
                break
            stop = size if length == _UNDEFINED else at + length
            if tag != _ITEM or stop > size:
                raise self.damaged()
            items.append(item := Dataset(self, explicit))
            at = stop if fragments else self._elements(item, at, stop, _ITEM - 1, depth)
            if length == _UNDEFINED:
                if at + 8 > size or unpack(data, at)[1] != _END_OF_ITEM & 0xFFFF:
                    raise self.damaged()
                at += 8
        return items, at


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

    def view(self, tag: Tag) -> memoryview:
        """The value's bytes, not copied."""
        start, end = self.spans.get(tag, (0, 0))
        return memoryview(self.file.data)[start:end]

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
            numbers = np.array(value.split(b"\\") if value else [], np.float64)
        except ValueError:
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
            self.sequences[tag], _ = self.file.sequence(start, end, self.explicit and tag not in self.unknown_vr, 1)
        return self.sequences[tag]

"""An image's frames, where they lie, and their pixels."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedntcp_client.intake.dicom.elements import Dataset
from fedntcp_client.intake.dicom.tags import Tag
from fedntcp_client.intake.exports.source_files import refuse_large_grid
from fedntcp_common.statistics.arrays import Floats

_FUNCTIONAL_GROUPS = (
    Tag.PlanePositionSequence,
    Tag.PlaneOrientationSequence,
    Tag.PixelMeasuresSequence,
    Tag.PixelValueTransformationSequence,
    Tag.SegmentIdentificationSequence,
)


def slices_of(root: Dataset) -> list[Dataset]:
    """Each frame of a file, with the attributes that a file of its own would have."""
    shared = root.items(Tag.SharedFunctionalGroupsSequence)
    slices = []
    for own in root.items(Tag.PerFrameFunctionalGroupsSequence):
        spans = dict(root.spans)
        for item in (item for groups in (*shared, own) for tag in _FUNCTIONAL_GROUPS for item in groups.items(tag)):
            spans |= item.spans
        slices.append(replace(root, spans=spans))
    return slices or [root]


def plane_geometry(root: Dataset, frames: int) -> tuple[Floats, Floats, list[Floats]]:
    """The first pixel's centre; the directions of frames, rows and columns; and the offsets of rows and columns."""
    shape = (frames, root.unsigned_short(Tag.Rows), root.unsigned_short(Tag.Columns))
    refuse_large_grid(root.file.name, shape)
    along_row, along_column = root.numbers(Tag.ImageOrientationPatient, count=6).reshape(2, 3)
    axes = np.array([np.cross(along_row, along_column), along_column, along_row])
    spacing_mm = root.numbers(Tag.PixelSpacing, count=2)
    if not np.allclose(axes @ axes.T, np.eye(3), atol=1e-2) or spacing_mm.min() <= 0 or min(shape[1:]) < 2:
        raise root.file.damaged("its orientation, pixel spacing or size is not valid")
    offsets_mm = [np.arange(count) * step for count, step in zip(shape[1:], spacing_mm, strict=True)]
    return root.numbers(Tag.ImagePositionPatient, count=3), axes, offsets_mm


def is_alike(own: Dataset, first: Dataset) -> bool:
    """In size, orientation and pixel spacing."""
    alike = all(own.unsigned_short(tag) == first.unsigned_short(tag) for tag in (Tag.Rows, Tag.Columns))
    for tag, count, tolerance in ((Tag.ImageOrientationPatient, 6, 1e-3), (Tag.PixelSpacing, 2, 1e-4)):
        if own.raw(tag) != first.raw(tag):
            alike &= np.allclose(own.numbers(tag, count), first.numbers(tag, count), atol=tolerance)
    return alike


def read_pixels(
    root: Dataset, frames: int, allowed_bits: tuple[int, ...] = (16, 32), only: Sequence[int] | None = None
) -> NDArray[Any]:
    """The stored values, by frame, row and column. `only` names some of the frames, in rising order."""
    shape = (frames, root.unsigned_short(Tag.Rows), root.unsigned_short(Tag.Columns))
    wanted = range(frames) if only is None else only
    refuse_large_grid(root.file.name, (len(wanted), *shape[1:]))
    bits, signed = root.unsigned_short(Tag.BitsAllocated), root.unsigned_short(Tag.PixelRepresentation)
    if bits not in allowed_bits:
        raise root.file.damaged(f"its pixels have {bits} bits, where {' or '.join(map(str, allowed_bits))} are allowed")
    dtype = f"{root.file.byte_order}{'i' if signed else 'u'}{max(bits // 8, 1)}"
    if root.file.has_plain_pixels and bits > 1:
        pixels = _without_padding(root, shape, bits).view(dtype).reshape(shape)
        pixels = pixels if only is None else pixels[list(only)]
    else:
        pixels = np.empty((len(wanted), *shape[1:]), dtype)
        for index, plane in enumerate(_unpacked_frames(root, shape, bits, wanted)):
            pixels[index] = plane
    if 0 < (unused := bits - root.unsigned_short(Tag.BitsStored)) < bits:
        pixels = pixels << unused >> unused
    return pixels


def _unpacked_frames(
    root: Dataset, shape: tuple[int, int, int], bits: int, wanted: Sequence[int]
) -> Iterator[NDArray[Any]]:
    if not root.file.has_plain_pixels:
        from fedntcp_client.intake.dicom.compressed_pixels import decoded_frames  # pydicom is slow to import

        yield from decoded_frames(root, shape, bits, set(wanted))
        return
    stored, size = _without_padding(root, shape, bits), shape[1] * shape[2]
    for index in wanted:  # a frame of single bits may begin within a byte
        start, skipped = divmod(index * size, 8)
        yield np.unpackbits(stored[start:], count=skipped + size, bitorder="little")[skipped:].reshape(shape[1:])


def _without_padding(root: Dataset, shape: tuple[int, int, int], bits: int) -> NDArray[np.uint8]:
    """Spare bytes are padding, unless they could be rows, columns or bits that the header leaves out."""
    stored, size = root.file.stored(*root.spans.get(Tag.PixelData, (0, 0))), -(-math.prod(shape) * bits // 8)
    spare, shortest_line = len(stored) - size, max(shape[0] * min(shape[1:]) * bits // 8, 2)
    if spare < 0 or (spare >= shortest_line and (bits == 1 or not _has_shape(root, stored, shape, bits // 8))):
        raise root.file.damaged("its pixel data do not match its rows, columns and frames")
    return stored[:size]


def _has_shape(root: Dataset, stored: NDArray[np.uint8], shape: tuple[int, int, int], width: int) -> bool:
    """Neighbouring pixels are more alike in the stated shape than in any that would use the spare ones too."""
    pixels = stored[: len(stored) // width * width].view(f"{root.file.byte_order}u{width}")
    frames, rows, columns = shape
    used = pixels[: frames * rows * columns].astype(np.float32)

    def roughness(step: int) -> float:
        return float(np.abs(used[step:] - used[:-step]).mean()) if step < len(used) else 0.0

    if len(pixels) % (frames * rows) == 0 and roughness(len(pixels) // (frames * rows)) < roughness(columns):
        return False
    if len(pixels) % frames == 0 and frames > 1 and roughness(len(pixels) // frames) < roughness(rows * columns):
        return False
    return len(pixels) < 1.5 * len(used) or not pixels[len(used) :].any()

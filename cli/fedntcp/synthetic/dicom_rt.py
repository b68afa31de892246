"""Building CT, RTSTRUCT, RTPLAN and RTDOSE datasets that refer to each other."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.datadict import tag_for_keyword
from pydicom.dataelem import RawDataElement
from pydicom.tag import ItemTag, Tag

from fedntcp_common.statistics.arrays import Floats


@dataclass(frozen=True)
class DicomWriter:
    """One patient's objects. UIDs follow from the patient ID and each object's label, so a rerun gives equal files."""

    patient_id: str

    def uid_of(self, label: str) -> str:
        return str(uid.generate_uid(entropy_srcs=[self.patient_id, "/", label]))

    def structure_set(self, rois: Mapping[str, Sequence[Floats]], label: str = "Structures") -> Dataset:
        """Each ROI is a list of closed contours, (n, 3) in patient coordinates."""
        frame = self.uid_of("frame")
        numbered = list(enumerate(rois, 1))
        return self._instance(
            uid.RTStructureSetStorage,
            "RTSTRUCT",
            label,
            StructureSetLabel=label,
            StructureSetDate="",
            StructureSetTime="",
            ReferencedFrameOfReferenceSequence=[item(FrameOfReferenceUID=frame)],
            StructureSetROISequence=[
                item(ROINumber=n, ReferencedFrameOfReferenceUID=frame, ROIName=name, ROIGenerationAlgorithm="")
                for n, name in numbered
            ],
            ROIContourSequence=[_roi_contours(n, rois[name]) for n, name in numbered],
            RTROIObservationsSequence=[
                item(ObservationNumber=n, ReferencedROINumber=n, RTROIInterpretedType="", ROIInterpreter="")
                for n, _ in numbered
            ],
        )

    def plan(self, fractions: Sequence[int], label: str = "Plan", structure_set: str = "Structures") -> Dataset:
        """With a fraction group for each count."""
        return self._instance(
            uid.RTPlanStorage,
            "RTPLAN",
            label,
            FrameOfReferenceUID=self.uid_of("frame"),
            RTPlanLabel=label,
            RTPlanDate="",
            RTPlanTime="",
            RTPlanGeometry="PATIENT",
            FractionGroupSequence=[
                item(
                    FractionGroupNumber=n,
                    NumberOfFractionsPlanned=count,
                    NumberOfBeams=0,
                    NumberOfBrachyApplicationSetups=0,
                )
                for n, count in enumerate(fractions, 1)
            ],
            ReferencedStructureSetSequence=[self._reference(uid.RTStructureSetStorage, structure_set)],
        )

    def dose(
        self,
        dose_gy: Floats,
        origin_mm: Sequence[float],
        spacing_mm: Sequence[float],
        *,
        plan: str = "Plan",
        label: str = "Dose",
        bits: int = 16,
    ) -> Dataset:
        """`dose_gy` and `spacing_mm` are by frame, row and column; `origin_mm` is the first voxel's (x, y, z)."""
        scaling = float(f"{(dose_gy.max() or 1) / (2**bits - 1) * 1.001:.6e}")
        frames = len(dose_gy)
        return self._image(
            uid.RTDoseStorage,
            "RTDOSE",
            f"{plan}/{label}",
            dose_gy.shape,
            spacing_mm,
            bits,
            ImagePositionPatient=_position(origin_mm),
            NumberOfFrames=frames,
            FrameIncrementPointer=tag_for_keyword("GridFrameOffsetVector"),
            DoseUnits="GY",
            DoseType="PHYSICAL",
            DoseSummationType="PLAN",
            GridFrameOffsetVector=(np.arange(frames) * spacing_mm[0]).round(4).tolist(),
            DoseGridScaling=scaling,
            ReferencedRTPlanSequence=[self._reference(uid.RTPlanStorage, plan)],
            PixelData=np.rint(dose_gy / scaling).astype(f"<u{bits // 8}").tobytes(),
        )

    def ct_slices(self, hu: Floats, origin_mm: Sequence[float], spacing_mm: Sequence[float]) -> Iterator[Dataset]:
        """With arguments as for `dose`. One dataset is changed for each slice, so save it before taking the next."""
        image = self._image(uid.CTImageStorage, "CT", "CT", hu.shape, spacing_mm, bits=16)
        image.ImageType, image.RescaleIntercept, image.RescaleSlope = ["ORIGINAL", "PRIMARY", "AXIAL"], -1024, 1
        x, y, z = origin_mm
        for index, plane in enumerate(np.rint(hu + 1024).clip(0).astype("<u2")):
            image.SOPInstanceUID, image.InstanceNumber = self.uid_of(f"CT/{index}"), index + 1
            image.ImagePositionPatient = _position((x, y, z + index * spacing_mm[0]))
            image.PixelData = plane.tobytes()
            yield image

    def _image(
        self,
        sop_class: str,
        modality: str,
        label: str,
        shape: Sequence[int],
        spacing_mm: Sequence[float],
        bits: int,
        **attributes: Any,
    ) -> Dataset:
        return self._instance(
            sop_class,
            modality,
            label,
            FrameOfReferenceUID=self.uid_of("frame"),
            ImageOrientationPatient=[1, 0, 0, 0, 1, 0],
            SliceThickness="",
            SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME2",
            Rows=shape[1],
            Columns=shape[2],
            PixelSpacing=[float(step) for step in spacing_mm[1:]],
            BitsAllocated=bits,
            BitsStored=bits,
            HighBit=bits - 1,
            PixelRepresentation=0,
            **attributes,
        )

    def _reference(self, sop_class: str, label: str) -> Dataset:
        return item(ReferencedSOPClassUID=sop_class, ReferencedSOPInstanceUID=self.uid_of(label))

    def _instance(self, sop_class: str, modality: str, label: str, **attributes: Any) -> Dataset:
        dataset = item(
            SpecificCharacterSet="ISO_IR 192",
            SOPClassUID=sop_class,
            SOPInstanceUID=self.uid_of(label),
            Modality=modality,
            Manufacturer="fedntcp",
            PatientName="Simulated^Patient",
            PatientID=self.patient_id,
            StudyInstanceUID=self.uid_of("study"),
            SeriesInstanceUID=self.uid_of(f"{label}/series"),
            **attributes,
        )
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
        return dataset


def item(**attributes: Any) -> Dataset:
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def save(folder: Path, **datasets: Dataset) -> None:
    """Each as `<keyword>.dcm`."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, dataset in datasets.items():
        dataset.save_as(folder / f"{name}.dcm", enforce_file_format=True)


def _position(point_mm: Sequence[float]) -> list[float]:
    return [round(float(at), 4) for at in point_mm]


def _roi_contours(number: int, contours: Sequence[Floats]) -> Dataset:
    """As bytes that pydicom writes unchanged, where it would make an object of every contour and coordinate."""
    tag, raw = Tag("ContourSequence"), b"".join(map(_contour, contours))
    roi = Dataset({tag: RawDataElement(tag, "SQ", len(raw), raw, 0, True, True)})
    roi.ReferencedROINumber = number
    roi.set_original_encoding(is_implicit_vr=True, is_little_endian=True, character_encoding="iso8859")
    return roi


def _contour(points_mm: Floats) -> bytes:
    coordinates = ("%.3f\\" * points_mm.size % tuple(points_mm.ravel().tolist()))[:-1]
    texts = {0x30060042: "CLOSED_PLANAR", 0x30060046: str(len(points_mm)), 0x30060050: coordinates}
    return _element(ItemTag, b"".join(_element(tag, text.encode()) for tag, text in texts.items()))


def _element(tag: int, value: bytes) -> bytes:
    """In implicit VR little endian."""
    padded = value + b" " * (len(value) % 2)
    return struct.pack("<HHI", tag >> 16, tag & 0xFFFF, len(padded)) + padded

"""DICOM segmentations, and structure sets with a frame of reference of their own."""

import zlib

import imagecodecs
import numpy as np
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

import fedntcp
from fedntcp.synthetic.dicom_rt import DicomWriter, item, save
from images.exports import PLANES, WRITER, assert_measures, assert_no_dose, box, choices, field, measure, write_export

Y, X = np.mgrid[-3.75:14:2.5, -33:37:2][:, :7]
"""7 x 35 pixels, so binary frames do not end on a byte."""
LEFT = (abs(X - 20) < 10) & (abs(Y - 5) < 5)
RIGHT = (abs(X + 20) < 10) & (abs(Y - 5) < 5)


def segmentation(segments, kind="BINARY", label="SEG", planes=PLANES, flipped=False, **measures):
    """Frames come from the top down, and empty ones are left out."""
    frames = [(n, z, mask) for n, mask in enumerate(segments.values(), 1) for z in planes[::-1] if mask.any()]
    if kind == "LABELMAP":
        frames = [(0, z, sum(n * mask for n, mask in enumerate(segments.values(), 1))) for z in planes]
    pixels = np.array([mask[:, ::-1] if flipped else mask for _, _, mask in frames], np.uint8)
    bits = 1 if kind == "BINARY" else 8
    sop_class = "1.2.840.10008.5.1.4.1.1.66.7" if kind == "LABELMAP" else uid.SegmentationStorage
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=[-1 if flipped else 1, 0, 0, 0, 1, 0])],
        PixelMeasuresSequence=[item(PixelSpacing=[2.5, 2], **({"SpacingBetweenSlices": 3} | measures))],
    )
    return WRITER._instance(
        sop_class,
        "SEG",
        label,
        SeriesDescription=label,
        FrameOfReferenceUID=WRITER.uid_of("frame"),
        NumberOfFrames=len(frames),
        Rows=7,
        Columns=35,
        BitsAllocated=bits,
        BitsStored=bits,
        PixelRepresentation=0,
        SegmentationType=kind,
        SegmentSequence=[item(SegmentNumber=n, SegmentLabel=name) for n, name in enumerate(segments, 1)],
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=[
            item(
                PlanePositionSequence=[item(ImagePositionPatient=[35 if flipped else -33, -3.75, float(z)])],
                SegmentIdentificationSequence=[item(ReferencedSegmentNumber=n)] if n else [],
            )
            for n, z, _ in frames
        ],
        PixelData=(np.packbits(pixels, bitorder="little") if bits == 1 else pixels).tobytes(),
    )


def write_ct(folder, first_z=-15, slice_mm=3.0, count=11, writer=WRITER):
    for number, image in enumerate(writer.ct_slices(np.zeros((count, 2, 2)), (0, 0, first_z), (slice_mm, 1, 1))):
        save(folder, **{f"CT{number}": image})


@pytest.mark.parametrize("flipped", [False, True])
@pytest.mark.parametrize("kind", ["BINARY", "LABELMAP"])
def test_segments_are_organs(tmp_path, kind, flipped):
    segments = {"Rt Parotid": RIGHT, "Mandible": 0 * LEFT, "Lt Parotid": LEFT}
    write_export(tmp_path, RS=segmentation(segments, kind, flipped=flipped))
    assert_measures(measure(tmp_path))
    assert_measures(measure(tmp_path, "Parotid_R"), mean_gy=35)
    assert_no_dose(measure(tmp_path, "Bone_Mandible"), "is empty")
    assert "Parotid_R.Dmean" in fedntcp.extract(tmp_path)


@pytest.mark.parametrize(("kind", "volume_cc"), [("OCCUPANCY", 4.2 * 0.6 + 4.2 * 0.2), ("PROBABILITY", 4.2)])
def test_a_fraction_is_a_partial_volume_or_a_probability(tmp_path, kind, volume_cc):
    seg = segmentation({"Gland": 120 * LEFT + 40 * RIGHT}, "FRACTIONAL")
    seg.update({"SegmentationFractionalType": kind, "MaximumFractionalValue": 200})
    assert_measures(measure(write_export(tmp_path, RS=seg), "Gland"), volume_cc, 44 if kind == "OCCUPANCY" else 47)


@pytest.mark.parametrize(
    ("kind", "syntax", "encode"),
    [
        ("LABELMAP", uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        ("BINARY", uid.JPEG2000Lossless, lambda frame: imagecodecs.jpeg2k_encode(frame, codecformat="j2k")),
        (
            "BINARY",
            "1.2.840.10008.1.2.8.1",
            lambda frame: zlib.compress(np.packbits(frame, bitorder="little"), wbits=-15),
        ),
    ],
)
def test_compressed_segmentations(tmp_path, kind, syntax, encode):
    seg = segmentation({"Parotid_L": LEFT}, kind)
    seg.PixelData = encapsulate([bytes(encode(LEFT.astype(np.uint8)))] * len(PLANES))
    seg["PixelData"].VR, seg.file_meta.TransferSyntaxUID = "OB", uid.JPEGLSLossless
    content = (write_export(tmp_path, RS=seg) / "RS.dcm").read_bytes()
    (tmp_path / "RS.dcm").write_bytes(content.replace(uid.JPEGLSLossless.encode(), syntax.encode().ljust(22, b"\0")))
    assert_measures(measure(tmp_path))


@pytest.mark.parametrize(
    ("planes", "measures"),
    [
        ([0], {}),
        ([0], {"SpacingBetweenSlices": None, "SliceThickness": 3}),
        ([-9, 9], {}),
        ([-9, -6, 6, 9], {}),
        ([-9, -6, 6, 9], {"SpacingBetweenSlices": None, "SliceThickness": 1}),
    ],
)
def test_frames_that_were_left_out_are_gaps(tmp_path, planes, measures):
    write_export(tmp_path, RS=segmentation({"Parotid_L": LEFT}, planes=planes, **measures))
    assert_measures(measure(tmp_path), volume_cc=0.6 * len(planes))


@pytest.mark.parametrize(("planes", "spacing"), [([0], None), (PLANES, 1), (PLANES, 0)])
def test_a_slice_spacing_that_is_absent_or_wrong_takes_the_ct(tmp_path, planes, spacing):
    write_export(tmp_path, RS=segmentation({"Parotid_L": LEFT}, planes=planes, SpacingBetweenSlices=spacing))
    assert_no_dose(measure(tmp_path), "Add the CT")
    write_ct(tmp_path)
    assert_measures(measure(tmp_path), volume_cc=0.6 * len(planes))


def test_a_segmentation_on_uneven_slices_or_on_every_other(tmp_path):
    write_export(tmp_path / "coarse", RS=segmentation({"Parotid_L": LEFT}))
    write_ct(tmp_path / "coarse", slice_mm=1.5, count=21)
    assert_measures(measure(tmp_path / "coarse"))
    write_export(tmp_path / "uneven", RS=segmentation({"Parotid_L": LEFT}, planes=[-3, 0, 3, 8, 13]))
    write_ct(tmp_path / "uneven/a", count=7)
    write_ct(tmp_path / "uneven/b", first_z=8, slice_mm=5, count=3)
    assert_measures(measure(tmp_path / "uneven"), volume_cc=4.0, mean_gy=field(20, 5, 5.5))


def test_a_file_for_each_organ_and_a_structure_set_beside_them(tmp_path):
    files = {name: segmentation({name: mask}, label=name) for name, mask in (("Parotid_L", LEFT), ("Parotid_R", RIGHT))}
    assert_measures(measure(write_export(tmp_path, RS=None, **files), "Parotids"), volume_cc=8.4, mean_gy=41)
    save(tmp_path, RS=WRITER.structure_set({"Parotid_L": box(x=(20, 40))}))
    assert_measures(measure(tmp_path), mean_gy=50)
    both = choices(tmp_path, structure_set="Structures + Parotid_R")
    assert_measures(measure(tmp_path, "Parotids", patients=both), volume_cc=8.4, mean_gy=42.5)


def test_a_segment_may_be_named_by_its_codes(tmp_path):
    seg = segmentation({"Segment_1": LEFT, "Parotid": RIGHT, "Parotid - PTV": LEFT})
    for segment, side in zip(seg.SegmentSequence, ("Left", "Right", "Left"), strict=True):
        modifiers = {"SegmentedPropertyTypeModifierCodeSequence": [item(CodeMeaning=side)]}
        segment.SegmentedPropertyTypeCodeSequence = [item(CodeMeaning="Parotid gland", **modifiers)]
    assert_measures(measure(write_export(tmp_path, RS=seg), "Parotids"), volume_cc=8.4, mean_gy=41)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"FrameOfReferenceUID": "1.2.3"}, "another frame of reference"),
        ({"SegmentationType": "HEIGHTMAP"}, "SegmentationType"),
        ({"SegmentationType": "FRACTIONAL"}, "MaximumFractionalValue"),
        ({"NumberOfFrames": 6}, "cut short"),
        ({"PixelData": b"\xff" * 100}, "do not match"),
        ({"SegmentSequence": [item(SegmentNumber=2, SegmentLabel="Parotid_L")]}, "belongs to no segment"),
    ],
)
def test_a_segmentation_that_cannot_be_trusted_is_a_problem(tmp_path, changes, words):
    seg = segmentation({"Parotid_L": LEFT})
    seg.update(changes)
    assert_no_dose(measure(write_export(tmp_path, RS=seg)), words)


def with_fresh_frame(slices=range(2, 9), series=None):
    structures = WRITER.structure_set({"Parotid_L": box()})
    structures.StructureSetROISequence[0].ReferencedFrameOfReferenceUID = "1.2.3"
    studies = [item(RTReferencedSeriesSequence=[item(SeriesInstanceUID=series)])] if series else []
    structures.ReferencedFrameOfReferenceSequence = [
        item(FrameOfReferenceUID="1.2.3", RTReferencedStudySequence=studies)
    ]
    for contour, index in zip(structures.ROIContourSequence[0].ContourSequence, slices, strict=False):
        contour.ContourImageSequence = [item(ReferencedSOPInstanceUID=WRITER.uid_of(f"CT/{index}"))]
    return structures


@pytest.mark.parametrize("plan", [WRITER.plan([25]), None])
@pytest.mark.parametrize("structures", [with_fresh_frame(), with_fresh_frame((), WRITER.uid_of("CT/series"))])
def test_a_fresh_frame_uid_is_accepted_where_the_contours_refer_to_the_doses_ct(tmp_path, structures, plan):
    assert_no_dose(measure(write_export(tmp_path, RS=structures, RP=plan)), "different frames", "add the CT")
    write_ct(tmp_path)
    assert_measures(measure(tmp_path))


@pytest.mark.parametrize(
    "structures",
    [
        with_fresh_frame(()),
        with_fresh_frame((), "1.2.4"),
        with_fresh_frame(range(3, 10), WRITER.uid_of("CT/series")),
        with_fresh_frame([2, 3, 4, 5, 6, 7, 99]),
    ],
)
def test_but_not_where_they_refer_to_other_images_or_lie_off_them(tmp_path, structures):
    write_ct(write_export(tmp_path, RS=structures))
    assert_no_dose(measure(tmp_path), "different frames")


def test_nor_where_the_ct_is_not_the_doses(tmp_path):
    class Elsewhere(DicomWriter):
        def uid_of(self, label):
            return super().uid_of("another frame" if label == "frame" else label)

    write_ct(write_export(tmp_path, RS=with_fresh_frame()), writer=Elsewhere("p1"))
    assert_no_dose(measure(tmp_path), "different frames")


@pytest.mark.parametrize("kind", ["OCCUPANCY", "PROBABILITY"])
def test_a_binary_mask_that_is_stored_as_a_fraction_of_255_does_not_lose_its_volume(tmp_path, kind):
    seg = segmentation({"Parotid_L": LEFT}, "FRACTIONAL")
    seg.update({"SegmentationFractionalType": kind, "MaximumFractionalValue": 255})
    assert_no_dose(measure(write_export(tmp_path, RS=seg)), "only 0 and 1")
    seg.MaximumFractionalValue = 1
    assert_measures(measure(write_export(tmp_path, RS=seg)))

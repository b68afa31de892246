"""Small DICOM-RT exports whose answers can be worked out by hand."""

import numpy as np
import pydicom
import pytest

import fedntcp
from fedntcp.synthetic.dicom_rt import DicomWriter, item, save

WRITER = DicomWriter("p1")
PLANES = np.arange(-9.0, 10.0, 3.0)
"""Seven planes, so a prism on them is 21 mm long."""


def field(x, y, z):
    """Linear, so an organ's mean dose is the dose at its centroid."""
    return 40 + 0.3 * x + 0.2 * y + 0.1 * z


def rectangle(z, x=(10, 30), y=(0, 10)):
    return np.array([(x[0], y[0], z), (x[1], y[0], z), (x[1], y[1], z), (x[0], y[1], z)], float)


def circle(z, radius, centre=(20, 5), points=180):
    angles = np.linspace(0, 2 * np.pi, points, endpoint=False)
    return np.column_stack([centre[0] + radius * np.cos(angles), centre[1] + radius * np.sin(angles), [z] * points])


def box(planes=PLANES, **extent):
    """By default 4.2 cc with a mean dose of 47 Gy, on the patient's left."""
    return [rectangle(z, **extent) for z in planes]


def right_box():
    """4.2 cc with a mean dose of 35 Gy."""
    return box(x=(-30, -10))


def make_dose(share=1.0, *, writer=WRITER, along_row=(1, 0, 0), along_column=(0, 1, 0), offsets=None, **options):
    """`field` over about -45 to 45 mm, with pixels that are not square."""
    along_row, along_column = np.array(along_row, float), np.array(along_column, float)
    normal = np.cross(along_row, along_column)
    offsets = np.arange(19) * 5.0 if offsets is None else np.asarray(offsets, float)
    origin = -44 * along_row - 45 * along_column - offsets[-1] / 2 * normal
    k, j, i = (steps[..., None] for steps in np.ix_(offsets, np.arange(16) * 6.0, np.arange(23) * 4.0))
    points = origin + k * normal + j * along_column + i * along_row
    dose = writer.dose(share * field(*np.moveaxis(points, -1, 0)), origin, (5, 6, 4), **options)
    dose.ImageOrientationPatient = [*along_row.round(8), *along_column.round(8)]
    dose.GridFrameOffsetVector = offsets.tolist()
    return dose


def plan_with_beams(*groups):
    """Each group is (fractions, beam numbers). The first also has a set-up beam, which never has a dose."""
    plan = WRITER.plan([fractions for fractions, _ in groups])
    plan.BeamSequence = [item(BeamNumber=99, TreatmentDeliveryType="SETUP")]
    for group, (_, beams) in zip(plan.FractionGroupSequence, groups, strict=True):
        group.ReferencedBeamSequence = [item(ReferencedBeamNumber=beam, BeamMeterset=100) for beam in beams]
        plan.BeamSequence += [item(BeamNumber=beam, TreatmentDeliveryType="TREATMENT") for beam in beams]
    plan.FractionGroupSequence[0].ReferencedBeamSequence.append(item(ReferencedBeamNumber=99))
    return plan


def part_dose(share, summation, group=1, beams=(), label=None):
    dose = make_dose(share, label=label or f"{summation} {group} {beams}")
    dose.DoseSummationType = summation
    dose.ReferencedRTPlanSequence[0].ReferencedFractionGroupSequence = [
        item(ReferencedFractionGroupNumber=group, ReferencedBeamSequence=[item(ReferencedBeamNumber=b) for b in beams])
    ]
    return dose


def write_export(folder, rois=None, *, writer=WRITER, **files):
    """RS, RP (25 fractions) and RD, unless given otherwise or as None."""
    usual = {
        "RS": writer.structure_set(rois or {"Parotid_L": box()}),
        "RP": writer.plan([25]),
        "RD": make_dose(writer=writer),
    }
    save(folder, **{name: dataset for name, dataset in (usual | files).items() if dataset is not None})
    return folder


def measure(folder, structure="Parotid_L", metrics=("volume_cc", "Dmean"), physical=True, **options):
    """The only patient's values by metric, and `problems`."""
    (row,) = fedntcp.extract(folder, [structure], metrics, physical, **options).to_dict("records")
    return {name.removeprefix(f"{structure}."): value for name, value in row.items()}


def assert_measures(row, volume_cc=4.2, mean_gy=47.0):
    assert row["problems"] == ""
    assert row["volume_cc"] == pytest.approx(volume_cc, rel=0.003)
    assert row["Dmean"] == pytest.approx(mean_gy, abs=0.02)


def assert_no_dose(row, *words):
    assert np.isnan(row["Dmean"])
    assert all(word in row["problems"] for word in words), row["problems"]


def box_eqd2(share, fractions):
    """The default box's mean EQD2, from the mean and variance of a linear dose."""
    mean, variance = 47 * share, share**2 * (6**2 + 2**2 + 2.1**2) / 12
    return ((mean**2 + variance) / fractions + 3 * mean) / 5


def choices(folder, **cells):
    path = folder / "choices.csv"
    path.write_text(f"patient_id,{','.join(cells)}\np1,{','.join(map(str, cells.values()))}\n", encoding="utf-8")
    return path


def resave(path, syntax, undefined_lengths=False):
    dataset = pydicom.dcmread(path)
    for element in dataset.iterall():
        if element.VR == "SQ":
            element.is_undefined_length = undefined_lengths
            for entry in element.value:
                entry.is_undefined_length_sequence_item = undefined_lengths
    if "PixelData" in dataset and not syntax.is_little_endian:
        dataset.PixelData = dataset.pixel_array.byteswap().tobytes()
    dataset.file_meta.TransferSyntaxUID = syntax
    if syntax.is_little_endian:
        dataset.save_as(path)
    else:
        pydicom.dcmwrite(path, dataset, implicit_vr=False, little_endian=False, force_encoding=True)

"""The demo's files: synthetic hospitals, and a study and site files that serve as templates."""

from pathlib import Path

from fedntcp.synthetic import write_hospitals
from fedntcp_common.errors import InputError
from fedntcp_common.files import write_atomically
from fedntcp_common.progress import Progress

_STUDY = Path(__file__).with_name("demo_study.toml")
_SITE = """\
# One hospital of the demo. Paths are relative to this file.
name = "{name}"
clinical = "clinical.csv"  # one row a patient, with a patient_id column
images = "dicom"           # DICOM-RT in any layout, or a folder a patient of NIfTI or NRRD
synthetic = true           # makes the report say so; remove it for real patients

[privacy]
min_count = 5              # no released group has fewer events, or fewer non-events
"""


def write_demo(folder: Path, progress: Progress) -> tuple[Path, list[Path]]:
    """The study file and the site files. A finished demo's are used again, so that edits to them are never lost."""
    study, done = folder / "study.toml", folder / "README.txt"
    template = _STUDY.read_text(encoding="utf-8")
    if folder.exists() and any(folder.iterdir()) and not (study.exists() and study.read_bytes() == template.encode()):
        raise InputError(
            f"{folder}: holds other files, or a demo whose study.toml differs. Choose another --out folder."
        )
    if not done.exists():
        write_atomically(study, template)
        made = write_hospitals(folder, progress)
        for name in made.hospitals:
            write_atomically(folder / name / "site.toml", _SITE.format(name=name))
        truth = "".join(f"  {term}: {coefficient:g}\n" for term, coefficient in made.coefficients.items())
        sites = " ".join(f"{name}/site.toml" for name in made.hospitals)
        write_atomically(
            done,
            "All patients here are synthetic. Their outcomes were drawn from a logistic model with these coefficients\n"
            f"(doses in Gy, as EQD2):\n\n{truth}\n"
            "To run the study again, or an edited copy:\n\n"
            f"  fedntcp simulate study.toml {sites} --out my-results\n",
        )
    return study, sorted(folder.glob("*/site.toml"))

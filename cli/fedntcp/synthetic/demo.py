"""The demo's files: synthetic hospitals, and a study and site files that serve as templates."""

from pathlib import Path

from fedntcp.synthetic.clinical import XEROSTOMIA_COEFFICIENTS
from fedntcp.synthetic.hospitals import HOSPITALS, write_hospitals
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.files import write_atomically
from fedntcp_common.io.progress import Progress

_STUDY = Path(__file__).with_name("demo_study.toml")
_SITE = """\
# One hospital of the demo. Paths are relative to this file.
name = "{name}"
clinical = "clinical.csv"  # one row a patient, with a patient_id column
images = "dicom"           # DICOM-RT in any layout, or a folder a patient of NIfTI or NRRD
synthetic = true           # makes the report say so; remove it for real patients

[columns]
# A time from one date to the first of several. The dates never leave the hospital.
orn_time = {{ from = "radiotherapy_end", to = ["orn_date", "death_date", "last_contact"] }}
male = {{ header = "sex", codes = {{ F = 0, M = 1 }} }}

[privacy]
min_count = 5              # no released group has fewer events, or fewer non-events
"""
_ABOUT = """\
All patients here are synthetic. Their xerostomia was drawn from a logistic model with these coefficients
(doses in Gy, as EQD2):

{coefficients}
Their osteoradionecrosis (orn) rises with the mandible's dose, extractions and smoking.
All dates are simulated too. orn_status is 1 if osteoradionecrosis was seen, 2 if death came first, and else 0. It is
0 or 2 for a patient with orn who was lost or died before its onset. The onset comes sooner after a higher dose.
The grade of dysphagia rises with the submandibular glands' dose and with chemotherapy. No other column matters.

To run the demo's study, or an edited copy:

  fedntcp simulate study.toml {sites} --out my-results
"""


def write_demo(folder: Path, progress: Progress, *, with_ct: bool) -> tuple[Path, list[Path]]:
    """The study file and the site files. A finished demo's are used again, so that edits to them are never lost."""
    study, done = folder / "study.toml", folder / "README.txt"
    sites = {hospital.name: f"{hospital.name}/site.toml" for hospital in HOSPITALS}
    template = _STUDY.read_text(encoding="utf-8")
    if folder.exists() and any(folder.iterdir()) and not (study.exists() and study.read_bytes() == template.encode()):
        raise InputError(
            f"{folder}: holds other files, or a demo whose study.toml differs. Choose another --out folder."
        )
    if not done.exists():
        write_atomically(study, template)
        write_hospitals(folder, progress, with_ct=with_ct)
        for name, site_file in sites.items():
            write_atomically(folder / site_file, _SITE.format(name=name))
        truth = "".join(f"  {term}: {coefficient:g}\n" for term, coefficient in XEROSTOMIA_COEFFICIENTS.items())
        write_atomically(done, _ABOUT.format(coefficients=truth, sites=" ".join(sites.values())))
    elif with_ct:
        raise InputError(f"{folder}: holds synthetic hospitals already. Choose another --out folder.")
    return study, sorted(folder / site_file for site_file in sites.values())

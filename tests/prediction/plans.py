"""Exports with several plans, and models to score them with."""

import numpy as np
from scipy.special import expit

from fedntcp.synthetic.dicom_rt import DicomWriter, save
from images.exports import box, make_dose, right_box

BEETZ = "beetz-2012"
DRY = {"baseline_dryness": 0}
COVARIANCE = np.array([[0.09, -0.002], [-0.002, 0.00007]])


def beetz(mean_gy, dryness=0):
    return expit(-1.443 + 0.047 * mean_gy + 0.72 * dryness)


def write_plans(folder, patient="p1", **plans):
    """Each plan is (share of the dose, fractions). At a share of 1, the parotids' means are 47 and 35 Gy."""
    writer = DicomWriter(patient)
    files = {"RS": writer.structure_set({"Parotid_L": box(), "Parotid_R": right_box()})}
    for label, (share, fractions) in (plans or {"VMAT": (1, 25), "IMPT": (0.9, 25)}).items():
        files[f"RP{len(files)}"] = writer.plan([fractions], label)
        files[f"RD{len(files)}"] = make_dose(share, writer=writer, plan=label)
    save(folder / patient, **files)
    return folder


def write_model(folder, coefficients='"Parotid_L.Dmean" = 0.04', dose="physical", extra="", name="own"):
    path = folder / f"{name}.toml"
    path.write_text(
        f'title = "Made up"\nendpoint = "Dry mouth"\nsource = "a test"\ndose = "{dose}"\n'
        f'[equation]\nkind = "logistic"\nintercept = -2\ncoefficients = {{ {coefficients} }}\n{extra}'
    )
    return path


WITH_COVARIANCE = f'[covariance]\nparameters = ["intercept", "Parotid_L.Dmean"]\nmatrix = {COVARIANCE.tolist()}\n'
WITH_IMPUTATION = """
[imputation]
variables = [{ name = "Parotid_L.Dmean", dose = "physical" }, { name = "age" }]
means = [40, 60]
covariance = [[100, 60], [60, 100]]
patients = 1e6
"""
"""Age, given a mean dose d, is normal with mean 60 + 0.6 (d - 40) and SD 8."""

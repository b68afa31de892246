"""One simulated treatment's DVHs, in the layout of each planning system."""

import numpy as np

DOSE_GY = np.arange(0, 70.5, 0.5)
ORGANS = {"Rectum": (80.0, 20, 60), "Lung L": (1000.0, 0, 20), "Lung R": (3000.0, 4, 36), "PTV 70": (50.0, 62, 68)}
"""The volume in cc, and the doses in Gy between which it is spread evenly."""


def percent(organ, dose_gy=DOSE_GY):
    return np.interp(dose_gy, ORGANS[organ][1:], (100, 0))


def cc(organ):
    return percent(organ) * ORGANS[organ][0] / 100


def in_bins(cumulative):
    return -np.diff(cumulative, append=0) + 0.0


def lines(*columns, separator="\t"):
    cells = ([cell if isinstance(cell, str) else f"{cell:.8g}" for cell in row] for row in zip(*columns, strict=True))
    return "".join(separator.join(row) + "\n" for row in cells)


def eclipse(patient="p1", plans=(("Plan: A", 1),), form="absolute"):
    kind = "Differential" if form == "differential" else "Cumulative"
    text = f"Patient Name : Simulated\nPatient ID   : {patient}\nType         : {kind} Dose Volume Histogram\n"
    for heading, _ in plans:
        text += f"\n{heading}\nCourse: C1\nPrescribed dose [Gy]: 63.000\n% for dose (%): 90.0\n"
    for heading, share in plans:
        dose_gy = DOSE_GY * share
        for organ, (volume_cc, low, high) in ORGANS.items():
            mean = share * (low + high) / 2
            text += f"\nStructure: {organ}\nPlan:{heading.partition(':')[2]}\nCourse: C1\nVolume [cm³]: {volume_cc}\n"
            text += "Dose Cover.[%]: 100.0\n"
            text += f"Mean Dose [%]: {mean / 0.7:.1f}\n\n" if form == "relative" else f"Mean Dose [Gy]: {mean}\n\n"
            header, *columns = {
                "absolute": (
                    "Dose [cGy] Relative dose [%] Structure Volume [cm³]",
                    dose_gy * 100,
                    dose_gy / 0.7,
                    cc(organ),
                ),
                "relative": ("Relative dose [%] Ratio of Total Structure Volume [%]", dose_gy / 0.7, percent(organ)),
                "differential": ("Dose [Gy]  dVolume / dDose [cm³ / Gy]", dose_gy + 0.25, in_bins(cc(organ)) * 2),
            }[form]
            text += f"  {header}\n{lines(*columns, separator='    ')}"
    return text


def raystation(organs=ORGANS, unit="Dose unit", name="Plan dose: A (CT 1)"):
    text = f"#PatientName:Simulated\n#PatientId:p1\n#Dosename:{name}\n"
    for organ in organs:
        dose_gy = np.append(0, np.linspace(*ORGANS[organ][1:], 81))
        text += f"#RoiName:{organ}\n#Roi volume fraction outside grid: 0%\n#{unit}: cGy\n"
        text += lines(dose_gy * 100, percent(organ, dose_gy))
    return text


def monaco(differential=False):
    text = "Patient ID: Simulated~p1 | Plan Name: A | Resolution: 0.10(cm) | Bin Width: 0.500(Gy) | Dose Units: Gy | "
    text += "Volume Units: cm³\nEnglish (United States) Format In-use\nStructure Name |  Dose |  Volume\n"
    for organ in ORGANS:
        columns = (DOSE_GY + 0.25, in_bins(cc(organ))) if differential else (DOSE_GY, cc(organ))
        text += lines([organ] * len(DOSE_GY), *columns, separator="     ")
    return text + "\n\n2020-01-01-Wed  12:00:00\n"


def tomotherapy():
    header = ",".join(f'"{organ}(STANDARD)",Dose (Gy),Relative Volume (% Normalized)' for organ in ORGANS)
    columns = (own for o in ORGANS for own in ([""] * len(DOSE_GY), DOSE_GY, [f"{v:.6E}" for v in percent(o)]))
    return f"{header}\n{lines(*columns, separator=',')}"


def planiq():
    text = "\t \t".join(ORGANS) + "\n" + "\t".join(["Dose (Gy)\tVolume (cc)"] * len(ORGANS)) + "\n"
    return text + lines(*(own for organ in ORGANS for own in (DOSE_GY, cc(organ))))


def slicer():
    header = "".join(f"{organ} Dose (GY),{organ} Value (% of {own[0]:.3f} cc)," for organ, own in ORGANS.items())
    return f"{header}\n" + lines(*(own for organ in ORGANS for own in (DOSE_GY, percent(organ))), separator=",")


def brainlab():
    text = "Dose\t" + "\t".join(ORGANS) + "\t\n[%] 50.000\t" + "".join(f"[%] {own[0]:.3f}\t" for own in ORGANS.values())
    return f"{text}\n{lines(DOSE_GY * 2, *map(percent, ORGANS))}"


def pinnacle():
    """By path."""
    files = {
        "PatInfo.csv": "LastName,FirstName,MedicalRecordNumber\nSimulated,,p1\n",
        "PlanInfo.csv": "PlanName\nA\n",
        "DoseInfo.csv": "PrescriptionDose cGy,NumberOfFractions,Dosis cGy\n325,20,6500\n",
        "Data/Info.csv": "RegionOfInterestName,Filename,Volume ccm,DoseMean cGy\n",
    }
    for number, (organ, (volume_cc, low, high)) in enumerate(ORGANS.items()):
        files["Data/Info.csv"] += f"{organ},roi{number},{volume_cc},{50 * (low + high)}\n"
        points = lines(DOSE_GY * 100, in_bins(cc(organ)), separator=",").replace("\n", ",\n")
        files[f"Data/roi{number}.csv"] = f"NumberOfDimensions = 2;\nNumberOfPoints = 141;\nPoints[] ={{\n{points}}};\n"
    return files


def write(folder, files, encoding="utf-8"):
    for name, text in ({"p1.txt": files} if isinstance(files, str) else files).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode(encoding))
    return folder

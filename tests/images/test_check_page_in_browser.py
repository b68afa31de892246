"""The check page in headless Chromium, under its own content security policy."""

import base64
import hashlib
import html
import io
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from fedntcp.synthetic.dicom_rt import DicomWriter, item, save
from images.check_pages import FLAGS, page_in, rows_of, write_site
from images.exports import box, field, make_dose, write_export

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on the PATH")

USER = """
const all = selector => [...document.querySelectorAll(selector)];
const named = (selector, text) => all(selector).find(node => node.textContent.startsWith(text));
const click = node => node.dispatchEvent(new MouseEvent("click", {bubbles: true, cancelable: true}));
const cells = column => all("#table tbody tr").filter(row => row.checkVisibility())
  .map(row => row.cells[named("#table thead th", column).cellIndex].textContent.trim());
const ids = () => cells("Patient");
const sort = column => (click(named("#table thead button", column)), cells(column));
const enter = (id, value) => {
  const control = document.getElementById(id);
  control.value = value;
  control.dispatchEvent(new Event("input"));
  return ids();
};
const shown = () => all("dialog[open] h2")[0]?.firstChild.textContent ?? null;
const shut = () => click(document.getElementById("close"));
"""


def chromium(folder, page, script, *arguments):
    script = f"{{{USER}{script}}}"
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = page.replace("script-src ", f"script-src 'sha256-{digest}' ")
    (folder / "used.html").write_text(page.replace("</body>", f"<script>{script}</script>"), encoding="utf-8")
    flags = "--headless --disable-gpu --no-first-run --disable-background-networking --window-size=1400,1000"
    flags += " --no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = [
        CHROMIUM,
        *flags.split(),
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={folder / 'profile'}",
    ]
    command += [*arguments, (folder / "used.html").as_uri()]
    return subprocess.run(command, capture_output=True, check=True, timeout=180).stdout.decode()


def use(folder, page, **steps):
    """What each step gives. They are JavaScript expressions, and run in order."""
    found = ", ".join(f"{name}: ({step})" for name, step in steps.items())
    script = f"""let found; try {{ found = {{{found}}} }} catch (error) {{ found = {{error: error.stack}} }}
    document.body.textContent = JSON.stringify(found);"""
    dom = chromium(folder, page, script, "--dump-dom")
    found = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.S)[1]))
    assert "error" not in found, found
    return found


FILTER_BY_EACH_FLAG = """Object.fromEntries(all(".row a[data-finding]").map(a => (click(a), [a.textContent, ids()])))"""
PLANTED = {flag: sorted(patient for patient in FLAGS if FLAGS[patient] == flag) for flag in FLAGS.values()}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return page_in(write_site(tmp_path_factory.mktemp("planted"), ordinary=24))


def test_each_flag_lists_its_patients_and_no_other(planted, tmp_path):
    found = use(
        tmp_path,
        planted,
        by_flag=FILTER_BY_EACH_FLAG,
        to_check="enter('finding', ''), enter('status', 'Check')",
        rest="enter('status', 'In').length",
        searched="enter('status', ''), enter('search', 'ISLAND parotid_r')",
        by_roi="click(named('a[data-roi]', 'Parotid_L')), ids().length",
    )
    stay_in = sorted(FLAGS.keys() - {"five-fractions"})  # among so few, its EQD2 also counts as an invalid value
    by_finding = PLANTED | {"Clinical value invalid": ["five-fractions"]}
    assert found == {"by_flag": by_finding, "to_check": stay_in, "rest": 24, "searched": ["island"], "by_roi": 30}


def test_the_other_flags_and_the_lack_of_a_ct_list_their_patients(tmp_path):
    names = ["large", "parts", "air", "zero", "stored", "wild", "damaged", "no-ct", *(f"p{n}" for n in range(16))]
    for name in names:
        writer, folder = DicomWriter(name), tmp_path / "images" / name
        contours = {"large": box(x=(-5, 45), y=(-20, 30)), "parts": box(x=(8, 18)) + box(x=(22, 32))}.get(name, box())
        dose = make_dose(writer=writer)
        if name == "zero":
            dose.PixelData = (dose.pixel_array * (np.arange(23) < 17)).astype("<u2").tobytes()
        if name == "stored":
            dose.ReferencedStructureSetSequence = [item(ReferencedSOPInstanceUID=writer.uid_of("Structures"))]
            dose.DVHSequence = [item(DVHType="CUMULATIVE", DoseUnits="GY", DVHDoseScaling=1, DVHData=[30, 4, 2, 4])]
            dose.DVHSequence[0].DVHReferencedROISequence = [item(ReferencedROINumber=1)]
        hu = np.full((9, 20, 20), -1000.0)
        hu[:, 2:-2, 2 : 10 if name == "air" else -1] = 40
        write_export(folder, {"Parotid_L": contours}, writer=writer, RD=dose)
        for image in writer.ct_slices(hu, [-50, -50, -12], [3, 5, 5]) if name != "no-ct" else ():
            image.PixelData = image.PixelData[: 10 if name == "damaged" else None]
            save(folder, **{f"CT{image.InstanceNumber}": image})
    lines = [f"{name},{n % 2},{7000 if name == 'wild' else 60 + n}" for n, name in enumerate(names)]
    (tmp_path / "clinical.csv").write_text("\n".join(["patient_id,event,weight", *lines]))
    (tmp_path / "site.toml").write_text('name = "north"\nclinical = "clinical.csv"\nimages = "images"\n')
    (tmp_path / "study.toml").write_text(
        'name = "s"\noutcome = "event"\ndescribe = ["weight"]\n'
        'models.a = { kind = "logistic", predictors = ["Parotid_L.V20"] }'
    )
    found = use(
        tmp_path,
        page_in(tmp_path),
        by_flag=FILTER_BY_EACH_FLAG,
        no_ct="click(all('#result a')[0]), ids()",
        pictures="enter('finding', ''), enter('search', 'p0'), click(all('#table td')[0]), all('dialog image').length",
    )
    assert found.pop("by_flag") == {
        "Contour in separate parts": ["parts"],
        "Unusual volume": ["large"],
        "Unusual mean dose": ["zero"],
        "Unusual CT numbers": ["air"],
        "No dose in part of an organ": ["zero"],
        "Differs from the planning system": ["stored"],
        "Unusual value": ["wild"],
        "A file cannot be shown": ["damaged"],
    }
    assert found == {"no_ct": ["damaged", "no-ct"], "pictures": 2}


def test_outliers_and_rows_open_their_patients(planted, tmp_path):
    found = use(
        tmp_path,
        planted,
        at_first="shown()",
        fractions="click(named('.summary tr', 'Fractions').querySelector('.outliers a')), shown()",
        peaks="[...named('.summary tr', 'Highest').querySelectorAll('circle')].map(c => (click(c), shown())).sort()",
        closed="shut(), shown()",
        row="enter('search', 'missing'), click(all('#table tbody td')[0]), shown()",
        text="all('dialog')[0].innerText",
        widths="all('dialog .cuts').map(svg => svg.getBoundingClientRect().width)",
        following="shut(), enter('search', 'peak'), click(all('#table tbody a')[0]), click(all('#next')[0]), shown()",
    )
    text, widths = found.pop("text"), found.pop("widths")
    assert found == {
        "at_first": None,
        "fractions": "five-fractions",
        "peaks": ["peak-50", "peak-98"],
        "closed": None,
        "row": "missing-slices",
        "following": "peak-98",
    }
    assert "Parotid_L has no contour over 9 mm" in text and "There is no CT" in text
    assert rows_of(planted)["missing-slices"]["Parotids.Dmean EQD2, Gy"] in text
    assert len(widths) == 2 and min(widths) > 3 * 350


def test_2000_patients_sort_filter_and_search(tmp_path):
    rng = np.random.default_rng(0)
    weights = {f"p{number}": rng.integers(-200, 1500) / 10 for number in range(2000)}
    lines = [f"{patient},{number % 2},{weight}" for number, (patient, weight) in enumerate(weights.items())]
    lines += ["<b>Müller</b>,,70", "a-gap,1,"]
    (tmp_path / "clinical.csv").write_text("\n".join(["patient_id,xerostomia,weight", *lines]), encoding="utf-8")
    (tmp_path / "site.toml").write_text('name = "north"\nclinical = "clinical.csv"\n')
    (tmp_path / "study.toml").write_text(
        'name = "s"\noutcome = "xerostomia"\nmodels.a = { kind = "logistic", predictors = ["weight"] }'
    )
    found = use(
        tmp_path,
        page_in(tmp_path),
        up="sort('weight')",
        down="sort('weight')",
        searched="enter('search', ' P19 ')",
        count="all('#count')[0].textContent",
        accented="enter('search', 'muller')",
        nobody="enter('search', 'p1 p2')",
        by_id="enter('search', ''), enter('status', 'In'), sort('Patient')",
        reason="enter('status', 'Out'), enter('finding', 'clinical value missing')",
    )
    ascending = [f"{weight:.1f}" for weight in sorted(weights.values())]
    assert found["up"] == [*ascending, "", ""] and found["down"] == [*ascending[::-1], "", ""]
    assert found["searched"] == sorted((p for p in sorted(weights) if "p19" in p), key=lambda p: -weights[p])
    assert found["count"] == "111 of 2,002 patients"
    assert (found["accented"], found["nobody"], found["reason"]) == (["<b>Müller</b>"], [], ["a-gap"])
    assert found["by_id"] == list(weights)


def test_the_colours_on_screen_are_those_of_the_scale_and_the_contour_is_in_place(tmp_path):
    write_export(tmp_path / "images" / "p1", {"Parotid_L": box()})
    (tmp_path / "clinical.csv").write_text("patient_id,age\np1,60\n")
    (tmp_path / "site.toml").write_text('name = "north"\nclinical = "clinical.csv"\nimages = "images"\n')
    script = """click(all('#table tbody a')[0]);
    all('dialog .cuts')[0].style = 'position: fixed; left: 0; top: 0; width: 1200px; z-index: 9';
    all('dialog .scale')[0].style = 'position: fixed; left: 0; top: 500px; width: 410px; z-index: 9';"""
    page = page_in(tmp_path)
    chromium(tmp_path, page, script, f"--screenshot={tmp_path / 'shot.png'}")
    shot = np.array(Image.open(io.BytesIO((tmp_path / "shot.png").read_bytes())).convert("RGB"), int)
    assert re.findall('y="27">(.*?)<', page) == ["0", "20", "40", "60", "80"]
    scale, pixel_mm = shot[507, 10:390], 110 / 400
    for x_mm, y_mm in [(20, 5), (-25, -30), (38, 35), (-10, 30)]:
        colour = shot[round(200 + (y_mm - 5) / pixel_mm), round(200 + (x_mm - 20) / pixel_mm)]
        read_gy = (np.abs(scale - colour).sum(axis=1).argmin() + 0.5) / 380 * 80
        assert read_gy == pytest.approx(field(x_mm, y_mm, 0), abs=0.7)
    assert shot[100, 350].tolist() == [128, 128, 128]  # beyond the dose grid
    for cut, size_mm in enumerate([(20, 10), (20, 21), (10, 21)]):
        own = shot[:400, 400 * cut : 400 * (cut + 1)]
        rows, columns = np.nonzero(own[..., 1] - own[..., 0] > 100)
        assert (np.ptp(columns) * pixel_mm, np.ptp(rows) * pixel_mm) == pytest.approx(size_mm, abs=1)


@pytest.mark.slow
def test_among_520_patients_only_the_planted_errors_are_flagged_and_all_have_pictures(tmp_path):
    found = use(
        tmp_path,
        page_in(write_site(tmp_path, ordinary=514)),
        pictures="all('template').map(own => own.content.querySelectorAll('.cuts image').length)",
        by_flag=FILTER_BY_EACH_FLAG,
    )
    assert found == {"pictures": [2] * 520, "by_flag": PLANTED}

"""The report in headless Chromium, on screen and on paper."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on the PATH")

A4_TEXT_WIDTH_PX = 688
MEASURE = """
<script>
const faults = [];
const hidden = [...document.querySelectorAll("details > section")].filter(own => !own.checkVisibility()).length;
document.querySelectorAll("details").forEach(fold => fold.open = true);
for (const table of document.querySelectorAll(".table"))
  if (table.scrollWidth > table.clientWidth + 1) faults.push("too wide: " + table.querySelector("caption").textContent);
for (const svg of document.querySelectorAll("figure > svg")) {
  const frame = svg.getBoundingClientRect(), level = [];
  for (const label of svg.querySelectorAll("text")) {
    const box = label.getBoundingClientRect();
    const name = `${label.textContent} in ${svg.nextElementSibling.firstChild.textContent}`;
    if (box.left < frame.left - 1 || box.right > frame.right + 1 || box.top < frame.top - 1
        || box.bottom > frame.bottom + 1) faults.push("cut off: " + name);
    if (level.some(other => Math.min(box.right, other.right) - Math.max(box.left, other.left) > 1
        && Math.min(box.bottom, other.bottom) - Math.max(box.top, other.top) > 3)) faults.push("overlaps: " + name);
    level.push(box);
  }
}
scrollTo(0, document.body.scrollHeight);
const contents = document.querySelector("nav a").getBoundingClientRect().top;
const figures = document.querySelectorAll("figure > svg").length;
document.body.textContent = JSON.stringify({faults, hidden, figures, contents});
</script>
"""


def chromium(folder, *arguments):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --window-size=1200,800"
    flags += " --no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    offline = "--host-resolver-rules=MAP * ~NOTFOUND"
    command = [CHROMIUM, *flags.split(), offline, f"--user-data-dir={folder / 'profile'}", *arguments]
    return subprocess.run(command, capture_output=True, check=True, timeout=180).stdout.decode()


def measure(page, folder):
    """The report allows no script, so a copy without that rule measures itself."""
    path = folder / "measured.html"
    path.write_text(re.sub(r"<meta http-equiv.*?>", "", page).replace("</body>", MEASURE), encoding="utf-8")
    dom = chromium(folder, "--dump-dom", path.as_uri())
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.S)[1]))


def whole(report):
    return report.html.replace('id="whole"', 'id="whole" checked')


def pages(page, folder):
    (folder / "page.html").write_text(page, encoding="utf-8")
    chromium(folder, f"--print-to-pdf={folder / 'report.pdf'}", (folder / "page.html").as_uri())
    return len(re.findall(rb"/Type /Page\b", (folder / "report.pdf").read_bytes()))


def test_nothing_is_cut_off_or_overlaps_on_paper(any_report, tmp_path):
    paper = f"body {{ width: {A4_TEXT_WIDTH_PX}px; }}</style>"
    found = measure(whole(any_report).replace("@media print", "@media all").replace("</style>", paper), tmp_path)
    assert (found["faults"], found["hidden"]) == ([], 0)
    assert found["figures"] == len(list(any_report.out.glob("figures/*.svg")))


def test_on_screen_the_supplement_starts_folded_and_the_contents_stay_in_view(many_models, tmp_path):
    found = measure(many_models.html, tmp_path)
    assert found["faults"] == [] and found["hidden"] == many_models.html.count("<details>")
    assert 0 <= found["contents"] < 100


def test_a_link_in_the_contents_opens_its_part_of_the_supplement(two_sites, tmp_path):
    followed = two_sites.html.replace("</body>", "<script>location.hash = 'model-full'</script></body>")
    assert measure(followed, tmp_path)["hidden"] == two_sites.html.count("<details>") - 1


def test_the_main_part_prints_to_about_eight_pages(any_report, tmp_path):
    assert 4 <= pages(any_report.html, tmp_path) <= 9


def test_the_supplement_prints_on_request(two_sites, tmp_path):
    assert pages(whole(two_sites), tmp_path) >= pages(two_sites.html, tmp_path) + 4

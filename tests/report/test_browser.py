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
const closed = [...document.querySelectorAll("details:not([open])")];
const hidden = closed.filter(fold => !fold.children[1].checkVisibility()).length;
closed.forEach(fold => fold.open = true);
for (const table of document.querySelectorAll(".table"))
  if (table.scrollWidth > table.clientWidth + 1) faults.push("too wide: " + table.querySelector("caption").textContent);
for (const svg of document.querySelectorAll("figure > svg")) {
  const frame = svg.getBoundingClientRect(), level = [];
  for (const label of svg.querySelectorAll("text")) {
    const box = label.getBoundingClientRect(), name = `${label.textContent} in ${svg.firstChild.textContent}`;
    if (box.left < frame.left - 1 || box.right > frame.right + 1 || box.top < frame.top - 1
        || box.bottom > frame.bottom + 1) faults.push("cut off: " + name);
    if (label.hasAttribute("transform")) continue;
    if (level.some(other => Math.min(box.right, other.right) - Math.max(box.left, other.left) > 1
        && Math.min(box.bottom, other.bottom) - Math.max(box.top, other.top) > 3)) faults.push("overlaps: " + name);
    level.push(box);
  }
}
const figures = document.querySelectorAll("figure > svg").length;
document.body.textContent = JSON.stringify({faults, hidden, figures});
</script>
"""


def chromium(folder, *arguments):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --window-size=1100,800"
    flags += " --no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = [CHROMIUM, *flags.split(), f"--user-data-dir={folder / 'profile'}", *arguments]
    return subprocess.run(command, capture_output=True, check=True, timeout=180).stdout.decode()


def measure(page, folder):
    """The report allows no script, so a copy without that rule measures itself."""
    path = folder / "measured.html"
    path.write_text(re.sub(r"<meta http-equiv.*?>", "", page).replace("</body>", MEASURE), encoding="utf-8")
    dom = chromium(folder, "--dump-dom", path.as_uri())
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.S)[1]))


def test_nothing_is_cut_off_or_overlaps_on_paper_and_no_fold_hides_its_content(any_report, tmp_path):
    paper = f"body {{ width: {A4_TEXT_WIDTH_PX}px; }}</style>"
    found = measure(any_report.html.replace("@media print", "@media all").replace("</style>", paper), tmp_path)
    assert found == {"faults": [], "hidden": 0, "figures": len(list(any_report.out.glob("figures/*")))}


def test_the_same_on_screen_where_detail_starts_folded(many_models, tmp_path):
    found = measure(many_models.html, tmp_path)
    assert found["faults"] == [] and found["hidden"] > 0


def test_it_prints(two_sites, tmp_path):
    chromium(tmp_path, f"--print-to-pdf={tmp_path / 'report.pdf'}", (two_sites.out / "report.html").as_uri())
    assert 5 <= len(re.findall(rb"/Type /Page\b", (tmp_path / "report.pdf").read_bytes())) <= 20

"""A damaged DVH export gives the right values or a problem in words."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fedntcp
from fedntcp_common.io.errors import InputError
from images.dvh_exports import write
from images.test_dvh_exports import LAYOUTS

NO_VALUES = [
    "",
    "nan",
    "inf",
    "-7",
    "1e308",
    "-1e308",
    "1e999",
    "9" * 400,
    "x",
    "#N/A",
    '"',
    "\0",
    "²",
    "1.2.3",
    "[",
    "|",
]
RECTUM = {"Dmean": 40, "D25": 50, "V45": 37.5, "gEUD4": 44.35, "Dmax": 60, "volume_cc": 80}


def damaged(text, rng):
    lines = text.splitlines(keepends=True)
    in_words = [at for at, line in enumerate(lines) if re.search("[A-Za-z]{2}.*[:,\t(]|%", line)]
    at = rng.choice(in_words[:30] if in_words and rng.random() < 0.5 else range(min(len(lines), 160)))
    numbers = list(re.finditer(r"(?<![\w.])\d[\d.]*(E[+-]\d+)?", lines[at]))
    match rng.choice(["value"] * 3 * bool(numbers) + ["drop", "repeat", "swap", "cut", "long"]):
        case "value":
            number = rng.choice(numbers)
            lines[at] = lines[at][: number.start()] + rng.choice(NO_VALUES) + lines[at][number.end() :]
        case "drop":
            del lines[at : at + rng.choice([1, 1, 2])]
        case "repeat":
            lines.insert(at, lines[at])
        case "swap":
            lines[at - 1], lines[at] = lines[at], lines[at - 1]
        case "cut":
            lines[at:] = [lines[at][: rng.randrange(len(lines[at]))]]
        case "long":
            lines.insert(at, rng.choice([" ", "#", "\t", "[", "dose (", "a", ",", "| "]) * 20_000 + "\n")
    return "".join(lines)


@pytest.mark.filterwarnings("ignore:Passed over")
@settings(max_examples=150)
@given(st.randoms(use_true_random=True))
def test_a_damaged_export(tmp_path_factory, rng):
    files = LAYOUTS[rng.choice(list(LAYOUTS))]
    files = {"p1.txt": files} if isinstance(files, str) else files
    name = rng.choice([name for name in files if not re.search("Lung|PTV|roi[1-9]", name)])
    folder = write(tmp_path_factory.mktemp("damaged"), files | {name: damaged(files[name], rng)})
    try:
        rows = fedntcp.extract(folder, ["Rectum"], list(RECTUM), True).to_numpy()
    except InputError as error:
        assert "\n" not in str(error)
        return
    for _, *values, problems in rows:
        assert "Error" not in problems and len(problems) < 1000, folder
        for value, expected in zip(values, RECTUM.values(), strict=True):
            assert problems if np.isnan(value) else value == pytest.approx(expected, rel=0.04), folder

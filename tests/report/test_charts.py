"""Marks stand where their axes say."""

import re
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedntcp_server.report.charts.forest import Mark, Panel, Row, forest
from fedntcp_server.report.charts.plot import Axis, Plot
from fedntcp_server.report.charts.styles import MAIN, SERIES
from fedntcp_server.report.charts.svg import Drawing, document, text
from fedntcp_server.report.views import batches


def parsed(drawing):
    return ElementTree.fromstring(document(drawing, "title"))


def label(root, words):
    return next(node for node in root.iterfind(".//{*}text") if node.text == words)


def test_a_point_stands_at_its_ticks():
    plot = Plot("", Axis.covering("x", (0, 50)), Axis.covering("y", (-1, 1)), 400)
    plot.markers([20], [0.5], MAIN)
    root = parsed(plot.drawing())
    point = root.find(".//{*}circle")
    assert point.get("cx") == label(root, "20").get("x")
    assert float(point.get("cy")) == pytest.approx(float(label(root, "0.5").get("y")), abs=4.1)
    assert float(label(root, "1").get("y")) < float(point.get("cy"))


def test_an_interval_ends_at_its_ticks_or_in_an_arrow():
    def draw(interval):
        return parsed(forest([Row("site", marks=[Mark("", 1.0, interval)])], [Panel("slope", 1, (-1, 3))]))

    root = draw((0.6, 1.4))
    line = next(path for path in root.iterfind(".//{*}path") if path.get("stroke-width") == "1.2")
    assert re.findall(r"([\d.]+),", line.get("d")) == [label(root, tick).get("x") for tick in ("0.6", "1.4")]
    assert len(draw((-40, 1.4)).findall(".//{*}path")) == len(root.findall(".//{*}path")) + 1


@given(st.lists(st.floats(-1e6, 1e6), min_size=1))
def test_an_axis_covers_its_values_with_a_few_ticks(values):
    axis = Axis.covering("", values)
    assert all(-1e-6 <= axis.share(value) <= 1 + 1e-6 for value in values)
    assert 2 <= len(axis.ticks) <= 8


@given(st.text())
def test_any_text_makes_a_well_formed_file(words):
    root = parsed(Drawing(1, 1, text(0, 0, words)))
    assert len(list(root.iter())) == 2 + bool(words)


@given(st.integers(0, 200), st.integers(1, 30))
def test_batches_lose_nothing(count, most):
    parts = batches(range(count), most)
    assert [item for part in parts for item in part] == list(range(count))
    assert all(0 < len(part) <= most for part in parts)


def test_series_differ_without_colour():
    assert len({style.dash for style in SERIES}) == len({style.shape for style in SERIES}) == len(SERIES)


@given(st.floats(-5, 5), st.floats(0.01, 10), st.integers(2, 8))
def test_an_axis_with_fixed_ends_has_two_ticks(low, length, steps):
    assert len(Axis.between("", low, low + length, steps).ticks) >= 2

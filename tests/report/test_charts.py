"""Marks stand where their axes say, in every format."""

import io
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fedntcp_server.report.charts import STYLES, Axis, Forest, ForestRow, Grid, Mark, Panel, Plot, Series, Style
from fedntcp_server.report.drawing import draw, figure_of
from fedntcp_server.report.views import batches


def position(figure, words):
    text = next(text for text in figure.texts if text.get_text() == words)
    return text.get_transform().transform(text.get_position())


def marked(figure, marker):
    lines = [artist for artist in figure.artists if getattr(artist, "get_marker", str)() == marker]
    return [point for line in lines for point in line.get_transform().transform(line.get_xydata())]


def test_a_point_stands_at_its_ticks():
    plot = Plot("", Axis("x", 0, 50), Axis("y", -1, 1), [Series([20], [0.5], kind="points")])
    figure = figure_of(Grid([plot]))
    (point,) = marked(figure, "o")
    assert point == pytest.approx([position(figure, "20")[0], position(figure, "0.5")[1]], abs=1)
    assert position(figure, "1")[1] > point[1]


def test_a_line_is_painted_inside_its_plot_and_nowhere_else():
    plot = Plot("", Axis("x", 0, 50), Axis("y", -1, 1), [Series([-100, 100], [0.5, 0.5], Style("#ff0000"))])
    pixels = np.asarray(Image.open(io.BytesIO(draw(Grid([plot]), ["png"])["png"])).convert("RGB"))
    rows, columns = np.nonzero((pixels == (255, 0, 0)).all(axis=2))
    figure = figure_of(Grid([plot]))
    scale = 300 / figure.dpi
    assert columns.max() == pytest.approx(scale * position(figure, "50")[0], abs=3)
    assert len(pixels) - rows.mean() == pytest.approx(scale * position(figure, "0.5")[1], abs=4)


def test_an_estimate_stands_at_its_tick_and_a_long_interval_ends_in_an_arrow():
    def drawn(interval):
        return figure_of(Forest([ForestRow("site", [Mark("", 1.2, interval)])], [Panel("slope", 1, (-1, 3))]))

    figure = drawn((0.6, 1.4))
    assert marked(figure, "s")[0] == pytest.approx([position(figure, "1.2")[0], position(figure, "site")[1]])
    assert [len(marked(own, arrow)) for own in (figure, drawn((-40, 1.4))) for arrow in "<>"] == [0, 0, 1, 0]


@given(st.lists(st.floats(-1e6, 1e6), min_size=1))
def test_an_axis_without_limits_covers_its_values(values):
    figure = figure_of(Grid([Plot("", Axis(""), Axis("", 0, 1), [Series(values, [0] * len(values), kind="points")])]))
    assert len(marked(figure, "o")) == len(values)


@given(st.text(st.characters(exclude_categories=["Cs"]), max_size=200))
def test_any_text_makes_a_well_formed_file(words):
    chart = Forest([ForestRow(words, [Mark("")])], [Panel("$x$", None, (0, 1))])
    assert "$x$" in ElementTree.fromstring(draw(chart, ["svg"])["svg"]).itertext()


@given(st.integers(0, 200), st.integers(1, 30))
def test_batches_lose_nothing(count, most):
    parts = batches(range(count), most)
    assert [item for part in parts for item in part] == list(range(count))
    assert all(0 < len(part) <= most for part in parts)


def test_series_differ_without_colour():
    assert len({style.dashes for style in STYLES}) == len(STYLES)

"""The reports of a time to event and of grades."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import norm


def numbers(text):
    return [float(own) for own in re.findall(r"-?[\d.]+", text.replace("−", "-").replace(",", ""))]


def aalen_johansen(table, horizon):
    risk, free = 0, 1
    for time in np.unique(table.years[table.years <= horizon]):
        now, at_risk = table.status[table.years == time], (table.years >= time).sum()
        risk, free = risk + free * (now == 1).sum() / at_risk, free * (1 - (now > 0).sum() / at_risk)
    return risk


def test_table_one_gives_the_cumulative_incidence_and_no_crude_percentage(time_to_event, timed_table):
    west = timed_table[timed_table.site == "west"]
    (header, _, events, incidence, *_), _ = time_to_event.table("Table 1")
    assert header[-1] == "west (external)" and events[0] == "Outcome: osteoradionecrosis by 3 years"
    assert events[-1] == str(((west.status == 1) & (west.years <= 3)).sum())
    assert numbers(incidence[-1])[0] == pytest.approx(100 * aalen_johansen(west, 3), abs=1)
    assert "%" not in " ".join(line for box in time_to_event.chart("flow").branches for line in box)


def test_incidence_curves_have_their_numbers_at_risk(time_to_event, timed_table):
    plot = next(plot for plot in time_to_event.chart("incidence").plots if plot.title == "Training")
    assert [line.label for line in plot.series[:4]] == ["All sites", "a", "b", "c"] and plot.x.label == "Time, years"
    own = timed_table[timed_table.site == "a"]
    assert plot.series[1].y == pytest.approx([aalen_johansen(own, time) for time in plot.series[1].x], abs=0.01)
    shown = {time: int(text) for time, text in zip(plot.x.ticks, plot.table["a"], strict=True) if text}
    assert (
        shown[0] == 400
        and len(shown) > 2
        and shown == pytest.approx({time: (own.years > time).sum() for time in shown}, abs=5)
    )
    low, middle, high, _, _, _, *predicted = time_to_event.chart("incidence-by-risk").plots[0].series
    assert (low.label, high.label) == ("Low", "High") and low.y[-1] < middle.y[-1] < high.y[-1]
    assert [point.y[0] for point in predicted] == pytest.approx([own.y[-1] for own in (low, middle, high)], abs=0.12)


def test_each_kind_of_model_names_its_own_ratio(time_to_event):
    rows, note = time_to_event.table("Effects of the predictors")
    assert [row[0] for row in rows if len(row) == 1][:1] == ["cox (hazard ratios)"]
    assert {("weibull (time ratios)",), ("paper (odds ratios)",)} <= set(map(tuple, rows))
    cox = time_to_event.results.models["cox"]
    value, se = cox.coefficients["smoker"], cox.standard_errors["smoker"]
    smoker = next(row for row in rows if row[0] == "Smoker")
    assert numbers(smoker[2]) == pytest.approx(np.exp([value, *norm.interval(0.95, value, se)]), abs=0.005)
    row = next(row for row in time_to_event.csv("coefficients") if row["term"] == "smoker")
    assert float(row["hazard_ratio"]) == pytest.approx(np.exp(value)) and row["odds_ratio"] == ""
    assert next(row for row in rows if row[0] == "Log of the shape")[2] == ""
    assert "Test of proportional hazards for “cox”: p-value <0.001" in note
    assert time_to_event.table("Effects on the competing event", time_to_event.model("cox"))[0][3][0] == "Age"


def test_a_broken_assumption_is_a_caution_on_the_first_page(time_to_event):
    assert re.search(
        "proportional hazards.*the effect of .*smoker.* changes with time", time_to_event.section("conclusion").text
    )


def test_validation_is_at_the_horizon(time_to_event):
    assert "highest AUC at 3 years" in time_to_event.conclusion
    (header, _, row, *_), _ = time_to_event.table("Performance in each")
    pooled = time_to_event.results.models[row[0]].external.pooled
    assert numbers(row[header.index("C index")]) == pytest.approx([pooled.c_index, *pooled.c_index_ci], abs=0.0051)
    assert "Classification when" not in time_to_event.html
    assert "inverse of its own Kaplan-Meier" in time_to_event.section("methods").text
    meta = time_to_event.results.models["cox"].held_out.meta
    rows = pd.read_csv(time_to_event.out / "tables/meta_analysis.csv").query("model == 'cox' and stage == 'held_out'")
    found = dict(zip(rows.metric, rows.estimate, strict=True))
    assert found["oe_ratio"] == pytest.approx(np.exp(meta["log_oe_ratio"].estimate), abs=1e-4)
    assert found["c_index"] == pytest.approx(expit(meta["logit_c_index"].estimate), abs=1e-4)


def test_an_ordinal_model_is_shown_at_each_grade(graded):
    grades = pd.concat(map(pd.read_csv, graded.out.parent.glob("*/clinical.csv"))).grade
    (_, _, *rows), _ = graded.table("at each grade")
    assert [row[:2] for row in rows] == [
        [f"Grade {own} or worse", f"{(grades >= own).sum()} / 600"] for own in (1, 2, 3)
    ]
    assert graded.table("Table 1")[0][2][0] == "Outcome: dysphagia, grade 2 or worse"
    thresholds = [row for row in graded.table("Effects of")[0] if row[0].startswith("Threshold for grade")]
    expected = graded.results.models["grades"].thresholds
    assert [numbers(row[4])[0] for row in thresholds] == pytest.approx(expected, abs=0.001)
    assert "Test of proportional odds" in graded.table("Effects of")[1]
    assert {"Grade 1 or worse", "Grade 3 or worse"} <= {plot.title for plot in graded.chart("calibration-grades").plots}

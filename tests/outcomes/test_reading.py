"""Times, statuses and grades as hospitals record them, and as they get them wrong."""

from datetime import date, timedelta

import numpy as np
import pytest

from federations import model, timed, write_sites, write_study
from fedntcp_client.intake.site_file import read_site_file
from fedntcp_client.pages.check_page import write_check_page
from fedntcp_client.study.approval import cohort_for
from fedntcp_common.io.errors import InputError
from fedntcp_common.study.study_file import read_study
from images.check_pages import rows_of
from outcomes.simulated import GRADED, made_up_grades, made_up_times

TABLE = made_up_times({"a": 80}, competing=0.1)
IN_YEARS = 'variables.years = { unit = "years" }'
FROM_DATES = '[columns]\nyears = { from = "start", to = ["onset", "death", "visit"] }\n'


@pytest.fixture
def read(tmp_path):
    def read(table, site="", study="", outcome=None):
        settings = read_study(write_study(tmp_path, study + model("m", "cox", ["dose"]), outcome=outcome or timed()))
        return cohort_for(read_site_file(write_sites(tmp_path, table, site)["a"]), settings)

    return read


def dated(form="%Y-%m-%d"):
    """The last visit comes before a death, and after an onset. Some patients die after their onset."""
    days = np.ceil(TABLE.years * 365.25).astype(int) + 40

    def written(later, known=True):
        dates = (date(2010, 1, 20) + timedelta(int(own)) for own in later)
        return np.where(known, [own.strftime(form) for own in dates], "")

    status = TABLE.status
    return days / 365.25, TABLE.drop(columns="years").assign(
        start=written(0 * days),
        onset=written(days, status == 1),
        death=written(days + 300 * (status == 1), (status == 2) | ((status == 1) & (TABLE.smoker == 1))),
        visit=written(days + np.choose(status, [0, 100, -30])),
    )


def excluded(cohort):
    return {own.patient_id: f"{own.reason.name} {own.detail}" for own in cohort.exclusions}


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y"])
def test_a_time_ends_at_the_date_that_the_status_names(read, form):
    years, table = dated(form)
    assert read(table, FROM_DATES, IN_YEARS).outcomes.time == pytest.approx(years)


def test_a_death_after_the_last_visit_ends_a_survival_time(read):
    years, table = dated()
    table = table.assign(status=(table.status == 2) * 1, death=table.death.where(table.status == 2, ""))
    times = read(table, FROM_DATES.replace('"onset", ', ""), IN_YEARS).outcomes
    assert times.time[table.status == 1] == pytest.approx(years[table.status == 1])


def test_a_death_that_the_status_counts_as_censoring_is_no_conflict(read):
    years, table = dated()
    table = table.assign(status=table.status % 2, visit=table.visit.where(table.status < 2, table.death))
    assert read(table, FROM_DATES, IN_YEARS).outcomes.time == pytest.approx(years)


@pytest.mark.parametrize(
    ("status", "column", "value", "said"),
    [
        (1, "onset", "", "an event, but 'onset' has no date"),
        (2, "death", "", "a competing event, but 'death' has no date"),
        (0, "onset", "2010-01-25", "censored, despite '2010-01-25' of 'onset'"),
        (2, "onset", "2010-01-25", "a competing event, despite '2010-01-25' of 'onset'"),
        (1, "death", "2010-01-25", "an event, despite '2010-01-25' of 'death'"),
    ],
)
def test_a_status_that_contradicts_the_dates_excludes_one_patient_and_stops_at_three(read, status, column, value, said):
    _, table = dated()
    rows = table.index[table.status == status][:3]
    table.loc[rows[0], column] = value
    [(patient, why)] = excluded(read(table, FROM_DATES, IN_YEARS)).items()
    assert patient == table.patient_id[rows[0]] and said in why
    table.loc[rows, column] = value
    with pytest.raises(InputError, match="the dates of 3 patients disagree"):
        read(table, FROM_DATES, IN_YEARS)


def test_dates_in_an_order_that_cannot_be_told_are_refused(read):
    table = dated()[1].assign(start="02/01/2010")
    with pytest.raises(InputError, match="date_order"):
        read(table, FROM_DATES, IN_YEARS)


def test_a_status_of_1_and_2_needs_its_codes(read):
    table = TABLE.assign(status=1 + (TABLE.status == 1))
    with pytest.raises(InputError, match=r"give codes = \{ 1 = 0, 2 = 1 \}"):
        read(table)
    assert np.array_equal(read(table, "columns.status.codes = { 1 = 0, 2 = 1 }").outcomes.status, TABLE.status == 1)


def test_a_status_in_words_needs_levels_or_codes(read):
    table = TABLE.assign(status=np.array(["Alive", "ORN", "Dead"])[TABLE.status])
    with pytest.raises(InputError, match="0 is censored, 1 the event and 2 a competing event"):
        read(table)
    by_levels = read(table, study='variables.status.levels = ["alive", "ORN", "dead"]')
    by_codes = read(table, "columns.status.codes = { Alive = 0, ORN = 1, Dead = 2 }")
    assert by_levels.outcomes.status.tolist() == by_codes.outcomes.status.tolist() == TABLE.status.tolist()


@pytest.mark.parametrize("study", ["", IN_YEARS])
@pytest.mark.parametrize("factor", [12, 365.25])
def test_months_or_days_are_not_taken_for_years(read, study, factor):
    with pytest.raises(InputError, match="unit"):
        read(TABLE.assign(years=TABLE.years.clip(upper=4) * factor), study=study)


def test_years_are_not_taken_for_days_and_a_stated_unit_is_converted(read):
    table, in_days, by_then = (
        TABLE.rename(columns={"years": "t"}),
        'variables.t.unit = "days"',
        timed("t", horizon=1095),
    )
    with pytest.raises(InputError, match="unlikely in days"):
        read(table, study=in_days, outcome=by_then)
    times = read(table, 'columns.t.unit = "years"', in_days, by_then).outcomes
    assert times.time == pytest.approx(TABLE.years * 365.25)


def test_a_time_of_zero_or_less_and_an_unknown_status_exclude_the_patient(read):
    table = TABLE.astype({"status": float})
    table.loc[:2, "years"], table.loc[3:4, "status"] = [0, -0.5, np.nan], [np.nan, 9]
    reasons = [why.split()[0] for why in excluded(read(table)).values()]
    assert reasons == ["SHORT_FOLLOW_UP", "INVALID_VALUE", "MISSING_OUTCOME", "MISSING_OUTCOME", "INVALID_VALUE"]


def test_a_column_that_is_filled_in_only_at_an_event_is_refused(read):
    with pytest.raises(InputError, match="censored patients have no time"):
        read(TABLE.assign(years=TABLE.years.where(TABLE.status > 0)))
    with pytest.raises(InputError, match="censored patients have no time"):
        read(dated()[1].assign(visit=""), FROM_DATES, IN_YEARS)
    with pytest.raises(InputError, match="Write 0 for the censored"):
        read(TABLE.assign(status=TABLE.status.where(TABLE.status == 1)))


def page_rows(folder, table, kind, outcome, body):
    study = read_study(write_study(folder, body + model("m", kind, ["dose"]), outcome=outcome))
    write_check_page(read_site_file(write_sites(folder, table)["a"]), study.needs, folder / "check.html")
    return list(rows_of((folder / "check.html").read_text(encoding="utf-8")).values())


def test_the_check_page_shows_the_time_and_the_status(tmp_path):
    rows = page_rows(tmp_path, TABLE, "cox", timed(), IN_YEARS)
    assert [float(row["Time years"]) for row in rows] == pytest.approx(TABLE.years, abs=1e-3)
    assert [("censored", "event", "competing event").index(row["Event status"]) for row in rows] == list(TABLE.status)
    expected = TABLE.status.map({0: "unknown", 1: "yes", 2: "no"}).where(TABLE.years <= 3, "no")
    assert [row["Event by 3 years"] for row in rows] == list(expected) and expected.nunique() == 3


def test_the_check_page_shows_the_grade_on_its_own_scale(tmp_path):
    table = made_up_grades({"a": 40})
    table["grade"] += 1
    rows = page_rows(tmp_path, table, "ordinal", GRADED, "variables.grade.range = [1, 4]")
    assert [int(row["Grade"]) for row in rows] == list(table.grade)

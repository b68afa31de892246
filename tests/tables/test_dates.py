"""Times and ages that the site file derives from dates."""

import io
import zipfile
from datetime import date, datetime, timedelta

import pandas as pd
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook
from openpyxl.utils.datetime import CALENDAR_MAC_1904, CALENDAR_WINDOWS_1900

from fedntcp_common.io.errors import InputError
from tables.cohorts import reasons, records, values

SPAN = "columns.x = { from = 'a', to = 'b' }\n"
DAYS = "x = { unit = 'days', range = [0, 20000] }"
AGE = "x = { unit = 'years', range = [18, 110] }"
GOOD = [("2020-01-01", "2020-01-31")] * 5


def table(rows, header="a;b"):
    return "\n".join([f"patient_id;y;{header}", *(f"p{at};{at % 2};{';'.join(row)}" for at, row in enumerate(rows))])


@pytest.fixture(scope="session")
def span(load):
    return lambda rows, site="", variables=DAYS: load(table(rows), site=SPAN + site, variables=variables)


@pytest.mark.parametrize(
    "text",
    [
        *("2020-03-15", "2020/3/15", "20200315", "15032020", "15.03.2020", "15. 3. 2020", "3/15/2020", "15-03-2020"),
        *("15 March 2020", "Sunday, March 15th, 2020", "15mar2020", "15-Mar-20", "15. März 2020", "15 mrt. 2020"),
        *("15 de marzo de 2020", "2020年3月15日", "2020-03-15T23:59:59.5+01:00", "3/15/2020 1:05 PM"),
        "15MAR2020:10:00:00",
    ],
)
def test_spellings(span, text):
    assert values(span([("2020-01-01", text)])) == [31 + 29 + 14]


@given(
    st.lists(st.tuples(st.dates(date(1935, 1, 1), date(1999, 1, 1)), st.integers(0, 9000)), min_size=1, max_size=9),
    st.sampled_from([("%d.%m.%Y", "dmy"), ("%m/%d/%Y %H:%M", "mdy"), ("%y-%m-%d", "ymd"), ("%d/%m/%y", "dmy")]),
    st.booleans(),
)
def test_a_time_is_right_or_refused_and_never_guessed(span, pairs, style, is_declared):
    pairs = [(start, days) for start, days in pairs if abs((start + timedelta(days) - date(2000, 1, 1)).days) > 2]
    pairs = [(date(1990, 5, 6), 1), *pairs]
    rows = [(f"{start:{style[0]}}", f"{start + timedelta(days):{style[0]}}") for start, days in pairs]
    try:
        found = values(span(rows, f"table.date_order = '{style[1]}'" if is_declared else ""))
    except InputError as error:
        assert not is_declared and "date_order" in str(error)
    else:
        assert found == [days for _, days in pairs]


@pytest.mark.parametrize(("unit", "expected"), [("days", 1461), ("weeks", 1461 / 7), ("months", 48), ("years", 4)])
def test_the_unit_is_the_studys(span, unit, expected):
    assert values(span([("2016-01-01", "2020-01-01")], variables=f"x.unit = '{unit}'")) == pytest.approx([expected])


@pytest.mark.parametrize("variables", ["", "x.unit = 'kg'", "x.levels = ['a', 'b']"])
def test_no_unit_is_guessed(span, variables):
    with pytest.raises(InputError, match="must declare it as a time"):
        span(GOOD, variables=variables)


def test_an_eighteenth_birthday_is_within_the_range(span):
    assert values(span([("2000-03-01", "2018-03-01")], variables=AGE)) == [pytest.approx(6574 / 365.25)]


@pytest.mark.parametrize(
    ("ends", "site", "message"),
    [
        (["03/04/2020"], "", "column 'b': the order of day and month cannot be told, as in '03/04/2020' in row 2"),
        (["03/04/2020", "15.04.2020"], "", "order of day and month cannot be told"),
        (["21/04/20"], "", "order of day, month and year cannot be told"),
        (["13/04/2020", "04/14/2020"], "", "mix two orders: '13/04/2020' in row 2.*'04/14/2020' in row 3"),
        (["04/14/2020"], "table.date_order = 'dmy'", "does not fit date_order"),
        (["2020-04-03 00:00:00", "15/03/2020"], "table.date_order = 'dmy'", "swapped day and month"),
        (["43905"], "", "serial_dates"),
        (["2019-01-01"] * 3, "", "ends before it starts. In all, 3 of 3"),
        (["2020"] * 3, "", "partial_dates"),
        (["", "NA"], "", "no patient has both dates"),
    ],
)
def test_what_cannot_be_told_is_an_error(span, ends, site, message):
    with pytest.raises(InputError, match=message):
        span([("2020-01-01", end) for end in ends], site)


def test_the_order_comes_from_the_column_or_the_site_file(span):
    assert values(span([("2020-01-01", "01/02/2020"), ("2020-01-01", "13/01/2020")])) == [31, 12]
    assert values(span([("01/02/2020", "01/03/2020")], "table.date_order = 'mdy'\ncolumns.b.date_order = 'dmy'")) == [
        59
    ]


def test_a_century_is_asked_for_where_it_matters(span):
    order = "table.date_order = 'dmy'\n"
    assert values(span([("01/06/50", "01/06/18")], order, AGE)) == [pytest.approx(68)]
    for born in ("01/06/22", "01/06/14"):
        with pytest.raises(InputError, match="century of a two-digit year cannot be told"):
            span([(born, "01/06/18")], order, AGE)
    assert values(span([("01/06/22", "01/06/18")], order + "table.earliest_year = 1920", AGE)) == [pytest.approx(96)]


def test_serial_numbers(span):
    assert values(span([("43831", "43905,75")])) == [74]
    assert values(span([("2020-01-01", "43905")], "table.serial_dates = 1900")) == [74]
    assert values(span([("2020-01-01", "42443")], "table.serial_dates = 1904")) == [74]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        *((text, "MISSING_VALUE") for text in ("01-01-2995", "01-01-2999", "1900-01-01 00:00:00", "12/31/9999", "UNK")),
        *(
            (text, "MISSING_VALUE")
            for text in ("0000-00-00", "30.12.1899", "99/99/9999", "00:00:00", "-99", "13.1.1950")
        ),
        *((text, "INVALID_VALUE") for text in ("2019-02-30", "2019", "03/2019", "UNK-Mar-2019", "Mar-19", "soon")),
        *((text, "INVALID_VALUE") for text in ("2020-02-01", "2190-01-01", "0019-03-15", "<2019-03-15", "1930-01-13")),
    ],
)
def test_a_start_that_cannot_be_used_costs_its_patient(span, text, reason):
    rows = [(text, "2020-01-31"), ("2020-01-21", "2020-01-31"), *GOOD]
    assert reasons(span(rows, "table.missing = ['1950-01-13']")) == {"p0": reason}


def test_partial_dates_on_request(span):
    rows = [(start, "2019-07-20") for start in ("2019", "2019-07", "Jul 2019", "2019-UNK-UNK")]
    assert values(span(rows, "table.partial_dates = 'middle'")) == [18, 5, 5, 18]


def test_an_endpoint_from_dates(load):
    site = """[columns]
    seen = { from = 'rt', to = ['death', 'visit'] }
    when = { from = 'rt', to = 'orn' }
    x = { from = 'born', to = 'rt' }"""
    rows = [
        ("", "01-01-2996", "2020-01-01"),
        ("2019-12-01", "", "2021-01-01"),
        ("", "2019-06-01", "2020-06-01"),
        ("2020-06-01", "2021-01-01", ""),
        ("", "2019-06", "2020-06-01"),
        ("", "", "2021-01-01"),
    ]
    text = table([("1959-01-01", "2019-01-01", *row) for row in rows], "born;rt;orn;death;visit")
    outcome = {"column": "y", "follow_up": "seen", "min_follow_up_months": 12, "onset": "when"}
    cohort = load(text, site=site, variables=AGE, outcome=outcome)
    age = pytest.approx(60)
    assert records(cohort) == [("p0", False, age), ("p1", True, age), ("p3", False, age)]
    assert reasons(cohort) == {"p2": "SHORT_FOLLOW_UP", "p4": "INVALID_VALUE", "p5": "MISSING_OUTCOME"}
    with pytest.raises(InputError, match="column 'visit': it gives both the outcome and the predictor"):
        load(text, site=site.replace("to = 'rt'", "to = 'visit'"), variables=AGE, outcome=outcome)
    with pytest.raises(InputError, match="list only dates of the event"):
        load(text, [], site=site.replace("to = 'orn'", "to = ['orn', 'visit']"), outcome=outcome)
    with pytest.raises(InputError, match=r"'ongoing' of 'visit' is not a date. In all, 3 dates"):
        many = [("2019-01-01", "2019-02-01", "", visit) for visit in ["ongoing"] * 3 + ["2021-01-01"] * 30]
        load(table(many, "rt;orn;death;visit"), [], site=site.replace("born", "orn"), outcome=outcome)
    with pytest.raises(InputError, match="it is an outcome"):
        load(text, [], site=site, outcome="when")


def test_redcap_rows(load):
    text = (
        "patient_id,redcap_event_name,y,day\n1,start_arm_1,0,01/01/2020\n1,m1_arm_1,,31/01/2020\n1,m2_arm_1,,01/03/2020\n"
        "2,start_arm_1,1,02/01/2020\n2,m1_arm_1,,03/02/2020\n2,m2_arm_1,,01-01-2999\n"
        "3,start_arm_1,1,02/01/2020\n3,m1_arm_1,,03/02/2020\n3,m2_arm_1,,later\n"
    )
    site = SPAN + "columns.a = { header = 'day', event = 'start' }\ncolumns.b.header = 'day'\n"
    with pytest.raises(InputError, match=r"3 events.*latest date"):
        load(text, site=site, variables=DAYS)
    cohort = load(text, site=site + "columns.b.instance = 'highest'", variables=DAYS)
    assert (values(cohort), reasons(cohort)) == ([60, 32], {"3": "INVALID_VALUE"})


@pytest.mark.parametrize("epoch", [CALENDAR_WINDOWS_1900, CALENDAR_MAC_1904])
def test_date_cells(load, epoch):
    book = Workbook()
    book.epoch = epoch
    for row in (["patient_id", "y", "a", "b"], ["p1", 1, datetime(2020, 1, 1, 18), "15 Mar 2020"]):
        book.active.append(row)
    book.save(content := io.BytesIO())
    assert values(load(content.getvalue(), site=SPAN, variables=DAYS)) == [74]


def test_opendocument_date_cells(load):
    text = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'.format
    day = '<table:table-cell office:value-type="date" office:date-value="{}"/>'.format
    rows = [
        map(text, ("patient_id", "y", "a", "b")),
        (text("p1"), text(1), day("2020-01-01"), day("2020-03-15T08:00:00")),
    ]
    body = "".join(f"<table:table-row>{''.join(row)}</table:table-row>" for row in rows)
    spaces = (f'xmlns:{own}="urn:oasis:names:tc:opendocument:xmlns:{own}:1.0"' for own in ("office", "table", "text"))
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {' '.join(spaces)}><office:body><office:spreadsheet>"
            f'<table:table table:name="Data">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    assert values(load(content.getvalue(), site=SPAN, variables=DAYS)) == [74]


@pytest.mark.parametrize(
    ("kind", "shown_as", "number"),
    [
        ("dta", "%td", 21915),
        ("dta", "%tdDD/NN/CCYY", 21915),
        ("dta", "%tcCCYY-NN-DD_HH:MM", 21915 * 86_400_000),
        *(("sav", own, (date(2020, 1, 1) - date(1582, 10, 14)).days * 86_400) for own in ("EDATE10", "DATE9")),
    ],
)
def test_spss_and_stata_dates(load, tmp_path, kind, shown_as, number):
    frame = pd.DataFrame({"patient_id": ["p1"], "y": [1], "a": [float(number)], "b": ["2020-03-15"]})
    getattr(pyreadstat, f"write_{kind}")(frame, path := tmp_path / f"table.{kind}", variable_format={"a": shown_as})
    assert values(load(path, site=SPAN, variables=DAYS)) == [74]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("from = 'a'", "from and to go together"),
        ("form = 'a', to = 'b'", "unknown key 'form'. Did you mean 'from'"),
        ("from = 'a', to = 'b', unit = 'days'", "unit does not go with from and to"),
        ("from = 'a', to = ['b', 'A']", "one column twice"),
        ("from = 'a', to = 'x'", "must name dates"),
        ("from = 'a', to = 'c'", "no column 'c'.*entry 'x'"),
        ("from = 'c', to = 'b'", "no column 'c'.*entry 'x'"),
    ],
)
def test_mistakes_in_the_site_file(load, entry, message):
    with pytest.raises(InputError, match=message):
        load(table(GOOD), site=f"columns.x = {{ {entry} }}", variables=DAYS)

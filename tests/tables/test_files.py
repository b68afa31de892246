"""Tables as people save them give the same cohort as a clean one, or a message that names the cause."""

import csv
import io
import zipfile
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedntcp_client.intake.tables import table_limits
from fedntcp_common.io.errors import InputError
from tables.cohorts import reasons, records

CLEAN = "patient_id,y,x\n007,1,61.5\n010,0,48\n7,0,70.25\n"
RECORDS = [("007", True, 61.5), ("010", False, 48), ("7", False, 70.25)]
GERMAN = "patient_id;y;Größe\n007;1;61,5\n010;0;48\n7;0;70,25\n"

SAVED = {
    "clean": CLEAN,
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'patient_id,y,x\n007,1,"61,5"\n010,0,48\n7,0,"70,25"\n',
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "Excel's UTF-8": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Excel's Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Toxicity; all sites, 2024\nSorted by,Patient ID\n\n" + CLEAN,
    "header in words": CLEAN.replace("patient_id,y,x", " Patient ID , Y ,X"),
    "stray spaces": CLEAN.replace(",", " ,\N{NO-BREAK SPACE}"),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": "patient_id,y,x\n007,1,61.5,\n010,0,48,\n7,0,70.25,\n",
    "empty ends left out": "patient_id,y,x,remark\n007,1,61.5\n010,0,48,seen\n7,0,70.25\n",
    "units row": CLEAN.replace("x\n", "x\n,-,years\n"),
    "footnotes": CLEAN + "\n* seen at 6, 9 or 12 months\nConfidential\n,,estimated\n",
    "totals": CLEAN + "Total,1,179.75\nMean (n = 3),0,59.9\n",
    "header repeated": CLEAN.replace("010", "patient_id,y,x\n010"),
    "two exports joined": CLEAN.replace("010", "\ufeffPatient ID,Y,X\n010"),
    "R's row names": '"","patient_id","y","x"\n"1","007",1,61.5\n"2","010",0,48\n"3","7",0,70.25\n',
    "line break in a remark": 'patient_id,remark,y,x\n007,"a,\nb",1,61.5\n010,,0,48\n7,,0,70.25\n',
    "unused column twice": "patient_id,y,x,z,z\n007,1,61.5,,\n010,0,48,,\n7,0,70.25,,\n",
}


@pytest.mark.parametrize("table", SAVED.values(), ids=SAVED)
def test_same_cohort_however_it_was_saved(load, table):
    cohort = load(table)
    assert (records(cohort), cohort.exclusions) == (RECORDS, ())


# A remark with a whole row's separators on each line is refused, as rows between two stray quotation marks.
REMARKS = st.text("a1 ,;\t\"'\né").filter(lambda text: "\n" not in text or max(map(text.count, ",;\t")) < 3)


@given(
    rows=st.dictionaries(
        st.from_regex(r"[A-Z]{0,2}[0-9]{1,4}", fullmatch=True),
        st.tuples(st.booleans(), st.integers(-(10**6), 10**6).map(lambda n: n / 100), REMARKS),
        min_size=1,
    ),
    separator=st.sampled_from(",;\t|"),
    mark=st.sampled_from(".,"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_what_the_csv_module_writes_comes_back_sorted_by_id(load, rows, separator, mark, encoding):
    text = io.StringIO()
    body = [[remark, patient, int(y), str(x).replace(".", mark)] for patient, (y, x, remark) in rows.items()]
    csv.writer(text, delimiter=separator).writerows([["remark", "patient_id", "y", "x"], *body])
    cohort = load(text.getvalue().encode(encoding), variables="x.range = [-1e4, 1e4]")
    assert records(cohort) == sorted((p, y, x) for p, (y, x, _) in rows.items())


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_usual_encodings_need_no_setting(load, encoding):
    assert records(load(GERMAN.encode(encoding), site="columns.x = 'Größe'")) == RECORDS


@pytest.mark.parametrize("code", ["≥2", "µm", "–", "°", "Ø", "cm³", "½"])
def test_utf8_with_one_odd_character_is_not_taken_for_windows_text(load, code):
    table = f"patient_id;x;y\np0;{code};1\n"
    assert records(load(table, site=f"columns.x.codes = {{ '{code}' = 2 }}")) == [("p0", True, 2)]


def test_another_encoding_can_be_named(load):
    table = GERMAN.replace("Größe", "Возраст").encode("cp1251")
    assert records(load(table, site="table.encoding = 'cp1251'\ncolumns.x = 'Возраст'")) == RECORDS


def test_rows_that_hold_no_patient_are_noted(load):
    (note,) = load(CLEAN + "Total,1,179.75\n").notes
    assert "row 5" in note and "Total" in note


def test_initials_are_not_a_summary(load):
    assert load("patient_id,y,x\nAB,1,2\nSD,0,3\nCD,0,4\nMean,0,3\nSeen in May\n").patient_ids == ("AB", "CD", "SD")


def test_an_odd_id_is_still_a_patient(load):
    cohort = load("patient_id,y,x\np1,yes,no\np2,no,yes\np3,no,no\nJane Roe,yes,yes\np4,,\n")
    assert cohort.patient_ids == ("Jane Roe", "p1", "p2", "p3")
    assert reasons(cohort) == {"p4": "MISSING_OUTCOME"}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("8,0,61,5", "4 cells where the header has 3"),
        ("8,1", "2 cells where the header has 3"),
        (",1,50", "no patient ID"),
    ],
)
def test_a_broken_row_costs_one_patient(load, row, cause):
    cohort = load(f"{CLEAN}\n{row}\n")
    (exclusion,) = cohort.exclusions
    assert records(cohort) == RECORDS
    assert "clinical.csv, row 6" in exclusion.detail and cause in exclusion.detail


def test_a_shift_into_an_empty_last_column_is_seen(load):
    cohort = load("patient_id,y,x,remark\np1,1,61,5,\np2,0,48,\np3,0,50,\n")
    assert reasons(cohort) == {"p1": "INVALID_VALUE"}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("", "the file is empty"),
        ("patient_id,y,x\n", "no patients below the header"),
        ("patient_id,y,x\np1,0,2\n,1,2\np2,0,3\n,0,3\np3,1,4\n,1,4\n", "3 of 6 rows, from row 3, have nothing"),
        (CLEAN.replace("patient_id", "patient_nr"), r"no column 'patient_id'.*Did you mean 'patient_nr'.*\[columns\]"),
        (CLEAN + "\npatient_id,x,y\n8,0,1\n", "row 6: a second header"),
        (CLEAN + "010,1,50\n", "duplicate patient ID '010' in rows 3 and 5"),
        ("patient_id,y,x\nab1,1,2\nAB1 ,0,3\n", "duplicate patient ID 'AB1' in rows 2 and 3"),
        (CLEAN + "1.23457E+11,1,50\n", "row 5: a spreadsheet has rounded the ID"),
        ("patient_id,y,x,X\np1,1,2,3\n", "columns 3 and 4 are both called 'x'"),
        ("patient_id,y,x\n1,p1,1,61\n2,p2,0,48\n", "2 of 2 rows are out of line. Row 2 has 4 cells"),
        (CLEAN.replace("010", '"010'), "row 3: a quotation mark is out of place"),
        ('"' + "x" * 200_000, "stray quotation mark"),
        (b"patient_id,y,x\n\x81\x8d\x90,1,2\n", "set table.encoding"),
        (b"\xd0\xcf\x11\xe0" + bytes(600), "with no password"),
        (
            'patient_id,y,x,remark\np1,1,2,"\np2,0,3,"\np3,0,4,\n',
            "row 2: a quotation mark makes one cell of the 2 lines",
        ),
        (b"PK\x03\x04" + bytes(600), "not a readable workbook"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_faulty_table_is_refused(load, table, message):
    with pytest.raises(InputError, match=f"clinical.csv.*{message}"):
        load(table)


def test_a_missing_file_is_named(load, tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: cannot be read"):
        load(tmp_path / "absent.csv")


def workbook(sheets, formats=None):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cell, number_format in (formats or {}).items():
            sheet[cell].number_format = number_format
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


SHEET = [["patient_id", "y", "x"], ["007", True, 61.5], [10, 0.0, "48"], [7, 0, "70,25"]]


def test_a_workbook_is_read_as_it_is_shown_but_unrounded(load):
    table = workbook({"Read me": [["Notes"]], "Data": SHEET}, {"A3": "000", "C2": "0"})
    assert records(load(table)) == RECORDS


def test_an_opendocument_sheet(load):
    def cell(value):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    table = [["Title"], ["patient_id", "y", "x"], ["007", 1, 61.5], ["010", 0, 48], [7, 0, "70,25"], ["p4", 0, "-"]]
    rows = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in table)
    spaces = (f'xmlns:{own}="urn:oasis:names:tc:opendocument:xmlns:{own}:1.0"' for own in ("office", "table", "text"))
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {' '.join(spaces)}><office:body><office:spreadsheet>"
            f'<table:table table:name="Data">{rows}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    cohort = load(content.getvalue())
    assert records(cohort) == RECORDS
    assert "sheet 'Data', row 6" in cohort.exclusions[0].detail


def test_an_old_excel_workbook(load):
    """The file holds CLEAN, from B3 on."""
    assert records(load(Path(__file__).with_name("clean.xls"))) == RECORDS


def test_a_percent_format_is_a_percentage(load):
    table = workbook(
        {"Data": [["patient_id", "y", "x"], ["p1", 1, 0.45123], ["p2", 0, 0.07]]}, {"C2": "0%", "C3": "0%"}
    )
    assert records(load(table, variables="x.unit = '%'")) == [("p1", True, 45.123), ("p2", False, 7)]


def test_a_stored_number_is_never_thousands_but_text_may_be(load):
    rows = [["patient_id", "y", "x"], ["p1", 1, 1.234], ["p2", 0, "2.345"], ["p3", 0, "1.052,5"]]
    assert [x for *_, x in records(load(workbook({"Data": rows})))] == [1.234, 2345, 1052.5]


def test_a_sheet_that_understates_its_size_is_read_whole(load):
    content = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(workbook({"Data": SHEET}))) as old, zipfile.ZipFile(content, "w") as new:
        assert b'"A1:C4"' in old.read("xl/worksheets/sheet1.xml")
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'"A1:C4"', b'"A1:C2"'))
    assert len(load(content.getvalue()).patient_ids) == 3


def test_a_sheet_is_chosen_by_name_and_never_guessed(load):
    table = workbook({"Draft": SHEET[:2], "Final": SHEET})
    assert len(load(table, site="table.sheet = 'final'").patient_ids) == 3
    with pytest.raises(InputError, match="'Draft', 'Final' all list patients"):
        load(table)
    with pytest.raises(InputError, match="Did you mean 'Final'"):
        load(table, site="table.sheet = 'Finale'")
    with pytest.raises(InputError, match="not a workbook"):
        load(CLEAN, site="table.sheet = 'Final'")


@pytest.mark.parametrize("table", [CLEAN + "\n" * 7000, workbook({"Data": SHEET * 200})], ids=["text", "workbook"])
@pytest.mark.parametrize(("limit", "value"), [("MAX_BYTES", 7000), ("MAX_CELLS", 500)])
def test_a_table_past_a_limit_is_refused(load, monkeypatch, table, limit, value):
    monkeypatch.setattr(table_limits, limit, value)
    with pytest.raises(InputError, match="than the limit"):
        load(table)

"""The main part's tables as a Word file, to paste into a paper."""

import io
from collections.abc import Sequence

import docx
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.shared import Mm, Pt

from fedntcp_server.report.blocks import Noted, Table
from fedntcp_server.report.wording import printable, text_of

_TEXT_WIDTH_MM = 180


def word_file(title: str, notice: str, tables: Sequence[Table]) -> bytes:
    document = docx.Document()
    document.core_properties.author = document.core_properties.comments = ""
    page, font = document.sections[0], document.styles["Normal"].font
    page.page_width, page.page_height, page.left_margin, page.right_margin = Mm(210), Mm(297), Mm(15), Mm(15)
    font.name, font.size = "Arial", Pt(8.5)
    document.add_heading(printable(title))
    document.add_paragraph(notice)
    for table in tables:
        caption = document.add_paragraph()
        caption.paragraph_format.keep_with_next, caption.paragraph_format.space_before = True, Pt(14)
        caption.add_run(f"{table.label}. ").bold = True
        caption.add_run(printable(table.caption))
        marks = table.footnotes()
        grid = document.add_table(0, len(table.header), "Table Grid")
        for column, width_mm in zip(grid.columns, _widths_mm(table), strict=True):
            column.width = Mm(width_mm)
        for row in (table.header, *table.rows):
            cells = grid.add_row().cells
            if len(row) == 1:
                cells[0].merge(cells[-1])
            for index, (cell, own) in enumerate(zip(cells, row, strict=False)):
                paragraph = cell.paragraphs[0]
                run = paragraph.add_run(printable(text_of(own)))
                if row is table.header or len(row) == 1:
                    run.bold = True
                if isinstance(own, Noted):
                    paragraph.add_run(marks[own.note]).font.superscript = True
                if index not in table.text_columns:
                    paragraph.alignment = WD_ALIGN_PARAGRAPH.RIGHT
        notes = document.add_paragraph(printable(table.note))
        for note, mark in marks.items():
            notes.add_run(f" {mark}").font.superscript = True
            notes.add_run(f" {printable(note)}")
    document.save(file := io.BytesIO())
    return file.getvalue()


def _widths_mm(table: Table) -> list[float]:
    """In proportion to each column's longest line, or the longest word of its title."""
    lengths = [max(map(len, title.split(" "))) + 1 for title in table.header]
    for row in (row for row in table.rows if len(row) > 1):
        lengths = [max(own, *map(len, text_of(cell).split("\n"))) for own, cell in zip(lengths, row, strict=True)]
    shares = [3 + min(length, 34) for length in lengths]
    return [_TEXT_WIDTH_MM * share / sum(shares) for share in shares]

"""Workbooks in each format: what they show is read, and a small file never becomes a large one."""

import datetime
import io
import tracemalloc
import zipfile

import openpyxl
import pytest
import xlwt

from pathdist.errors import RefusedError
from pathdist_storage.tables.table import read_table

RECORDS = [["image", "patient"], ["a.jpg", "P1"], ["b.jpg", "P2"]]
MOST_BYTES = 50 * 2**20


def read(folder, data):
    """Return the rows by number, and fail if reading or refusing them took much memory."""
    (folder / "table").write_bytes(data)
    tracemalloc.start()
    try:
        table = read_table(folder / "table", required=["image"], known=["patient"])
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < MOST_BYTES
    return {row.number: list(row.cells.values()) for row in table.rows}


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def xlsx(cells=(), edit=lambda xml: xml):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for record in RECORDS:
        book.active.append(record)
    for (row, column), value in dict(cells).items():
        book.active.cell(row, column, value)
    book.save(buffer)
    with zipfile.ZipFile(buffer) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    sheet = "xl/worksheets/sheet1.xml"
    return zipped(members | {sheet: edit(members[sheet])})


def after_the_cells(xml):
    return xlsx(edit=lambda sheet: sheet.replace("</sheetData>", f"</sheetData>{xml}"))


def merged(*areas):
    return after_the_cells(f"<mergeCells>{''.join(f'<mergeCell ref={a!r}/>' for a in areas)}</mergeCells>")


def xls(edit):
    book, buffer = xlwt.Workbook(), io.BytesIO()
    sheet, hidden = book.add_sheet("cases", cell_overwrite_ok=True), book.add_sheet("old")
    hidden.visibility = 1
    for row, record in enumerate(RECORDS):
        for column, value in enumerate(record):
            sheet.write(row, column, value)
            hidden.write(row, column, value)
    edit(sheet)
    book.save(buffer)
    return buffer.getvalue()


def ods_cell(text="", attributes=""):
    return f"<table:table-cell {attributes}>{text and f'<text:p>{text}</text:p>'}</table:table-cell>"


def ods_row(*cells, repeated=1):
    return f'<table:table-row table:number-rows-repeated="{repeated}">{"".join(cells)}</table:table-row>'


def ods(*more_rows):
    spaces = ("office", "style", "table", "text")
    names = " ".join(f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in spaces)
    rows = "".join(ods_row(*map(ods_cell, record)) for record in RECORDS)
    content = f"""<office:document-content {names}>
        <office:automatic-styles>
          <style:style style:name="unseen"><style:table-properties table:display="false"/></style:style>
        </office:automatic-styles>
        <office:body><office:spreadsheet>
          <table:table table:name="old" table:style-name="unseen">{rows}</table:table>
          <table:table table:name="cases">{rows}{"".join(more_rows)}</table:table>
        </office:spreadsheet></office:body></office:document-content>"""
    return zipped({"mimetype": "application/vnd.oasis.opendocument.spreadsheet", "content.xml": content})


SHEET_WIDE = 'table:number-columns-repeated="16384"'
HARMLESS = {
    "a space in the last cell": lambda: xlsx({(1048576, 16384): " "}),
    "a merge of all the rest": lambda: merged("C1:XFD1048576", "A4:B1048576"),
    "a link over the sheet": lambda: after_the_cells(
        '<hyperlinks><hyperlink ref="A1:XFD1048576" location="A1"/></hyperlinks>'
    ),
    "xls, a space in the last cell": lambda: xls(lambda sheet: sheet.write(65535, 255, " ")),
    "xls, a merge of all the rest": lambda: xls(lambda sheet: sheet.merged_ranges.append((3, 65535, 0, 255))),
    "ods, spaces in all the rest": lambda: ods(ods_row(ods_cell("<text:s/>", SHEET_WIDE), repeated=1048573)),
    "ods, a merge of all the rest": lambda: ods(
        ods_row(ods_cell("", 'table:number-rows-spanned="1048573" table:number-columns-spanned="16384"'))
    ),
}
EXCESSIVE = {
    "a zip bomb": lambda: after_the_cells(" " * 20 * 2**20),
    "a diagonal": lambda: xlsx({(n, n): 1 for n in range(4, 3000)}),
    "ods, a word in every cell": lambda: ods(ods_row(ods_cell("x", SHEET_WIDE), repeated=1048573)),
    "ods, a billion spaces": lambda: ods(ods_row(ods_cell('x<text:s text:c="1000000000"/>'))),
}


@pytest.mark.parametrize("kind", HARMLESS)
def test_what_lies_far_from_the_table_costs_nothing(tmp_path, kind):
    assert read(tmp_path, HARMLESS[kind]()) == {2: RECORDS[1], 3: RECORDS[2]}


@pytest.mark.parametrize("kind", EXCESSIVE)
def test_a_small_file_that_unpacks_to_a_large_one_is_refused(tmp_path, kind):
    with pytest.raises(RefusedError, match="table: it unpacks to over 16 MB"):
        read(tmp_path, EXCESSIVE[kind]())


def test_a_word_in_the_last_cell_is_one_more_row_and_column(tmp_path):
    rows = read(tmp_path, xlsx({(1048576, 16384): "x"}))
    assert rows == {2: ["a.jpg", "P1", ""], 3: ["b.jpg", "P2", ""], 1048576: ["", "", "x"]}
    assert read_table(tmp_path / "table", required=["image"]).columns[-1] == "column 16384"


def test_a_merge_fills_the_rows_that_have_cells_of_their_own(tmp_path):
    assert read(tmp_path, merged("B2:XFD1048576")) == {2: ["a.jpg", "P1"], 3: ["b.jpg", "P1"]}
    assert read(tmp_path, merged("A1:XFD1048576")) == {}


def test_xls_cells_read_as_shown(tmp_path):
    def edit(sheet):
        sheet.write_merge(1, 2, 1, 1, 42, xlwt.easyxf(num_format_str="00000"))
        sheet.write(3, 0, True)
        sheet.write(3, 1, datetime.date(2024, 2, 1), xlwt.easyxf(num_format_str="dd/mm/yy"))

    rows = read(tmp_path, xls(edit))
    assert rows == {2: ["a.jpg", "00042"], 3: ["b.jpg", "00042"], 4: ["TRUE", "2024-02-01"]}


def test_ods_cells_read_as_shown(tmp_path):
    number = 'office:value-type="float" office:value='
    data = ods(
        ods_row(ods_cell(), repeated=2),
        ods_row(ods_cell("c.jpg"), ods_cell("00042", f'{number}"42" table:number-rows-spanned="2"')),
        ods_row(
            ods_cell('d<text:s text:c="2"/><text:span>角</text:span>.jpg'), "<table:covered-table-cell/>"
        ),
        ods_row(ods_cell("0,12", f'{number}"0.123" table:number-columns-repeated="2"')),
    )
    rows = read(tmp_path, data)
    assert [rows[n] for n in (6, 7, 8)] == [["c.jpg", "00042"], ["d  角.jpg", "00042"], ["0.123", "0.123"]]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: xls(lambda sheet: sheet.row(1).set_cell_error(1, "#N/A!")), "row 2: patient is #N/A"),
        (lambda: ods(ods_row(ods_cell("c"), ods_cell("#N/A", 'table:formula="NA()"'))), "patient is #N/A"),
        (lambda: xlsx({(2, 2): "=A2"}), "row 2: patient is a formula that was never calculated"),
    ],
)
def test_a_formula_without_a_result_is_not_an_empty_cell(tmp_path, make, message):
    with pytest.raises(RefusedError, match=message):
        read(tmp_path, make())


def test_a_formula_whose_result_is_empty_text_is_an_empty_cell(tmp_path):
    data = xlsx({(2, 2): '=""'}, lambda xml: xml.replace('<c r="B2"', '<c r="B2" t="str"'))
    assert read(tmp_path, data)[2] == ["a.jpg", ""]

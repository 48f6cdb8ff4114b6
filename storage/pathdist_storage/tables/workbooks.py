"""A workbook's visible sheets, from ``.xlsx``, ``.xls`` or ``.ods``."""

import io
import zipfile
from collections.abc import Iterator
from typing import Any

from pathdist_storage.readers.quiet import ignoring_warnings
from pathdist_storage.tables import opendocument
from pathdist_storage.tables.sheets import UNCALCULATED, Allowance, Area, Sheet, SheetBuilder, shown

_ZIP_START, _XLS_START = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def is_workbook(data: bytes) -> bool:
    """Tell by content: hospital systems also export plain text under the name ``.xls``."""
    return data.startswith((_ZIP_START, _XLS_START))


def read_sheets(data: bytes, most_bytes: int) -> dict[str, Sheet]:
    """Raise `TooLargeError` for a workbook that unpacks to over ``most_bytes``, or out of all proportion."""
    allowance = Allowance(len(data), most_bytes)
    if data.startswith(_XLS_START):
        return dict(_xls(data, allowance))
    with zipfile.ZipFile(io.BytesIO(data)) as archive, ignoring_warnings():
        allowance.check(sum(member.file_size for member in archive.infolist()))
        if opendocument.CONTENT in archive.namelist():
            return dict(opendocument.read_sheets(archive, allowance))
        return dict(_xlsx(data, allowance))


def _xlsx(data: bytes, allowance: Allowance) -> Iterator[tuple[str, Sheet]]:
    """Use openpyxl's parser alone, as its worksheets make an object for every cell of a merge or a link."""
    import openpyxl
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

    class Parser(WorkSheetParser):
        def parse_cell(self, element: Any) -> dict[str, Any]:
            cell: dict[str, Any] = super().parse_cell(element)
            # A program that writes a formula stores no result. Empty text is a result, of type "str".
            if cell["value"] is None and cell["data_type"] != "str" and element.find(FORMULA_TAG) is not None:
                cell["value"] = UNCALCULATED
            return cell

    book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, keep_links=False)
    dates = {"epoch": book.epoch, "date_formats": book._date_formats}
    for sheet in book.worksheets:
        if sheet.sheet_state == "visible":
            builder = SheetBuilder(allowance)
            with sheet._get_source() as source:
                parser = Parser(source, sheet._shared_strings, data_only=True, **dates)
                for _, cells in parser.parse():
                    for cell in (ReadOnlyCell(sheet, **cell) for cell in cells if cell["value"] is not None):
                        builder.put(cell.row, cell.column, shown(cell.value, cell.number_format))
            merged = parser.merged_cells.mergeCell if parser.merged_cells else ()
            yield sheet.title, builder.build(Area(a.min_row, a.min_col, a.max_row, a.max_col) for a in merged)


def _xls(data: bytes, allowance: Allowance) -> Iterator[tuple[str, Sheet]]:
    import xlrd

    def text(cell: Any) -> str:
        match cell.ctype:
            case xlrd.XL_CELL_ERROR:
                return str(xlrd.error_text_from_code[cell.value])
            case xlrd.XL_CELL_BOOLEAN:
                return shown(bool(cell.value))
            case xlrd.XL_CELL_DATE:
                moment = xlrd.xldate_as_datetime(cell.value, book.datemode)
                return shown(moment.time() if 0 <= cell.value < 1 else moment)
        return shown(cell.value, book.format_map[book.xf_list[cell.xf_index].format_key].format_str or "")

    book = xlrd.open_workbook(
        file_contents=data, formatting_info=True, ragged_rows=True, on_demand=True, logfile=io.StringIO()
    )
    for name in book.sheet_names():
        sheet = book.sheet_by_name(name)
        book.unload_sheet(name)
        allowance.spend(sheet.nrows + sum(map(sheet.row_len, range(sheet.nrows))))
        if not sheet.visibility:
            builder = SheetBuilder(allowance)
            for row in range(sheet.nrows):
                for column, value in enumerate(sheet.row_values(row)):
                    if value != "":
                        builder.put(row + 1, column + 1, text(sheet.cell(row, column)))
            merged = (
                Area(top + 1, left + 1, bottom, right) for top, bottom, left, right in sheet.merged_cells
            )
            yield name, builder.build(merged)

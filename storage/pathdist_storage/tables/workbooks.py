"""A workbook's visible sheets as rows of text, spelt as the spreadsheet shows them."""

import datetime
import io
import re
from collections.abc import Iterable

from pathdist_storage.readers.quiet import ignoring_warnings

Sheet = list[list[str]]

_XLSX_START, _XLS_START = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_EXACT_IN_EXCEL = 1e15
_PADDED = re.compile(r"0{2,}")


def is_workbook(data: bytes) -> bool:
    """Tell by content: hospital systems also export plain text under the name ``.xls``."""
    return data.startswith((_XLSX_START, _XLS_START))


def read_sheets(data: bytes) -> dict[str, Sheet]:
    return _xls(data) if data.startswith(_XLS_START) else _xlsx(data)


def _xlsx(data: bytes) -> dict[str, Sheet]:
    """Read with openpyxl, which keeps an id's ``0000`` format and tells ``#N/A`` from an empty cell."""
    import openpyxl

    with ignoring_warnings():
        workbook = openpyxl.load_workbook(io.BytesIO(data), data_only=True, keep_links=False)
    sheets = {}
    for sheet in workbook.worksheets:
        if sheet.sheet_state == "visible":
            # Walking the sheet's rectangle would make every cell up to a stray format in row 1,048,576.
            filled = {at: cell for at, cell in sheet._cells.items() if cell.value is not None}
            rows, columns = (max((at[axis] for at in filled), default=0) for axis in (0, 1))
            records = [[""] * columns for _ in range(rows)]
            for (row, column), cell in filled.items():
                records[row - 1][column - 1] = _shown(cell.value, cell.number_format)
            merged = ((area.min_row - 1, area.max_row - 1, area.min_col - 1) for area in sheet.merged_cells)
            sheets[sheet.title] = _unmerged(records, merged)
    return sheets


def _xls(data: bytes) -> dict[str, Sheet]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
    sheets = {}
    for about in workbook.sheets_metadata:
        if about.visible == SheetVisibleEnum.Visible and about.typ == SheetTypeEnum.WorkSheet:
            sheet = workbook.get_sheet_by_name(about.name)
            records = [[_shown(value) for value in row] for row in sheet.to_python(skip_empty_area=False)]
            merged = ((top, bottom, left) for (top, left), (bottom, _) in sheet.merged_cell_ranges or ())
            sheets[about.name] = _unmerged(records, merged)
    return sheets


def _unmerged(records: Sheet, merged: Iterable[tuple[int, int, int]]) -> Sheet:
    """A patient or a report is often one cell merged down the rows of its images."""
    for top, bottom, column in merged:
        for record in records[top + 1 : bottom + 1]:
            record[column : column + 1] = records[top][column : column + 1]
    return records


def _shown(value: object, number_format: str = "") -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        if abs(value) >= _EXACT_IN_EXCEL:  # its last digits are lost, and an id must not look whole
            return f"{value:.14E}"
        return f"{value:.15g}".zfill(len(number_format) if _PADDED.fullmatch(number_format) else 0)
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return str(value).replace("_x000D_", "").replace("\r\n", "\n")

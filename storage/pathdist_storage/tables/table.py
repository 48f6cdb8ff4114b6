"""Tables as people save them (CSV, TSV, Excel, OpenDocument), and CSV that spreadsheets open safely."""

import csv
import functools
import io
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from os import PathLike
from pathlib import Path

from pathdist.errors import RefusedError
from pathdist_storage.tables import delimited, workbooks
from pathdist_storage.tables.sheets import UNCALCULATED, Sheet, TooLargeError

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".xlsx", ".xlsm", ".xls", ".ods")
MAX_BYTES = 512 * 2**20
MAX_CELLS = 50_000_000
MAX_PROBLEMS_SHOWN = 100
HEADER_WITHIN_ROWS = 50

_START_BYTES = 2**18
_PATHS = ("image", "mask")
_IDS = ("patient", "accession", "part")
_EDGES = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\u200b\u200e\u200f\ufeff\x00"
_UNSEEN = {ord(each): " " if each.isspace() else None for each in _EDGES + "\xad\u2060" if not each.isascii()}
_SPREADSHEET_ERRORS = (
    "#N/A",
    "#REF!",
    "#VALUE!",
    "#NAME?",
    "#DIV/0!",
    "#NUM!",
    "#NULL!",
    "#SPILL!",
    "#CALC!",
)
_NO_VALUE = {error: f"is {error}, a formula that failed; fill it in" for error in _SPREADSHEET_ERRORS} | {
    UNCALCULATED: "is a formula that was never calculated; open the file in a spreadsheet and save it"
}
_FENCE = re.compile(r"(```|~~~)\w*")
_RULE = re.compile(r":?-{3,}:?|={3,}")
_TOTAL = re.compile(
    r"(?i)((grand )?totals?( rows| images| patients| cases)?|[合总總共][计計])\W*(\d+\D{0,12})?"
)
_AMOUNT = re.compile(r"(?i)(n ?= ?)?[-+]?\d[\d.,' ]*(%| [^\W\d]+|[例张个条人])?")

_PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_GROUPED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}(?P<group>[., '’])\d{3}((?P=group)\d{3})*([.,]\d+)?")
_DECIMALS_OR_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
# Apostrophes already there are guarded too, so that reading takes off exactly what writing put on.
_FORMULA = re.compile(r"""'*\s*[-=+@＝＋－＠]""")
_TEXT_FORMULA = re.compile(r'="([^"]*)"')


@dataclass(frozen=True, slots=True)
class Row:
    """The cells of one row by column name, and its number as a spreadsheet shows it."""

    number: int
    cells: dict[str, str]

    def __getitem__(self, column: str) -> str:
        """Return the cell's text, which is empty if the table has no such column."""
        return self.cells.get(column, "")


@dataclass
class Table:
    """Rows of text, and the problems found in them so far. Call `check` after the last row."""

    path: Path
    columns: tuple[str, ...]
    rows: list[Row]
    delimiter: str = ""
    problems: list[tuple[int, str]] = field(default_factory=list)
    _decimal_marks: dict[str, set[str]] = field(default_factory=dict, repr=False)

    def problem(self, row: Row | int, cause: str) -> None:
        """Note what is wrong with a row."""
        self.problems.append((row if isinstance(row, int) else row.number, cause))

    def check(self) -> None:
        """Raise one `RefusedError` that gives the file, row and cause of every problem noted."""
        problems = sorted(dict.fromkeys(self.problems), key=lambda problem: problem[0])
        lines = [f"{self.path}, row {row}: {cause}" for row, cause in problems[:MAX_PROBLEMS_SHOWN]]
        if len(problems) > MAX_PROBLEMS_SHOWN:
            lines.append(f"{self.path}: and {len(problems) - MAX_PROBLEMS_SHOWN} more problems")
        if lines:
            raise RefusedError("\n".join(lines))

    def number(self, row: Row, column: str, *, needed: bool = False, positive: bool = False) -> float | None:
        """Read a cell as a finite number. None means that it is empty, or that a problem was noted."""
        if not row[column]:
            if needed:
                self.problem(row, f"{column} is empty; it needs a number")
            return None
        text = unicodedata.normalize("NFKC", row[column]).replace("−", "-")
        if unclear := _DECIMALS_OR_THOUSANDS.fullmatch(text):
            if not self._is_decimal_mark(unclear[1], column):
                whole, decimal = text.replace(unclear[1], ""), text.replace(",", ".") + "0"
                self.problem(row, f"{column} {text!r} can be read two ways; write {whole} or {decimal}")
                return None
        elif grouped := _GROUPED_NUMBER.fullmatch(text):
            text = text.replace(grouped["group"], "")
        text = text.replace(",", ".")
        if not _PLAIN_NUMBER.fullmatch(text) or not math.isfinite(value := float(text)):
            self.problem(row, f"{column} must be a number, got {row[column]!r}")
            return None
        if positive and value <= 0:
            self.problem(row, f"{column} must be above 0, got {row[column]!r}")
            return None
        return value

    def _is_decimal_mark(self, mark: str, column: str) -> bool:
        """Settle ``1,234`` or ``1.234`` by the column's other numbers, or else by the delimiter."""
        if column not in self._decimal_marks:
            clear = (row[column] for row in self.rows if not _DECIMALS_OR_THOUSANDS.fullmatch(row[column]))
            self._decimal_marks[column] = {found[1] for c in clear if (found := re.search(r"([.,])\d+$", c))}
        return (self._decimal_marks[column] or ({"."} if self.delimiter != ";" else set())) == {mark}


def read_table(
    path: str | PathLike[str],
    *,
    required: Sequence[str],
    known: Sequence[str] = (),
    rename: Mapping[str, str] | None = None,
) -> Table:
    """Read a table of at most `MAX_BYTES`, every cell as text without the space around it.

    The header is the first row that names every ``required`` column. Those and the ``known`` ones match
    whatever their case and spacing, and take the spelling given here; other columns keep their own.
    ``rename`` maps a name in the file to ours: ``{"病理号": "patient"}``. One mapping may serve all
    of a run's tables, so an entry that a table has no use for is ignored. Rows that hold no data
    are dropped: empty ones, a closing total, and the fences and rules of Markdown.
    """
    path = Path(path)
    names = {_key(name): name for name in (*required, *known)}
    renamed = {_key(theirs): names.get(_key(ours), ours) for theirs, ours in (rename or {}).items()}
    names |= renamed
    data = _read_bytes(path, lambda start: _check_cells(path, start, names, required))
    is_workbook = workbooks.is_workbook(data)
    if is_workbook:
        sheets = _sheets(path, data)
        tops = {name: list(islice(sheet.rows.values(), HEADER_WITHIN_ROWS)) for name, sheet in sheets.items()}
    else:
        text = _text(path, data)
        tops = delimited.first_rows(text, HEADER_WITHIN_ROWS)
    headers = _headers(path, tops, names, required)
    if is_workbook and len(headers) > 1:
        raise RefusedError(f"{path}: the sheets {_listed(headers)} all have the columns; save one by itself")
    choice, header = _widest(tops, headers)
    present = set(map(_key, header))
    replaced = {ours for theirs, ours in renamed.items() if theirs in present}
    names = {key: name for key, name in names.items() if key in renamed or name not in replaced}
    found = {names[key] for key in present & names.keys()}
    if absent := [t for t in rename or {} if renamed[_key(t)] in set(known) - found]:
        raise RefusedError(f"{path}: no column {_listed(absent)} to rename; it has {_listed(header)}")
    table = Table(path, (), [], "" if is_workbook else choice)
    if is_workbook:
        sheet = sheets[choice]
    else:
        records, misquoted = delimited.read_rows(text, choice)
        sheet = Sheet(dict(enumerate(records, 1)), range(1, len(header) + 1))
        for number in misquoted:
            table.problem(number, 'a quoted cell does not end at its closing "; write "" for one inside it')
    _fill(table, sheet, headers[choice], names)
    table.check()
    return table


def csv_bytes(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> bytes:
    """Return UTF-8 CSV with a BOM. Cells are text or numbers; None and NaN are empty.

    Text that a spreadsheet would run as a formula gets a leading apostrophe, which `read_table` removes.
    """
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    guarded = functools.cache(_guarded)  # ids and terms repeat on many rows
    writer.writerows(
        [guarded(value) if isinstance(value, str) else value if value == value else None for value in row]
        for row in chain([columns], rows)
    )
    return buffer.getvalue().encode("utf-8-sig", "backslashreplace")


def _guarded(text: str) -> str:
    if _FORMULA.match(text) and not (text[0] == "-" and text.isascii() and _PLAIN_NUMBER.fullmatch(text)):
        return "'" + text
    return text


def unguarded(cell: str) -> str:
    """Return a cell's text without its outer space, or the guard that `csv_bytes` put on it."""
    cell = cell.strip(_EDGES)
    if cell.startswith("'") and _FORMULA.match(cell):
        return cell[1:].strip(_EDGES)
    if cell.startswith("=") and (literal := _TEXT_FORMULA.fullmatch(cell)):  # how exports keep leading zeros
        return literal[1]
    return cell


def plain_id(text: str) -> str:
    """Return one spelling for ids that look alike: with plain spaces, and without what cannot be seen."""
    return text if text.isascii() else unicodedata.normalize("NFC", text.translate(_UNSEEN)).strip()


def _key(name: str) -> str:
    return re.sub(r"\s*[(\[](px|pixels?)[)\]]|[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def _listed(names: Iterable[str]) -> str:
    return ", ".join(repr(name[:40]) for name in islice(filter(None, names), 30))


def _read_bytes(path: Path, check_start: Callable[[bytes], None]) -> bytes:
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise RefusedError(f"{path}: {size >> 20} MB is over the limit of {MAX_BYTES >> 20} MB; split it")
        if size > _START_BYTES:
            with path.open("rb") as file:
                check_start(file.read(_START_BYTES))
        return path.read_bytes()
    except OSError as error:
        raise RefusedError(f"{path}: cannot be read: {error.strerror}") from None


def _check_cells(path: Path, start: bytes, names: Mapping[str, str], required: Sequence[str]) -> None:
    """Refuse a text table of too many cells before it is in memory. Its other faults are found later."""
    if workbooks.is_workbook(start):
        return
    whole_lines = start[: start.rfind(b"\n") // 2 * 2] if b"\0" in start else start.rpartition(b"\n")[0]
    encoding = delimited.encoding_of(whole_lines or start)
    tops = delimited.first_rows(start.decode(encoding, "replace"), HEADER_WITHIN_ROWS)
    try:
        headers = _headers(path, tops, names, required)
    except RefusedError:
        return
    delimiter, header = _widest(tops, headers)
    with path.open(encoding=encoding, errors="replace") as file:
        # The header's own cells do not count.
        most = MAX_CELLS + (headers[delimiter] + 1) * len(header)
        if delimited.count_cells(file, delimiter, sum(map(bool, header)), most) > most:
            raise RefusedError(f"{path}: it is over the limit of {MAX_CELLS:,} cells; split it")


def _widest(tops: Mapping[str, list[list[str]]], headers: Mapping[str, int]) -> tuple[str, list[str]]:
    return max(
        ((choice, tops[choice][index]) for choice, index in headers.items()), key=lambda pair: len(pair[1])
    )


def _text(path: Path, data: bytes) -> str:
    try:
        return delimited.decode(data)
    except UnicodeError:
        raise RefusedError(f"{path}: this is not text or a workbook; save it as CSV UTF-8 or .xlsx") from None


def _sheets(path: Path, data: bytes) -> dict[str, Sheet]:
    try:
        return workbooks.read_sheets(data, MAX_BYTES)
    except TooLargeError as error:
        raise RefusedError(f"{path}: {error}; save the table alone, as CSV UTF-8") from None
    except Exception:  # the zip, XML and workbook layers each have errors of their own
        raise RefusedError(f"{path}: not a workbook, or damaged or locked; save it as .xlsx") from None


def _headers(
    path: Path, tops: Mapping[str, list[list[str]]], names: Mapping[str, str], required: Sequence[str]
) -> dict[str, int]:
    """Return the header's index under each delimiter, or in each sheet, that has one."""
    headers: dict[str, int] = {}
    nearest: tuple[int, int, list[str], list[str]] = (0, 0, [], list(required))
    for choice, records in tops.items():
        for index, record in enumerate(records):
            found = {names[key] for key in map(_key, record) if key in names}
            missing = [name for name in required if name not in found]
            if not missing and any(record):
                headers[choice] = index
                break
            if (len(found), len(record)) > nearest[:2] and any(map(str.strip, record)):
                nearest = (len(found), len(record), record, missing)
    if headers:
        return headers
    if not nearest[2]:
        raise RefusedError(f"{path}: the file is empty; it needs a header row with {_listed(required)}")
    # A row that names none of our columns may be a patient's, which has no place in a message.
    seen = f"; its header has {_listed(nearest[2])}" if nearest[0] else ""
    fix = "Name it so in the header row, or give --column THEIRS=OURS"
    raise RefusedError(f"{path}: no column {_listed(nearest[3])}{seen}. {fix}")


def _data_rows(
    table: Table, records: Iterable[tuple[int, list[str]]], header: list[str]
) -> list[tuple[int, list[str]]]:
    """Return the numbered rows under the header, without what people and programs put round their data."""
    body = []
    fenced_off = False
    for number, record in records:
        cells = [unguarded(cell) for cell in record]
        filled = list(filter(None, cells))
        if cells[: len(header)] == header:  # joined exports repeat their header
            fenced_off = False
        elif len(filled) == 1 and _FENCE.fullmatch(filled[0]):
            fenced_off = not fenced_off
        elif filled and fenced_off:  # prose, or a row that somebody added
            table.problem(number, "text follows the ``` that ends the table; remove the one or the other")
        elif not all(map(_RULE.fullmatch, filled)):
            body.append((number, cells))
    if body and _is_total(body[-1][1]):
        body.pop()
    return body


def _is_total(cells: list[str]) -> bool:
    label, *amounts = filter(None, cells)
    return bool(_TOTAL.fullmatch(label)) and all(_AMOUNT.fullmatch(a) or a == UNCALCULATED for a in amounts)


def _fill(table: Table, sheet: Sheet, header_index: int, names: Mapping[str, str]) -> None:
    """Name the columns from the header, and make rows of what lies under it."""
    records = islice(sheet.rows.items(), header_index, None)
    header_number, header = next(records, (1, []))
    header = [unguarded(cell) for cell in header]
    while header and not header[-1] and table.delimiter:
        header.pop()
    body = _data_rows(table, records, header)
    if len(body) * len(header) > MAX_CELLS:
        size = f"{len(body):,} rows of {len(header):,} columns"
        raise RefusedError(f"{table.path}: {size} are over the limit of {MAX_CELLS:,} cells; split it")
    for number, cells in body:
        if any(cells[len(header) :]):
            fix = f"put quotation marks round a cell that holds {table.delimiter!r}"
            table.problem(number, f"{len(cells)} cells under a header of {len(header)}; {fix}")
            cells.clear()
    columns: dict[str, int] = {}
    for index, cell in enumerate(header):
        ours = names.get(_key(cell))
        if ours in columns:
            table.problem(header_number, f"two columns are called {ours!r}; rename or remove one")
        name = ours or cell or f"column {sheet.columns[index]}"
        while name in columns or (not ours and name in names.values()):
            name = f"{name} ({sheet.columns[index]})"
        if cell or any(any(cells[index : index + 1]) for _, cells in body):
            columns[name] = index
    table.columns = tuple(columns)
    for number, cells in body:
        cells += [""] * (len(header) - len(cells))
        row = {name: cells[index] for name, index in columns.items()}
        # macOS spells an accent in two characters. That must not make a second patient, nor alter a path.
        row |= {
            name: plain_id(text) if name in _IDS else unicodedata.normalize("NFC", text)
            for name, text in row.items()
            if not (text.isascii() or name in _PATHS)
        }
        table.rows.append(Row(number, row))
        for name in names.values() if _NO_VALUE.keys() & cells else ():
            if cause := _NO_VALUE.get(table.rows[-1][name]):
                table.problem(number, f"{name} {cause}")

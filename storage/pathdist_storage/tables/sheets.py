"""A sheet as rows of text, built from its filled cells alone: a stray one in a far corner costs nothing."""

import datetime
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from typing import NamedTuple

UNCALCULATED = "#UNCALCULATED"
MAX_GROWTH = 300
ALWAYS_ALLOWED_BYTES = 16 * 2**20

_FILLED_CELL_BYTES, _EMPTY_CELL_BYTES = 32, 8
_EXACT_IN_EXCEL = 1e15
# In a number format: a digit, quoted text, an escaped or plain sign, or spacing and colour that show nothing.
_FORMAT_PART = re.compile(r'(0)|"([^"]*)"|\\(.)|([-/ ])|[_*].|\[[^]]*]')


class TooLargeError(Exception):
    """A workbook holds more than its `Allowance`."""


class Sheet(NamedTuple):
    """Rows by their number, and the number of each of their columns. Both count from 1."""

    rows: dict[int, list[str]]
    columns: Sequence[int]


class Area(NamedTuple):
    """The first and last row and column of a block of cells."""

    top: int
    left: int
    bottom: int
    right: int


class Allowance:
    """The bytes that a workbook may grow to. Zip, shared text and repeats let a tiny file hold gigabytes."""

    def __init__(self, file_bytes: int, most_bytes: int) -> None:
        self._limit = min(most_bytes, max(ALWAYS_ALLOWED_BYTES, MAX_GROWTH * file_bytes))
        self._spent = 0

    def check(self, size: int) -> None:
        if size > self._limit:
            raise TooLargeError(
                f"it unpacks to over {self._limit >> 20} MB, the limit for a file of its size"
            )

    def spend(self, size: int) -> None:
        self._spent += size
        self.check(self._spent)


class SheetBuilder:
    def __init__(self, allowance: Allowance) -> None:
        self._allowance = allowance
        self._filled: dict[int, dict[int, str]] = {}

    def put(self, row: int, column: int, text: str, *, down: int = 1, across: int = 1) -> None:
        """Fill a cell, or a block of them with the same text."""
        if text.strip():
            self._allowance.spend((len(text) + _FILLED_CELL_BYTES) * down * across)
            for number in range(row, row + down):
                self._filled.setdefault(number, {}).update(
                    dict.fromkeys(range(column, column + across), text)
                )

    def build(self, merged: Iterable[Area]) -> Sheet:
        numbers, columns = sorted(self._filled), sorted(set().union(*self._filled.values()))
        self._allowance.spend(_EMPTY_CELL_BYTES * len(numbers) * len(columns))
        rows = {number: [self._filled[number].get(column, "") for column in columns] for number in numbers}
        repeats = []
        for area in merged:
            covered = numbers[bisect_left(numbers, area.top) : bisect_right(numbers, area.bottom)]
            start, stop = bisect_left(columns, area.left), bisect_right(columns, area.right)
            text = self._filled.get(area.top, {}).get(area.left, "")
            self._allowance.spend(len(covered) * (len(text) + _EMPTY_CELL_BYTES * (stop - start + 1)))
            for number in covered:
                rows[number][start:stop] = [""] * (stop - start)
            if text:
                rows[area.top][start] = text
                repeats.append((covered, start, text))
        # A patient or a report is often one cell merged down the rows of its images.
        rows = {number: cells for number, cells in rows.items() if any(cells)}
        for covered, index, text in repeats:
            for number in filter(rows.__contains__, covered):
                rows[number][index] = text
        return Sheet(rows, columns)


def shown(value: object, number_format: str = "") -> str:
    """Spell a cell's value as the spreadsheet shows it, but with all of a number's digits."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        if abs(value) >= _EXACT_IN_EXCEL:  # its last digits are lost, and an id must not look whole
            return f"{value:.14E}"
        return _as_id(f"{value:.15g}", number_format.partition(";")[0])
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return str(value).replace("_x000D_", "").replace("\r\n", "\n")


def _as_id(digits: str, number_format: str) -> str:
    """Apply a format that pads a whole number, such as ``00000`` or ``"P"000-00``. Ignore any other."""
    if not digits.isdigit() or number_format.count("0") < 2 or _FORMAT_PART.sub("", number_format):
        return digits
    parts = _FORMAT_PART.findall(number_format)
    places = sum(bool(zero) for zero, *_ in parts)
    if places < 2:
        return digits
    padded = digits.zfill(places)
    filling = iter([padded[: 1 - places], *padded[1 - places :]])
    return "".join(next(filling) if zero else "".join(text) for zero, *text in parts)

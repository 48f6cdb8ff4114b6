"""CSV and its relatives as rows of text, in whichever encoding and with whichever delimiter."""

import csv
import io
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import islice
from typing import Any, TextIO

import numpy as np

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gb18030", "cp1252")
_DELIMITERS = ",;\t|，；"
_FIELD_LIMIT = threading.Lock()
_BLOCK_CHARACTERS = 2**16
_MARKS = (b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")
_BETWEEN_LETTERS = re.compile(rb"[A-Za-z]?[\x80-\xff]+[A-Za-z]?")
# As UTF-8, some characters are letters that never stand alone: 女 is Ů, and 皮 is Ƥ.
_NO_WORDS = re.compile(r"([\u016e\u0180-\u036f\u0460-\u052f]( |$))+")


def decode(data: bytes) -> str:
    """Raise `UnicodeError` if ``data`` is not text."""
    return data.decode(encoding_of(data))


def encoding_of(data: bytes) -> str:
    import chardet

    if _is_plainly_chinese(data):
        return "gb18030"
    # Shown whole manifests, chardet and charset-normalizer each garbled 3% of them without an error, mostly
    # a Chinese name among ASCII paths. The first alternative keeps UTF-16, which starts with its mark, whole.
    words = b" ".join(re.findall(rb"(?s)^(?:\xff\xfe|\xfe\xff).*|[\x80-\xff][\x30-\xff]*", data))
    encoding = chardet.detect(words or data, include_encodings=_ENCODINGS, max_bytes=sys.maxsize)["encoding"]
    return encoding or "utf-8"


def _is_plainly_chinese(data: bytes) -> bool:
    """One or two characters are too few for statistics, but seldom make sense in another encoding."""
    pieces = set() if data.isascii() or data.startswith(_MARKS) else set(_BETWEEN_LETTERS.findall(data))
    try:
        joined = b" ".join(pieces)
        joined.decode("gb2312")
    except UnicodeError:
        return False
    try:
        return bool(_NO_WORDS.fullmatch(joined.decode()))
    except UnicodeError:
        return not all(_may_be_accented(piece.decode("cp1252")) for piece in pieces)


def _may_be_accented(piece: str) -> bool:
    in_a_word = piece[0].isascii() or piece[-1].isascii()
    return in_a_word and piece.isalpha() and (piece.islower() or piece.istitle() or piece.isupper())


def count_cells(file: TextIO, delimiter: str, columns: int, most: int) -> int:
    """Return about how many cells a table of so many ``columns`` has, reading no further than ``most``."""
    rows, delimiters, quoted = 0, 0, False
    while max(rows * columns, delimiters) <= most and (text := file.read(_BLOCK_CHARACTERS)):
        codes = np.frombuffer(text.encode("utf-16-le"), "<u2")
        inside = np.logical_xor.accumulate(codes == ord('"')) ^ quoted
        quoted, ends = inside[-1], (codes == ord("\n")) & ~inside
        rows += int(np.count_nonzero(ends[1:] & ~ends[:-1]))
        delimiters += int(np.count_nonzero((codes == ord(delimiter)) & ~inside))
    return max(rows * columns, delimiters)


def first_rows(text: str, count: int) -> dict[str, list[list[str]]]:
    """Return the first rows as each delimiter splits them. The right one shows the header."""
    # csv.Sniffer fails on a title or a short row, and CleverCSV splits a lone column of paths at a comma.
    tops = {}
    for delimiter in _DELIMITERS:
        with _reader(text[: 2**18], delimiter, strict=False) as reader:
            tops[delimiter] = list(islice(reader, count))
    return tops


def read_rows(text: str, delimiter: str) -> tuple[list[list[str]], list[int]]:
    """Return the rows, and the numbers of those that are left empty because their quotation marks are wrong.

    A lenient parser would let one stray quotation mark swallow the rows after it.
    """
    rows: list[list[str]] = []
    misquoted: list[int] = []
    with _reader(text, delimiter, strict=True) as reader:
        while True:
            try:
                rows.append(next(reader))
            except StopIteration:
                return rows, misquoted
            except csv.Error:
                rows.append([])
                misquoted.append(len(rows))


def _reader(text: str, delimiter: str, *, strict: bool) -> AbstractContextManager[Iterator[list[str]]]:
    return csv_reader(text, newline=None, delimiter=delimiter, skipinitialspace=True, strict=strict)


@contextmanager
def csv_reader(text: str, newline: str | None = "", **dialect: Any) -> Iterator[Iterator[list[str]]]:
    """A long report can pass the limit on a cell's length. That is the whole process's, so it is put back."""
    with _FIELD_LIMIT:
        before = csv.field_size_limit(max(csv.field_size_limit(), len(text)))
        try:
            yield csv.reader(io.StringIO(text, newline=newline), **dialect)
        finally:
            csv.field_size_limit(before)

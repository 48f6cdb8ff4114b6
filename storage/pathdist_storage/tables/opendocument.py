"""The visible sheets of an ``.ods`` file.

The libraries that read one write out its repeated cells, of which a sheet has billions, or drop its merges.
"""

import datetime
import zipfile
from collections.abc import Iterator
from xml.etree.ElementTree import Element, iterparse

from pathdist_storage.tables.sheets import Allowance, Area, Sheet, SheetBuilder, shown

CONTENT = "content.xml"

_OFFICE, _STYLE, _TABLE, _TEXT = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("office", "style", "table", "text")
)
_MERGE_BYTES = 128
_SPACES = {f"{_TEXT}s": " ", f"{_TEXT}tab": "\t", f"{_TEXT}line-break": "\n"}


def read_sheets(archive: zipfile.ZipFile, allowance: Allowance) -> Iterator[tuple[str, Sheet]]:
    hidden_styles = set()
    builder, row = SheetBuilder(allowance), 1
    merged: list[Area] = []
    with archive.open(CONTENT) as content:
        for _, element in iterparse(content):
            if element.tag == f"{_STYLE}style" and element.find(f"*[@{_TABLE}display='false']") is not None:
                hidden_styles.add(element.get(f"{_STYLE}name"))
            elif element.tag == f"{_TABLE}table-row":
                merged += _put_row(builder, element, row, allowance)
                row += _count(element, "rows-repeated")
                element.clear()
            elif element.tag == f"{_TABLE}table":
                if element.get(f"{_TABLE}style-name") not in hidden_styles:
                    yield element.get(f"{_TABLE}name", ""), builder.build(merged)
                builder, row, merged = SheetBuilder(allowance), 1, []


def _put_row(builder: SheetBuilder, cells: Element, row: int, allowance: Allowance) -> list[Area]:
    """Return the merges that start in the row."""
    merged, column = [], 1
    for cell in cells:
        down, across = _count(cells, "rows-repeated"), _count(cell, "columns-repeated")
        builder.put(row, column, _shown(cell, allowance), down=down, across=across)
        height, width = _count(cell, "rows-spanned"), _count(cell, "columns-spanned")
        if height > 1 or width > 1:
            allowance.spend(_MERGE_BYTES * across)
            lefts = range(column, column + across)
            merged += [Area(row, left, row + height - 1, left + width - 1) for left in lefts]
        column += across
    return merged


def _count(element: Element, what: str) -> int:
    return max(1, int(element.get(f"{_TABLE}number-{what}", 1)))


def _shown(cell: Element, allowance: Allowance) -> str:
    text = "\n".join(_text(paragraph, allowance) for paragraph in cell.findall(f"{_TEXT}p"))
    if cell.get(f"{_TABLE}formula"):
        if text.startswith("Err:"):  # LibreOffice's own errors, which it gives Excel as this one
            return "#VALUE!"
        if text.startswith("#") and text.strip("#"):
            return text
    match cell.get(f"{_OFFICE}value-type"):
        case "float" | "percentage" | "currency":
            padding = "0" * len(text) if text.startswith("0") and text.isdigit() else ""
            return shown(float(cell.attrib[f"{_OFFICE}value"]), padding)
        case "date":
            return shown(datetime.datetime.fromisoformat(cell.attrib[f"{_OFFICE}date-value"]))
        case "boolean":
            return cell.attrib[f"{_OFFICE}boolean-value"].upper()
    return text or cell.get(f"{_OFFICE}string-value", "")


def _text(element: Element, allowance: Allowance) -> str:
    if element.tag in _SPACES:
        count = max(1, int(element.get(f"{_TEXT}c", 1)))
        allowance.spend(count)
        return _SPACES[element.tag] * count
    return (element.text or "") + "".join(_text(child, allowance) + (child.tail or "") for child in element)

"""A laboratory system's export, with a row for each accession, part or addendum, as whole reports."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from pathdist.errors import RefusedError
from pathdist.reports.cues import cues_with
from pathdist.reports.structure import section_named
from pathdist.reports.text import fold
from pathdist_storage.sources.locations import StrPath
from pathdist_storage.tables.file_names import accession_key
from pathdist_storage.tables.manifest import _ROUNDED_BY_A_SPREADSHEET
from pathdist_storage.tables.table import Row, Table, read_table

_KNOWN = ("report", "patient", "part", "section", "date")
# A manifest gives these a meaning that an export's columns of the same names do not have.
_NOT_CARRIED = ("accession", "image", "labels", "mask", "series", "report", "patient", "part", "section")
_SECTION_COLUMNS = (
    "section",
    "type",
    "kind",
    "row type",
    "record type",
    "report type",
    "text type",
    "类型",
    "报告类型",
)
_FLAGS = {"yes": True, "y": True, "true": True, "1": True, "是": True}
_FLAGS |= {"no": False, "n": False, "false": False, "0": False, "否": False}


@dataclass(frozen=True)
class Accession:
    """``row`` is its first in the export. ``cells`` are the user's own, where its rows agree on them."""

    number: str
    patient: str
    report: str
    row: int
    cells: dict[str, str]


@dataclass(frozen=True)
class Export:
    """``sections`` are by column. ``unnumbered`` are the rows that have no accession."""

    accessions: list[Accession]
    sections: dict[str, str]
    carried: list[str]
    unnumbered: list[int]


def read_export(path: StrPath, rename: Mapping[str, str] | None = None) -> Export:
    """Read ``accession``, ``report`` or columns named after sections, and any ``patient`` and ``part``."""
    table = read_table(path, required=["accession"], known=_KNOWN, rename=rename)
    sections = {
        name: section for name in table.columns if (section := _section(name)) and section != "specimen"
    }
    if "report" not in table.columns and not {"diagnosis", "microscopy"} & set(sections.values()):
        raise RefusedError(
            f"{path}: no column 'report', 'diagnosis' or 'microscopy'; its header has "
            f"{', '.join(map(repr, table.columns))}. Name the text's column with --column THEIRS=report"
        )
    rows = defaultdict(list)
    for row in table.rows:
        for column in ("accession", "patient"):
            if _ROUNDED_BY_A_SPREADSHEET.fullmatch(row[column]):
                table.problem(row, f"{column} {row[column]!r} has lost digits; save the column as text")
        rows[accession_key(row["accession"])].append(row)
    unnumbered = [row.number for row in rows.pop("", [])]
    carried = [name for name in table.columns if name.lower() not in _NOT_CARRIED and name not in sections]
    accessions = [_accession(table, own, sections, carried) for own in rows.values()]
    table.check()
    return Export(accessions, sections, carried, unnumbered)


def _section(heading: str) -> str:
    return section_named(fold(heading).removesuffix("text"), cues_with())


def _accession(
    table: Table, rows: list[Row], sections: Mapping[str, str], carried: Sequence[str]
) -> Accession:
    named = [row for row in rows if row["patient"]]
    for row in named:
        if row["patient"] != named[0]["patient"]:
            table.problem(
                row, f"the accession {row['accession']!r} is another patient's in row {named[0].number}"
            )
    values = {column: {row[column] for row in rows} - {""} for column in carried}
    cells = {column: min(values[column]) if len(values[column]) == 1 else "" for column in carried}
    patient = named[0]["patient"] if named else ""
    return Accession(rows[0]["accession"], patient, _report(rows, sections), rows[0].number, cells)


class _Text(NamedTuple):
    part: str
    section: str
    text: str
    is_addendum: bool


def _report(rows: list[Row], sections: Mapping[str, str]) -> str:
    """Join the rows under the headings that the reader knows: the whole's text, each part's, then addenda."""
    texts = [text for row in _in_order(rows) for text in _texts(row, sections)]
    parts = {text.part for text in texts} - {""}
    # What every part's row repeats is about them all: it may be the whole report, with parts of its own.
    repeated = {t for t in texts if len(parts) > 1 and all(t._replace(part=part) in texts for part in parts)}
    texts = list(dict.fromkeys(text._replace(part="") if text in repeated else text for text in texts))
    lines, last = [], _Text("", "", "", False)
    for text in sorted(texts, key=lambda text: (text.is_addendum, "" if text.is_addendum else text.part)):
        if text.is_addendum:
            lines.append("ADDENDUM:")
        if text.part and (text.is_addendum or text.part != last.part):
            lines.append(f"[Part {text.part}]")
        elif last.section and not (text.section or text.is_addendum):
            lines.append("DIAGNOSIS:")  # or it would run on under the last heading
        lines += [f"{text.section.upper()}:", text.text] if text.section else [text.text]
        last = text
    return "\n".join(lines)


def _texts(row: Row, sections: Mapping[str, str]) -> Iterator[_Text]:
    part, kind = re.sub(r"[\[\]\n]", " ", row["part"]), _section_of_row(row, sections)
    cells = [(section, row[name]) for name, section in sections.items() if fold(row[name]) not in _FLAGS]
    for section, text in [(kind, row["report"]), *cells]:
        heading, colon, body = text.replace("：", ":", 1).partition(":")
        if colon and "\n" not in heading and _section(heading) == "addendum":
            section, text = "addendum", body.strip()
        if text:
            yield _Text(part, "" if section == "addendum" else section, text, "addendum" in (kind, section))


def _section_column(row: Row) -> str:
    return next(
        (cell for name, cell in row.cells.items() if fold(name).replace("_", " ") in _SECTION_COLUMNS), ""
    )


def _section_of_row(row: Row, sections: Mapping[str, str]) -> str:
    if any(_FLAGS.get(fold(row[name])) for name, section in sections.items() if section == "addendum"):
        return "addendum"
    cell = _section_column(row)
    return _section(cell) or _section(f"{cell} report") or _section(f"{cell}报告")


def _in_order(rows: list[Row]) -> list[Row]:
    """Sort by date, where every row has one that can be read in only one way."""
    try:
        return sorted(rows, key=lambda row: datetime.fromisoformat(row["date"]))
    except (ValueError, TypeError):
        return rows

"""`biopsy link`."""

import functools
import inspect
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pathdist.errors import RefusedError, RunFailedError
from pathdist.reports.cues import cues_with
from pathdist.reports.parts import Parts, label_of, parts_named
from pathdist.reports.structure import parts_of_report
from pathdist_jobs.biopsy.inputs import LAYOUT
from pathdist_jobs.workflow import StrPath
from pathdist_storage.sources import locations
from pathdist_storage.tables.file_names import Named, NamePattern
from pathdist_storage.tables.folders import list_inputs
from pathdist_storage.tables.laboratory import Accession, Export, read_export
from pathdist_storage.tables.manifest import Case
from pathdist_storage.tables.new_tables import check_new_table, write_table

COLUMNS = ("image", "patient", "accession", "part", "report")
EXAMPLES_NAMED = 3


class Unmatched(NamedTuple):
    """An image that has no report, or a report or part that has no image. ``row`` is the export's."""

    image: str
    accession: str
    part: str
    row: int | str
    reason: str


def link(
    reports: StrPath,
    folder: StrPath,
    out: StrPath,
    *,
    name: str,
    columns: Mapping[str, str] | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Join a laboratory system's export to image files by their names, and write a manifest.

    Parameters
    ----------
    reports : path
        A table with a row for each accession, part or addendum. Its columns are ``accession``, ``report`` or
        sections such as ``diagnosis``, and where it has them ``patient``, ``part`` and ``section``.
    folder : path or s3:// URL
        The images and slides, at any depth.
    out : path
        The manifest to write, as CSV. What matched nothing goes beside it, in ``NAME-unmatched.csv``.
    name : str
        The files' names, such as ``{accession}-{part}*``. It may also hold ``{patient}``, ``?`` and ``/``.
    columns : mapping, optional
        From the export's names for columns to ours, such as ``{"MRN": "patient"}``.
    overwrite : bool
        Replace those two files if they are already there.

    Returns
    -------
    dict
        How many ``images`` and ``accessions`` were linked, how many of those images are ``without_patient``,
        the columns read as ``sections``, and the ``unmatched`` rows of the file ``unmatched_file``.

    Examples
    --------
    With the files that ``pathdist demo`` writes:

    >>> from pathlib import Path
    >>> from pathdist_jobs import biopsy
    >>> _ = Path("export.csv").write_text("accession,report\\nTRAIN-001,Acanthosis.\\n")
    >>> images = "pathdist-demo/biopsy/train"
    >>> biopsy.link("export.csv", images, "linked.csv", name="{accession}-*", overwrite=True)["images"]
    2
    """
    check_new_table(out, overwrite=overwrite, read=reports)
    unmatched_file = Path(out).with_name(f"{Path(out).stem}-unmatched.csv")
    check_new_table(unmatched_file, overwrite=overwrite, read=reports)
    export = read_export(reports, columns)
    pattern = NamePattern(name, [accession.number for accession in export.accessions])
    location = locations.locate(folder)
    if not locations.is_folder(location):
        raise RefusedError(f"{folder}: there is no such folder")
    cases = LAYOUT.cases_in(location, list_inputs(location))
    linked, unmatched = _matched(cases, export, pattern)
    if not linked:
        raise RunFailedError(_why_none(folder, reports, name, export, unmatched))
    rows = [
        (
            _path(location, case, out),
            accession.patient or named.patient,
            accession.number,
            named.part,
            accession.report,
            *accession.cells.values(),
        )
        for case, accession, named in linked
    ]
    write_table(out, (*COLUMNS, *export.carried), rows)
    write_table(unmatched_file, Unmatched._fields, unmatched)
    return {
        "images": len(linked),
        "accessions": len({accession.number for _, accession, _ in linked}),
        "without_patient": sum(not row[1] for row in rows),
        "sections": export.sections,
        "unmatched": [each._asdict() for each in unmatched],
        "unmatched_file": str(unmatched_file),
    }


link.__doc__ = inspect.getdoc(link)  # as `job` leaves the other commands' docstrings


def _matched(
    cases: list[Case], export: Export, pattern: NamePattern
) -> tuple[list[tuple[Case, Accession, Named]], list[Unmatched]]:
    by_number = {accession.number: accession for accession in export.accessions}
    parts_of = functools.cache(lambda number: parts_of_report(by_number[number].report, cues_with()))
    linked, unmatched = [], []
    imaged: dict[str, set[str]] = {}  # the labels in the names of each accession's images
    for case in cases:
        readings = pattern.readings(case.image)
        if not readings or len(readings) > 1:
            unmatched.append(Unmatched(case.image, "", "", "", _why_unnamed(readings)))
            continue
        named, accession = readings[0], by_number[readings[0].accession]
        parts = parts_of(accession.number) if named.part else frozenset()
        if reason := case.unsupported or _disagreement(named, accession, parts):
            unmatched.append(Unmatched(case.image, accession.number, named.part, accession.row, reason))
            continue
        linked.append((case, accession, named))
        imaged.setdefault(accession.number, set()).add(named.part)
    for number, accession in by_number.items():
        if number not in imaged:
            unmatched.append(
                Unmatched("", number, "", accession.row, "no image was linked to this accession")
            )
        elif "" not in imaged[number]:
            for part in sorted(parts_of(number).difference(*map(parts_named, imaged[number]))):
                label = label_of(part, like=min(imaged[number]))
                unmatched.append(
                    Unmatched("", number, label, accession.row, "no image was linked to this part")
                )
    unmatched += [Unmatched("", "", "", row, "the row has no accession") for row in export.unnumbered]
    return linked, unmatched


def _why_unnamed(readings: list[Named] | None) -> str:
    if readings is None:
        return "the name does not fit the pattern"
    if not readings:
        return "the export has no such accession"
    return f"the name fits several accessions: {', '.join(named.accession for named in readings)}"


def _disagreement(named: Named, accession: Accession, parts: Parts) -> str:
    if not accession.report:
        return "the accession's report is empty"
    if parts and not parts_named(named.part) <= parts:
        return "the report has no such part"
    in_name, in_export = (patient.casefold().lstrip("0") for patient in (named.patient, accession.patient))
    return (
        "the export gives this accession to another patient"
        if in_name and in_export and in_name != in_export
        else ""
    )


def _path(folder: str, case: Case, manifest: StrPath) -> str:
    """Return the image's path from the manifest, so that the two can be moved together."""
    location = f"{folder}/{case.image}"
    if locations.is_remote(location):
        return location
    return os.path.relpath(Path(folder).resolve() / case.image, Path(manifest).parent.resolve())


def _why_none(
    folder: StrPath, reports: StrPath, name: str, export: Export, unmatched: list[Unmatched]
) -> str:
    images = [f"\n  {each.image}: {each.reason}" for each in unmatched if each.image]
    if not images:
        return f"{folder}: there is no image here ({' '.join(LAYOUT.suffixes)})"
    numbers = ", ".join(accession.number for accession in export.accessions[:EXAMPLES_NAMED]) or "none"
    return (
        f"no image in {folder} matches {reports} by the pattern {name!r}. "
        f"The first accessions are {numbers}, and the first images:{''.join(images[:EXAMPLES_NAMED])}"
    )

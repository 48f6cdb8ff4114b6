"""`biopsy vocabulary`."""

import inspect
from collections.abc import Mapping
from typing import Any

from pathdist.errors import RunFailedError
from pathdist.reports.drafting import MIN_PATIENTS, draft_terms
from pathdist_jobs.workflow import StrPath
from pathdist_storage.encoding.digests import digest_of
from pathdist_storage.tables.new_tables import check_new_table, write_table
from pathdist_storage.tables.table import read_table

COLUMNS = ("term", "spellings", "patients_with", "patients_without", "patients_uncertain")
# Enough to rank any finding that is common enough to learn. Short reports fill it with more patients.
MOST_CHARACTERS = 4_000_000


def vocabulary(
    manifest: StrPath, out: StrPath, *, columns: Mapping[str, str] | None = None, overwrite: bool = False
) -> dict[str, Any]:
    """Draft a vocabulary from the reports themselves, for a pathologist to edit.

    Parameters
    ----------
    manifest : path
        A table with the column ``report``, and ``patient`` if it is known. No image is read.
    out : path
        The CSV file to write. Findings that many patients have, and many lack, come first.
    columns : mapping, optional
        From the table's names for columns to ours, such as ``{"MRN": "patient"}``.
    overwrite : bool
        Replace a file that is already there.

    Returns
    -------
    dict
        The number of ``patients``, how many of them were ``read``, and the rows of the draft as ``terms``.

    Examples
    --------
    With the files that ``pathdist demo`` writes:

    >>> from pathdist_jobs import biopsy
    >>> draft = biopsy.vocabulary("pathdist-demo/biopsy/train.csv", "draft.csv", overwrite=True)
    >>> "acanthosis" in [row["term"] for row in draft["terms"]]
    True
    """
    check_new_table(out, overwrite=overwrite, read=manifest)
    table = read_table(manifest, required=["report"], known=["patient", "accession"], rename=columns)
    reports = {
        (row["patient"] or row["accession"] or f"row {row.number}", row["report"])
        for row in table.rows
        if row["report"]
    }
    sample = _sample(reports)
    rows = [(term.name, ";".join(term.spellings), *counts) for term, *counts in draft_terms(sample)]
    if not rows:
        raise RunFailedError(
            f"{manifest}: no finding is named in English or Chinese by the reports of {MIN_PATIENTS} patients"
        )
    write_table(out, COLUMNS, rows)
    return {
        "patients": len({patient for patient, _ in reports}),
        "read": len({patient for patient, _ in sample}),
        "terms": [dict(zip(COLUMNS, row, strict=True)) for row in rows],
    }


vocabulary.__doc__ = inspect.getdoc(vocabulary)  # as `job` leaves the other commands' docstrings


def _sample(reports: set[tuple[str, str]]) -> list[tuple[str, str]]:
    """Take whole patients, in an order that does not depend on the table's."""
    sample: list[tuple[str, str]] = []
    texts, size = set[str](), 0
    for patient, text in sorted(reports, key=lambda report: (digest_of(report[0]), report)):
        if size > MOST_CHARACTERS and patient != sample[-1][0]:
            break
        size += 0 if text in texts else len(text)
        texts.add(text)
        sample.append((patient, text))
    return sample

"""What a report says of each term, for the whole specimen and for each of its parts."""

import json
from typing import NamedTuple

from pathdist.reports import Finding, Vocabulary
from pathdist.reports.reading import VERSION, read_report
from pathdist.reports.terms import Specimen, specimen_of
from pathdist_jobs.runtime.stage import stage
from pathdist_storage.encoding.schema import Record, stored
from pathdist_storage.sources.source import Source


class Report(NamedTuple):
    """``owner`` is what erases the reading. ``parts`` are the groups of parts that have images."""

    text: str
    parts: tuple[tuple[str, ...], ...]
    owner: Source


class ReportFindings(Record):
    specimens: str = stored("", "str", "JSON: for each part asked for, its findings or why it has none")


@stage("biopsy-reports", VERSION, batch=512, limit_s=600)
def find_in_report(report: Report, *, vocabulary: Vocabulary) -> ReportFindings:
    read = read_report(report.text, vocabulary.index)
    specimens = [specimen_of(read, frozenset(parts), vocabulary.terms) for parts in report.parts]
    return ReportFindings(specimens=json.dumps(specimens, default=vars))


def specimens_in(record: ReportFindings) -> list[Specimen]:
    return [
        Specimen([Finding(**finding) for finding in findings], *rest)
        for findings, *rest in json.loads(record.specimens)
    ]

"""What a report says of each term, for the whole specimen and for each of its parts."""

import json
from typing import NamedTuple

from pathdist.reports import Finding, Vocabulary
from pathdist.reports.reading import VERSION, read_report
from pathdist.reports.terms import Specimen, specimen_of
from pathdist_jobs.runtime.stage import stage
from pathdist_storage.encoding.schema import Record, stored
from pathdist_storage.sources.source import Source


class ErasedWith(Source):
    """A digest that erases a reading when it is barred. It is no part of the key, so files may move."""

    @property
    def key(self) -> str:
        return ""


class Report(NamedTuple):
    """``parts`` are the groups of parts that have images. Patients do not share a reading.

    ``erased_with`` holds its patient and its images' paths, which outlast a corrected id. It also holds no
    content, as what was made from nothing that the store has seen goes with every erasure.
    """

    text: str
    parts: tuple[tuple[str, ...], ...]
    owner: str
    erased_with: tuple[ErasedWith, ...]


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

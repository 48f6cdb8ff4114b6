"""What a job hands to `publish`."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from pathdist.errors import RunFailedError
from pathdist_jobs.report.content import Picture, Section
from pathdist_storage.encoding.digests import digest_of
from pathdist_storage.store.handles import Result
from pathdist_storage.tables.manifest import Case

if TYPE_CHECKING:
    from xarray import Dataset
else:  # xarray is imported while the workers compute
    Dataset = "xarray.Dataset"

ANSWERED = ("ok", "flagged")
REASONS_NAMED = 5


@dataclass(frozen=True, slots=True)
class Answer:
    """What became of one case. ``result`` is that of its last stage, and gives the status."""

    case: Case
    result: Result
    flag: str = ""
    """Why the answer is not to be trusted: unlike the training data, or implausible."""
    decisions: Mapping[str, str | float] = field(default_factory=dict)
    """By finding, for changes.csv. Text changes when it differs; a number, by `Outputs.margin`."""
    found: Sequence[str] = ()
    """The findings that the report lists and filters by."""
    details: Sequence[str] = ()
    """Lines that the report shows with the case, such as each finding's figure."""
    uncertainty: float = 0.0
    """From 0 to 1, how near the closest decision was; the report shows 0.5 and above as uncertain."""
    probabilities: Sequence[float] = ()
    """Those behind the ``decisions``, in their order, if there are any."""
    places: Sequence[Sequence[float]] = ()
    """The x, y and radius in pixels of each finding that has a place, so that a move counts as a change."""

    @property
    def status(self) -> str:
        return "flagged" if self.flag and self.result.ok else self.result.status

    @property
    def reason(self) -> str:
        return self.flag if self.result.ok else self.result.reason


class Sheet(NamedTuple):
    """A CSV file. So that a patient can be erased, a row about one has an ``image`` or ``patient`` column.

    A row about a case starts with its image, or with its `Case` where several cases can share an image.
    """

    columns: Sequence[str]
    rows: Iterable[Sequence[object]]


class CaseFile(NamedTuple):
    """A file about one case, under ``masks/`` or ``exports/``; name it with `file_stem`."""

    name: str
    case: Case
    data: bytes


@dataclass
class Outputs:
    """A job's own part of the results.

    In ``dataset``, the dimension ``image`` follows the answers, and gets its coordinates from the run. So
    that a patient can be erased, any other dimension ``D`` about cases has a variable ``D_image``, and one
    about patients is called ``subject``, with their ids as its coordinate.
    """

    dataset: "Dataset | None" = None
    sheets: dict[str, Sheet] = field(default_factory=dict)
    files: Iterable[CaseFile] = ()
    sections: Sequence[Section] = ()
    pictures: Callable[[int], Sequence[Picture]] | None = None
    """Draws the answer with this index. It is called for answered cases only, and not for all of many."""
    metrics: Mapping[str, Any] = field(default_factory=dict)
    """For run.json: ``{method or model: {metric: {"value": ..., "low": ..., "high": ...}}}``."""
    margin: float = 0.0
    """The relative difference at which a number among the decisions has changed."""
    operating_point: str = ""
    """The thresholds asked for in place of the model's, so that a change can be put down to them."""


def file_stem(case: Case) -> str:
    """Return a file name for a case that is safe anywhere, differs from every other, and stays the same."""
    name = re.sub(r"[^\w-]+", "_", re.split(r"[/\\]", case.image.rstrip("/\\"))[-1].partition(".")[0])
    return f"{name.strip('_-')[:48] or 'case'}-{digest_of(case.key)[:12]}"


def reasons_listed(answers: Sequence[Answer]) -> str:
    lines = [f"  {a.case.image}: {a.reason}" for a in answers if a.status not in ANSWERED]
    more = [f"  and {len(lines) - REASONS_NAMED} more"] * (len(lines) > REASONS_NAMED)
    return "\n".join(lines[:REASONS_NAMED] + more)


def too_few_cases(problem: str, cases: Sequence[Case], results: Sequence[Result]) -> RunFailedError:
    """Return the error for a cohort that cannot be used, with why its cases dropped out."""
    return RunFailedError(f"{problem}\n{reasons_listed(list(map(Answer, cases, results)))}".strip())

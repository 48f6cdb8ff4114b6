"""What a run decided, kept beside its results so that the next run can say what changed and why."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from pathdist.errors import RefusedError, RunFailedError
from pathdist_jobs.workflow.answers import ANSWERED, Answer
from pathdist_storage.encoding.digests import digest_of
from pathdist_storage.results.folder import VERSION
from pathdist_storage.sources.source import MISSING
from pathdist_storage.store.tombstones import Tombstones
from pathdist_storage.tables.manifest import Case

FILE = ".decisions.json"
COLUMNS = ("image", "patient", "finding", "before", "after", "cause")
# A share has probably dropped out when over half the cases vanish, or a tenth and at least this many.
VANISHED_AT_LEAST = 20


class Decided(NamedTuple):
    image: str
    patient: str
    digest: str
    cells: str
    status: str
    reason: str
    decisions: dict[str, str | float]

    @classmethod
    def of(cls, answer: Answer, columns: Sequence[str]) -> "Decided":
        case = answer.case
        cells = digest_of("\n".join(case.row[column] for column in columns))[:8]
        return cls(
            case.image,
            case.patient,
            case.source.digest,
            cells,
            answer.status,
            answer.reason,
            {**answer.decisions},
        )

    def is_forgotten(self, tombstones: Tombstones) -> bool:
        if self.patient:
            return tombstones.has_patient(self.patient)
        return self.digest in tombstones.digests


@dataclass(frozen=True)
class Decisions:
    """``input`` and ``model`` are digests; ``owners`` gives the case key of each per-case file."""

    command: str
    input: str
    model: str
    cases: dict[str, Decided]
    owners: dict[str, str]

    @classmethod
    def read(cls, run: Path) -> "Decisions":
        try:
            saved = json.loads((run / FILE).read_bytes())
            version = saved.pop("version")
            saved["cases"] = {key: Decided(*fields) for key, fields in saved["cases"].items()}
            decisions = cls(**saved)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise RefusedError(f"{run / FILE} is damaged ({error}); move {run} away") from None
        if version > VERSION:
            raise RefusedError(f"{run} has results format {version}; upgrade pathdist")
        return decisions

    def to_bytes(self) -> bytes:
        return json.dumps({"version": VERSION, **vars(self)}, default=float).encode()

    def without(self, tombstones: Tombstones) -> "Decisions":
        return self.without_cases({key for key, case in self.cases.items() if case.is_forgotten(tombstones)})

    def without_cases(self, keys: set[str]) -> "Decisions":
        return replace(
            self,
            cases={key: case for key, case in self.cases.items() if key not in keys},
            owners={name: key for name, key in self.owners.items() if key not in keys},
        )

    @property
    def answered(self) -> list[str]:
        return [key for key, case in self.cases.items() if case.status in ANSWERED]

    def already_lists(self, key: str, failure: Decided) -> bool:
        before = self.cases.get(key)
        return before is not None and (before.status, before.digest) == (failure.status, failure.digest)


def refuse_if_vanished(before: Decisions, cases: Sequence[Case], *, listed: bool) -> None:
    """Keep good results when much of the archive is suddenly gone. Rows taken out of a manifest are not."""
    problems = {case.key: case.source.problem for case in cases}
    answered = before.answered
    gone = sum(problems.get(key, "" if listed else MISSING) != "" for key in answered)
    if gone > len(answered) / 2 or gone >= max(VANISHED_AT_LEAST, len(answered) / 10):
        raise RunFailedError(
            f"{gone} of the {len(answered)} images that the last run answered are missing or cannot be read "
            "now, so its results are kept. Is a share unmounted? "
            "If they are gone for good, give --accept-missing."
        )


def changed_rows(before: Decisions, after: Decisions, margin: float) -> Iterator[tuple[Any, ...]]:
    """Yield a row for each decision that changed. A new case has nothing to change from."""
    for key, now in after.cases.items():
        then = before.cases.get(key)
        if then is None or then == now:
            continue
        causes = {
            "image changed" if now.digest else now.reason: then.digest != now.digest,
            "model changed": before.model != after.model,
            "manifest values changed": then.cells != now.cells,
        }
        fallback = "tried again" if "failed" in (then.status, now.status) else "pathdist changed"
        cause = "; ".join(text for text, holds in causes.items() if holds) or fallback
        if then.status != now.status:
            yield now.image, now.patient, "status", then.status, now.status, cause
        if then.status in ANSWERED and now.status in ANSWERED:
            for finding in {**now.decisions, **then.decisions}:
                old, new = then.decisions.get(finding, ""), now.decisions.get(finding, "")
                if _differs(old, new, margin):
                    yield now.image, now.patient, finding, old, new, cause
    if before.input == after.input:
        for key, then in before.cases.items():
            if key not in after.cases:
                yield then.image, then.patient, "status", then.status, "", "no longer in the input"


def _differs(old: str | float, new: str | float, margin: float) -> bool:
    if isinstance(old, str) or isinstance(new, str):
        return old != new
    return abs(new - old) > margin * max(abs(old), abs(new))

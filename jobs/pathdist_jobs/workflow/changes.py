"""What a run decided, kept beside its results so that the next run can say what changed and why."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from pathdist.errors import RefusedError, RunFailedError
from pathdist_jobs.workflow.answers import ANSWERED, Answer
from pathdist_storage.encoding.digests import digest_of
from pathdist_storage.results.folder import VERSION
from pathdist_storage.store.sightings import NO_CONTENT
from pathdist_storage.store.tombstones import Tombstones

FILE = ".decisions.json"
# A share has probably dropped out when a tenth of the cases vanish, and at least this many.
VANISHED_AT_LEAST = 20


def gives_answers(command: str) -> bool:
    return command.endswith(("annotate", "evaluate"))


def content_of(key: str, patient: str, digest: str) -> str:
    """Two patients' series may lie in one folder, whose digest alone would not tell them apart."""
    series = key.partition("\n")[2]
    return digest_of(digest + series) if digest and patient and series else digest


def every_series_of(digest: str) -> str:
    """Stands for whichever series a folder holds, under whichever id its headers give."""
    return digest_of(f"{digest} every series")


def is_barred(tombstones: Tombstones, key: str, patient: str, digest: str, path: str) -> bool:
    """Content decides, as a path may be used again. Without content the path does, whatever the id,
    unless the case is one patient's series among those there."""
    if digest in ("", NO_CONTENT):
        return not (patient and "\n" in key) and path in tombstones.digests
    return digest in tombstones.digests and not tombstones.digests.isdisjoint(
        (content_of(key, patient, digest), every_series_of(digest))
    )


class Decided(NamedTuple):
    """``digest``, ``cells``, ``path`` and ``arrangement`` are digests. Format 1 ends at ``decisions``."""

    image: str
    patient: str
    digest: str
    cells: str
    status: str
    reason: str
    decisions: dict[str, str | float]
    path: str = ""
    arrangement: str = ""
    probabilities: Sequence[float] = ()
    places: Sequence[Sequence[float]] | None = None

    @classmethod
    def of(cls, answer: Answer, columns: Sequence[str] = ()) -> "Decided":
        case = answer.case
        return cls(
            case.image,
            case.patient,
            case.source.digest,
            digest_of("\n".join(case.row[column] for column in columns))[:8],
            answer.status,
            answer.reason,
            dict(answer.decisions),
            case.path,
            case.source.arrangement,
            [round(probability, 4) for probability in answer.probabilities],
            list(answer.places),
        )

    def probability(self, finding: str) -> float | None:
        return dict(zip(self.decisions, self.probabilities, strict=False)).get(finding)


class Change(NamedTuple):
    """A row of changes.csv."""

    image: str
    patient: str
    finding: str
    before: str | float
    after: str | float
    cause: str
    series: str = ""
    probability_before: float | None = None
    probability_after: float | None = None


@dataclass(frozen=True)
class Decisions:
    """``input`` and ``model`` are digests; ``owners`` gives the case key of each per-case file.

    ``written`` are those files' digests, which format 1 lacks. ``left`` are the last run's cases that this
    one no longer has, which its changes name.
    """

    command: str
    input: str
    model: str
    cases: dict[str, Decided]
    owners: dict[str, str] = field(default_factory=dict)
    left: dict[str, Decided] = field(default_factory=dict)
    written: dict[str, str] = field(default_factory=dict)
    operating_point: str = ""

    @classmethod
    def read(cls, run: Path) -> "Decisions":
        try:
            saved = json.loads((run / FILE).read_bytes())
            if (version := saved.pop("version")) > VERSION:
                raise RefusedError(f"{run} has results format {version}; upgrade pathdist")
            for group in ("cases", "left"):
                saved[group] = {key: Decided(*fields) for key, fields in saved.get(group, {}).items()}
            return cls(**saved)
        except RefusedError:
            raise
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise RefusedError(f"{run / FILE} is damaged ({error}); move {run} away") from None

    def to_bytes(self) -> bytes:
        return json.dumps({"version": VERSION, **vars(self)}, default=float).encode()

    def without(self, tombstones: Tombstones) -> "Decisions":
        if not tombstones.digests:
            return self
        cases, left = (
            {key: case for key, case in group.items() if not self.is_forgotten(key, case, tombstones)}
            for group in (self.cases, self.left)
        )
        owners = {name: key for name, key in self.owners.items() if key in cases}
        written = {name: digest for name, digest in self.written.items() if name in owners}
        return replace(self, cases=cases, owners=owners, left=left, written=written)

    def is_forgotten(self, key: str, case: Decided, tombstones: Tombstones) -> bool:
        barred = is_barred(tombstones, key, case.patient, case.digest, self.path_of(key, case))
        return barred or tombstones.has_patient(case.patient)

    def path_of(self, key: str, case: Decided) -> str:
        """Format 1 has no paths, but within one input a key is as good."""
        return case.path or digest_of(f"{self.input} {key}")

    @property
    def answered(self) -> list[str]:
        return [key for key, case in self.cases.items() if case.status in ANSWERED]

    def already_lists(self, key: str, failure: Decided) -> bool:
        before = self.cases.get(key)
        return before is not None and (before.status, before.digest) == (failure.status, failure.digest)


def refuse_if_lost(before: Decisions, after: Decisions, *, listed: bool) -> None:
    """Keep good results from a run that would lose most of them, or that many of a share's are missing from.

    An answer is kept if ``after`` has one for the same content, or for what now lies in its place.
    ``listed`` says that the input is a manifest, from which rows can be taken on purpose.
    """

    def place(decisions: Decisions, key: str) -> tuple[str, str]:
        if before.cases[answered[0]].path:
            return decisions.cases[key].path, key.partition("\n")[2]
        return decisions.input, key

    if not (answered := before.answered):
        return
    contents = {after.cases[key].digest for key in after.answered}
    answered_now, present = ({place(after, key) for key in keys} for keys in (after.answered, after.cases))
    lost = [
        k for k in answered if before.cases[k].digest not in contents and place(before, k) not in answered_now
    ]
    vanished = sum(not listed or place(before, key) in present for key in lost)
    if len(lost) > len(answered) / 2 or vanished >= max(VANISHED_AT_LEAST, len(answered) / 10):
        raise RunFailedError(
            f"{len(lost)} of the {len(answered)} images that the last run answered would have no answer now, "
            "so its results are kept. Is a share unmounted, or is this another input, which needs its own "
            "--out? If they are gone for good, give --accept-missing."
        )


def uncompared(before: Decisions, after: Decisions) -> list[str]:
    """Return the findings that only one of two models has."""
    if before.model == after.model:
        return []
    then, now = ({name for case in run.cases.values() for name in case.decisions} for run in (before, after))
    return sorted(then ^ now) if then and now else []


def changes_between(before: Decisions, after: Decisions, margin: float) -> Iterator[tuple[str, Change]]:
    """Yield each decision that changed, with its case's key. A new case has nothing to change from."""
    skipped = set(uncompared(before, after))
    for key, now in after.cases.items():
        then = before.cases.get(key)
        if then is not None and then != now:
            cause = _cause(then, now, before, after)
            for finding, old, new in _differences(then, now, margin):
                if finding not in skipped:
                    extra = key.partition("\n")[2], then.probability(finding), now.probability(finding)
                    yield key, Change(now.image, now.patient, finding, old, new, cause, *extra)
    for key, then in after.left.items():
        series = key.partition("\n")[2]
        yield (
            key,
            Change(then.image, then.patient, "status", then.status, "", "no longer in the input", series),
        )


def departed(before: Decisions, after: Decisions) -> dict[str, Decided]:
    """Return the cases that have left the input. Another input may list the same content under a new name."""
    contents = set() if before.input == after.input else {case.digest for case in after.cases.values()} - {""}
    gone = {key: case for key, case in before.cases.items() if key not in after.cases}
    return {
        k: case._replace(path=before.path_of(k, case))
        for k, case in gone.items()
        if case.digest not in contents
    }


def _cause(then: Decided, now: Decided, before: Decisions, after: Decisions) -> str:
    rearranged = bool(then.arrangement) and then.arrangement != now.arrangement
    causes = {
        "image changed" if now.digest else now.reason: then.digest != now.digest or rearranged,
        "model changed": before.model != after.model,
        "threshold changed": before.operating_point != after.operating_point,
        "manifest values changed": then.cells != now.cells,
    }
    fallback = "tried again" if "failed" in (then.status, now.status) else "pathdist changed"
    return "; ".join(text for text, holds in causes.items() if holds) or fallback


def _differences(
    then: Decided, now: Decided, margin: float
) -> Iterator[tuple[str, str | float, str | float]]:
    if then.status != now.status:
        yield "status", then.status, now.status
    if then.status in ANSWERED and now.status in ANSWERED:
        for finding in {**now.decisions, **then.decisions}:
            old, new = then.decisions.get(finding, ""), now.decisions.get(finding, "")
            if _differs(old, new, margin):
                yield finding, old, new
        if then.places and now.places:
            gone, come = _unmatched(then.places, now.places), _unmatched(now.places, then.places)
            if gone and come:
                yield "place", gone, come


def _differs(old: str | float, new: str | float, margin: float) -> bool:
    if isinstance(old, str) or isinstance(new, str):
        return old != new
    return abs(new - old) > margin * max(abs(old), abs(new))


def _unmatched(circles: Sequence[Sequence[float]], others: Sequence[Sequence[float]]) -> str:
    """Spell the middle of each (x, y, radius) that touches none of the others."""
    alone = [
        one for one in circles if all(math.dist(one[:2], other[:2]) > one[2] + other[2] for other in others)
    ]
    return "; ".join(f"({x:.0f}, {y:.0f})" for x, y, _ in alone)

"""What the report shows of a run's answers: the most urgent first, and pictures of a few."""

import base64
import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, zip_longest
from typing import Any

from pathdist_jobs.report.content import Picture
from pathdist_jobs.workflow.answers import ANSWERED, Answer, Outputs
from pathdist_jobs.workflow.changes import Change

PICTURED_CASES = 300
PICTURE_BYTES = 12 * 2**20
UNCERTAIN_FROM = 0.5
_RUN_FIELDS = ("command", "started", "input", "notes", "seed", "settings", "digests", "versions", "stages")


def page_data(
    summary: Mapping[str, Any],
    answers: Sequence[Answer],
    outputs: Outputs,
    changes: Sequence[tuple[str, Change]],
) -> dict[str, Any]:
    """Return everything that the page shows. All that concerns one case is in its entry of ``cases``."""
    changed = defaultdict(list)
    for key, change in changes:
        before = _spelt(change.before, change.probability_before)
        after = _spelt(change.after, change.probability_after)
        changed[key].append(f"{change.finding}: {before} → {after} ({change.cause})")
    cases: list[dict[str, Any]] = [
        {
            "image": answer.case.image,
            "patient": answer.case.patient,
            "status": answer.status,
            "reason": answer.reason,
            "found": list(answer.found),
            "details": list(answer.details),
            "uncertain": bool(answer.uncertainty >= UNCERTAIN_FROM),
            "changes": changed.get(answer.case.key, []),
            "pictures": [],
        }
        for answer in answers
    ]
    urgency = [
        (
            a.status != "failed",
            not case["changes"],
            not a.flag,
            a.status == "skipped",
            -a.uncertainty * case["uncertain"],
        )
        for case, a in zip(cases, answers, strict=True)
    ]
    order = sorted(range(len(cases)), key=urgency.__getitem__)
    if outputs.pictures and (pictured := _worth_a_picture(answers, order)):
        size = sum(len(picture.data) for picture in outputs.pictures(pictured[0]))
        for row in sorted(pictured[: PICTURE_BYTES // max(size, 1) + 1]):  # in the store's order
            cases[row]["pictures"] = [_embedded(picture) for picture in outputs.pictures(row)]
    return {
        "run": {name: summary[name] for name in _RUN_FIELDS},
        "sections": [dataclasses.asdict(section) for section in outputs.sections],
        "cases": [cases[row] for row in order],
    }


def _worth_a_picture(answers: Sequence[Answer], order: Sequence[int]) -> list[int]:
    """The most urgent cases, two for each clear example; the findings take turns to give the examples."""
    urgent = [row for row in order if answers[row].status in ANSWERED]
    clearest = defaultdict(list)
    for row in sorted(urgent, key=lambda row: (bool(answers[row].flag), answers[row].uncertainty)):
        for finding in answers[row].found:
            clearest[finding].append(row)
    turns = zip_longest(*(rows[:PICTURED_CASES] for rows in clearest.values()))
    examples = dict.fromkeys(row for row in chain(*turns) if row is not None)
    mixed = chain(*zip_longest(urgent[::2], urgent[1::2], examples))
    return list(dict.fromkeys(row for row in mixed if row is not None))[:PICTURED_CASES]


def _embedded(picture: Picture) -> dict[str, Any]:
    kind = "png" if picture.data.startswith(b"\x89PNG") else "jpeg"
    url = f"data:image/{kind};base64,{base64.b64encode(picture.data).decode()}"
    return vars(picture) | {"data": url, "shapes": [vars(shape) for shape in picture.shapes]}


def _spelt(decision: object, probability: float | None) -> str:
    if probability is not None:
        return f"{probability:.2f}"
    if isinstance(decision, float):
        return f"{decision:.6g}"
    return "none" if decision in (None, "") else str(decision)

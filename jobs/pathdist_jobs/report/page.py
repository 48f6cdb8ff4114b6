"""The page. It is rendered from one JSON value, which it embeds, so that it can be rendered again."""

import base64
import dataclasses
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from pathdist_jobs.answers import ANSWERED, Answer, Outputs
from pathdist_jobs.report.charts import lay_out

PICTURED_CASES = 200
UNCERTAIN_FROM = 0.5
_DATA_START, _DATA_END = b'<script type="application/json" id="data">', b"</script>"


def page_data(
    summary: Mapping[str, Any], answers: Sequence[Answer], outputs: Outputs, changes: Sequence[Sequence[Any]]
) -> dict[str, Any]:
    """Return everything that the page shows. All that concerns one case is in its entry of ``cases``."""
    changed = defaultdict(list)
    for image, _, finding, before, after, cause in changes:
        changed[image].append(f"{finding}: {before} to {after} ({cause})")
    cases: list[dict[str, Any]] = [
        {
            "image": answer.case.image,
            "patient": answer.case.patient,
            "status": answer.status,
            "reason": answer.reason,
            "found": list(answer.found),
            "uncertain": bool(answer.doubt >= UNCERTAIN_FROM),
            "changes": changed.get(answer.case.image, []),
            "pictures": [],
        }
        for answer in answers
    ]
    urgency = [(not case["changes"], not a.flag, -a.doubt) for case, a in zip(cases, answers, strict=True)]
    order = sorted(range(len(cases)), key=lambda row: (answers[row].status != "failed", urgency[row]))
    pictured = [row for row in order if answers[row].status in ANSWERED][:PICTURED_CASES]
    for row in sorted(pictured) if outputs.pictures else ():
        for picture in outputs.pictures(row) if outputs.pictures else ():
            kind = "png" if picture.data.startswith(b"\x89PNG") else "jpeg"
            url = f"data:image/{kind};base64,{base64.b64encode(picture.data).decode()}"
            shapes = [vars(shape) for shape in picture.shapes]
            cases[row]["pictures"].append(vars(picture) | {"data": url, "shapes": shapes})
    sections = [dataclasses.asdict(section) for section in outputs.sections]
    shown = {
        name: summary[name]
        for name in ("command", "started", "input", "notes", "settings", "digests", "versions")
    }
    return {"run": shown, "sections": sections, "cases": [cases[row] for row in order]}


def render(data: Mapping[str, Any]) -> bytes:
    text = json.dumps(data, separators=(",", ":"), default=lambda array: array.tolist())
    data = json.loads(text, parse_constant=lambda _: None)
    embedded = json.dumps(data, separators=(",", ":"), ensure_ascii=False).replace("<", "\\u003c")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    page = environment.get_template("report.html").render(**data, embedded=embedded, lay_out=lay_out)
    return page.encode(errors="backslashreplace")


def embedded_data(page: bytes) -> dict[str, Any]:
    return json.loads(page.partition(_DATA_START)[2].partition(_DATA_END)[0])

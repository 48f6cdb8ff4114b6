"""The page. It is rendered from one JSON value, which it embeds, so that it can be rendered again."""

import json
import re
from collections.abc import Mapping
from typing import Any

import jinja2

from pathdist.settings import flatten
from pathdist_jobs.report.charts import lay_out

COLOURS = 16
_DATA_START, _DATA_END = b'<script type="application/json" id="data">', b"</script>"


def render(data: Mapping[str, Any]) -> bytes:
    # Through JSON first, so that a page made again from its embedded data is the same page.
    figures = json.loads(_json({**data, "cases": []}), parse_constant=lambda _: None)
    data = figures | {"cases": data["cases"]}
    embedded = _json(data).encode(errors="backslashreplace").replace(b"<", b"\\u003c")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals.update(
        lay_out=lay_out, flatten=flatten, split_interval=_split_interval, colours=COLOURS
    )
    page = environment.get_template("report.html").render(**data).encode(errors="backslashreplace")
    return page.replace(_DATA_START, _DATA_START + embedded, 1)


def embedded_data(page: bytes) -> dict[str, Any]:
    return json.loads(page.partition(_DATA_START)[2].partition(_DATA_END)[0])


def _json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, default=lambda array: array.tolist())


def _split_interval(cell: object) -> tuple[object, str]:
    """Shard a figure from its interval, which then takes a line of its own."""
    found = re.fullmatch(r"(\S+) (\(\S+ to \S+\))", str(cell))
    return (found[1], found[2]) if found else (cell, "")

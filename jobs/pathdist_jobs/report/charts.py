"""The geometry of a chart, for the template to draw as SVG."""

from collections.abc import Mapping
from typing import Any

import numpy as np

WIDTH, HEIGHT = 360, 240
TICKS = 5


def lay_out(chart: Mapping[str, Any]) -> dict[str, Any]:
    """Return the ticks, and each curve's line and band, in the pixels of the plotting area."""
    curves = [
        {part: np.array(curve[part], float) for part in ("x", "y", "low", "high")}
        for curve in chart["curves"]
    ]
    xs = np.concatenate([[], *(curve["x"] for curve in curves)])
    xs = xs[np.isfinite(xs) & (xs > 0 if chart["log_x"] else True)]
    ys = np.concatenate([[0, 1], *(curve["y"] for curve in curves)])
    if chart["log_x"]:
        first, last = np.log2([xs.min(), xs.max()] if len(xs) else [1, 2])
        x_ticks = 2 ** np.arange(
            np.floor(first), max(np.ceil(last), first + 1) + 0.5, (last - first) // 8 + 1
        )
        x_range = np.log2([x_ticks[0], max(x_ticks[-1], 2**last)])
    else:
        x_range = np.array([min(xs.min(initial=0), 0), max(xs.max(initial=0), 1)])
        x_ticks = np.linspace(x_range[0], x_range[1], TICKS)
    y_range = np.array([np.nanmin(ys), np.nanmax(ys)])

    def across(x: Any) -> Any:
        return np.interp(np.log2(np.maximum(x, 1e-12)) if chart["log_x"] else x, x_range, [0, WIDTH])

    def down(y: Any) -> Any:
        return np.interp(y, y_range, [HEIGHT, 0])

    def points(x: Any, y: Any) -> list[str]:
        if not len(y):
            return []
        x, y = x[~np.isnan(x + y)], y[~np.isnan(x + y)]
        if chart["steps"]:
            x, y = x.repeat(2)[1:], y.repeat(2)[:-1]
        return [f"{a:.1f},{b:.1f}" for a, b in zip(across(x), down(y), strict=True)]

    return {
        "width": WIDTH,
        "height": HEIGHT,
        "x_ticks": [(f"{across(tick):.1f}", f"{tick:.3g}") for tick in x_ticks],
        "y_ticks": [
            (f"{down(tick):.1f}", f"{tick:.3g}") for tick in np.linspace(y_range[0], y_range[1], TICKS)
        ],
        "lines": [" ".join(points(curve["x"], curve["y"])) for curve in curves],
        "bands": [" ".join(points(c["x"], c["low"]) + points(c["x"], c["high"])[::-1]) for c in curves],
    }

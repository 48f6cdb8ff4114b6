"""The geometry of a chart, for the template to draw as SVG."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Drawn here, as a chart by Matplotlib made `evaluate` 12 to 37% slower, and one by Toyplot up to 14%.
WIDTH, HEIGHT = 360, 240
TICKS = 5
BARS_SHARE = 0.8


def _round_ticks(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Multiples of 1, 2 or 5 times a power of ten that cover the values, and 0 to 1."""
    low, high = values.min(initial=0), values.max(initial=1)
    rough = (high - low) / TICKS
    step = next(step for step in 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10]) if step >= rough)
    return step * np.arange(np.floor(low / step + 1e-9), np.ceil(high / step - 1e-9) + 1)


def _defined(rows: NDArray[np.float64]) -> NDArray[np.float64]:
    return rows[~np.isnan(rows).any(axis=1)]


def lay_out(chart: Mapping[str, Any]) -> dict[str, Any]:
    """Return the ticks, and each curve's line and band, in the pixels of the plotting area."""
    curves = [
        {part: np.array(curve[part], float) for part in ("x", "y", "low", "high")}
        for curve in chart["curves"]
    ]
    xs = np.concatenate([[], *(curve["x"] for curve in curves)])
    xs = xs[np.isfinite(xs) & (xs > 0 if chart["log_x"] else True)]
    ys = np.concatenate([[0, 1], *(curve["y"] for curve in curves)])
    categories = chart["categories"]
    if categories:
        x_ticks: NDArray[Any] = np.arange(float(len(categories)))
        x_range = np.array([-0.5, len(categories) - 0.5])
    elif chart["log_x"]:
        first, last = np.log2([xs.min(), xs.max()] if len(xs) else [1, 2])
        x_ticks = 2 ** np.arange(
            np.floor(first), max(np.ceil(last), first + 1) + 0.5, (last - first) // 8 + 1
        )
        x_range = np.log2([x_ticks[0], max(x_ticks[-1], 2**last)])
    else:
        x_ticks = _round_ticks(xs)
        x_range = x_ticks[[0, -1]]
    y_ticks = _round_ticks(ys[np.isfinite(ys)])

    def across(x: Any) -> Any:
        return np.interp(np.log2(np.maximum(x, 1e-12)) if chart["log_x"] else x, x_range, [0, WIDTH])

    def down(y: Any) -> Any:
        return np.interp(y, y_ticks[[0, -1]], [HEIGHT, 0])

    def points(x: Any, y: Any) -> list[str]:
        if not len(y):
            return []
        x, y = x[~np.isnan(x + y)], y[~np.isnan(x + y)]
        if chart["steps"]:
            x, y = x.repeat(2)[1:], y.repeat(2)[:-1]
        return [f"{a:.1f},{b:.1f}" for a, b in zip(across(x), down(y), strict=True)]

    def bars(place: int, curve: Mapping[str, Any]) -> tuple[str, str]:
        """The paths of one curve's bars and of their whiskers."""
        width = BARS_SHARE / len(curves)
        left = curve["x"] - BARS_SHARE / 2 + place * width
        boxes = np.column_stack([across(left), down(0 * left), down(curve["y"]), across(left + width) - 1])
        ends = [down(curve[end] if len(curve[end]) else np.nan * left) for end in ("low", "high")]
        whiskers = np.column_stack([across(left + width / 2) - 0.5, *ends])
        return (
            "".join("M{:.1f} {:.1f}V{:.1f}H{:.1f}V{}Z".format(*box, box[1]) for box in _defined(boxes)),
            "".join("M{:.1f} {:.1f}V{:.1f}".format(*whisker) for whisker in _defined(whiskers)),
        )

    x_labels = categories or [f"{tick:.4g}" for tick in x_ticks]
    return {
        "bars": [bars(place, curve) for place, curve in enumerate(curves)] if categories else [],
        "width": WIDTH,
        "height": HEIGHT,
        "x_ticks": [(f"{across(tick):.1f}", label) for tick, label in zip(x_ticks, x_labels, strict=True)],
        "y_ticks": [(f"{down(tick):.1f}", f"{tick:.4g}") for tick in y_ticks],
        "lines": [" ".join(points(curve["x"], curve["y"])) for curve in curves],
        "bands": [" ".join(points(c["x"], c["low"]) + points(c["x"], c["high"])[::-1]) for c in curves],
    }

"""What a task puts in the report. It is data, not markup, so users' text stays text."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Curve:
    """A line, with a band if it has ``low`` and ``high``."""

    name: str
    x: Sequence[float]
    y: Sequence[float]
    low: Sequence[float] = ()
    high: Sequence[float] = ()


@dataclass(frozen=True)
class Chart:
    """Curves on shared axes. ``y`` runs from 0 to 1 unless a value lies outside that."""

    title: str
    x_label: str
    y_label: str
    curves: Sequence[Curve]
    log_x: bool = False
    steps: bool = False
    diagonal: bool = False
    categories: Sequence[str] = ()
    """If given, ``x`` indexes these names, and curves are bars side by side, with whiskers."""


@dataclass(frozen=True)
class Section:
    """A heading with text, a table and charts, each optional. It names no case or patient."""

    title: str
    text: str = ""
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    charts: Sequence[Chart] = ()


@dataclass(frozen=True)
class Shape:
    """An SVG path over a picture, in its pixels. Shapes of one ``layer`` are switched on and off together."""

    path: str
    layer: str
    label: str = ""
    filled: bool = False
    faint: bool = False
    """A thin grey line, for what is not a finding."""


@dataclass(frozen=True)
class Picture:
    """A small JPEG or PNG, under about 30 kB."""

    data: bytes
    width: int
    height: int
    shapes: Sequence[Shape] = ()
    caption: str = ""


def outline(mask: NDArray[np.bool_]) -> str:
    """Return the path round a (rows, columns) mask, holes included."""
    import cv2

    from pathdist_storage.results.outlines import rings

    polygons = (cv2.approxPolyDP(ring, 0.75, closed=True) for ring in rings(mask))
    return "".join(f"M{' '.join(map(str, polygon.ravel().tolist()))}Z" for polygon in polygons)


def circle(x: float, y: float, radius: float) -> str:
    arc = f"a{radius:.1f} {radius:.1f} 0 1 0"
    return f"M{x - radius:.1f} {y:.1f}{arc} {2 * radius:.1f} 0{arc} {-2 * radius:.1f} 0"


def with_interval(value: float, low: float, high: float, digits: int = 3) -> str:
    """Spell a figure for a table: ``0.912 (0.880 to 0.941)``, or a dash where it is undefined."""
    if np.isnan(value):
        return "–"
    return f"{value:.{digits}f}" + ("" if np.isnan(low) else f" ({low:.{digits}f} to {high:.{digits}f})")

"""The marks file, which images are marked completely, and which marks a model made."""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pathdist.errors import RefusedError
from pathdist.mammo.marks import Floats, Marks, pixels_to_mm
from pathdist.mammo.provenance import is_unmoved
from pathdist_storage.sources.locations import StrPath, normalised
from pathdist_storage.tables.manifest import Case, Manifest
from pathdist_storage.tables.table import Row, Table, read_table

MADE_AT = ("model_x", "model_y")
"""The columns that keep where a model put a mark, wherever a reader then moves it."""

# results.csv and calcifications.csv can serve as marks. A reader's own score has fewer decimals.
_MODELS_SCORE = re.compile(r"[-+]?\d*[.,]\d{3,}")
_COMPLETE = dict.fromkeys(("yes", "y", "true", "1", "是"), True) | dict.fromkeys(
    ("no", "n", "false", "0", "否"), False
)


@dataclass(frozen=True)
class MarksFile:
    """By case key: each mark's row number, x, y and radius in pixels; and whether the image is complete."""

    table: Table
    marks: dict[str, list[tuple[int, float, float, float]]]
    complete: dict[str, bool]
    made_by_model: set[str]
    """The cases with a mark that, by the file's own account, is as a model made it."""

    @property
    def says_who_marked(self) -> bool:
        return set(MADE_AT) <= set(self.table.columns)

    def points_of(self, case: Case) -> Floats:
        """Return (points, 2): a case's single calcifications in pixels, in the file's order."""
        return np.reshape([(x, y) for _, x, y, radius in self.marks[case.key] if not radius], (-1, 2))

    def circles_of(self, case: Case) -> Floats:
        """Return (circles, 3): the x, y and radius of a case's circled clusters, in pixels."""
        return np.reshape([mark[1:] for mark in self.marks[case.key] if mark[3]], (-1, 3))

    def marks_of(self, case: Case, size: ArrayLike, pixel_mm: ArrayLike) -> Marks:
        """Return a case's marks in mm, each once and sorted. Note in the table any that is off the image."""
        width, height = np.asarray(size).tolist()
        for row, x, y, _ in self.marks[case.key]:
            if not (-0.5 <= x <= width and -0.5 <= y <= height):
                self.table.problem(
                    row, f"({x:g}, {y:g}) is outside {case.image!r}, which is {width} x {height} pixels"
                )
        marks = np.unique(np.reshape(self.marks[case.key], (-1, 4))[:, 1:], axis=0)
        return Marks(
            pixels_to_mm(marks[:, :2], pixel_mm),
            marks[:, 2] * np.mean(np.asarray(pixel_mm)),
            self.complete[case.key],
        )


def read_marks(manifest: Manifest, path: StrPath) -> MarksFile:
    """Read the marks, or refuse them. Problems in the manifest's rows wait for `Manifest.check`."""

    def place(image: str) -> str:
        try:
            return normalised(manifest.locate(image))
        except RefusedError:  # a path of another system, which the manifest's own check explains
            return image

    known = ("radius", *MADE_AT)
    table = read_table(path, required=("image", "x", "y"), known=known, rename=manifest.renamed)
    keys = {place(case.image): case.key for case in manifest.cases}
    marks, made_by_model = defaultdict(list), set()
    for row in table.rows:
        x, y = (table.number(row, column, needed=True) for column in "xy")
        radius = table.number(row, "radius") or 0.0
        if radius < 0:
            table.problem(row, f"radius must be empty, or at least 0, got {row['radius']!r}")
        if place(row["image"]) not in keys:
            table.problem(row, f"{row['image']!r} is no image of the manifest; spell it as it is there")
        elif x is not None and y is not None:
            key = keys[place(row["image"])]
            marks[key].append((row.number, x, y, radius))
            if _is_a_models(table, row, x, y):
                made_by_model.add(key)
    table.check()
    complete = {}
    for case in manifest.cases:
        cell = case.row["complete"].casefold()
        complete[case.key] = _COMPLETE.get(cell, True)
        if cell and cell not in _COMPLETE:
            manifest.table.problem(case.row, f"complete must be yes or no, got {case.row['complete']!r}")
        elif not cell and not marks[case.key]:
            fix = "write yes under complete if it was read and is normal, or no"
            manifest.table.problem(case.row, f"{case.image!r} has no marks; {fix}")
    return MarksFile(table, marks, complete, made_by_model)


def _is_a_models(table: Table, row: Row, x: float, y: float) -> bool:
    made_at = [table.number(row, column) for column in MADE_AT]
    if None in made_at:
        return bool(_MODELS_SCORE.fullmatch(row["score"]))
    return bool(is_unmoved(np.array([x, y]), np.array(made_at)))

"""The marks file, and which images are marked completely."""

import os
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pathdist.errors import RefusedError
from pathdist.mammo.marks import Marks, pixels_to_mm
from pathdist_storage.sources.locations import StrPath
from pathdist_storage.tables.manifest import Case, Manifest
from pathdist_storage.tables.table import Table, read_table

_COMPLETE = dict.fromkeys(("yes", "y", "true", "1", "是"), True) | dict.fromkeys(
    ("no", "n", "false", "0", "否"), False
)


@dataclass(frozen=True)
class MarksFile:
    """By case key: each mark's row number, x, y and radius in pixels; and whether the image is complete."""

    table: Table
    marks: dict[str, list[tuple[int, float, float, float]]]
    complete: dict[str, bool]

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
            return os.path.normpath(manifest.locate(image))
        except RefusedError:  # a path of another system, which the manifest's own check explains
            return image

    table = read_table(path, required=("image", "x", "y"), known=("radius",), rename=manifest.renamed)
    keys = {place(case.image): case.key for case in manifest.cases}
    marks = defaultdict(list)
    for row in table.rows:
        x, y = (table.number(row, column, needed=True) for column in "xy")
        radius = table.number(row, "radius") or 0.0
        if radius < 0:
            table.problem(row, f"radius must be empty, or at least 0, got {row['radius']!r}")
        if place(row["image"]) not in keys:
            table.problem(row, f"{row['image']!r} is no image of the manifest; spell it as it is there")
        elif x is not None and y is not None:
            marks[keys[place(row["image"])]].append((row.number, x, y, radius))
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
    return MarksFile(table, marks, complete)

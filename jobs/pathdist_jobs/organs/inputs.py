"""Organ inputs: how scans lie in files, and `check`."""

import posixpath
from collections import defaultdict
from typing import TYPE_CHECKING

from pathdist.errors import CaseError
from pathdist_jobs.checking import check_headers
from pathdist_jobs.options import StrPath
from pathdist_jobs.organs.stages import Input
from pathdist_jobs.run import Run, job
from pathdist_storage import scans
from pathdist_storage.classes import Classes, read_classes
from pathdist_storage.manifest import Case, Layout
from pathdist_storage.tables import Row

if TYPE_CHECKING:
    import xarray as xr

UNREADABLE = "unreadable"


def find_scans(folder: str, names: list[str]) -> list[Case]:
    """Make a case of each volume or picture, and of each folder's DICOM series, whatever their names."""
    cases = []
    series: dict[str, dict[tuple[str, str], list[str]]] = defaultdict(lambda: defaultdict(list))
    for name in names:
        location = f"{folder}/{name}"
        if name.lower().endswith(scans.SUFFIXES) and not name.lower().endswith(".dcm"):
            cases.append(Case(name, (location,)))
            continue
        try:
            identity = scans.slice_identity(location)
        except (CaseError, OSError):
            identity = (UNREADABLE, "")
        if identity:
            series[posixpath.dirname(name)][identity].append(location)
    for directory, found in series.items():
        # A damaged file may be a slice of any series here, and none may pass for whole without it.
        damaged = found.pop((UNREADABLE, ""), [])
        for (uid, patient), files in found.items() or [(("", ""), [])]:
            cases.append(Case(directory or ".", (*files, *damaged), patient, Row(0, {"series": uid})))
    return sorted(cases, key=lambda case: case.key)


LAYOUT = Layout(scans.SUFFIXES, columns=("series",), folder_is_case=True, find=find_scans)


def input_of(case: Case) -> Input:
    return Input(case.source, case.row["series"], case.mask)


def named_classes(run: Run, path: StrPath | None) -> Classes:
    return {} if path is None else read_classes(path, run.options.columns)


@job
def check(
    run: Run, input: StrPath, out: StrPath | None = None, *, classes: StrPath | None = None
) -> "xr.Dataset":
    """List what a run would refuse, and why, reading only the manifest and the headers of scans and masks."""

    def inspect(case: Case) -> None:
        header = scans.inspect_scan(case.files, case.row["series"])
        if case.row["mask"]:
            scans.inspect_mask(manifest.mask_files(case)[0], header, named)

    named = named_classes(run, classes)
    run.writes_to(out)
    manifest = run.read(input, LAYOUT)
    return check_headers(run, inspect)

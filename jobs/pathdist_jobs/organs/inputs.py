"""Organ inputs: how scans lie in files, and what their masks' values mean."""

import posixpath
from collections import defaultdict
from typing import Any

from pathdist_jobs.organs.stages.segmentation import Input
from pathdist_jobs.workflow import Executor, StrPath
from pathdist_storage.readers import limits, scans
from pathdist_storage.store.headers import UNREADABLE, read_headers
from pathdist_storage.store.store import Store
from pathdist_storage.tables.classes import Classes, read_classes
from pathdist_storage.tables.manifest import Case, Layout
from pathdist_storage.tables.table import Row


def find_scans(folder: str, names: list[str], store: Store | None) -> list[Case]:
    """Make a case of each volume or picture, and of each folder's DICOM series, whatever their names."""
    cases, others = [], []
    for name in names:
        if name.lower().endswith(scans.SUFFIXES) and not name.lower().endswith(".dcm"):
            cases.append(Case(name, (f"{folder}/{name}",)))
        else:
            others.append(name)
    identities = read_headers(scans.slice_identity, scans.VERSION, [f"{folder}/{n}" for n in others], store)
    series: dict[str, dict[Any, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, identity in zip(others, identities, strict=True):
        if identity:
            series[posixpath.dirname(name)][identity].append(f"{folder}/{name}")
    for directory, found in series.items():
        # A damaged file may be a slice of any series here, and none may pass for whole without it.
        damaged = found.pop(UNREADABLE, [])
        for (uid, patient), files in found.items() or [(("", ""), [])]:
            cases.append(Case(directory or ".", (*files, *damaged), patient, Row(0, {"series": uid})))
    return sorted(cases, key=lambda case: case.key)


LAYOUT = Layout(
    scans.SUFFIXES,
    columns=("series",),
    folder_is_case=True,
    find=find_scans,
    check_limits=limits.check_scan_or_mask,
)


def input_of(case: Case) -> Input:
    return Input(case.source, case.row["series"], case.mask)


def named_classes(executor: Executor, path: StrPath | None) -> Classes:
    return {} if path is None else read_classes(path, executor.options.columns)

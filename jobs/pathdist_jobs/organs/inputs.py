"""Organ inputs: how scans lie in files, and what their masks' values mean."""

from pathdist_jobs.organs.stages.segmentation import Input
from pathdist_jobs.workflow import Executor, StrPath
from pathdist_storage.readers import limits, scans
from pathdist_storage.store.store import Store
from pathdist_storage.tables.classes import Classes, read_classes
from pathdist_storage.tables.manifest import Case, Layout
from pathdist_storage.tables.series import series_among
from pathdist_storage.tables.table import Row


def find_scans(folder: str, names: list[str], store: Store | None) -> list[Case]:
    """Make a case of each volume or picture, and of each folder's DICOM series, whatever their names."""
    cases, others = [], []
    for name in names:
        if name.lower().endswith(scans.SUFFIXES) and not name.lower().endswith(".dcm"):
            cases.append(Case(name, (f"{folder}/{name}",)))
        else:
            others.append(name)
    for series in series_among([f"{folder}/{name}" for name in others], store):
        name = series.folder[len(folder) + 1 :] or "."
        cases.append(Case(name, series.files, series.patient, Row(0, {"series": series.uid})))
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

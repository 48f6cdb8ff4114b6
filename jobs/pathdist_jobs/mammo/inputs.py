"""Mammogram inputs: how they lie in files, their spacing, and `check`."""

from typing import TYPE_CHECKING

from pathdist.mammo.tissue import check_spacing
from pathdist_jobs.checking import check_headers
from pathdist_jobs.mammo.stages import Input
from pathdist_jobs.mammo.truth import read_truth
from pathdist_jobs.options import StrPath
from pathdist_jobs.run import Run, job
from pathdist_storage.readers import mammograms
from pathdist_storage.sources.locations import open_file
from pathdist_storage.store.headers import UNREADABLE, read_headers
from pathdist_storage.store.store import Store
from pathdist_storage.tables.manifest import Case, Layout, Manifest

if TYPE_CHECKING:
    import xarray as xr


def _patient_in(location: str) -> str | None:
    with open_file(location) as file:
        return mammograms.patient_id(file)


def find_mammograms(folder: str, names: list[str], store: Store | None) -> list[Case]:
    """Take pictures by their suffix and DICOM files by their content, as an export's often have none."""
    others = [name for name in names if not name.lower().endswith(mammograms.PICTURE_SUFFIXES)]
    headers = read_headers(_patient_in, mammograms.VERSION, [f"{folder}/{name}" for name in others], store)
    # The run lists an unreadable file with its reason.
    patients = {name: "" if each is UNREADABLE else each for name, each in zip(others, headers, strict=True)}
    return [
        Case(name, (f"{folder}/{name}",), patients.get(name) or "")
        for name in names
        if patients.get(name) is not None or name.lower().endswith(mammograms.SUFFIXES)
    ]


LAYOUT = Layout(mammograms.SUFFIXES, columns=("spacing_mm", "complete"), find=find_mammograms)


def read_spacings(manifest: Manifest) -> dict[str, float | None]:
    """Return the manifest's pixel size for each case, by key."""
    return {case.key: manifest.table.number(case.row, "spacing_mm", positive=True) for case in manifest.cases}


def admit_inputs(run: Run) -> tuple[list[Case], list[Input]]:
    """Admit the cases of the manifest that ``run`` has read."""
    spacings = read_spacings(run.manifest)
    cases = run.admit(masks=True)
    return cases, [Input(case.source, case.mask, spacings[case.key]) for case in cases]


@job
def check(
    run: Run,
    input: StrPath,
    out: StrPath | None = None,
    *,
    marks: StrPath | None = None,
    model: StrPath | None = None,
) -> "xr.Dataset":
    """List what a run would refuse, and why, from headers: to train on ``marks``, or to apply ``model``."""

    def inspect(case: Case) -> None:
        with open_file(case.files[0]) as file:
            info = mammograms.inspect_mammogram(file, spacings[case.key])
        if opened:
            check_spacing(info.pixel_mm, opened.settings["scan"]["spacing_mm"])
        if truth:
            truth.marks_of(case, (info.width, info.height), info.pixel_mm)
            truth.table.check()

    opened = run.open_model(model) if model else None
    run.writes_to(out)
    spacings = read_spacings(run.read(input, LAYOUT))
    truth = read_truth(run.manifest, marks, run.options.columns) if marks else None
    return check_headers(run, inspect)

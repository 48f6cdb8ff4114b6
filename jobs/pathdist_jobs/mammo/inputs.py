"""Mammogram inputs: how they lie in files, and their spacing."""

from pathdist_jobs.mammo.stages.reading import Input
from pathdist_jobs.workflow import Executor, Inputs, RunRecord, resolve_inputs
from pathdist_storage.readers import limits, mammograms
from pathdist_storage.sources.locations import open_file
from pathdist_storage.store.headers import UNREADABLE, read_headers
from pathdist_storage.store.store import Store
from pathdist_storage.tables.manifest import Case, Layout, Manifest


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


LAYOUT = Layout(
    mammograms.SUFFIXES,
    columns=("spacing_mm", "complete"),
    find=find_mammograms,
    check_limits=limits.check_mammogram,
)


def read_spacings(manifest: Manifest) -> dict[str, float | None]:
    """Return the manifest's pixel size for each case, by key."""
    return {case.key: manifest.table.number(case.row, "spacing_mm", positive=True) for case in manifest.cases}


def resolve_images(executor: Executor, record: RunRecord, manifest: Manifest) -> tuple[Inputs, list[Input]]:
    spacings = read_spacings(manifest)
    inputs = resolve_inputs(executor, record, manifest, masks=True)
    return inputs, [Input(case.source, case.mask, spacings[case.key]) for case in inputs.cases]

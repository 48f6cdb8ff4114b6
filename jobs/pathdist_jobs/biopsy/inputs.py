"""Biopsy inputs: how they lie in files, their scale, and `check`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pathdist.biopsy.settings import BiopsySettings
from pathdist_jobs.biopsy.stages import FEATURES
from pathdist_jobs.checking import check_headers
from pathdist_jobs.options import StrPath
from pathdist_jobs.run import Run, job
from pathdist_storage import images
from pathdist_storage.locations import open_file
from pathdist_storage.manifest import Case, Layout, Manifest
from pathdist_storage.store import Result

if TYPE_CHECKING:
    import xarray as xr

LAYOUT = Layout(images.SUFFIXES, columns=("labels", "report", "mpp"))
SAME_SCALE_WITHIN = 0.02


def read_scales(manifest: Manifest) -> dict[str, float]:
    """Return the microns per pixel of each case that has them, by key."""
    scales = {case.key: manifest.table.number(case.row, "mpp", positive=True) for case in manifest.cases}
    return {key: mpp for key, mpp in scales.items() if mpp}


def describe_cases(
    run: Run,
    cases: Sequence[Case],
    settings: BiopsySettings,
    scales: dict[str, float],
    model_mpp: float | None,
) -> list[Result]:
    """Cut and measure each image, at the model's scale where both are known."""

    def zoom(case: Case) -> float:
        ratio = scales[case.key] / model_mpp if model_mpp and case.key in scales else 1.0
        return 1.0 if abs(ratio - 1) <= SAME_SCALE_WITHIN else round(ratio, 3)

    items = [(case.source, zoom(case)) for case in cases]
    return run.map(FEATURES, items, regions=settings.regions, features=settings.features)


@job
def check(
    run: Run, input: StrPath, out: StrPath | None = None, *, vocabulary: StrPath | None = None
) -> "xr.Dataset":
    """List what a run would refuse, and why, reading only the manifest and the images' headers."""
    from pathdist_jobs.biopsy.truth import has_truth, read_truth

    def inspect(case: Case) -> None:
        with open_file(case.files[0]) as file:
            images.inspect_image(file)

    run.writes_to(out)
    manifest = run.read(input, LAYOUT)
    read_scales(manifest)
    if has_truth(manifest):
        read_truth(run, vocabulary)
    return check_headers(run, inspect)

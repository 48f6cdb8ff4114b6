"""Biopsy inputs: how they lie in files, their scale, the settings asked for, and `check`."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pathdist.biopsy.settings import PRESETS, BiopsySettings
from pathdist.errors import CaseError, RefusedError
from pathdist_jobs.biopsy.stages import NO_MPP
from pathdist_jobs.biopsy.truth import has_truth, read_truth
from pathdist_jobs.checking import check_headers
from pathdist_jobs.configuration import choose_settings, several
from pathdist_jobs.options import StrPath
from pathdist_jobs.run import Run, job
from pathdist_storage.readers import pictures, slides
from pathdist_storage.sources.locations import is_remote, open_file
from pathdist_storage.tables.manifest import Case, Layout, Manifest

if TYPE_CHECKING:
    import xarray as xr

LAYOUT = Layout(
    pictures.SUFFIXES + slides.SUFFIXES, columns=("labels", "report", "mpp"), companions=slides.companions
)
REGION_MAKERS: dict[str, dict[str, str]] = {
    "ncut": {"regions.method": "ncut"},
    "grid": {"regions.method": "grid"},
    "grid-sift": {"regions.method": "grid", "features.kind": "sift"},
    "kmeans": {"regions.method": "kmeans"},
}


def biopsy_settings(
    preset: str,
    config: StrPath | None,
    changes: Mapping[str, Any] | None,
    method: str | None,
    regions: str | None,
    encoder: StrPath | Sequence[StrPath] | None,
) -> BiopsySettings:
    """Each argument overrides those before it."""
    if regions and regions not in REGION_MAKERS:
        raise RefusedError(f"unknown regions {regions!r}; choose from {', '.join(REGION_MAKERS)}")
    settings = choose_settings(PRESETS, preset, config, changes, method)
    settings = settings.changed(REGION_MAKERS[regions] if regions else {})
    if settings.method == "bof-svm":
        return settings.changed({"features.kind": "patches", "encoders.names": ()})
    names = several([*settings.encoders.names, *map(str, several(encoder))])
    return settings.changed({"encoders.names": names})


def read_scales(manifest: Manifest) -> dict[str, float]:
    """Return the microns per pixel of each case that has them, by key."""
    scales = {case.key: manifest.table.number(case.row, "mpp", positive=True) for case in manifest.cases}
    return {key: mpp for key, mpp in scales.items() if mpp}


def may_be_slide(case: Case) -> bool:
    return bool(case.files) and case.files[0].lower().endswith(slides.SUFFIXES + slides.SHARED_SUFFIXES)


@job
def check(
    run: Run, input: StrPath, out: StrPath | None = None, *, vocabulary: StrPath | None = None
) -> "xr.Dataset":
    """List what a run would refuse, and why, reading only the manifest and the images' headers."""

    def inspect(case: Case) -> None:
        location = case.files[0]
        if may_be_slide(case) and is_remote(location):
            run.note("Slides and TIFFs on S3 were only found, not opened: that would download them whole.")
        elif may_be_slide(case) and slides.is_slide(Path(location)):
            with slides.open_slide(Path(location)) as slide:
                if math.isnan(slide.mpp[0]) and case.key not in scales:
                    raise CaseError(NO_MPP)
        else:
            with open_file(location) as file:
                pictures.inspect_image(file)

    run.writes_to(out)
    manifest = run.read(input, LAYOUT)
    scales = read_scales(manifest)
    if has_truth(manifest):
        read_truth(run, vocabulary)
    return check_headers(run, inspect)

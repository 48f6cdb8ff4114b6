"""Biopsy inputs: how they lie in files, their scale, and the settings asked for."""

from collections.abc import Mapping, Sequence
from typing import Any

from pathdist.biopsy.settings import PRESETS, BiopsySettings
from pathdist.errors import RefusedError
from pathdist_jobs.workflow import StrPath, choose_settings, several
from pathdist_storage.readers import pictures, slides
from pathdist_storage.tables.manifest import Case, Layout, Manifest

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

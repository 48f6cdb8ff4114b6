"""Biopsy inputs: how they lie in files, their scale, and the settings asked for."""

import posixpath
from collections.abc import Mapping, Sequence
from typing import Any

from pathdist.biopsy.settings import PRESETS, BiopsySettings, SlideSettings
from pathdist.errors import RefusedError
from pathdist_jobs.workflow import StrPath, choose_settings, several
from pathdist_storage.models.model import Model
from pathdist_storage.readers import dicom_slides, pictures, slide_files, slides
from pathdist_storage.store.headers import read_headers
from pathdist_storage.store.store import Store
from pathdist_storage.tables.manifest import Case, Layout, Manifest

SUFFIXES = tuple(dict.fromkeys(pictures.SUFFIXES + slides.SUFFIXES + slides.SHARED_SUFFIXES))


def find_biopsies(folder: str, names: list[str], store: Store | None) -> list[Case]:
    """Make a case of each slide, with all its files, and of each picture that is no slide's."""
    cases = _dicom_slides(folder, [name for name in names if dicom_slides.may_be_dicom(name)], store)
    indexes = [name for name in names if name.lower().endswith(slides.SUFFIXES)]
    cases += [Case(name, LAYOUT.files_of(f"{folder}/{name}")) for name in indexes]
    taken = {file for case in cases for file in case.files}
    data_folders = {slide_files.data_folder(case.files[0]) for case in cases}
    for name in names:
        file = f"{folder}/{name}"
        if (
            name.lower().endswith(SUFFIXES)
            and file not in taken
            and posixpath.dirname(file) not in data_folders
        ):
            cases.append(Case(name, (file,)))
    return sorted(cases, key=lambda case: case.image)


def _dicom_slides(folder: str, names: list[str], store: Store | None) -> list[Case]:
    """Each series in each folder is a slide, named by the first file that holds a level."""
    headers = read_headers(dicom_slides.slide_member, slides.VERSION, [f"{folder}/{n}" for n in names], store)
    series: dict[tuple[str, str], dict[str, dicom_slides.Member]] = {}
    for name, header in zip(names, headers, strict=True):
        if isinstance(header, dicom_slides.Member):
            series.setdefault((posixpath.dirname(name), header.series), {})[name] = header
    cases = []
    for members in series.values():
        first, *rest = sorted(members, key=lambda name: not members[name].is_level)
        files = tuple(f"{folder}/{name}" for name in (first, *rest))
        # One file may have been named alone, without the rest of its folder.
        cases.append(Case(first, files if rest else LAYOUT.files_of(files[0]), members[first].patient))
    return cases


LAYOUT = Layout(
    SUFFIXES,
    columns=("labels", "report", "mpp"),
    identifiers=("accession", "part"),
    find=find_biopsies,
    companions=slides.companions,
)
REGION_MAKERS: dict[str, dict[str, str]] = {
    "ncut": {"regions.method": "ncut"},
    "grid": {"regions.method": "grid"},
    "grid-sift": {"regions.method": "grid", "features.kind": "sift"},
    "kmeans": {"regions.method": "kmeans"},
    "none": {"regions.method": "none"},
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


def settings_of(model: Model) -> BiopsySettings:
    """A model of format 1 had two settings for averaging over a slide, and took every image whole."""
    slides = {
        name: value for name, value in model.settings["slides"].items() if name in SlideSettings.model_fields
    }
    return BiopsySettings.checked(model.settings | {"slides": {"tile_images": False} | slides})


def read_scales(manifest: Manifest) -> dict[str, float]:
    """Return the microns per pixel of each case that has them, by key."""
    scales = {case.key: manifest.table.number(case.row, "mpp", positive=True) for case in manifest.cases}
    return {key: mpp for key, mpp in scales.items() if mpp}


def may_be_slide(case: Case) -> bool:
    return bool(case.files) and slides.may_be_slide(case.files[0])

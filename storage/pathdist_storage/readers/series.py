"""A DICOM series as one volume. Its geometry comes from the slices' positions, never from a summary tag."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from pathdist.errors import CaseError, SkippedCase
from pathdist_storage.readers import dicom
from pathdist_storage.readers.slabs import THICKEST_MM
from pathdist_storage.readers.volumes import LPS_TO_RAS, VolumeHeader

# Headers round positions, to 0.1 mm at worst. A slice may lie this share of the spacing from its place.
_POSITION_TOLERANCE = 0.2
_SAME_POSITION_MM = 0.01
_SAME_DIRECTION = 1e-3
# Direction cosines may be this far from unit length and right angles.
_ROUNDED_COSINES = 0.01
# So many equal gaps in a row are a change of spacing. Fewer, or wider than any slice, are missing slices.
_LEAST_RUN = 3
# A series may hold this many pictures of where its slices lie, or of its dose.
_MOST_PICTURES = 3
# A picture across the slices is more than 25 degrees from them; a tilted gantry's slice is less.
_PARALLEL = 0.9
_HOUNSFIELD_OR_UNSTATED = re.compile(r"HU|HOUN|UNSPECIFIED|US$|$", re.IGNORECASE)
_DERIVED = ("SEG", "RTDOSE")
_EXPORT_AGAIN = "export the series again"

File = TypeVar("File")


def is_slice(dataset: Dataset) -> bool:
    """Tell an image from the contours, doses, reports and directories that lie beside it."""
    return "Rows" in dataset and dataset.get("Modality") not in _DERIVED


def open_series(datasets: Iterable[Dataset], wanted: str = "") -> VolumeHeader:
    """Return the (column, row, slice) volume of the one series, or of that with this UID, number or name."""
    with dicom.parsing():
        slices = chosen_slices(datasets, wanted)
        if any(int(one.get("NumberOfFrames") or 1) > 1 for one in slices):
            raise CaseError("unsupported: multi-frame DICOM; export one file a slice, or convert to NIfTI")
        if len(slices) < 2:
            raise SkippedCase("not a 3D volume: one DICOM image alone; give the folder of its series")
        for tag in ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"):
            if lacking := sum(not one.get(tag) for one in slices):
                kind = SkippedCase if lacking == len(slices) else CaseError
                raise kind(f"no geometry: {lacking} of the {len(slices)} images have no {tag}")
        if any(one.get("SamplesPerPixel", 1) != 1 for one in slices):
            raise SkippedCase("not a scan: the series holds colour pictures")
        for one in slices:
            dicom.check_decodable(one)
        _check_units(slices)
        slices, affine, places = _stacked(slices)
        shape = (int(slices[0].Columns), int(slices[0].Rows), round(places[-1]) + 1)
        frame = str(slices[0].get("FrameOfReferenceUID", ""))

    def read() -> NDArray[np.float32]:
        pixels = functools.lru_cache(maxsize=2)(lambda index: dicom.grey_pixels(slices[index]))
        values = np.empty(shape[::-1], np.float32)
        # Rounded, so that a plane that lies on a slice is that slice.
        among_slices = np.interp(np.arange(len(values)), places, np.arange(len(slices))).round(2)
        for plane, place in zip(values, among_slices, strict=True):
            below, share = int(place), place % 1
            plane[:] = pixels(below)
            if share:
                plane += share * (pixels(below + 1) - plane)
        return values.T

    acquired = None if np.array_equal(places, np.arange(len(slices))) else places
    return VolumeHeader(shape, affine, read, frame_of_reference=frame, acquired=acquired).as_scan()


def chosen_slices(datasets: Iterable[Dataset], wanted: str) -> list[Dataset]:
    by_uid: dict[str, list[Dataset]] = defaultdict(list)
    for dataset in datasets:
        if is_slice(dataset) and "LOCALIZER" not in (dataset.get("ImageType") or ()):
            by_uid[str(dataset.get("SeriesInstanceUID", ""))].append(dataset)
    if not by_uid:
        raise SkippedCase("not a scan: there are no DICOM slices here, other than localizers")
    matching = [slices for slices in by_uid.values() if is_named(slices[0], wanted)]
    if len(matching) == 1:
        return _without_pictures(matching[0])
    listed = sorted(f"number {s[0].get('SeriesNumber')} with {len(s)} slices" for s in by_uid.values())
    problem = f"{len(matching)} match the manifest's" if wanted else "choose one in the manifest's column"
    raise CaseError(
        f"the folder holds {len(by_uid)} series ({'; '.join(listed)}); {problem} 'series', "
        "which takes a number, a description or a UID"
    )


def is_named(image: Dataset, wanted: str) -> bool:
    """Tell whether a manifest's ``series`` is empty, or the UID, number or description of this image's."""
    uid, number = image.get("SeriesInstanceUID", ""), image.get("SeriesNumber")
    return wanted in ("", str(uid), str(number), image.get("SeriesDescription"))


def files_of_series(headers: Sequence[Dataset], files: Sequence[File], wanted: str) -> list[File]:
    """Return the files whose headers are the `chosen_slices`."""
    with dicom.parsing():
        chosen = set(map(id, chosen_slices(headers, wanted)))
    return [file for header, file in zip(headers, files, strict=True) if id(header) in chosen]


def _without_pictures(images: list[Dataset]) -> list[Dataset]:
    """Leave out the few images that scanners add to a series, and that cannot be slices of its stack."""
    forms = list(map(_form, images))
    usual = images[forms.index(Counter(forms).most_common(1)[0][0])]
    slices = [one for one in images if not _is_picture(one, usual)]
    pictures = len(images) - len(slices)
    return slices if pictures <= _MOST_PICTURES and 2 * pictures < len(slices) else images


def _form(image: Dataset) -> tuple[object, ...]:
    spacing, direction = (
        tuple(np.round(np.array(image.get(tag) or (), np.float64), 2))
        for tag in ("PixelSpacing", "ImageOrientationPatient")
    )
    return image.Rows, image.get("Columns"), image.get("SamplesPerPixel", 1), spacing, direction


def _is_picture(image: Dataset, usual: Dataset) -> bool:
    if image.get("SamplesPerPixel", 1) != usual.get("SamplesPerPixel", 1):
        return True
    has_direction = image.get("ImageOrientationPatient") and usual.get("ImageOrientationPatient")
    if has_direction and abs(_normal(image) @ _normal(usual)) < _PARALLEL:
        return True
    is_other_kind = any(image.get(tag) != usual.get(tag) for tag in ("SOPClassUID", "ImageType"))
    return is_other_kind and _form(image) != _form(usual)


def _directions(image: Dataset) -> NDArray[np.float64]:
    """Along a row, and down a column."""
    return np.array(image.ImageOrientationPatient, np.float64).reshape(2, 3)


def _normal(image: Dataset) -> NDArray[np.float64]:
    return np.cross(*_directions(image))


def _check_units(slices: Sequence[Dataset]) -> None:
    """Spectral CT stores iodine, atomic number and electron density in series like any other."""
    for one in slices:
        unit = str(one.get("RescaleType") or "").strip()
        if one.get("Modality") == "CT" and not _HOUNSFIELD_OR_UNSTATED.match(unit):
            raise CaseError(f"not Hounsfield units: RescaleType is {unit!r}; give the conventional CT series")
    intercepts = [one.get("RescaleIntercept") for one in slices]
    if any(intercepts) and (lacking := sum(intercept is None for intercept in intercepts)):
        raise CaseError(
            f"mixed units: {lacking} of the {len(slices)} images have no RescaleIntercept; {_EXPORT_AGAIN}"
        )


def _stacked(slices: Sequence[Dataset]) -> tuple[list[Dataset], NDArray[np.float64], NDArray[np.float64]]:
    """Sort along the normal and drop copies of a file. Also return an affine, and each slice's index."""
    for tags in (["Rows", "Columns"], ["PixelSpacing"], ["ImageOrientationPatient"]):
        values = np.array([np.hstack([one[tag].value for tag in tags]) for one in slices], np.float64)
        if np.ptp(values, axis=0).max() > _SAME_DIRECTION:
            raise CaseError(f"the slices differ in {' and '.join(tags)}, so they are not one volume")
    directions, normal = _directions(slices[0]), _normal(slices[0])
    between_rows, between_columns = map(float, slices[0].PixelSpacing)
    if np.abs(directions @ directions.T - np.eye(2)).max() > _ROUNDED_COSINES:
        raise CaseError(
            f"no geometry: ImageOrientationPatient is not two unit vectors at right angles; {_EXPORT_AGAIN}"
        )
    if min(between_rows, between_columns) <= 0:
        raise CaseError(
            f"no geometry: PixelSpacing is {between_rows:g} x {between_columns:g}; {_EXPORT_AGAIN}"
        )

    def position(one: Dataset) -> NDArray[np.float64]:
        return np.array(one.ImagePositionPatient, np.float64)

    kept: list[Dataset] = []
    for one in sorted(slices, key=lambda one: position(one) @ normal):
        if not kept or (position(one) - position(kept[-1])) @ normal > _SAME_POSITION_MM:
            kept.append(one)
        elif any(one.get(tag) != kept[-1].get(tag) for tag in ("SOPInstanceUID", "PixelData")):
            raise CaseError(
                f"duplicate slices: two different images lie at {position(one) @ normal:.1f} mm (slice "
                f"{len(kept)}), as in a series of several phases; export one of them"
            )
    if len(kept) < 2:
        raise SkippedCase("not a 3D volume: the files are copies of one slice")
    positions = np.array([position(one) for one in kept])
    places = _places(positions @ normal)
    # With a tilted gantry this step is not along the normal, and the affine is sheared to match.
    step = (positions[-1] - positions[0]) / places[-1]
    errors = positions - positions[0] - places[:, None] * step
    sideways = np.linalg.norm(errors - np.outer(errors @ normal, normal), axis=1)
    if sideways.max() > max(between_rows, between_columns) / 2:
        raise CaseError(
            f"the slices are not stacked on one line: slice {sideways.argmax() + 1} is "
            f"{sideways.max():.1f} mm to one side; {_EXPORT_AGAIN}"
        )
    affine = np.eye(4)
    across, down = directions
    affine[:3] = np.column_stack([across * between_columns, down * between_rows, step, positions[0]])
    return kept, LPS_TO_RAS @ affine, places


def _places(heights: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return each slice's index on an even grid: the series' own, or one as fine as its finest part."""
    shares, even = (heights - heights[0]) / np.ptp(heights), np.arange(len(heights), dtype=np.float64)
    if np.abs(shares * even[-1] - even).max() <= _POSITION_TOLERANCE:
        return even
    gaps = np.diff(heights)
    changes = np.abs(np.diff(gaps)) > _POSITION_TOLERANCE * np.maximum(gaps[:-1], gaps[1:])
    runs = np.split(np.arange(len(gaps)), np.flatnonzero(changes) + 1)
    widest = max(THICKEST_MM, (2 + _POSITION_TOLERANCE) * gaps.min())
    spacings = {run[0]: gaps[run].mean() for run in runs if len(run) >= _LEAST_RUN and gaps[run[0]] <= widest}
    for run in runs:
        before = [spacing for first, spacing in spacings.items() if first <= run[0]]
        after = [spacing for first, spacing in spacings.items() if first >= run[0]]
        usual = max(before[-1:] + after[:1], default=gaps.min())
        odd = run[gaps[run].argmax()]
        if run[0] not in spacings and gaps[odd] > (1 + _POSITION_TOLERANCE) * usual:
            raise CaseError(
                f"missing slices: slices {odd + 1} and {odd + 2} are {gaps[odd]:.2f} mm apart, "
                f"most others {usual:.2f} mm; {_EXPORT_AGAIN}"
            )
    return shares * round(np.ptp(heights) / min(spacings.values(), default=gaps.min()))

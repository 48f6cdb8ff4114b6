"""A DICOM series as one volume. Its geometry comes from the slices' positions, never from a summary tag."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from pathdist.errors import CaseError, SkippedCase
from pathdist_storage.readers import dicom
from pathdist_storage.readers.structures import LPS_TO_RAS
from pathdist_storage.readers.volumes import VolumeHeader

# Headers round positions, to 0.1 mm at worst. A slice may lie this share of the spacing from its place.
_POSITION_TOLERANCE = 0.2
_SAME_POSITION_MM = 0.01
_SAME_DIRECTION = 1e-3
_DERIVED = ("SEG", "RTDOSE")
_EXPORT_AGAIN = "export the series again"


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
        slices, affine = _stacked(slices)
        shape = (int(slices[0].Columns), int(slices[0].Rows), len(slices))
        frame = str(slices[0].get("FrameOfReferenceUID", ""))

    def read() -> NDArray[np.float32]:
        values = np.empty(shape[::-1], np.float32)
        for plane, one in zip(values, slices, strict=True):
            plane[:] = dicom.grey_pixels(one)
        return values.T

    return VolumeHeader(shape, affine, read, frame_of_reference=frame)


def chosen_slices(datasets: Iterable[Dataset], wanted: str) -> list[Dataset]:
    by_uid: dict[str, list[Dataset]] = defaultdict(list)
    for dataset in datasets:
        if is_slice(dataset) and "LOCALIZER" not in (dataset.get("ImageType") or ()):
            by_uid[str(dataset.get("SeriesInstanceUID", ""))].append(dataset)
    if not by_uid:
        raise SkippedCase("not a scan: there are no DICOM slices here, other than localizers")
    matching = [
        slices
        for uid, slices in by_uid.items()
        if wanted in ("", uid, str(slices[0].get("SeriesNumber")), slices[0].get("SeriesDescription"))
    ]
    if len(matching) == 1:
        return matching[0]
    listed = sorted(f"number {s[0].get('SeriesNumber')} with {len(s)} slices" for s in by_uid.values())
    problem = f"{len(matching)} match the manifest's" if wanted else "choose one in the manifest's column"
    raise CaseError(
        f"the folder holds {len(by_uid)} series ({'; '.join(listed)}); {problem} 'series', "
        "which takes a number, a description or a UID"
    )


def _stacked(slices: Sequence[Dataset]) -> tuple[list[Dataset], NDArray[np.float64]]:
    """Sort along the normal, drop copies of a file, and check that one affine places every slice."""
    for tags in (["Rows", "Columns"], ["PixelSpacing"], ["ImageOrientationPatient"]):
        values = np.array([np.hstack([one[tag].value for tag in tags]) for one in slices], np.float64)
        if np.ptp(values, axis=0).max() > _SAME_DIRECTION:
            raise CaseError(f"the slices differ in {' and '.join(tags)}, so they are not one volume")
    across, down = np.reshape(np.array(slices[0].ImageOrientationPatient, np.float64), (2, 3))
    between_rows, between_columns = map(float, slices[0].PixelSpacing)
    normal = np.cross(across, down)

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
    # With a tilted gantry this step is not along the normal, and the affine is sheared to match.
    step = (positions[-1] - positions[0]) / (len(kept) - 1)
    errors = positions - positions[0] - np.arange(len(kept))[:, None] * step
    if np.abs(errors @ normal).max() > _POSITION_TOLERANCE * (step @ normal):
        gaps = np.diff(positions @ normal)
        usual = np.quantile(gaps, 0.5, method="lower")
        odd = np.abs(gaps - usual).argmax()
        raise CaseError(
            f"missing or uneven slices: slices {odd + 1} and {odd + 2} are {gaps[odd]:.2f} mm apart, "
            f"most others {usual:.2f} mm; {_EXPORT_AGAIN}"
        )
    sideways = np.linalg.norm(errors - np.outer(errors @ normal, normal), axis=1)
    if sideways.max() > max(between_rows, between_columns) / 2:
        raise CaseError(
            f"the slices are not stacked on one line: slice {sideways.argmax() + 1} is "
            f"{sideways.max():.1f} mm to one side; {_EXPORT_AGAIN}"
        )
    affine = np.eye(4)
    affine[:3] = np.column_stack([across * between_columns, down * between_rows, step, positions[0]])
    return kept, LPS_TO_RAS @ affine

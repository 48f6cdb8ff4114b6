"""Mammograms: DICOM, and grey PNG, TIFF and PGM of 8 or 16 bits."""

import io
from dataclasses import dataclass
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
from numpy.typing import NDArray

from pathdist.errors import CaseError
from pathdist_storage.readers import pictures
from pathdist_storage.readers.mammogram_kinds import check_kind, is_magnification_view
from pathdist_storage.sources.source import OverLimitError

if TYPE_CHECKING:
    from pydicom import Dataset

VERSION = 2
PICTURE_SUFFIXES = (".png", ".tif", ".tiff", ".pgm", ".jpg", ".jpeg", ".jp2", ".bmp")
SUFFIXES = (*PICTURE_SUFFIXES, ".dcm", ".dicom", ".ima")
MAX_PIXELS = 50_000_000
SPACING_RANGE_MM = (0.02, 0.5)

_PATIENT_ID = 0x00100020
_SHAPE_OF_PHOTOMETRIC = {"MONOCHROME1": "INVERSE", "MONOCHROME2": "IDENTITY"}
_ASPECT_TOLERANCE = 0.02
_GIVE_SPACING = "give spacing_mm in a manifest"


@dataclass(frozen=True)
class MammogramInfo:
    """What a header says, with the manifest's spacing if it gives one."""

    height: int
    width: int
    pixel_mm: tuple[float, float]
    """A pixel's (width, height) in the plane of the breast."""
    spacing_source: str
    warning: str = ""
    """Why the answer for this image deserves a flag."""


def inspect_mammogram(file: BinaryIO, spacing_mm: float | None = None) -> MammogramInfo:
    """Read the header alone, and raise for what it shows that `decode_mammogram` would skip or refuse."""
    from pathdist_storage.readers import dicom, shutters

    start = file.read(132)
    file.seek(0)
    spacing = None if spacing_mm is None else ((spacing_mm, spacing_mm), "manifest")
    if dicom.is_dicom(start):
        header = dicom.read_dataset(file, header_only=True)
        with dicom.parsing():
            warning = check_kind(header, has_manifest_spacing=spacing_mm is not None)
            dicom.check_decodable(header)
            shutters.shutter_shapes(header)
            _check_polarity(header)
            spacing = spacing or _dicom_spacing(header)
            if spacing:
                _check_aspect(header, spacing[0])
            height, width = header.Rows, header.Columns
    else:
        picture = pictures.inspect_image(file)
        # A picture's own resolution is a printer's default far more often than it is the detector's.
        height, width, warning = picture.height, picture.width, ""
    if height * width > MAX_PIXELS:
        raise OverLimitError(
            f"unsupported: {width} x {height} pixels is over {MAX_PIXELS // 10**6} megapixels"
        )
    if spacing is None:
        raise CaseError(f"no spacing: the file does not say how large its pixels are; {_GIVE_SPACING}")
    (pixel_mm, source), (finest, coarsest) = spacing, SPACING_RANGE_MM
    if not all(finest <= size <= coarsest for size in pixel_mm):
        raise CaseError(
            f"wrong pixel size: {source} gives {pixel_mm[0]:g} x {pixel_mm[1]:g} mm, and a mammogram's is "
            f"{finest} to {coarsest} mm; {_GIVE_SPACING}"
        )
    return MammogramInfo(height, width, pixel_mm, source, warning)


def decode_mammogram(
    data: bytes, spacing_mm: float | None = None
) -> tuple[NDArray[np.float32], MammogramInfo]:
    """Return (rows, columns) grey levels at the file's full depth, with calcifications bright."""
    from pathdist_storage.readers import dicom, shutters

    info = inspect_mammogram(io.BytesIO(data), spacing_mm)
    if dicom.is_dicom(data):
        dataset = dicom.read_dataset(data)
        pixels = dicom.grey_pixels(dataset)
        with dicom.parsing():
            if shutters.shutter_shapes(dataset):
                pixels[~shutters.inside_shutters(dataset)] = pixels.min()
    else:
        pixels = pictures.decode_grey(data).astype(np.float32)
    if pixels.shape != (info.height, info.width) or not np.isfinite(pixels.sum()):
        raise CaseError("unreadable: the pixels do not match the header, or are not numbers; export it again")
    return pixels, info


def decode_breast_mask(data: bytes, info: MammogramInfo) -> NDArray[np.bool_]:
    """Return (rows, columns): where a picture of the mammogram's size is not zero."""
    try:
        mask = pictures.decode_grey(data) != 0
    except CaseError as error:
        raise CaseError(f"mask: {error}") from None
    if mask.shape != (info.height, info.width):
        height, width = mask.shape
        raise CaseError(f"mask: it is {width} x {height} pixels, and the image {info.width} x {info.height}")
    if not mask.any():
        raise CaseError("mask: it is blank; the breast must be above zero")
    return mask


def patient_id(file: BinaryIO) -> str | None:
    """Return a DICOM file's PatientID, reading no further, and None for any other file."""
    from pydicom.filereader import read_partial

    from pathdist_storage.readers import deflated, dicom

    if not dicom.is_dicom(file.read(132)):
        return None
    file.seek(0)
    with dicom.parsing():
        if deflated.is_deflated(file):
            header = deflated.read_deflated(file, header_only=True)
        else:
            header = read_partial(file, stop_when=lambda tag, *_: tag > _PATIENT_ID, force=True)
        return str(header.get("PatientID") or "").strip()


def _check_polarity(header: "Dataset") -> None:
    """Two fields say whether high values are bright, and viewers differ over which of them wins."""
    photometric, shape = header.PhotometricInterpretation, header.get("PresentationLUTShape")
    if shape in _SHAPE_OF_PHOTOMETRIC.values() and shape != _SHAPE_OF_PHOTOMETRIC[photometric]:
        raise CaseError(
            f"unsupported: PresentationLUTShape {shape} contradicts {photometric}, so calcifications may be "
            "bright or dark; correct one of them, or export the image again"
        )


def _check_aspect(header: "Dataset", pixel_mm: tuple[float, float]) -> None:
    if not header.get("PixelAspectRatio"):
        return
    down, across = header.PixelAspectRatio
    if not np.isclose(down * pixel_mm[0], across * pixel_mm[1], rtol=_ASPECT_TOLERANCE):
        raise CaseError(
            f"wrong pixel size: PixelAspectRatio is {down} down to {across} across, but the pixels are given "
            f"as {pixel_mm[1]:g} by {pixel_mm[0]:g} mm; export the image with its PixelSpacing"
        )


def _dicom_spacing(header: "Dataset") -> tuple[tuple[float, float], str] | None:
    """Return a pixel's (width, height) at the breast, and the tags that gave it."""

    def sizes(keyword: str, item: "Dataset" = header) -> tuple[float, float] | None:
        # DICOM lists the distance between rows first.
        values = np.atleast_1d(item.get(keyword) or 0).astype(float)
        return (float(values[-1]), float(values[0])) if values.all() else None

    # A synthesised image that is stored as a tomosynthesis of one frame keeps its spacing with the frame.
    for groups in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        for group in header.get(groups) or ():
            for measures in group.get("PixelMeasuresSequence") or ():
                if measured := sizes("PixelSpacing", measures):
                    return measured, "PixelMeasuresSequence"
    stated, detector = sizes("PixelSpacing"), sizes("ImagerPixelSpacing")
    # A PixelSpacing that only repeats the detector's has not been corrected for magnification.
    if stated and (stated != detector or header.get("PixelSpacingCalibrationType")):
        return stated, "PixelSpacing"
    if detector:
        factor, source = header.get("EstimatedRadiographicMagnificationFactor"), "magnification factor"
        if not factor and header.get("DistanceSourceToDetector") and header.get("DistanceSourceToPatient"):
            factor = header.DistanceSourceToDetector / header.DistanceSourceToPatient
            source = "distance ratio"
        if is_magnification_view(header) and float(factor or 1) == 1:
            raise CaseError(
                f"no spacing: a magnification view that does not say by how much; {_GIVE_SPACING}"
            )
        if not factor:
            return detector, "ImagerPixelSpacing"
        if factor < 1:
            raise CaseError(
                f"wrong pixel size: the {source}, {float(factor):.3g}, cannot be under 1; {_GIVE_SPACING}"
            )
        return (detector[0] / float(factor), detector[1] / float(factor)), f"ImagerPixelSpacing / {source}"
    scanned = sizes("NominalScannedPixelSpacing")
    return (scanned, "NominalScannedPixelSpacing") if scanned else None

"""Mammograms: DICOM, and grey PNG, TIFF and PGM of 8 or 16 bits."""

import io
from dataclasses import dataclass
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
from numpy.typing import NDArray

from pathdist.errors import CaseError, SkippedCase
from pathdist_storage.readers import pictures

if TYPE_CHECKING:
    from pydicom import Dataset

VERSION = 1
PICTURE_SUFFIXES = (".png", ".tif", ".tiff", ".pgm", ".jpg", ".jpeg", ".jp2", ".bmp")
SUFFIXES = (*PICTURE_SUFFIXES, ".dcm", ".dicom", ".ima")
MAX_PIXELS = 50_000_000
SPACING_RANGE_MM = (0.02, 0.5)

_PATIENT_ID = 0x00100020
_PROJECTION_MODALITIES = ("MG", "CR", "DX", "DR", "RG", "OT", "SC", "")
_FOR_PROCESSING = ("1.2.840.10008.5.1.4.1.1.1.1.1", "1.2.840.10008.5.1.4.1.1.1.2.1")
_TOMOSYNTHESIS = "1.2.840.10008.5.1.4.1.1.13.1."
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
    from pathdist_storage.readers import dicom

    start = file.read(132)
    file.seek(0)
    if dicom.is_dicom(start):
        header = dicom.read_dataset(file, header_only=True)
        with dicom.parsing():
            warning = _check_kind(header, has_manifest_spacing=spacing_mm is not None)
            dicom.check_decodable(header)
            spacing = _dicom_spacing(header) if spacing_mm is None else None
            height, width = header.Rows, header.Columns
    else:
        picture = pictures.inspect_image(file)
        # A picture's own resolution is a printer's default far more often than it is the detector's.
        height, width, spacing, warning = picture.height, picture.width, None, ""
    if height * width > MAX_PIXELS:
        raise CaseError(f"unsupported: {width} x {height} pixels is over {MAX_PIXELS // 10**6} megapixels")
    if spacing_mm is not None:
        spacing = (spacing_mm, spacing_mm), "manifest"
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
    from pathdist_storage.readers import dicom

    info = inspect_mammogram(io.BytesIO(data), spacing_mm)
    if dicom.is_dicom(data):
        pixels = dicom.grey_pixels(dicom.read_dataset(data))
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

    from pathdist_storage.readers import dicom

    if not dicom.is_dicom(file.read(132)):
        return None
    file.seek(0)
    with dicom.parsing():
        header = read_partial(file, stop_when=lambda tag, *_: tag > _PATIENT_ID, force=True)
        return str(header.get("PatientID") or "").strip()


def _check_kind(header: "Dataset", *, has_manifest_spacing: bool) -> str:
    """Skip the other objects of an export; return a warning about one that is read all the same."""
    kind = header.get("SOPClassUID") or header.file_meta.MediaStorageSOPClassUID
    modality, image_type = header.get("Modality") or "", str(header.get("ImageType") or "")
    if "Rows" not in header and "Image" in kind.name:
        raise CaseError("unreadable: the DICOM header is cut short; export the file again")
    if "Rows" not in header or modality not in _PROJECTION_MODALITIES:
        raise SkippedCase(f"not a mammogram: {kind.name if kind.keyword else 'a private DICOM object'}")
    if kind in _FOR_PROCESSING or header.get("PresentationIntentType") == "FOR PROCESSING":
        raise SkippedCase("a FOR PROCESSING copy; its FOR PRESENTATION image is the one that is read")
    synthetic = "GENERATED_2D" in image_type
    stack = int(header.get("NumberOfFrames") or 1) > 1
    if stack or (not synthetic and (kind.startswith(_TOMOSYNTHESIS) or "TOMO" in image_type)):
        raise SkippedCase("tomosynthesis or another stack of frames; only 2D mammograms are read")
    if not header.PhotometricInterpretation.startswith("MONOCHROME"):
        raise SkippedCase("not a mammogram: a colour image, such as a screenshot")
    if modality != "MG" and (header.get("BodyPartExamined") or "BREAST").upper() != "BREAST":
        if not has_manifest_spacing:
            raise SkippedCase("not a mammogram: a radiograph of another part of the body")
        return "its header names another part of the body"
    return "synthesised from tomosynthesis, which alters how calcifications look" if synthetic else ""


def _dicom_spacing(header: "Dataset") -> tuple[tuple[float, float], str] | None:
    """Return a pixel's (width, height) at the breast, and the tags that gave it."""

    def sizes(keyword: str) -> tuple[float, float] | None:
        # DICOM lists the distance between rows first.
        values = np.atleast_1d(header.get(keyword) or 0).astype(float)
        return (float(values[-1]), float(values[0])) if values.all() else None

    stated, detector = sizes("PixelSpacing"), sizes("ImagerPixelSpacing")
    # A PixelSpacing that only repeats the detector's has not been corrected for magnification.
    if stated and (stated != detector or header.get("PixelSpacingCalibrationType")):
        return stated, "PixelSpacing"
    if detector:
        factor, source = header.get("EstimatedRadiographicMagnificationFactor"), "magnification factor"
        if not factor and header.get("DistanceSourceToDetector") and header.get("DistanceSourceToPatient"):
            factor = header.DistanceSourceToDetector / header.DistanceSourceToPatient
            source = "distance ratio"
        if not factor:
            return detector, "ImagerPixelSpacing"
        return (detector[0] / float(factor), detector[1] / float(factor)), f"ImagerPixelSpacing / {source}"
    scanned = sizes("NominalScannedPixelSpacing")
    return (scanned, "NominalScannedPixelSpacing") if scanned else None

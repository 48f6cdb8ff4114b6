"""What kind of image a DICOM header describes: a 2D mammogram, a doubtful one, or something else."""

import re
from typing import TYPE_CHECKING

import numpy as np

from pathdist.errors import CaseError, SkippedCase

if TYPE_CHECKING:
    from pydicom import Dataset
    from pydicom.uid import UID

_PROJECTION_MODALITIES = ("MG", "CR", "DX", "DR", "RG", "OT", "SC", "")
_FOR_PROCESSING = ("1.2.840.10008.5.1.4.1.1.1.1.1", "1.2.840.10008.5.1.4.1.1.1.2.1")
_TOMOSYNTHESIS = "1.2.840.10008.5.1.4.1.1.13.1."

# Values of ImageType. TOMO_2D is the ordinary exposure that is taken along with a tomosynthesis.
_ORDINARY = {"TOMO_2D"}
_SYNTHESISED = {"GENERATED_2D", "INSIGHT_2D"}
_CONTRAST = {"SUBTRACTION", "ADDITION", "RECOMBINED", "HIGH_ENERGY"}
_BIOPSY_STEPS = ("STEREO_", "PREFIRE", "POSTFIRE", "POSTBIOPSY", "POSTMARKER", "TOMO_SCOUT")
_SYNTHESISED_SERIES = re.compile(r"\b(c-view|v-preview|intelligent 2d|insight 2d)\b", re.IGNORECASE)

# Each view has a SNOMED CT code, and an older SNOMED RT one.
_SPECIMEN = {"127457009", "G-8310"}
_MAGNIFICATION = {"399163009", "R-102D6"}
_IMPLANT_DISPLACED = {"399209000", "R-102D5"}


def check_kind(header: "Dataset", *, has_manifest_spacing: bool) -> str:
    """Skip the other objects of an export; return the warnings about one that is read all the same."""
    kind = header.get("SOPClassUID") or header.file_meta.MediaStorageSOPClassUID
    modality = header.get("Modality") or ""
    if "Rows" not in header and "Image" in kind.name:
        raise CaseError("unreadable: the DICOM header is cut short; export the file again")
    if "Rows" not in header or modality not in _PROJECTION_MODALITIES:
        raise SkippedCase(f"not a mammogram: {kind.name if kind.keyword else 'a private DICOM object'}")
    image_type = set(defined_terms(header, "ImageType")) - _ORDINARY
    _skip_other_exposures(header, kind, image_type)

    part = (header.get("BodyPartExamined") or "BREAST").upper()
    if part == "PHANTOM" or header.get("QualityControlImage") == "YES":
        raise SkippedCase("not a mammogram: a phantom or another quality control image")
    if part == "SPECIMEN" or _view_codes(header) & _SPECIMEN:
        raise SkippedCase("not a mammogram: a radiograph of a specimen")
    other_part = modality != "MG" and part != "BREAST"
    if other_part and not has_manifest_spacing:
        raise SkippedCase("not a mammogram: a radiograph of another part of the body")

    synthesised = image_type & _SYNTHESISED or _SYNTHESISED_SERIES.search(
        header.get("SeriesDescription") or ""
    )
    guides_biopsy = any(value.startswith(_BIOPSY_STEPS) for value in image_type)
    implant = header.get("BreastImplantPresent") == "YES" and not _view_codes(header) & _IMPLANT_DISPLACED
    lossy = header.get("LossyImageCompression") == "01"
    warnings = {
        "its header names another part of the body": other_part,
        "synthesised from tomosynthesis, which alters how calcifications look": synthesised,
        "taken to guide a biopsy, so it may show a needle or a clip": guides_biopsy,
        "an implant is in view, and hides the tissue behind it": implant,
        "compressed with loss, which alters how calcifications look": lossy,
    }
    return "; ".join(warning for warning, applies in warnings.items() if applies)


def is_magnification_view(header: "Dataset") -> bool:
    return bool(_view_codes(header) & _MAGNIFICATION)


def defined_terms(header: "Dataset", keyword: str) -> list[str]:
    """Return the values of a field that may have none, one or several."""
    return [value.strip().upper() for value in np.atleast_1d(header.get(keyword) or []).tolist()]


def _skip_other_exposures(header: "Dataset", kind: "UID", image_type: set[str]) -> None:
    if kind in _FOR_PROCESSING or header.get("PresentationIntentType") == "FOR PROCESSING":
        raise SkippedCase("a FOR PROCESSING copy; its FOR PRESENTATION image is the one that is read")
    tomosynthesis = kind.startswith(_TOMOSYNTHESIS) or any(
        "TOMO" in value for value in image_type - {"TOMO_SCOUT"}
    )
    if int(header.get("NumberOfFrames") or 1) > 1 or (tomosynthesis and not image_type & _SYNTHESISED):
        raise SkippedCase("tomosynthesis or another stack of frames; only 2D mammograms are read")
    if contrast := image_type & _CONTRAST:
        raise SkippedCase(
            f"a contrast study's {min(contrast)} image; its LOW_ENERGY image is the one that is read"
        )
    if not header.PhotometricInterpretation.startswith("MONOCHROME"):
        raise SkippedCase("not a mammogram: a colour image, such as a screenshot")


def _view_codes(header: "Dataset") -> set[str]:
    views = list(header.get("ViewCodeSequence") or ())
    modifiers = [modifier for view in views for modifier in view.get("ViewModifierCodeSequence") or ()]
    return {code.get("CodeValue") for code in views + modifiers}

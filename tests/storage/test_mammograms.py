import io

import cv2
import numpy as np
import pytest
from pydicom import uid

from pathdist.errors import CaseError, SkippedCase
from pathdist_storage.readers.mammograms import (
    decode_breast_mask,
    decode_mammogram,
    inspect_mammogram,
    patient_id,
)
from tests.storage.test_dicom import PIXELS, dicom

MG = {"Modality": "MG", "SOPClassUID": uid.DigitalMammographyXRayImageStorageForPresentation}
DETECTOR = {"ImagerPixelSpacing": [0.09, 0.072]}


def inspect(spacing_mm=None, **tags):
    return inspect_mammogram(io.BytesIO(dicom(**MG | tags)), spacing_mm)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pgm"])
@pytest.mark.parametrize("pixels", [PIXELS, (PIXELS // 16).astype(np.uint8)], ids=["16", "8"])
def test_pictures_keep_their_depth(suffix, pixels):
    decoded, info = decode_mammogram(cv2.imencode(suffix, pixels)[1].tobytes(), 0.1)
    np.testing.assert_array_equal(decoded, pixels)
    assert (info.height, info.width, info.spacing_source) == (48, 64, "manifest")


@pytest.mark.parametrize(
    ("tags", "pixel_mm", "source"),
    [
        (DETECTOR, (0.072, 0.09), "ImagerPixelSpacing"),
        (DETECTOR | {"PixelSpacing": [0.08, 0.06]}, (0.06, 0.08), "PixelSpacing"),
        (DETECTOR | {"EstimatedRadiographicMagnificationFactor": 1.8}, (0.04, 0.05), "magnification"),
        (
            DETECTOR | {"PixelSpacing": [0.09, 0.072], "EstimatedRadiographicMagnificationFactor": 1.8},
            (0.04, 0.05),
            "magnification",
        ),
        (DETECTOR | {"DistanceSourceToDetector": 720, "DistanceSourceToPatient": 400}, (0.04, 0.05), "ratio"),
        (DETECTOR | {"PixelSpacing": None}, (0.072, 0.09), "ImagerPixelSpacing"),
        ({"NominalScannedPixelSpacing": [0.05, 0.05]}, (0.05, 0.05), "NominalScannedPixelSpacing"),
    ],
)
def test_spacing_sources_in_order(tags, pixel_mm, source):
    info = inspect(**tags)
    assert info.pixel_mm == pytest.approx(pixel_mm) and source in info.spacing_source
    assert inspect(0.2, **tags).pixel_mm == (0.2, 0.2)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (dicom(**MG), "no spacing.*spacing_mm"),
        (cv2.imencode(".tif", PIXELS, [cv2.IMWRITE_TIFF_XDPI, 300])[1].tobytes(), "no spacing.*spacing_mm"),
        (dicom(**MG, PixelSpacing=[1, 1]), "wrong pixel size.*spacing_mm"),
        (dicom(**MG | DETECTOR)[:-100], "unreadable"),
        (dicom(**MG | DETECTOR)[:400], "unreadable"),
        (b"", "unreadable"),
        (dicom(syntax=uid.MPEG2MPML, frame=b"film", **MG), "unsupported"),
        (dicom(**MG | DETECTOR, Rows=9000, Columns=9000), "unsupported.*megapixels"),
    ],
    ids=range(8),
)
def test_each_refusal_has_its_own_reason(data, reason):
    with pytest.raises(CaseError, match=f"^{reason}") as caught:
        decode_mammogram(data)
    assert not isinstance(caught.value, SkippedCase)


@pytest.mark.parametrize(
    ("tags", "reason"),
    [
        ({"SOPClassUID": uid.DigitalMammographyXRayImageStorageForProcessing}, "FOR PROCESSING"),
        ({"PresentationIntentType": "FOR PROCESSING"}, "FOR PROCESSING"),
        ({"SOPClassUID": uid.BreastTomosynthesisImageStorage}, "tomosynthesis"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "TOMO_PROJ"]}, "tomosynthesis"),
        ({"NumberOfFrames": 40}, "tomosynthesis"),
        ({"Modality": "US", "SOPClassUID": uid.UltrasoundImageStorage}, "Ultrasound"),
        ({"Modality": "SR", "SOPClassUID": uid.MammographyCADSRStorage}, "CAD SR"),
        ({"Modality": "CR", "BodyPartExamined": "CHEST"}, "another part"),
        ({"PhotometricInterpretation": "PALETTE COLOR"}, "colour"),
    ],
)
def test_an_exports_other_objects_are_skipped(tags, reason):
    with pytest.raises(SkippedCase, match=reason):
        inspect(**tags)


def test_doubtful_images_are_read_and_flagged():
    assert not inspect(0.1).warning
    assert (
        "synthesised"
        in inspect(0.1, ImageType=["DERIVED", "PRIMARY", "TOMOSYNTHESIS", "GENERATED_2D"]).warning
    )
    assert "another part" in inspect(0.1, Modality="CR", BodyPartExamined="EXTREMITY").warning


def test_a_mask_must_fit_its_image():
    info = inspect(0.1)
    assert (
        decode_breast_mask(cv2.imencode(".png", PIXELS // 2000)[1].tobytes(), info).sum()
        == (PIXELS >= 2000).sum()
    )
    with pytest.raises(CaseError, match="mask: it is 48 x 64"):
        decode_breast_mask(cv2.imencode(".png", PIXELS.T)[1].tobytes(), info)


def test_patient_id_keeps_its_zeros():
    assert patient_id(io.BytesIO(dicom(PatientID="007"))) == "007"
    assert patient_id(io.BytesIO(b"P5 1 1 255 x")) is None

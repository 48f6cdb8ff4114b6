import io

import cv2
import numpy as np
import pytest
from pydicom import Dataset, uid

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


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def view(code="399162004", modifier=None):
    modifiers = [item(CodeValue=modifier)] if modifier else []
    return {"ViewCodeSequence": [item(CodeValue=code, ViewModifierCodeSequence=modifiers)]}


def typed(*values):
    return {"ImageType": ["DERIVED", "PRIMARY", *values]}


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
        (
            DETECTOR
            | {
                "SharedFunctionalGroupsSequence": [
                    item(PixelMeasuresSequence=[item(PixelSpacing=[0.11, 0.1])])
                ]
            },
            (0.1, 0.11),
            "PixelMeasuresSequence",
        ),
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
        (typed("TOMOSYNTHESIS", "NONE"), "tomosynthesis"),
        (typed("TOMO_2D") | {"NumberOfFrames": 40}, "tomosynthesis"),
        (typed("POST_CONTRAST", "SUBTRACTION"), "SUBTRACTION"),
        (typed("POST_CONTRAST", "", "HIGH_ENERGY"), "HIGH_ENERGY"),
        ({"QualityControlImage": "YES"}, "quality control"),
        (view("G-8310"), "specimen"),
    ],
)
def test_an_exports_other_objects_are_skipped(tags, reason):
    with pytest.raises(SkippedCase, match=reason):
        inspect(**tags)


@pytest.mark.parametrize(
    "tags",
    [
        typed("TOMO_2D", "LEFT"),
        typed("POST_CONTRAST", "", "LOW_ENERGY"),
        {"ImageType": "ORIGINAL"},
        {"PresentationLUTShape": "IDENTITY", "LossyImageCompression": "00", "PixelAspectRatio": [5, 4]},
        {"BreastImplantPresent": "YES"} | view(modifier="399209000"),
        {"EstimatedRadiographicMagnificationFactor": 1.8} | view(modifier="399163009"),
    ],
)
def test_ordinary_images_are_read_as_they_are(tags):
    pixels, info = decode_mammogram(dicom(**MG | DETECTOR | tags))
    np.testing.assert_array_equal(pixels, PIXELS)
    assert not info.warning


@pytest.mark.parametrize(
    ("tags", "warning"),
    [
        (typed("TOMOSYNTHESIS", "GENERATED_2D"), "synthesised"),
        (typed("TOMO", "INSIGHT_2D"), "synthesised"),
        ({"SeriesDescription": "L CC C-View"}, "synthesised"),
        ({"Modality": "CR", "BodyPartExamined": "EXTREMITY"}, "another part"),
        (typed("STEREO_MINUS"), "biopsy"),
        (typed("TOMO_SCOUT"), "biopsy"),
        ({"BreastImplantPresent": "YES"}, "implant"),
        ({"LossyImageCompression": "01"}, "with loss"),
    ],
)
def test_doubtful_images_are_read_and_flagged(tags, warning):
    assert warning in inspect(0.1, **tags).warning


@pytest.mark.parametrize(
    ("tags", "reason"),
    [
        ({"PresentationLUTShape": "INVERSE"}, "INVERSE contradicts MONOCHROME2"),
        ({"PresentationLUTShape": "IDENTITY", "PhotometricInterpretation": "MONOCHROME1"}, "contradicts"),
        ({"PixelAspectRatio": [2, 1]}, "PixelAspectRatio"),
        ({"ShutterShape": "BITMAP"}, "ShutterShape"),
        ({"EstimatedRadiographicMagnificationFactor": 0.6}, "cannot be under 1"),
        (view(modifier="R-102D6"), "magnification view"),
    ],
)
def test_a_header_that_leaves_the_pixels_in_doubt_is_refused_by_name(tags, reason):
    with pytest.raises(CaseError, match=reason) as caught:
        inspect(**DETECTOR | tags)
    assert not isinstance(caught.value, SkippedCase)


def test_an_inverse_presentation_is_turned_only_once():
    tags = {"PhotometricInterpretation": "MONOCHROME1", "PresentationLUTShape": "INVERSE"}
    np.testing.assert_array_equal(decode_mammogram(dicom(4095 - PIXELS, **MG | DETECTOR | tags))[0], PIXELS)


@pytest.mark.parametrize(
    "tags",
    [
        {
            "ShutterShape": "RECTANGULAR",
            "ShutterLeftVerticalEdge": 21,
            "ShutterRightVerticalEdge": 41,
            "ShutterUpperHorizontalEdge": 6,
            "ShutterLowerHorizontalEdge": 26,
        },
        {"ShutterShape": "CIRCULAR", "CenterOfCircularShutter": [16, 31], "RadiusOfCircularShutter": 10},
        {"ShutterShape": "POLYGONAL", "VerticesOfThePolygonalShutter": [6, 21, 6, 41, 26, 31]},
    ],
)
def test_what_a_shutter_hides_is_as_dark_as_air(tags):
    pixels = decode_mammogram(dicom(**MG | DETECTOR | tags))[0]
    shown = pixels > PIXELS.min()
    assert cv2.boundingRect(shown.astype(np.uint8)) == (20, 5, 21, 21)
    np.testing.assert_array_equal(pixels[shown], PIXELS[shown])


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

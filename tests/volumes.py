"""Volumes as the files that scanners and tools write."""

import gzip
import io

import nibabel
import nrrd
import numpy as np
from pydicom import Dataset, uid
from pydicom.valuerep import format_number_as_ds


def nifti(values, affine):
    return gzip.compress(nibabel.Nifti1Image(values, affine).to_bytes(), 1, mtime=0)


def nrrd_file(values, affine, **header):
    """A fourth axis comes first, and lists layers."""
    lps = np.diag([-1, -1, 1]) @ affine[:3]
    geometry = {
        "space": "left-posterior-superior",
        "space directions": np.vstack([np.full((values.ndim - 3, 3), np.nan), lps[:, :3].T]),
        "space origin": lps[:, 3],
    }
    file = io.BytesIO()
    nrrd.write(file, values, geometry | header)
    return file.getvalue()


def dicom_series(values, affine, *, number=1, patient="p"):
    """Return CT slices of (column, row, slice) ``values`` in HU, whose ``affine`` is to RAS+."""

    def numbers(vector):
        return [format_number_as_ds(float(value)) for value in vector]

    lps = np.diag([-1, -1, 1]) @ affine[:3]
    spacing = np.linalg.norm(lps[:, :2], axis=0)
    series, study, frame = (uid.generate_uid() for _ in range(3))
    slices = []
    for index, plane in enumerate(values.T):
        one = Dataset()
        one.SOPClassUID, one.Modality = uid.CTImageStorage, "CT"
        one.PatientID, one.StudyInstanceUID, one.FrameOfReferenceUID = patient, study, frame
        one.SeriesInstanceUID, one.SeriesNumber, one.SeriesDescription = series, number, f"series {number}"
        one.ImagePositionPatient = numbers(lps @ [0, 0, index, 1])
        one.ImageOrientationPatient = numbers((lps[:, :2] / spacing).T.ravel())
        one.PixelSpacing, one.SliceThickness = numbers(spacing[::-1]), 1
        one.RescaleSlope, one.RescaleIntercept = 1, -1200
        one.set_pixel_data(np.ascontiguousarray(plane + 1200, np.uint16), "MONOCHROME2", 12)
        slices.append(one)
    return slices


def dicom_mammogram(pixels, spacing_mm):
    (image,) = dicom_series(np.zeros((1, 1, 1)), np.diag([spacing_mm, spacing_mm, 1, 1]))
    image.SOPClassUID, image.Modality = uid.DigitalMammographyXRayImageStorageForPresentation, "MG"
    image.RescaleIntercept = 0
    image.set_pixel_data(pixels, "MONOCHROME2", 16)
    return image


def saved(dataset):
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()

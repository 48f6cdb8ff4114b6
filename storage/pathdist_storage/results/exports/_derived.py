"""What the DICOM exports share: the source's patient and study, our identity, and the bytes."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

from pydicom import Dataset
from pydicom.uid import generate_uid

from pathdist.errors import CaseError, SkippedCase
from pathdist_storage.readers import dicom
from pathdist_storage.results.exports import NOT_DICOM

MANUFACTURER = "pathdist"
SOFTWARE_VERSION = version("pathdist")
NOTICE = "research use only"

_NO_DATE = "19000101"
_UTF_8 = "ISO_IR 192"
_IDENTIFIERS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")
# The standard lets these be empty. De-identifiers remove them, and highdicom needs them to be there.
_MAY_BE_EMPTY = (
    "PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate",
    "StudyTime", "ReferringPhysicianName",
)  # fmt: skip


def source_header(data: bytes) -> Dataset:
    """Return the header of an image that an export can refer to."""
    if not dicom.is_dicom(data):
        raise SkippedCase(NOT_DICOM)
    header = dicom.read_dataset(data, header_only=True)
    with dicom.parsing():
        if missing := [name for name in _IDENTIFIERS if not header.get(name)]:
            raise CaseError(f"the image has no {', '.join(missing)} for an export to refer to")
        header.decode()
        header.SpecificCharacterSet = _UTF_8
        for name in _MAY_BE_EMPTY:
            header.setdefault(name, "")
        if header.PatientSex not in ("M", "F", "O"):
            header.PatientSex = ""
    return header


def identity(content: str, description: str, series_number: int) -> dict[str, Any]:
    """highdicom's arguments for a new series. Equal ``content`` has equal UIDs, so a PACS keeps one."""
    return {
        "series_instance_uid": uid(content, "series"),
        "sop_instance_uid": uid(content, "instance"),
        "series_number": series_number,
        "instance_number": 1,
        "series_description": f"pathdist {description} ({NOTICE})",
        "manufacturer": MANUFACTURER,
        "manufacturer_model_name": MANUFACTURER,
        "software_versions": SOFTWARE_VERSION,
        "device_serial_number": "0",
        "specific_character_set": _UTF_8,
    }


def uid(content: str, role: str) -> str:
    return generate_uid(entropy_srcs=[SOFTWARE_VERSION, content, role])


@contextmanager
def exporting() -> Iterator[None]:
    """highdicom's complaints about a source header quote its values, so only their kind is passed on."""
    try:
        with dicom.parsing():
            yield
    except CaseError as error:
        if error.__context__ is None:
            raise
        kind = type(error.__context__).__name__
        raise CaseError(
            f"the image's DICOM header lacks or misspells what the export needs ({kind})"
        ) from None


def encoded(dataset: Dataset, source: Dataset) -> bytes:
    """One UID must name one content, so the source's date stands for the clock's, and nothing is random."""
    dataset.ContentDate = source.get("ContentDate") or source.StudyDate or _NO_DATE
    dataset.ContentTime = source.get("ContentTime") or source.StudyTime or "000000"
    for name in ("InstanceCreationDate", "InstanceCreationTime", "SeriesDate", "SeriesTime"):
        dataset.pop(name, None)
    for name in ("DimensionOrganizationSequence", "DimensionIndexSequence"):
        for item in dataset.get(name, ()):
            item.DimensionOrganizationUID = uid(dataset.SOPInstanceUID, "dimensions")
    for item in dataset.get("ContributingEquipmentSequence", ()):
        item.pop("ContributionDateTime", None)
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()

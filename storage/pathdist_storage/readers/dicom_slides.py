"""DICOM slides: a series with a file for each level, and others for the label and the overview."""

import functools
import posixpath
from typing import TYPE_CHECKING, NamedTuple

from pathdist.errors import CaseError
from pathdist_storage.sources import locations

if TYPE_CHECKING:
    from pydicom import Dataset

_WHOLE_SLIDE = "1.2.840.10008.5.1.4.1.1.77.1.6"
_MAGIC_BYTES = 132


class Member(NamedTuple):
    series: str
    patient: str
    is_level: bool


def may_be_dicom(name: str) -> bool:
    """Exports often name a file by a number or its UID alone."""
    suffix = posixpath.splitext(name)[1].lower()
    return suffix in ("", ".dcm", ".dicom") or suffix[1:].isdigit()


def slide_member(location: str) -> Member | None:
    """Say which slide a file is part of, or None for any other file."""
    return _member(location, locations.file_state(location))


def check_readable(location: str) -> None:
    """Refuse, by name, a level that OpenSlide would call damaged or read only in part."""
    from pydicom import uid

    from pathdist_storage.readers import dicom

    header = _slide_header(location)
    if header is None or not _is_level(header):
        return
    with dicom.parsing():
        for keyword in ("TotalPixelMatrixFocalPlanes", "NumberOfOpticalPaths"):
            if (count := int(header.get(keyword) or 1)) > 1:
                raise CaseError(f"unsupported: the DICOM slide's {keyword} is {count}; export one of them")
        if (header.SamplesPerPixel, header.BitsStored) != (3, 8):
            raise CaseError("unsupported: the DICOM slide is not in 8-bit colour; export it as RGB")
        syntax = header.file_meta.TransferSyntaxUID
        if syntax not in (
            uid.ExplicitVRLittleEndian,
            uid.JPEGBaseline8Bit,
            uid.JPEG2000,
            uid.JPEG2000Lossless,
        ):
            raise CaseError(
                f"unsupported: no slide decoder for the transfer syntax '{syntax.name}'; "
                "export the slide as JPEG or JPEG 2000"
            )


# Each slide of a folder asks about all the folder's files.
@functools.lru_cache(maxsize=2**16)
def _member(location: str, state: locations.FileState) -> Member | None:
    from pathdist_storage.readers import dicom

    if (header := _slide_header(location)) is None:
        return None
    with dicom.parsing():
        return Member(str(header.SeriesInstanceUID), str(header.get("PatientID") or ""), _is_level(header))


def _slide_header(location: str) -> "Dataset | None":
    from pathdist_storage.readers import dicom

    with locations.open_file(location) as file:
        if not dicom.is_dicom(file.read(_MAGIC_BYTES)):
            return None
        file.seek(0)
        header = dicom.read_dataset(file, header_only=True)
    with dicom.parsing():
        return header if header.get("SOPClassUID") == _WHOLE_SLIDE else None


def _is_level(header: "Dataset") -> bool:
    return "VOLUME" in (header.get("ImageType") or ())

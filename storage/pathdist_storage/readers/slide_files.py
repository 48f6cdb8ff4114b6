"""The other files of a slide that is kept in several: Hamamatsu VMS, MIRAX and DICOM."""

import contextlib
import os
import posixpath
import re

from pathdist.errors import CaseError
from pathdist_storage.readers.dicom_slides import may_be_dicom, slide_member
from pathdist_storage.sources import locations

_INDEX_BYTES = 2**22
_MIRAX_INDEX = "Slidedat.ini"
_FILE_ENTRY = re.compile(
    rb"^\s*(?:ImageFile[\d(), ]*|MapFile|OptimisationFile|MacroImage|INDEXFILE|FILE_\d+)\s*=(.*)",
    re.MULTILINE,
)


def companions(location: str) -> tuple[str, ...]:
    """Return the rest of a slide's files, given its index or any file of its DICOM series."""
    with contextlib.suppress(OSError, CaseError):  # reading the case will say what is wrong
        if location.lower().endswith((".vms", ".vmu")):
            return _named_in(location)
        if folder := data_folder(location):
            index = f"{folder}/{_MIRAX_INDEX}"
            if _exists(index) and (named := _named_in(index)):
                return (index, *named)
            return tuple(_files_in(folder))
        if may_be_dicom(location) and (series := _series_of(location)):
            beside = (file for file in _files_in(posixpath.dirname(location)) if file != location)
            return tuple(file for file in beside if may_be_dicom(file) and _series_of(file) == series)
    return ()


def data_folder(location: str) -> str | None:
    """Return the folder that a MIRAX slide has to itself."""
    stem, suffix = posixpath.splitext(location)
    return stem if suffix.lower() == ".mrxs" and locations.is_folder(stem) else None


def _named_in(index: str) -> tuple[str, ...]:
    with locations.open_file(index) as file:
        names = {os.fsdecode(name.strip()) for name in _FILE_ENTRY.findall(file.read(_INDEX_BYTES))}
    folder = posixpath.dirname(index)
    files = (f"{folder}/{name}" for name in sorted(names) if ".." not in name.split("/"))
    return tuple(file for file in files if file != index and _exists(file))


def _exists(location: str) -> bool:
    try:
        locations.file_state(location)
    except (OSError, ValueError):
        return False
    return True


def _files_in(folder: str) -> list[str]:
    if locations.is_remote(folder):
        return [f"{folder}/{name}" for name in locations.list_files(folder) if "/" not in name]
    with os.scandir(folder) as entries:
        return sorted(entry.path for entry in entries if entry.is_file() and entry.name[0] != ".")


def _series_of(location: str) -> str | None:
    try:
        member = slide_member(location)
    except (OSError, CaseError):
        return None
    return member.series if member else None

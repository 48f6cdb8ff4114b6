"""Each kind of input's limits, checked from its files' headers, its series and its size in bytes."""

from collections.abc import Sequence
from pathlib import Path

from pathdist_storage.sources.locations import is_remote, open_file
from pathdist_storage.sources.source import check_read_size


def check_picture_or_slide(files: Sequence[str], series: str, size: int) -> None:
    """A slide has no limit. On S3, whatever may be one is taken for one."""
    from pathdist_storage.readers import pictures, slides

    if slides.may_be_slide(files[0]) and (is_remote(files[0]) or slides.is_slide(Path(files[0]))):
        return
    check_read_size(size)
    with open_file(files[0]) as file:
        pictures.inspect_image(file)


def check_mammogram(files: Sequence[str], series: str, size: int) -> None:
    from pathdist_storage.readers import mammograms

    check_read_size(size)
    with open_file(files[0]) as file:
        mammograms.inspect_mammogram(file)


def check_scan_or_mask(files: Sequence[str], series: str, size: int) -> None:
    from pathdist_storage.readers import dicom, scans, structures

    check_read_size(size)
    with open_file(files[0]) as file:
        if len(files) == 1 and dicom.is_dicom(file.read(scans.MAGIC_BYTES)):
            file.seek(0)
            structures.check_size(dicom.read_dataset(file, header_only=True))
    scans.inspect_scan(files, series)

"""`organs annotate --export dicom-seg`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from pathdist.errors import SkippedCase
from pathdist_jobs.exporting import export_stage, exported
from pathdist_storage.encoding.schema import Record
from pathdist_storage.results.exports import NOT_DICOM
from pathdist_storage.sources.source import Source
from pathdist_storage.store.handles import Result

if TYPE_CHECKING:
    from pathdist_jobs.answers import Answer, CaseFile
    from pathdist_jobs.run import Run


def write_seg(item: tuple[Source, str, Result], *, names: Sequence[tuple[int, str]], model: str) -> Record:
    from pathdist_storage.readers import dicom, scans, series
    from pathdist_storage.results.exports.dicom_seg import labels_seg

    source, wanted, segmented = item
    headers = [
        (dicom.read_dataset(data, header_only=True), data)
        for data in source.read_all()
        if dicom.is_dicom(data)
    ]
    if not headers:
        raise SkippedCase(NOT_DICOM)
    with dicom.parsing():
        chosen = set(map(id, series.chosen_slices((header for header, _ in headers), wanted)))
    files = [data for header, data in headers if id(header) in chosen]
    mask = scans.read_scan([segmented.load("mask")["mask"]]).scan
    assert mask.affine is not None
    return {"file": labels_seg(files, mask.values, mask.affine, dict(names), model=model)}


SEG = export_stage("organs-seg", 1, write_seg, batch=1)


def seg_files(
    run: "Run", answers: Sequence["Answer"], names: Mapping[int, str], model: str
) -> Iterator["CaseFile"]:
    """``names`` are the organs by label value, and ``model`` is the model's digest."""
    items = [(answer.case.source, answer.case.row["series"], answer.result) for answer in answers]
    return exported(run, SEG, answers, items, ".seg.dcm", names=list(names.items()), model=model)

"""`--export dicom-seg`."""

from collections.abc import Sequence
from typing import NamedTuple

from pathdist.errors import SkippedCase
from pathdist_jobs.organs.stages.segmentation import Segmented
from pathdist_jobs.runtime.stage import Exported, stage
from pathdist_storage.results.exports import NOT_DICOM
from pathdist_storage.sources.source import Source
from pathdist_storage.store.handles import Result


class SegmentedSeries(NamedTuple):
    source: Source
    series: str
    segmented: Result[Segmented]


@stage("organs-seg", 2)
def write_seg(item: SegmentedSeries, *, names: Sequence[tuple[int, str]], model: str) -> Exported:
    """``names`` are the organs by label value, and ``model`` is the model's digest."""
    from pathdist_storage.readers import dicom, scans, series
    from pathdist_storage.results.exports.dicom_seg import labels_seg

    headers = [
        (dicom.read_dataset(data, header_only=True), data)
        for data in item.source.read_all()
        if dicom.is_dicom(data)
    ]
    if not headers:
        raise SkippedCase(NOT_DICOM)
    with dicom.parsing():
        chosen = set(map(id, series.chosen_slices((header for header, _ in headers), item.series)))
    files = [data for header, data in headers if id(header) in chosen]
    segmented = item.segmented.load("mask", "warnings")
    mask = scans.read_scan([segmented.mask]).scan
    assert mask.affine is not None
    file = labels_seg(files, mask.values, mask.affine, dict(names), model=model, warnings=segmented.warnings)
    return Exported(file=file)

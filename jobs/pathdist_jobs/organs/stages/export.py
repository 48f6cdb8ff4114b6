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

    if not (files := list(filter(dicom.is_dicom, item.source.read_all()))):
        raise SkippedCase(NOT_DICOM)
    headers = [dicom.read_dataset(data, header_only=True) for data in files]
    files = series.files_of_series(headers, files, item.series)
    segmented = item.segmented.load("mask", "warnings")
    mask = scans.read_scan([segmented.mask]).scan
    assert mask.affine is not None
    file = labels_seg(files, mask.values, mask.affine, dict(names), model=model, warnings=segmented.warnings)
    return Exported(file=file)

"""`--export dicom-sr`."""

from typing import NamedTuple

from pathdist.mammo.marks import mm_to_pixels
from pathdist_jobs.mammo.stages.detection import Detections
from pathdist_jobs.runtime.stage import Exported, stage
from pathdist_storage.sources.source import Source
from pathdist_storage.store.handles import Result


class DetectedImage(NamedTuple):
    source: Source
    detections: Result[Detections]
    flag: str


@stage("mammo-sr", 2, batch=32)
def write_sr(image: DetectedImage, *, model: str) -> Exported:
    """``model`` is the model's digest."""
    from pathdist_storage.results.exports.dicom_sr import Cluster, clusters_sr

    detected = image.detections.load("clusters", "pixel_mm")
    found, finest = detected.clusters, float(detected.pixel_mm.min())
    centres = mm_to_pixels(found[:, :2], detected.pixel_mm)
    clusters = [
        Cluster(x, y, radius_mm / finest, int(count), score)
        for (x, y), (radius_mm, count, score) in zip(centres.tolist(), found[:, 2:].tolist(), strict=True)
    ]
    report = clusters_sr(image.source.read(), clusters, spacing_mm=finest, model=model, flag=image.flag)
    return Exported(file=report)

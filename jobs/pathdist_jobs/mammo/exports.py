"""`mammo annotate --export dicom-sr`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from pathdist.mammo.marks import mm_to_pixels
from pathdist_jobs.exporting import export_stage, exported
from pathdist_storage.encoding.schema import Record
from pathdist_storage.sources.source import Source
from pathdist_storage.store.handles import Result

if TYPE_CHECKING:
    from pathdist_jobs.answers import Answer, CaseFile
    from pathdist_jobs.run import Run


def write_sr(item: tuple[Source, Result], *, model: str) -> Record:
    from pathdist_storage.results.exports.dicom_sr import Cluster, clusters_sr

    source, detected = item
    record = detected.load("clusters", "pixel_mm")
    found, finest = record["clusters"], float(record["pixel_mm"].min())
    centres = mm_to_pixels(found[:, :2], record["pixel_mm"])
    clusters = [
        Cluster(x, y, radius_mm / finest, int(count), score)
        for (x, y), (radius_mm, count, score) in zip(centres.tolist(), found[:, 2:].tolist(), strict=True)
    ]
    return {"file": clusters_sr(source.read(), clusters, spacing_mm=finest, model=model)}


SR = export_stage("mammo-sr", 1, write_sr, batch=32)


def sr_files(run: "Run", answers: Sequence["Answer"], model: str) -> Iterator["CaseFile"]:
    """``model`` is the model's digest."""
    items = [(answer.case.source, answer.result) for answer in answers]
    return exported(run, SR, answers, items, ".sr.dcm", model=model)

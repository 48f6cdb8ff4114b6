"""`--export geojson`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pathdist_jobs.biopsy.stages.features import Features
from pathdist_jobs.biopsy.stages.prediction import shown_regions
from pathdist_jobs.biopsy.stages.slides import Survey
from pathdist_jobs.runtime.stage import Exported, stage
from pathdist_storage.encoding.schema import Array
from pathdist_storage.results.exports.geojson import Regions, regions_geojson
from pathdist_storage.store.handles import Result


class ScoredRegions(NamedTuple):
    features: list[Result[Features]]
    probability: Array
    region_probability: Array
    slide: Result[Survey] | None
    status: str
    reason: str


@stage("biopsy-geojson", 3, batch=128)
def write_geojson(case: ScoredRegions, *, terms: Sequence[str]) -> Exported:
    shown = shown_regions(case.probability, case.region_probability)

    def fields() -> Iterator[Regions]:
        own = slice(0, 0)
        for cut in (result.load("label_map", "field_box") for result in case.features):
            for label_map, box in zip(cut.label_map, cut.field_box.tolist(), strict=True):
                own = slice(own.stop, own.stop + int(label_map.max()) + 1)
                yield Regions(label_map, box, case.region_probability[own], shown[own])

    orientation = case.features[0].load("orientation").orientation
    offset = case.slide.load("origin").origin[::-1].tolist() if case.slide else [0, 0]
    file = regions_geojson(
        fields(), terms, orientation=orientation, offset=offset, status=case.status, reason=case.reason
    )
    return Exported(file=file)

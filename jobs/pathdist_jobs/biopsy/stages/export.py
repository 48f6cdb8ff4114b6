"""Files about one case: `--export geojson`, and a slide's heat maps."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pathdist import biopsy
from pathdist_jobs.biopsy.stages.features import Features
from pathdist_jobs.biopsy.stages.slides import Survey
from pathdist_jobs.runtime.stage import Exported, stage
from pathdist_storage.encoding.schema import Array
from pathdist_storage.readers import pictures
from pathdist_storage.results.exports.geojson import Finding, Frame, Regions, regions_geojson
from pathdist_storage.store.handles import Result


class ScoredRegions(NamedTuple):
    features: list[Result[Features]]
    region_probability: Array
    findings: list[Finding]
    slide: Result[Survey] | None
    size: Sequence[int]
    status: str
    reason: str


@stage("biopsy-geojson", 4, batch=128)
def write_geojson(case: ScoredRegions, *, terms: Sequence[str]) -> Exported:
    def fields() -> Iterator[Regions]:
        for cut in (result.load("label_map", "field_box") for result in case.features):
            yield from map(Regions, cut.label_map, cut.field_box.tolist())

    first = case.features[0].load("orientation", "field_box")
    offset = case.slide.load("origin").origin[::-1].tolist() if case.slide else [0, 0]
    frame = Frame(case.size or first.field_box[0, :1:-1].tolist(), first.orientation, offset)
    return Exported(
        file=regions_geojson(
            fields(),
            case.region_probability,
            case.findings,
            terms,
            frame,
            status=case.status,
            reason=case.reason,
        )
    )


class ScoredFields(NamedTuple):
    overview: Result[Survey] | Result[Features]
    size: Sequence[int]
    field_box: Array
    probability: Array


@stage("biopsy-heat-maps", 1, batch=256)
def draw_heat_map(case: ScoredFields) -> Exported:
    overview = pictures.decode_rgb(case.overview.load("thumbnail").thumbnail)
    scale = np.divide(overview.shape[1::-1], case.size[::-1])
    heat = biopsy.lesions.heat_map(overview, case.field_box * np.tile(scale, 2), case.probability)
    return Exported(file=pictures.encode_png(heat))

"""The files about single cases: GeoJSON when it is asked for, and heat maps of slides."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from pathdist.biopsy.rule import logit
from pathdist_jobs import workflow
from pathdist_jobs.biopsy.cases import Annotated
from pathdist_jobs.biopsy.outputs import measured
from pathdist_jobs.biopsy.stages.export import ScoredFields, ScoredRegions, draw_heat_map, write_geojson
from pathdist_jobs.runtime.executor import whole
from pathdist_jobs.workflow import Answer, CaseFile, Executor, RunRecord
from pathdist_storage.results.exports.geojson import Finding


def geojson_files(
    executor: Executor,
    record: RunRecord,
    answers: Sequence[Answer],
    annotated: Sequence[Annotated],
    terms: list[str],
) -> Iterator[CaseFile]:
    regions = [
        ScoredRegions(
            [piece.features for piece in case.described.pieces],
            case.fields.region_probability,
            _findings(case),
            case.described.slide,
            case.described.size,
            answer.status,
            answer.reason,
        )
        for case, answer in zip(annotated, answers, strict=True)
        if case.fields
    ]
    return workflow.export_files(
        record, answers, executor.map(write_geojson, regions, terms=terms), ".geojson"
    )


def _findings(case: Annotated) -> list[Finding]:
    assert case.probability is not None
    if case.described.overview:
        return [
            Finding(
                each.term,
                each.regions,
                {"probability": round(each.probability, 4), "area_mm2": measured(case, each).area_mm2},
            )
            for each in case.lesions
        ]
    shown = case.shown_regions()
    return [
        Finding(
            term, np.flatnonzero(shown[:, term]), {"probability": round(float(case.probability[term]), 4)}
        )
        for term in np.flatnonzero(case.present).tolist()
    ]


def heat_map_files(
    executor: Executor, answers: Sequence[Answer], annotated: Sequence[Annotated], terms: list[str]
) -> Iterator[CaseFile]:
    """Draw each term that a slide has; or, if it has none, the one nearest to its threshold."""
    names, items = [], []
    for answer, case in zip(answers, annotated, strict=True):
        if (overview := case.described.overview) and case.fields and case.probability is not None:
            nearest = (logit(case.probability) - logit(case.thresholds)).argmax()
            for term in np.flatnonzero(case.present).tolist() or [int(nearest)]:
                word = re.sub(r"\W+", "_", terms[term])[:40]
                names.append(
                    (f"heatmaps/{workflow.file_stem(answer.case)}.{term + 1}-{word}.png", answer.case)
                )
                items.append(
                    ScoredFields(
                        overview, case.described.size, case.fields.field_box, case.fields.probability[:, term]
                    )
                )
    (drawn,) = whole([executor.map(draw_heat_map, items)])
    return (CaseFile(*name, result.load().file) for name, result in zip(names, drawn, strict=True))

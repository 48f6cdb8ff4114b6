"""`biopsy annotate --export geojson`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from pathdist_jobs.biopsy.applying import Annotated
from pathdist_jobs.exporting import export_stage, exported
from pathdist_storage.encoding.schema import Record
from pathdist_storage.results.exports.geojson import Regions, regions_geojson

if TYPE_CHECKING:
    from pathdist_jobs.answers import Answer, CaseFile
    from pathdist_jobs.run import Run


def write_geojson(case: Annotated, *, terms: Sequence[str]) -> Record:
    parts = (
        Regions(label_map, box.tolist(), probability, case.shown(probability))
        for label_map, box, probability in case.fields()
    )
    orientation = int(case.described.pieces[0][0].load("orientation")["orientation"])
    return {"file": regions_geojson(parts, terms, orientation=orientation)}


GEOJSON = export_stage("biopsy-geojson", 2, write_geojson, batch=128)


def geojson_files(
    run: "Run", answers: Sequence["Answer"], annotated: Sequence[Annotated], terms: Sequence[str]
) -> Iterator["CaseFile"]:
    read = ("probability", "region_probability")
    items = [
        Annotated(case.described, {name: case.record[name] for name in read if case.record})
        for case in annotated
    ]
    return exported(run, GEOJSON, answers, items, ".geojson", terms=list(terms))

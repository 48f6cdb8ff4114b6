"""`biopsy annotate`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pathdist import miml
from pathdist.errors import RefusedError
from pathdist.evaluation.multilabel import THRESHOLD
from pathdist_jobs.answers import Outputs, Sheet
from pathdist_jobs.biopsy.applying import answer_for, apply_model, encoders_of
from pathdist_jobs.biopsy.exports import geojson_files
from pathdist_jobs.biopsy.image_stages import BOX
from pathdist_jobs.biopsy.inputs import LAYOUT, read_scales
from pathdist_jobs.biopsy.page import case_picture, terms_section
from pathdist_jobs.exporting import is_wanted
from pathdist_jobs.options import StrPath
from pathdist_jobs.run import Run, job
from pathdist_storage.datasets import declared_dataset
from pathdist_storage.manifest import Case
from pathdist_storage.schema import Record, Variable

if TYPE_CHECKING:
    import xarray as xr

VARIABLES = {
    "probability": Variable(
        ("image", "term"), "float32", "that the image shows the term; NaN if not answered"
    ),
    "present": Variable(("image", "term"), "float32", "1 if the probability is above 0.5, 0 if not, or NaN"),
    "novelty": Variable(("image",), "float32", "distance from the training data; above 1 is flagged"),
    "patient_probability": Variable(
        ("subject", "term"), "float32", "mean over the patient's answered images"
    ),
    "region_image": Variable(("region",), "str", "the image that the region is in"),
    "region_number": Variable(
        ("region",), "int32", "its number in that image; regions of glass are left out"
    ),
    "region_box": BOX,
    "region_probability": Variable(("region", "term"), "float32", "that the region shows the term"),
}


@job
def annotate(
    run: Run,
    input: StrPath,
    model: StrPath,
    out: StrPath | None = None,
    *,
    encoder: StrPath | Sequence[StrPath] | None = None,
    model_mpp: float | None = None,
    export: str | Sequence[str] = (),
) -> "xr.Dataset":
    """Give each term's probability for each patient, image or slide, and region."""
    exporting = is_wanted(export, "geojson", out)
    opened = run.open_model(model)
    if model_mpp is not None and (opened.about["mpp"] or not 0 < model_mpp < np.inf):
        raise RefusedError("model_mpp must be above 0, and is only for a model that does not know its scale")
    run.writes_to(out)
    stated = read_scales(run.read(input, LAYOUT))
    encoders = encoders_of(opened, encoder)
    cases = run.admit()
    annotated = apply_model(run, opened, encoders, cases, stated, model_mpp)

    terms, records = opened.about["terms"], [each.record for each in annotated]
    if opened.about["not_learnt"]:
        run.note(
            f"The model has not learnt, and says nothing about: {'; '.join(opened.about['not_learnt'])}."
        )
    probability = stacked(records, "probability", len(terms))
    answers = [
        answer_for(case, each.described.result, each.record, terms)
        for case, each in zip(cases, annotated, strict=True)
    ]
    patients = _by_patient(cases, probability)
    outputs = Outputs(
        _dataset(cases, records, probability, patients, terms),
        sheets={
            "results.csv": Sheet(
                ("image", "patient", "term", "probability", "present"),
                _term_rows([(case.image, case.patient) for case in cases], probability, terms),
            ),
            "patients.csv": Sheet(
                ("patient", "term", "probability", "present"),
                _term_rows([(patient,) for patient in patients], list(patients.values()), terms),
            ),
        },
        sections=[terms_section(terms, probability, list(patients.values()))],
        pictures=lambda row: [case_picture(annotated[row], terms)],
    )
    if exporting:
        outputs.files = geojson_files(run, answers, annotated, terms)
    return run.finish(answers, outputs, settings=opened.settings)


def stacked(records: Sequence[Record], name: str, *shape: int) -> NDArray[np.float32]:
    """Return (cases, *shape), NaN for a case without an answer."""
    unanswered = np.full(shape, np.nan, np.float32)
    return np.array([record.get(name, unanswered) for record in records], np.float32)


def _by_patient(cases: Sequence[Case], probability: NDArray[np.float32]) -> dict[str, NDArray[Any]]:
    rows = defaultdict(list)
    for row in np.flatnonzero(~np.isnan(probability[:, 0])).tolist():
        if cases[row].patient:
            rows[cases[row].patient].append(row)
    return {patient: miml.gather_probabilities(probability[own]) for patient, own in rows.items()}


def _term_rows(
    names: Sequence[tuple[str, ...]], probability: Any, terms: Sequence[str]
) -> Iterator[tuple[Any, ...]]:
    for name, values in zip(names, np.asarray(probability).tolist(), strict=True):
        for term, value in zip(terms, values, strict=True):
            if value == value:
                yield *name, term, round(value, 6), int(value > THRESHOLD)


def _dataset(
    cases: Sequence[Case],
    records: Sequence[Record],
    probability: NDArray[np.float32],
    patients: dict[str, NDArray[Any]],
    terms: list[str],
) -> "xr.Dataset":
    def joined(name: str, *shape: int) -> NDArray[Any]:
        return np.concatenate([record[name] for record in records if record] or [np.empty((0, *shape))])

    regions = joined("region_probability", len(terms))
    counts = [len(record.get("box", ())) for record in records]
    tissue = ~np.isnan(regions[:, 0])
    values = {
        "probability": probability,
        "present": np.where(np.isnan(probability), np.nan, probability > THRESHOLD),
        "novelty": stacked(records, "novelty"),
        "patient_probability": np.reshape(list(patients.values()), (-1, len(terms))),
        "region_image": np.array([case.image for case in cases], np.dtypes.StringDType()).repeat(counts)[
            tissue
        ],
        "region_number": np.concatenate([np.arange(count) for count in counts])[tissue],
        "region_box": joined("box", 4)[tissue],
        "region_probability": regions[tissue],
    }
    subjects = np.array(list(patients), object)
    return declared_dataset(
        VARIABLES, values, term=terms, subject=subjects, edge=["left", "top", "right", "bottom"]
    )

"""What was found in each case: its answer, and the Dataset and tables of all of them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathdist import miml
from pathdist.evaluation.multilabel import THRESHOLD
from pathdist_jobs.biopsy.cases import Annotated
from pathdist_jobs.biopsy.report import case_pictures, terms_section
from pathdist_jobs.biopsy.stages.features import RegionBoxes
from pathdist_jobs.workflow import Answer, Dataset, Outputs, Sheet
from pathdist_storage.encoding.schema import variable
from pathdist_storage.results.datasets import declared_dataset
from pathdist_storage.tables.manifest import Case

VARIABLES = {
    "probability": variable("image term", "float32", "that the image shows the term; NaN if not answered"),
    "present": variable("image term", "float32", "1 if the probability is above 0.5, 0 if not, or NaN"),
    "novelty": variable("image", "float32", "distance from the training data; above 1 is flagged"),
    "patient_probability": variable("subject term", "float32", "mean over the patient's answered images"),
    "region_image": variable("region", "str", "the image that the region is in"),
    "region_number": variable("region", "int32", "its number in that image; regions of glass are left out"),
    "region_box": RegionBoxes.schema["box"],
    "region_probability": variable("region term", "float32", "that the region shows the term"),
}


def answer_for(case: Case, annotated: Annotated, terms: Sequence[str]) -> Answer:
    if annotated.probability is None:
        return Answer(case, annotated.described.result)
    probability, novelty = annotated.probability.tolist(), annotated.novelty
    found = [term for term, value in zip(terms, probability, strict=True) if value > THRESHOLD]
    unlike = f"unlike the training images ({novelty:.1f} times the limit)" if novelty > 1 else ""
    return Answer(
        case,
        annotated.described.result,
        flag="; ".join(filter(None, (annotated.described.warning, unlike))),
        decisions={term: int(term in found) for term in terms},
        probabilities=probability,
        found=found,
        uncertainty=max(0, 1 - 5 * min(abs(value - THRESHOLD) for value in probability)),
    )


def outputs_for(cases: Sequence[Case], annotated: Sequence[Annotated], terms: list[str]) -> Outputs:
    unanswered = np.full(len(terms), np.nan, np.float32)
    probability = np.array(
        [unanswered if each.probability is None else each.probability for each in annotated]
    )
    patients = _by_patient(cases, probability)
    return Outputs(
        _dataset(cases, annotated, probability, patients, terms),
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
        pictures=lambda row: case_pictures(annotated[row], terms),
    )


def _by_patient(cases: Sequence[Case], probability: NDArray[np.float32]) -> dict[str, NDArray[Any]]:
    rows = defaultdict(list)
    for row in np.flatnonzero(~np.isnan(probability[:, 0])).tolist():
        if cases[row].patient:
            rows[cases[row].patient].append(row)
    return {patient: miml.predictor.gather_probabilities(probability[own]) for patient, own in rows.items()}


def _term_rows(
    names: Sequence[tuple[str, ...]], probability: Any, terms: Sequence[str]
) -> Iterator[tuple[Any, ...]]:
    for name, values in zip(names, np.asarray(probability).tolist(), strict=True):
        for term, value in zip(terms, values, strict=True):
            if value == value:
                yield *name, term, round(value, 6), int(value > THRESHOLD)


def _dataset(
    cases: Sequence[Case],
    annotated: Sequence[Annotated],
    probability: NDArray[np.float32],
    patients: dict[str, NDArray[Any]],
    terms: list[str],
) -> Dataset:
    answered = [each.fields for each in annotated if each.fields]
    regions = np.concatenate([each.region_probability for each in answered] or [np.empty((0, len(terms)))])
    boxes = np.concatenate([each.box for each in answered] or [np.empty((0, 4))])
    counts = [len(each.fields.box) if each.fields else 0 for each in annotated]
    tissue = ~np.isnan(regions[:, 0])
    values = {
        "probability": probability,
        "present": np.where(np.isnan(probability), np.nan, probability > THRESHOLD),
        "novelty": [each.novelty for each in annotated],
        "patient_probability": np.reshape(list(patients.values()), (-1, len(terms))),
        "region_image": np.array([case.image for case in cases], np.dtypes.StringDType()).repeat(counts)[
            tissue
        ],
        "region_number": np.concatenate([np.arange(count) for count in counts])[tissue],
        "region_box": boxes[tissue],
        "region_probability": regions[tissue],
    }
    subjects = np.array(list(patients), object)
    return declared_dataset(
        VARIABLES, values, term=terms, subject=subjects, edge=["left", "top", "right", "bottom"]
    )

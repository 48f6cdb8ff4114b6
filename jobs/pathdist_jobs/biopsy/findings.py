"""What was found in each case: its answer, and the Dataset and tables of all of them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pathdist import miml
from pathdist.evaluation.multilabel import THRESHOLD
from pathdist_jobs.answers import Answer, Outputs, Sheet
from pathdist_jobs.biopsy.applying import Annotated
from pathdist_jobs.biopsy.page import case_picture, terms_section
from pathdist_jobs.biopsy.stages import BOX
from pathdist_storage.encoding.schema import Record, Variable
from pathdist_storage.results.datasets import declared_dataset
from pathdist_storage.store.handles import Result
from pathdist_storage.tables.manifest import Case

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


def answer_for(case: Case, result: Result, record: Record, terms: Sequence[str]) -> Answer:
    if not record:
        return Answer(case, result)
    probability = record["probability"].tolist()
    found = [term for term, value in zip(terms, probability, strict=True) if value > THRESHOLD]
    novelty = record.get("novelty", 0)
    return Answer(
        case,
        result,
        flag=f"unlike the training images ({novelty:.1f} times the limit)" if novelty > 1 else "",
        decisions={term: int(term in found) for term in terms},
        found=found,
        doubt=max(0, 1 - 5 * min(abs(value - THRESHOLD) for value in probability)),
    )


def outputs_for(cases: Sequence[Case], annotated: Sequence[Annotated], terms: list[str]) -> Outputs:
    records = [each.record for each in annotated]
    probability = _stacked(records, "probability", len(terms))
    patients = _by_patient(cases, probability)
    return Outputs(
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


def _stacked(records: Sequence[Record], name: str, *shape: int) -> NDArray[np.float32]:
    """Return (cases, *shape), NaN for a case without an answer."""
    unanswered = np.full(shape, np.nan, np.float32)
    return np.array([record.get(name, unanswered) for record in records], np.float32)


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
        "novelty": _stacked(records, "novelty"),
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

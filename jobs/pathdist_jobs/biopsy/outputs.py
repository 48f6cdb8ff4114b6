"""What was found in each case: its answer, and the Dataset and tables of all of them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pathdist.biopsy.fields import own_areas
from pathdist.biopsy.lesions import Lesion
from pathdist.biopsy.rule import any_of, logit
from pathdist.reports.vocabulary import spelling_key
from pathdist_jobs.biopsy.cases import Annotated
from pathdist_jobs.biopsy.report import case_pictures, terms_section
from pathdist_jobs.biopsy.stages.features import FieldBoxes, RegionBoxes
from pathdist_jobs.workflow import Answer, Outputs, Sheet
from pathdist_storage.encoding.schema import Array, variable
from pathdist_storage.results.datasets import declared_dataset
from pathdist_storage.tables.manifest import Case

GATHERED = {
    "patient_probability": variable("subject term", "float32", "that any of the patient's images shows it"),
    "accession_image": variable("accession", "str", "the accession's first image"),
    "accession_probability": variable("accession term", "float32", "that any of its images shows the term"),
}
VARIABLES = GATHERED | {
    "probability": variable("image term", "float32", "that the image shows the term; NaN if not answered"),
    "present": variable("image term", "float32", "1 if the probability is above the threshold, 0, or NaN"),
    "threshold": variable(
        "term", "float32", "the probability above which the term is called, at every level"
    ),
    "novelty": variable("image", "float32", "distance from the training data; above 1 is flagged"),
    "tissue_left_out": variable("image", "float32", "share of a slide's tissue with blur, pen or folds"),
    "region_image": variable("region", "str", "the image that the region is in"),
    "region_number": variable("region", "int32", "its number in that image; regions of glass are left out"),
    "region_box": RegionBoxes.schema["box"],
    "region_probability": variable("region term", "float32", "that the region shows the term"),
    "field_image": variable("field", "str", "the slide, or tiled image, that the field is in"),
    "field_box": FieldBoxes.schema["field_box"],
    "field_probability": variable("field term", "float32", "the heat map; NaN where a field was left out"),
}
UNCERTAIN_WITHIN = 0.8  # logits from a threshold
LESIONS_DETAILED = 3
Key = TypeVar("Key", bound=Hashable)


def answer_for(case: Case, annotated: Annotated, terms: Sequence[str]) -> Answer:
    if annotated.probability is None:
        return Answer(case, annotated.described.result)
    novelty, present = annotated.novelty, annotated.present.tolist()
    unlike = f"unlike the training images ({novelty:.1f} times the limit)" if novelty > 1 else ""
    nearest = np.abs(logit(annotated.probability) - logit(annotated.thresholds)).min()
    largest = sorted(annotated.lesions, key=lambda lesion: -lesion.probability)[:LESIONS_DETAILED]
    details = [f"{terms[each.term]}: {measured(annotated, each).area_mm2:.2g} mm²" for each in largest]
    return Answer(
        case,
        annotated.described.result,
        flag="; ".join(filter(None, (annotated.described.warning, annotated.warning, unlike))),
        decisions=dict(zip(terms, map(int, present), strict=True)),
        probabilities=annotated.probability.tolist(),
        found=[term for term, is_present in zip(terms, present, strict=True) if is_present],
        details=details + [f"{annotated.left_out:.1%} of the tissue was left out"] * (annotated.left_out > 0),
        uncertainty=max(0, 1 - nearest / UNCERTAIN_WITHIN),
    )


class Measured(NamedTuple):
    """A lesion's middle, in pixels, and the area of its tissue."""

    x: int
    y: int
    area_mm2: float


def measured(case: Annotated, lesion: Lesion) -> Measured:
    assert case.fields
    fields, boxes = case.fields, case.fields.box[lesion.regions]
    areas = fields.region_share[lesion.regions] * own_areas(fields.field_box)[fields.field[lesion.regions]]
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    middle = np.average(centres, axis=0, weights=areas)
    # The centroid of a ring or a crescent lies outside it.
    if not ((boxes[:, :2] <= middle) & (middle <= boxes[:, 2:])).all(axis=1).any():
        middle = centres[np.square(centres - middle).sum(axis=1).argmin()]
    return Measured(
        round(middle[0]), round(middle[1]), float(f"{areas.sum() * case.described.pixel_area / 1e6:.4g}")
    )


def outputs_for(
    answers: Sequence[Answer], annotated: Sequence[Annotated], terms: list[str], thresholds: Array
) -> Outputs:
    cases, unanswered = [answer.case for answer in answers], np.full(len(terms), np.nan, np.float32)
    probability = np.array(
        [unanswered if each.probability is None else each.probability for each in annotated]
    )
    gathered = gather(answers, annotated, terms)
    values = gathered.values | _regions(cases, annotated, len(terms)) | _fields(cases, annotated)
    values |= {
        "probability": probability,
        "present": np.where(np.isnan(probability), np.nan, probability > thresholds),
        "threshold": thresholds,
        "novelty": [each.novelty for each in annotated],
        "tissue_left_out": [each.left_out for each in annotated],
    }
    edges = ["left", "top", "right", "bottom"]
    rows = (
        (case.image, case.patient, *cells)
        for case, each in zip(cases, annotated, strict=True)
        if each.probability is not None
        for cells in _called(terms, each.probability, thresholds)
    )
    lesions = (
        (
            answer.case.image,
            answer.case.patient,
            terms[lesion.term],
            *measured(each, lesion),
            round(lesion.probability, 6),
            answer.status,
        )
        for answer, each in zip(answers, annotated, strict=True)
        for lesion in each.lesions
    )
    return Outputs(
        declared_dataset(VARIABLES, values, term=terms, edge=edges, **gathered.coordinates),
        sheets={
            "results.csv": Sheet(("image", "patient", "term", "probability", "present"), rows),
            "lesions.csv": Sheet(
                ("image", "patient", "term", *Measured._fields, "probability", "status"), lesions
            ),
            **gathered.sheets,
        },
        sections=[terms_section(terms, thresholds, probability, values["patient_probability"])],
        pictures=lambda row: case_pictures(annotated[row], terms),
    )


class Gathered(NamedTuple):
    """The answers for patients and accessions: variables of `GATHERED`, their coordinates, and tables."""

    values: dict[str, Any]
    coordinates: dict[str, Any]
    sheets: dict[str, Sheet]


def gather(answers: Sequence[Answer], annotated: Sequence[Annotated], terms: list[str]) -> Gathered:
    def grouped(key_of: Callable[[Case], Key | None]) -> dict[Key, list[int]]:
        rows = defaultdict(list)
        for row, answer in enumerate(answers):
            if annotated[row].probability is not None and (key := key_of(answer.case)):
                rows[key].append(row)
        return rows

    def of_images(rows: list[int]) -> Array:
        return np.array([annotated[row].probability for row in rows])

    def pooled(groups: dict[Any, list[int]]) -> Array:
        return np.reshape([any_of(of_images(rows)) for rows in groups.values()], (-1, len(terms)))

    def accession_of(case: Case) -> tuple[str, str] | None:
        return (case.patient, spelling_key(case.row["accession"])) if case.row["accession"] else None

    patients, accessions = grouped(lambda case: case.patient), grouped(accession_of)
    by_patient, by_accession = pooled(patients), pooled(accessions)
    rows = (
        (patient, *cells)
        for (patient, own), probability in zip(patients.items(), by_patient, strict=True)
        for cells in _called(terms, probability, annotated[own[0]].thresholds)
    )
    sheets = {"patients.csv": Sheet(("patient", "term", "probability", "present"), rows)}
    found = Gathered(
        {"patient_probability": by_patient}, {"subject": np.array(list(patients), object)}, sheets
    )
    if not accessions:
        return found
    doubted = {accession_of(answer.case) for answer in answers if answer.status in ("flagged", "failed")}
    accession_rows = (
        (
            answers[own[0]].case.row["accession"],
            key[0],
            *cells,
            "flagged" if key in doubted else "ok",
            answers[own[best]].case.image,
        )
        for (key, own), probability in zip(accessions.items(), by_accession, strict=True)
        for cells, best in zip(
            _called(terms, probability, annotated[own[0]].thresholds),
            of_images(own).argmax(axis=0),
            strict=True,
        )
    )
    columns = ("accession", "patient", "term", "probability", "present", "status", "image")
    found.sheets["accessions.csv"] = Sheet(columns, accession_rows)
    found.values["accession_image"] = [answers[own[0]].case.image for own in accessions.values()]
    found.values["accession_probability"] = by_accession
    found.coordinates["accession"] = np.array(
        [answers[own[0]].case.row["accession"] for own in accessions.values()], object
    )
    return found


def _called(terms: Sequence[str], probability: Array, thresholds: Array) -> Iterator[tuple[str, float, int]]:
    for term, value, is_present in zip(
        terms, probability.tolist(), (probability > thresholds).tolist(), strict=True
    ):
        yield term, round(value, 6), int(is_present)


def _regions(cases: Sequence[Case], annotated: Sequence[Annotated], terms: int) -> dict[str, Array]:
    answered = [each.fields for each in annotated if each.fields]
    regions = np.concatenate([each.region_probability for each in answered] or [np.empty((0, terms))])
    boxes = np.concatenate([each.box for each in answered] or [np.empty((0, 4))])
    counts = [len(each.fields.box) if each.fields else 0 for each in annotated]
    tissue = ~np.isnan(regions[:, 0])
    return {
        "region_image": _images(cases).repeat(counts)[tissue],
        "region_number": np.concatenate([np.arange(count) for count in counts])[tissue],
        "region_box": boxes[tissue],
        "region_probability": regions[tissue],
    }


def _fields(cases: Sequence[Case], annotated: Sequence[Annotated]) -> dict[str, Array]:
    tiled = {
        row: each.fields for row, each in enumerate(annotated) if each.fields and each.described.overview
    }
    if not tiled:
        return {}
    return {
        "field_image": _images(cases)[list(tiled)].repeat([len(each.field_box) for each in tiled.values()]),
        "field_box": np.concatenate([each.field_box for each in tiled.values()]),
        "field_probability": np.concatenate([each.probability for each in tiled.values()]),
    }


def _images(cases: Sequence[Case]) -> Array:
    return np.array([case.image for case in cases], np.dtypes.StringDType())

"""Applying a saved model to cases."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field

import numpy as np
from numpy.typing import NDArray

from pathdist import miml
from pathdist.biopsy.settings import BiopsySettings
from pathdist.errors import RefusedError
from pathdist.evaluation.multilabel import THRESHOLD
from pathdist_jobs.biopsy.describing import Described, Scale, describe_cases
from pathdist_jobs.biopsy.prediction import PREDICTIONS, SLIDE_PREDICTIONS
from pathdist_jobs.configuration import several
from pathdist_jobs.options import StrPath
from pathdist_jobs.run import Run
from pathdist_storage.encoding.schema import Record
from pathdist_storage.models.encoders import Encoder, find_encoder
from pathdist_storage.models.model import Model
from pathdist_storage.store.handles import Result, load_all
from pathdist_storage.tables.manifest import Case


@dataclass(frozen=True)
class Annotated:
    """One case's answer. ``record`` is empty if it has none.

    Otherwise it holds the case's ``probability`` and ``novelty``, each field's ``field_probability``, and
    each region's ``region_probability`` (NaN for glass) and ``box``.
    """

    described: Described
    record: Record = field(default_factory=dict)

    def fields(self) -> Iterator[tuple[NDArray[np.uint8], NDArray[np.int32], NDArray[np.float32]]]:
        """Yield each field's label map, its box, and its (regions, terms) probabilities."""
        first = 0
        for piece in self.described.pieces:
            stored = piece[0].load("label_map", "field_box")
            for label_map, box in zip(stored["label_map"], stored["field_box"], strict=True):
                last = first + int(label_map.max()) + 1
                yield label_map, box, self.record["region_probability"][first:last]
                first = last

    def shown(self, region_probability: NDArray[np.float32]) -> NDArray[np.bool_]:
        """Mark, in some of the case's (regions, terms), those in the top of a present term's range."""
        return (region_probability >= self._levels) & (self.record["probability"] > THRESHOLD)

    @functools.cached_property
    def _levels(self) -> NDArray[np.float32]:
        scores = self.record["region_probability"]
        return np.quantile(scores[~np.isnan(scores[:, 0])], [0.5, 1], axis=0, method="higher").mean(axis=0)


def encoders_of(model: Model, moved: StrPath | Sequence[StrPath] | None) -> list[Encoder]:
    """Find the very encoders that a model was trained with, where they were or among ``moved``."""
    wanted = [Encoder(**each) for each in model.about["encoders"]]
    offered = {encoder.digest: encoder for encoder in (find_encoder(str(name)) for name in several(moved))}
    found = [offered.get(each.digest) or find_encoder(each.name, each.revision) for each in wanted]
    for encoder, original in zip(found, wanted, strict=True):
        if encoder.digest != original.digest:
            raise RefusedError(
                f"encoder {encoder.name} has changed since {model.path} was trained; "
                "name a copy of the original with --encoder, or train again"
            )
    return found


def about_inputs(scale: Scale, encoders: Sequence[Encoder], cases: Sequence[Described]) -> Record:
    """Return what a model must remember of its training inputs to be applied."""
    mostly_slides = 2 * sum(case.slide is not None for case in cases) > len(cases)
    return asdict(scale) | {"encoders": list(map(asdict, encoders)), "slide_bags": mostly_slides}


def apply_model(
    run: Run,
    model: Model,
    encoders: Sequence[Encoder],
    cases: Sequence[Case],
    stated: dict[str, float],
    model_mpp: float | None = None,
) -> list[Annotated]:
    settings, about, shared = BiopsySettings.checked(model.settings), model.about, run.share_model(model)
    scale = Scale(float(model_mpp) if model_mpp else about["mpp"], tuple(about["shape"]))
    described, used = describe_cases(run, cases, stated, settings, encoders, scale)
    if used.mpp != scale.mpp:
        run.note(
            f"The model does not know the microns per pixel of its training images, so slides are cut at "
            f"{used.mpp:g}. If that is not their scale, give it with --model-mpp."
        )
    predicted = run.map_groups(PREDICTIONS, [case.pieces for case in described], model=shared)
    records = iter(load_all([result for own in predicted for result in own]))
    rows = [row for row, case in enumerate(described) if case.slide and case.pieces and about["slide_bags"]]
    samples = [described[row].sample(settings) for row in rows]
    whole = dict(zip(rows, run.map(SLIDE_PREDICTIONS, samples, model=shared), strict=True))
    return [
        _gathered(case, own, [next(records) for _ in own], whole.get(row), settings.slides.top_share)
        for row, (case, own) in enumerate(zip(described, predicted, strict=True))
    ]


def _gathered(
    case: Described, predicted: list[Result], records: list[Record], whole: Result | None, top_share: float
) -> Annotated:
    case = case.after(predicted + ([whole] if whole else []))
    if not case.result.ok:
        return Annotated(case)
    record = {name: np.concatenate([each[name] for each in records]) for name in PREDICTIONS.variables}
    fields, novelties, tissue = record["probability"], record["novelty"], record["tissue"]
    probability, novelty = fields[0], novelties[0]
    if case.slide:
        probability = (
            whole.load()["probability"]
            if whole
            else miml.predictor.gather_probabilities(fields, tissue, top_share)
        )
        novelty = np.quantile(novelties, 0.5, weights=tissue, method="inverted_cdf")
    gathered = {
        "probability": probability.astype(np.float32),
        "novelty": novelty,
        "field_probability": fields,
    }
    return Annotated(case, record | gathered)

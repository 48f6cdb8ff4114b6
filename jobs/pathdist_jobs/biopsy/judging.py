"""From a learner's probabilities for a case's fields to the case's answer, for `annotate` and `evaluate`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import cv2
import numpy as np

from pathdist.biopsy.fields import grid_cells
from pathdist.biopsy.lesions import find_lesions
from pathdist.biopsy.quality import FAULTS, QualityLimits, usable_fields
from pathdist.biopsy.rule import Rule, on_grid
from pathdist.errors import RefusedError
from pathdist.miml.predictor import sigmoid
from pathdist.reports.vocabulary import spelling_key
from pathdist_jobs.biopsy.cases import Annotated, Described
from pathdist_jobs.biopsy.stages.prediction import Predictions
from pathdist_jobs.workflow import RunRecord
from pathdist_storage.encoding.schema import Array
from pathdist_storage.models.model import Model

# As much tissue as could hold a focus: a share of the slide's, or fields in one piece.
HIDING_SHARE, HIDING_FIELDS = 0.008, 3.5
FAULT_WORDS = {"blur": "blur", "pen": "pen marks", "fold": "folds or very dense stain"}
Sensitivity = float | str | Sequence[float | str] | Mapping[str, float] | None
Sensitivities = dict[str, float]
"""By the term as the user spelt it. The empty name stands for all other terms."""


@dataclass(frozen=True)
class Judge:
    """What a model holds besides its learner."""

    rule: Rule
    limits: QualityLimits

    @classmethod
    def of(cls, model: Model, record: RunRecord) -> "Judge":
        if "limits" not in model.fitted:
            record.note(
                "A model of pathdist 0.1.0 calls every term above 0.5, answers slides by a fixed rule, and "
                "neither withstands nor notices blur. Train it again for those."
            )
        rule = model.fitted.get("rule") or Rule.fixed(len(model.about["terms"]))
        return cls(rule, model.fitted.get("limits") or QualityLimits())

    def at(self, wanted: Sensitivities, terms: Sequence[str], record: RunRecord, owner: str) -> "Judge":
        """Move the thresholds to the ``wanted`` held-out sensitivities."""
        if wanted and self.rule.positives is None:
            raise RefusedError(
                f"sensitivity needs held-out probabilities, and {owner} has none: train it again with this "
                "version of pathdist, and with the setting calibrate on"
            )
        thresholds, by_key = self.rule.thresholds.copy(), {spelling_key(t): s for t, s in wanted.items()}
        for column, (term, positives) in enumerate(zip(terms, self.rule.positives or (), strict=False)):
            if sensitivity := by_key.get(spelling_key(term), wanted.get("")):
                if len(positives):
                    thresholds[column] = self.rule.threshold_at(column, sensitivity)
                if len(positives) / (len(positives) + 1) < sensitivity - 1e-9:
                    record.note(
                        f"Too few training cases have {term} to show a sensitivity of {sensitivity:g}; it is "
                        "called from the lowest probability that any of them had."
                    )
        return replace(self, rule=replace(self.rule, thresholds=thresholds))

    def answer(self, case: Described, fields: Predictions) -> Annotated:
        rule, faults = self.rule, self.limits.faults(fields.quality)
        if not case.overview:
            shown = _calibrated(fields, rule)
            return Annotated(
                case, shown.probability[0], rule.thresholds, fields.novelty[0], shown, 0, _seen(faults)
            )
        used, cells = usable_fields(faults), grid_cells(fields.field_box)
        probability, tissue = rule.of_case(fields.probability[used], cells[used]), fields.quality[:, -1]
        left_out = float(tissue[~used].sum() / max(tissue.sum(), 1e-6))
        warning = _seen(faults[used])
        if not used.all():
            missed = (rule.of_case(fields.probability, cells) > rule.thresholds) & (
                probability <= rule.thresholds
            )
            if missed.any() or left_out >= HIDING_SHARE or _largest(~used, tissue, cells) >= HIDING_FIELDS:
                warning = (
                    f"{left_out:.1%} of the tissue was left out for {_named(faults)}, and may hide a finding"
                )
        novelty = np.quantile(fields.novelty[used], 0.5, weights=fields.tissue[used], method="inverted_cdf")
        shown = _calibrated(fields, rule)
        shown.probability = np.where(used[:, None], shown.probability, np.nan)
        shown.region_probability = np.where(used[fields.field, None], shown.region_probability, np.nan)
        evidence = np.full(shown.probability.shape, np.nan, np.float32)
        evidence[used] = sigmoid(rule.evidence(fields.probability[used], cells[used]))
        lesions = [
            lesion._replace(probability=min(lesion.probability, float(probability[term])))
            for term in np.flatnonzero(probability > rule.thresholds).tolist()
            for lesion in find_lesions(
                term,
                rule.thresholds[term],
                evidence[:, term],
                shown.probability[:, term],
                cells,
                shown.region_probability[:, term],
                fields.field,
            )
        ]
        return Annotated(case, probability, rule.thresholds, novelty, shown, left_out, warning, lesions)


def _calibrated(fields: Predictions, rule: Rule) -> Predictions:
    calibrated = {
        name: rule.as_images(getattr(fields, name)) for name in ("probability", "region_probability")
    }
    return Predictions(**vars(fields) | calibrated)


def _seen(faults: Array) -> str:
    return f"{_named(faults)} may hide a finding" if faults.any() else ""


def _named(faults: Array) -> str:
    return " and ".join(FAULT_WORDS[fault] for fault in compress(FAULTS, faults.max(axis=0).tolist()))


def _largest(chosen: Array, tissue: Array, cells: Array) -> float:
    """Return the tissue, in fields, of the largest group of ``chosen`` fields that touch."""
    grid = on_grid(chosen.astype(float), cells) > 0
    groups = cv2.connectedComponents(grid.view(np.uint8))[1][cells[:, 0], cells[:, 1]]
    return float(np.bincount(groups[chosen], tissue[chosen]).max())


def read_sensitivities(given: Sensitivity) -> Sensitivities:
    """Read ``0.95``, ``"TERM=0.95"``, a list of those, or a mapping."""
    if isinstance(given, Mapping):
        pairs: list[tuple[str, object]] = list(given.items())
    else:
        listed = [] if given is None else given if isinstance(given, list | tuple) else [given]
        pairs = [(term.strip(), value) for term, _, value in (str(each).rpartition("=") for each in listed)]
    wanted = {}
    for term, value in pairs:
        try:
            wanted[term] = float(str(value))
        except ValueError:
            wanted[term] = np.nan
        if not 0 < wanted[term] <= 1:
            raise RefusedError(
                f"sensitivity must be above 0 and at most 1, as 0.95 or TERM=0.95; got {value!r}"
            )
    return wanted


def check_sensitivities(wanted: Sensitivities, terms: Sequence[str]) -> None:
    for term in filter(None, wanted):
        if spelling_key(term) not in map(spelling_key, terms):
            raise RefusedError(f"sensitivity: {term!r} is not among the terms learnt: {'; '.join(terms)}")

"""From a learner's probabilities for a case's fields to the case's answer, for `annotate` and `evaluate`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from pathdist.biopsy.fields import grid_cells
from pathdist.biopsy.lesions import find_lesions, touching_groups
from pathdist.biopsy.quality import FAULTS, QualityLimits, fields_with_tissue, tissue_under_ink, usable_fields
from pathdist.biopsy.rule import Rule, any_of
from pathdist.errors import RefusedError
from pathdist.reports.vocabulary import spelling_key
from pathdist_jobs.biopsy.cases import Annotated, Described
from pathdist_jobs.biopsy.stages.prediction import Predictions
from pathdist_jobs.workflow import RunRecord
from pathdist_storage.encoding.schema import Array
from pathdist_storage.models.model import Model
from pathdist_storage.readers.pictures import decode_rgb

# As much tissue as could hold a focus: a share of the slide's, or fields in one piece.
HIDING_SHARE, HIDING_FIELDS = 0.008, 3.5
FAINT = "fainter stain, or less tissue, than the model was trained with"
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
        note_chance(record, rule, model.about["terms"])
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
        if raised := list(compress(terms, thresholds > self.rule.thresholds)):
            record.note(
                f"That sensitivity is below the model's, so fewer cases are called: {'; '.join(raised)}."
            )
        return replace(self, rule=replace(self.rule, thresholds=thresholds))

    def answer(self, case: Described, fields: Predictions, terms: Sequence[str]) -> Annotated:
        answer = self._answer(case, fields, terms)
        if not self.limits.is_faint(fields.quality):
            return answer
        return replace(answer, warning="; ".join(filter(None, (FAINT, answer.warning))))

    def _answer(self, case: Described, fields: Predictions, terms: Sequence[str]) -> Annotated:
        rule, faults, shown = self.rule, self.limits.faults(fields.quality), _calibrated(fields, self.rule)
        if not case.overview:
            return Annotated(
                case, shown.probability[0], rule.thresholds, fields.novelty[0], shown, 0, _seen(faults)
            )
        used, cells = usable_fields(faults, fields.quality), grid_cells(fields.field_box)
        seen = fields_with_tissue(faults, fields.quality)
        with_all = rule.of_case(fields.probability[seen], cells[seen]) > rule.thresholds

        def judged() -> tuple[Array, Array]:
            evidence = np.full(shown.probability.shape, np.nan, np.float32)
            evidence[used] = rule.evidence(fields.probability[used], cells[used])
            return evidence, with_all & (any_of(evidence[used]) <= rule.thresholds)

        evidence, missed = judged()
        # A cancer is often a slide's densest tissue, so density alone never takes a call away.
        shows_missed = (shown.probability > rule.thresholds)[:, missed].any(axis=1)
        if (is_telling := faults[:, FAULTS.index("fold")] & shows_missed).any():
            used = used | is_telling
            evidence, missed = judged()
        probability = any_of(evidence[used])
        left_out, warning = _left_out(case, fields, faults, used, cells, list(compress(terms, missed)))
        novelty = np.quantile(fields.novelty[used], 0.5, weights=fields.tissue[used], method="inverted_cdf")
        shown.probability = np.where(used[:, None], shown.probability, np.nan)
        shown.region_probability = np.where(used[fields.field, None], shown.region_probability, np.nan)
        lesions = [
            lesion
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
        warning = "; ".join(filter(None, (_seen(faults[used]), warning)))
        return Annotated(case, probability, rule.thresholds, novelty, shown, left_out, warning, lesions)


def _left_out(
    case: Described, fields: Predictions, faults: Array, used: Array, cells: Array, missed: Sequence[str]
) -> tuple[float, str]:
    """Return the share of a slide's tissue that was not judged, and a warning if it could hide a finding."""
    assert case.overview
    overview, tissue = decode_rgb(case.overview.load("thumbnail").thumbnail), fields.quality[:, -1]
    boxes = fields.field_box * np.tile(np.divide(overview.shape[1::-1], case.size[::-1]), 2)
    hidden = tissue_under_ink(overview, boxes, faults[:, FAULTS.index("pen")], tissue)
    share = float((tissue[~used].sum() + hidden) / max(tissue.sum() + hidden, 1e-6))
    if not (missed or share >= HIDING_SHARE or max(hidden, _largest(~used, tissue, cells)) >= HIDING_FIELDS):
        return share, ""
    named = _named(np.vstack([faults[~used], np.equal(FAULTS, "pen") & (hidden > 0)]))
    hides = f"looks like {' and '.join(missed)}" if missed else "may hide a finding"
    return share, f"{share:.1%} of the tissue was left out for {named}, and {hides}"


def _calibrated(fields: Predictions, rule: Rule) -> Predictions:
    calibrated = {
        name: rule.as_images(getattr(fields, name)) for name in ("probability", "region_probability")
    }
    return Predictions(**vars(fields) | calibrated)


def _seen(faults: Array) -> str:
    return f"{_named(faults)} may hide or mimic a finding" if faults.any() else ""


def _named(faults: Array) -> str:
    return " and ".join(FAULT_WORDS[fault] for fault in compress(FAULTS, faults.max(axis=0).tolist()))


def _largest(chosen: Array, tissue: Array, cells: Array) -> float:
    """Return the tissue, in fields, of the largest group of ``chosen`` fields that touch."""
    return float(np.bincount(touching_groups(chosen, cells)[chosen], tissue[chosen]).max(initial=0))


def note_chance(record: RunRecord, rule: Rule, terms: Sequence[str]) -> None:
    if rule.at_chance:
        named = "; ".join(terms[term] for term in rule.at_chance)
        record.note(
            f"On held-out patients the model did no better than chance, so do not rely on it for: {named}."
        )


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

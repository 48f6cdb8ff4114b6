"""Fitting the `Rule` to what a learner said of patients that were held out from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

from pathdist.biopsy.rule import (
    FIXED_WEIGHTS,
    SLIDE_FIELDS,
    Cells,
    Floats,
    Rule,
    best_windows,
    field_features,
    logit,
    slide_features,
)
from pathdist.evaluation.multilabel import THRESHOLD
from pathdist.miml.bags import Bags, Indices
from pathdist.miml.predictor import sigmoid

SLIDE_SIDES, SLIDES_OF_EACH = (6, 12, 30), 160
FOCUS_SIDES = (1, 2, 3, 4, 6)
MOST_TISSUES = 6  # a slide is not all alike, and other patients' tissue is the variety at hand
NEW_SHARE = (
    0.3  # of the variance among a patient's fields: a slide has more, and more extreme, than were seen
)
WORTH_OF_SIMULATION = 80  # real slides
CANDIDATES = 24  # of a slide's fields; no other can be its best
LEAST_ODDS_RATIO = 1.3
MOST_POSITIVES_KEPT = 2000


@dataclass(frozen=True)
class HeldOutFields:
    """The learner's (fields, terms) ``probability``, in a bag for each case. The rest is by field or case."""

    probability: Bags
    cells: Cells
    taught: Floats
    """(fields, terms): 1 or 0 where the field is taken to show the term or not; else NaN."""
    targets: Floats
    specimens: Indices
    patients: Indices


def fit_rule(held_out: HeldOutFields, inherited: NDArray[np.bool_], prevalence: Floats, seed: int) -> Rule:
    """Calibrate each term where its label is true: on cases if they ``inherited`` it, or else on specimens.

    ``prevalence`` is each term's share of the fields that the learner was fitted to.
    """
    rule, fields = Rule.fixed(len(inherited)), held_out.probability
    logits, positives = logit(fields.instances), list[Floats]()
    at_chance = []
    for term, targets in enumerate(held_out.targets.T):
        known = np.flatnonzero(~np.isnan(targets))
        _, statement = np.unique(known if inherited[term] else held_out.specimens[known], return_inverse=True)
        truth = np.bincount(statement, targets[known]) > 0
        if truth.all() or not truth.any():
            positives.append(np.empty(0))
            continue
        cases = Bags(logits[:, term], fields.starts)
        statements = _Statements(
            cases.take(known), Bags(held_out.cells, fields.starts).take(known), statement
        )
        taught = held_out.taught[:, term]
        rule.floor[term] = np.median(cases.instances[taught == 0])
        rng = np.random.default_rng(seed)
        rule.weights[term] = _slide_weights(
            cases, taught, held_out.patients, statements, truth, rule, term, rng
        )
        if not inherited[term]:
            expected = float(logit(truth.mean()) - logit(prevalence[term]))
            rule.shift[term] = _shift(statements, truth, expected)
        probability = sigmoid(statements.logits(rule, term))
        patients = min(len(set(held_out.patients[targets == value])) for value in (0, 1))
        if _beats_chance(probability, truth, patients):
            rule.thresholds[term] = threshold_for(probability, truth)
        else:
            at_chance.append(term)
        ranked = np.sort(probability[truth])
        positives.append(ranked[:: -(-len(ranked) // MOST_POSITIVES_KEPT)].astype(np.float32))
    return replace(rule, positives=positives, at_chance=tuple(at_chance))


def threshold_for(probability: Floats, truth: NDArray[np.bool_]) -> float:
    """Return half of the best F1, where calibrated probabilities reach it.

    That is steadier than the threshold that reached it here (Lipton, Elkan and Narayanaswamy, 2014).
    The best F1 of a weak learner comes of calling everything, so a case must also stand out from the usual.
    """
    order = np.argsort(-probability, kind="stable")
    ends = np.flatnonzero(np.diff(probability[order], append=-1))
    usual = truth.mean()
    least = min(LEAST_ODDS_RATIO * usual / (LEAST_ODDS_RATIO * usual + 1 - usual), THRESHOLD)
    return float(max((truth[order].cumsum()[ends] / (ends + 1 + truth.sum())).max(), least))


def _beats_chance(probability: Floats, truth: NDArray[np.bool_], patients: int) -> bool:
    """Tell whether the AUC is a standard error above a half, with this many patients on the rarer side."""
    negatives = np.sort(probability[~truth])
    below = sum(negatives.searchsorted(probability[truth], side) for side in ("left", "right")) / 2
    return bool(np.mean(below) / len(negatives) - 0.5 > (12 * patients) ** -0.5)


@dataclass(frozen=True)
class _Statements:
    """One term's labels: the logits and cells of the fields of each case, and the label that covers it."""

    cases: Bags
    cells: Bags
    statement: Indices

    def fields(self, case: int) -> tuple[Floats, Cells]:
        span = slice(*self.cases.starts[case : case + 2])
        return self.cases.instances[span], self.cells.instances[span]

    def logits(self, rule: Rule, term: int) -> Floats:
        """Answer each statement as `annotate` would: its cases first, then those together."""
        of_cases = self.cases.instances[self.cases.starts[:-1]] + rule.shift[term]
        for case in np.flatnonzero(self.cases.sizes > 1).tolist():
            of_cases[case] = rule.term_evidence(term, *self.fields(case)).max()
        return self.gathered(of_cases)

    def gathered(self, of_cases: Floats) -> Floats:
        best = np.full(self.statement.max() + 1, -np.inf)
        np.maximum.at(best, self.statement, of_cases)
        return best


def _shift(statements: _Statements, truth: NDArray[np.bool_], expected: float) -> float:
    """The learner saw the term in few fields, but an image is answered as a specimen of its own."""
    of_images = np.bincount(statements.statement, statements.cases.sizes >= SLIDE_FIELDS) == 0
    of_cases = statements.cases.reduce(np.maximum, statements.cases.instances)
    logits, truth = statements.gathered(of_cases)[of_images], truth[of_images]

    def loss(shift: float) -> float:
        shifted = logits + shift
        return (np.logaddexp(0, shifted) - truth * shifted).sum() + (shift - expected) ** 2 / 2

    return optimize.minimize_scalar(loss, bounds=(-10, 10), method="bounded").x


def _slide_weights(
    cases: Bags,
    taught: Floats,
    patients: Indices,
    statements: _Statements,
    truth: NDArray[np.bool_],
    rule: Rule,
    term: int,
    rng: np.random.Generator,
) -> Floats:
    """Fit a logistic regression, through the maximum, on simulated slides and on any real ones."""
    owners = cases.spread(patients)
    without, with_it = (_by_patient(cases.instances[taught == y], owners[taught == y]) for y in (0, 1))
    if not (without and with_it):
        return np.array(FIXED_WEIGHTS)
    slides: list[Floats] = []
    for side in SLIDE_SIDES:
        windows = best_windows(_simulated_slides(without, with_it, side, rng), rule.floor[term])
        slides.extend(slide_features(windows.reshape(SLIDES_OF_EACH, side**2, -1)))
    has_focus = np.arange(len(slides)) % 2 == 1
    # Weighted to the training data's prevalence, so that one threshold serves images and slides.
    worth = 2 * WORTH_OF_SIMULATION / len(slides) * np.where(has_focus, truth.mean(), 1 - truth.mean())
    # Of several slides under one report, it is not known which has the term.
    labelled, alone = (
        truth[statements.statement],
        np.bincount(statements.statement)[statements.statement] == 1,
    )
    real = np.flatnonzero((statements.cases.sizes >= SLIDE_FIELDS) & (alone | ~labelled))
    slides += [field_features(*statements.fields(case), rule.floor[term]) for case in real.tolist()]
    labels, worth = np.append(has_focus, labelled[real]), np.append(worth, np.ones(len(real)))
    candidates = np.array([_candidates(own) for own in slides])

    def loss(weights: Floats) -> float:
        logits = (candidates @ weights).max(axis=1)
        pull = np.square(weights - FIXED_WEIGHTS) @ (0.05, 0.5, 0.5, 0.5, 0.5)
        return worth @ (np.logaddexp(0, logits) - labels * logits) + pull

    # No weight is negative, so that a more suspect field never makes a slide less so.
    bounds = [(None, None), (0.05, None), (0, None), (0, None), (0, None)]
    return optimize.minimize(loss, FIXED_WEIGHTS, bounds=bounds, method="L-BFGS-B").x


def _by_patient(logits: Floats, patients: Indices) -> list[Floats]:
    order = patients.argsort(kind="stable")
    return np.split(logits[order], np.flatnonzero(np.diff(patients[order])) + 1) if len(order) else []


def _simulated_slides(
    without: Sequence[Floats], with_it: Sequence[Floats], side: int, rng: np.random.Generator
) -> Floats:
    """Return (slides, side, side): a few patients' fields without the term, and in every other a focus."""
    slides = np.empty((SLIDES_OF_EACH, side, side))
    spread = [
        np.sqrt(sum(own.var() * len(own) for own in each) / max(sum(map(len, each)) - len(each), 1))
        for each in (without, with_it)
    ]

    def drawn(patients: Sequence[Floats], deviation: float, side: int) -> Floats:
        seen = np.concatenate([own.mean() + (1 - NEW_SHARE) ** 0.5 * (own - own.mean()) for own in patients])
        return rng.normal(rng.choice(seen, (side, side)), NEW_SHARE**0.5 * deviation)

    for number, slide in enumerate(slides):
        tissues = rng.integers(len(without), size=rng.integers(MOST_TISSUES) + 1).tolist()
        slide[:] = drawn([without[patient] for patient in tissues], spread[0], side)
        if number % 2:
            size, patient = int(rng.choice(FOCUS_SIDES)), int(rng.integers(len(with_it)))
            top, left = rng.integers(side - size + 1, size=2)
            slide[top : top + size, left : left + size] = drawn([with_it[patient]], spread[1], size)
    return slides


def _candidates(features: Floats) -> Floats:
    best = features[np.argsort(-features.sum(axis=1), kind="stable")[:CANDIDATES]]
    return np.vstack([best, np.tile([0, -1e4, 0, 0, 0], (CANDIDATES - len(best), 1))])

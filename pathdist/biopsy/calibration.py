"""Fitting the `Rule` to what a learner said of patients that were held out from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

from pathdist.biopsy.rule import (
    FIXED_WEIGHTS,
    Cells,
    Floats,
    Rule,
    best_windows,
    field_windows,
    is_slide_sized,
    logit,
    pool,
)
from pathdist.miml.bags import Bags, Indices
from pathdist.miml.predictor import sigmoid

SIMULATED_SLIDES, SIDE = 400, 12
FOCUS_SIDES = (1, 2, 3, 4, SIDE)
MOST_TISSUES = 6  # a slide is not all alike, and other patients' tissue is the variety at hand
JITTER = 0.3  # logits: a slide has more fields than a patient has images, and so more extreme ones
WORTH_OF_SIMULATION = 80  # real slides
CANDIDATES = 24  # of a slide's fields; the others weigh next to nothing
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
        rule.thresholds[term] = threshold_for(probability, truth)
        ranked = np.sort(probability[truth])
        positives.append(ranked[:: -(-len(ranked) // MOST_POSITIVES_KEPT)].astype(np.float32))
    return replace(rule, positives=positives)


def threshold_for(probability: Floats, truth: NDArray[np.bool_]) -> float:
    """Return half of the best F1, where calibrated probabilities reach it.

    That is steadier than the threshold that reached it here (Lipton, Elkan and Narayanaswamy, 2014).
    """
    order = np.argsort(-probability, kind="stable")
    ends = np.flatnonzero(np.diff(probability[order], append=-1))
    return float((truth[order].cumsum()[ends] / (ends + 1 + truth.sum())).max())


@dataclass(frozen=True)
class _Statements:
    """One term's labels: the logits and cells of the fields of each case, and the label that covers it."""

    cases: Bags
    cells: Bags
    statement: Indices

    @property
    def is_slide(self) -> NDArray[np.bool_]:
        return np.array([is_slide_sized(size) for size in self.cases.sizes.tolist()])

    def windows(self, floor: float) -> list[Floats]:
        """Return (fields, windows) for each slide."""
        starts, logits = self.cases.starts, self.cases.instances
        spans = [slice(starts[case], starts[case + 1]) for case in np.flatnonzero(self.is_slide)]
        return [field_windows(logits[span], self.cells.instances[span].astype(int), floor) for span in spans]

    def logits(self, rule: Rule, term: int) -> Floats:
        """Answer each statement as `annotate` would: its cases first, then those together."""
        of_cases, weights = _pooled(self.cases) + rule.shift[term], rule.weights[term]
        of_cases[self.is_slide] = [
            pool(own @ weights[1:]) + weights[0] for own in self.windows(rule.floor[term])
        ]
        return self.gathered(of_cases)

    def gathered(self, of_cases: Floats) -> Floats:
        order = self.statement.argsort(kind="stable")
        return _pooled(Bags(of_cases[order], np.append(0, np.bincount(self.statement).cumsum())))


def _pooled(logits: Bags) -> Floats:
    pooled = logits.instances[logits.starts[:-1]]
    for bag in np.flatnonzero(logits.sizes > 1):
        pooled[bag] = pool(logits.instances[logits.starts[bag] : logits.starts[bag + 1]])
    return pooled


def _shift(statements: _Statements, truth: NDArray[np.bool_], expected: float) -> float:
    """The learner saw the term in few fields, but an image is answered as a specimen of its own."""
    of_images = np.bincount(statements.statement, statements.is_slide) == 0
    logits, truth = statements.gathered(_pooled(statements.cases))[of_images], truth[of_images]

    def loss(shift: float) -> float:
        return (np.logaddexp(0, logits + shift) - truth * (logits + shift)).sum() + (
            shift - expected
        ) ** 2 / 2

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
    """Fit a logistic regression, through the pooling, on simulated slides and on any real ones."""
    owners = cases.spread(patients)
    without, with_it = (_by_patient(cases.instances[taught == y], owners[taught == y]) for y in (0, 1))
    if not (without and with_it):
        return np.array(FIXED_WEIGHTS)
    has_focus = np.arange(SIMULATED_SLIDES) % 2 == 1
    simulated = best_windows(_simulated_slides(without, with_it, has_focus, rng), rule.floor[term])
    slides = list(simulated.reshape(SIMULATED_SLIDES, SIDE**2, -1))
    # Weighted to the training data's prevalence, so that one threshold serves images and slides.
    worth = 2 * WORTH_OF_SIMULATION / SIMULATED_SLIDES * np.where(has_focus, truth.mean(), 1 - truth.mean())
    real = statements.statement[statements.is_slide]
    is_certain = ~truth[real] | (np.bincount(statements.statement)[real] == 1)
    slides += [
        own for own, certain in zip(statements.windows(rule.floor[term]), is_certain, strict=True) if certain
    ]
    labels, worth = np.append(has_focus, truth[real][is_certain]), np.append(worth, np.ones(is_certain.sum()))
    candidates = np.array([_candidates(own) for own in slides])

    def loss(weights: Floats) -> float:
        logits = pool(candidates @ weights[1:], axis=1) + weights[0]
        pull = np.square(weights - FIXED_WEIGHTS) @ (0.05, 0.5, 0.5, 0.5)
        return worth @ (np.logaddexp(0, logits) - labels * logits) + pull

    # No weight is negative, so that a more suspect field never makes a slide less so.
    bounds = [(None, None), (0.05, None), (0, None), (0, None)]
    return optimize.minimize(loss, FIXED_WEIGHTS, bounds=bounds, method="L-BFGS-B").x


def _by_patient(logits: Floats, patients: Indices) -> list[Floats]:
    order = patients.argsort(kind="stable")
    return np.split(logits[order], np.flatnonzero(np.diff(patients[order])) + 1) if len(order) else []


def _simulated_slides(
    without: Sequence[Floats],
    with_it: Sequence[Floats],
    has_focus: NDArray[np.bool_],
    rng: np.random.Generator,
) -> Floats:
    """Return (slides, rows, columns): fields of a few patients without the term, and a focus of one with."""
    slides = rng.normal(0, JITTER, (len(has_focus), SIDE, SIDE))
    for slide, focal in zip(slides, has_focus, strict=True):
        tissues = rng.integers(len(without), size=rng.integers(MOST_TISSUES) + 1)
        logits = rng.choice(np.concatenate([without[patient] for patient in tissues]), slide.shape)
        if focal:
            side = FOCUS_SIDES[rng.integers(len(FOCUS_SIDES))]
            top, left = rng.integers(SIDE - side + 1, size=2)
            logits[top : top + side, left : left + side] = rng.choice(
                with_it[int(rng.integers(len(with_it)))], (side, side)
            )
        slide += logits
    return slides


def _candidates(windows: Floats) -> Floats:
    best = windows[np.argsort(-windows.sum(axis=1), kind="stable")[:CANDIDATES]]
    return np.pad(best, [(0, CANDIDATES - len(best)), (0, 0)], constant_values=-1000)

"""One rule for every level: from fields to a slide, and from images to an accession or a patient."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from pathdist.evaluation.multilabel import THRESHOLD
from pathdist.miml.predictor import sigmoid

Floats = NDArray[np.floating[Any]]
Cells = NDArray[np.integer[Any]]

WINDOWS = (1, 2, 3)  # fields along a side
SLIDE_FIELDS = WINDOWS[-1] ** 2  # a case with fewer is part way between an image and a slide
FIXED_WEIGHTS = (0.0, 0.6, 0.2, 0.2, 0.1)
FIXED_FLOOR = -3.0


def logit(probability: Floats) -> Floats:
    probability = np.clip(np.asarray(probability, float), 1e-30, 1 - 1e-8)
    return np.log(probability) - np.log1p(-probability)


def any_of(probability: Floats) -> NDArray[np.float32]:
    """Return (terms,): that any of the (images, terms) shows each. The best decides, so none is diluted."""
    return probability.max(axis=0)


def on_grid(logits: Floats, cells: Cells) -> Floats:
    """Lay (fields, ...) out as (..., rows, columns), with -inf where there is no field."""
    grid = np.full((*logits.shape[1:], *(cells.max(axis=0) + 1)), -np.inf)
    grid[..., cells[:, 0], cells[:, 1]] = np.moveaxis(logits, 0, -1)
    return grid


def best_windows(grid: Floats, floor: float) -> Floats:
    """Return (..., rows, columns, `WINDOWS`): the mean logit of the best window that holds each field.

    Among a field's neighbours, glass and the clearest normal tissue all count as the ``floor``.
    """
    means = [grid]
    for side in WINDOWS[1:]:
        margins = [(0, 0)] * (grid.ndim - 2) + [(side - 1, side - 1)] * 2
        values = np.pad(np.maximum(grid, floor), margins, constant_values=floor)
        for reduce in (np.add.reduce, np.maximum.reduce):
            for axis in (-2, -1):
                values = reduce(list(np.moveaxis(sliding_window_view(values, side, axis=axis), -1, 0)))
        means.append(values / side**2)
    return np.stack(means, axis=-1)


def slide_features(windows: Floats) -> Floats:
    """Put 1 before (..., fields, `WINDOWS`), and after them a term that falls with the number of fields.

    The more fields there are, the more suspect the worst of the normal ones will look.
    """
    ones = np.ones((*windows.shape[:-1], 1))
    return np.concatenate([ones, windows, -np.log(max(windows.shape[-2] / SLIDE_FIELDS, 1)) * ones], axis=-1)


def field_features(logits: Floats, cells: Cells, floor: float) -> Floats:
    """Return the `slide_features` of one term's (fields,) logits."""
    return slide_features(best_windows(on_grid(logits, cells), floor)[cells[:, 0], cells[:, 1]])


@dataclass(frozen=True)
class Rule:
    """For each term, how a learner's probabilities for fields become a case's, and where it is called."""

    shift: Floats
    """(terms,): added to the logit of an image."""
    floor: Floats
    """(terms,): the usual logit of a field without the term."""
    weights: Floats
    """(terms, 5): those of the `slide_features`."""
    thresholds: NDArray[np.float32]
    positives: list[Floats] | None = None
    """For each term, the held-out probabilities of what has it, in rising order. A fixed rule has none."""
    at_chance: tuple[int, ...] = ()
    """The terms that held-out patients did not show to have been learnt."""

    @classmethod
    def fixed(cls, terms: int) -> "Rule":
        """The rule of a model with no calibration."""
        weights, thresholds = np.tile(FIXED_WEIGHTS, (terms, 1)), np.full(terms, THRESHOLD, np.float32)
        return cls(np.zeros(terms), np.full(terms, FIXED_FLOOR), weights, thresholds)

    def as_images(self, probability: Floats) -> NDArray[np.float32]:
        """Calibrate the (fields or regions, terms) that the learner gave, each as an image by itself."""
        if not self.shift.any():
            return probability.astype(np.float32, copy=False)
        odds = probability * np.exp(self.shift)
        return (odds / (odds + (1 - probability))).astype(np.float32)

    def evidence(self, probability: Floats, cells: Cells) -> NDArray[np.float32]:
        """Return (fields, terms) that the case shows the term there. ``cells`` lay out the fields."""
        by_term = enumerate(logit(probability).T)
        evidence = np.column_stack([self.term_evidence(term, logits, cells) for term, logits in by_term])
        return sigmoid(evidence).astype(np.float32)

    def term_evidence(self, term: int, logits: Floats, cells: Cells) -> Floats:
        """A field among others counts for less than it would as an image, unless its neighbours bear it out.

        It never counts for more, so no amount of tissue lifts a slide above its best field.
        """
        alone = logits + self.shift[term]
        among = np.minimum(field_features(logits, cells, self.floor[term]) @ self.weights[term], alone)
        return alone + (among - alone) * min((len(logits) - 1) / (SLIDE_FIELDS - 1), 1)

    def of_case(self, probability: Floats, cells: Cells) -> NDArray[np.float32]:
        """Return (terms,) for an image or a slide, from the learner's (fields, terms)."""
        if len(probability) == 1:
            return self.as_images(probability)[0]
        return any_of(self.evidence(probability, cells))

    def threshold_at(self, term: int, sensitivity: float) -> float:
        """Return the threshold above which a new case with the term falls with at least this chance.

        The next case ranks anywhere among n held-out ones with equal chance, so k of n + 1 miss the k-th.
        """
        positives = (self.positives or [])[term]
        rank = int((1 - sensitivity) * (len(positives) + 1) + 1e-9)
        return float(np.nextafter(np.float32(positives[np.clip(rank, 1, len(positives)) - 1]), np.float32(0)))

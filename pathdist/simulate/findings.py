"""The terms that simulated skin can show, and where along it each lies."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathdist.settings import require

# Masks number these from 1, so a new term goes last.
BIOPSY_TERMS = (
    "hyperkeratosis",
    "parakeratosis",
    "acanthosis",
    "nevus cell nests",
    "basal hyperpigmentation",
    "lymphocytic infiltration",
    "horn cyst",
    "papillomatosis",
    "absent granular layer",
    "munro microabscess",
    "thin spinous layer",
    "basal liquefaction degeneration",
    "hypergranulosis",
    "follicular plug",
    "retraction space",
)
OPPOSITES = (("acanthosis", "thin spinous layer"), ("hypergranulosis", "absent granular layer"))
_FADE = 40  # the length over which a changed layer returns to normal


def require_known(terms: Collection[str], owner: str, name: str = "terms") -> None:
    require(set(terms) <= set(BIOPSY_TERMS), owner, name, f"be among {BIOPSY_TERMS}", terms)


@dataclass(frozen=True)
class Stretch:
    """A length of the skin."""

    left: float
    width: float

    def at(self, share: float) -> float:
        return self.left + self.width * share

    def beyond(self, x: NDArray[np.float32]) -> NDArray[np.float32]:
        """How far outside it each position is; 0 inside."""
        return np.abs(x - np.clip(x, self.left, self.at(1)), dtype=np.float32)


class Findings:
    """``terms`` lie all along the skin and ``foci`` in their own stretches. ``x`` places each column."""

    def __init__(
        self, x: NDArray[np.float32], whole: Stretch, terms: Collection[str],
        foci: Sequence[tuple[str, Stretch]] = (),
    ) -> None:  # fmt: skip
        # A layer cannot be thick and thin in one place, but it can be so side by side.
        yielding = [second for first, second in OPPOSITES if first in terms and second in terms]
        foci = [*((term, Stretch(whole.at(0.55), 0.45 * whole.width)) for term in yielding), *foci]
        self._stretches: dict[str, list[Stretch]] = {term: [] for term in BIOPSY_TERMS}
        self._degrees = {term: np.zeros_like(x) for term in BIOPSY_TERMS}
        for term in set(terms).difference(yielding):
            self._stretches[term].append(whole)
            self._degrees[term] += 1
        opposite_of = dict(OPPOSITES) | {second: first for first, second in OPPOSITES}
        for term, stretch in foci:
            degree = 0.5 + 0.5 * np.cos(np.pi * np.minimum(stretch.beyond(x) / _FADE, 1))
            self._stretches[term].append(stretch)
            self._degrees[term] = np.maximum(self._degrees[term], degree)
            if term in opposite_of:
                self._degrees[opposite_of[term]] *= 1 - degree

    def __contains__(self, term: str) -> bool:
        return bool(self._stretches[term])

    def stretches(self, term: str) -> list[Stretch]:
        return self._stretches[term]

    def degree(self, term: str) -> NDArray[np.float32]:
        """How far each column shows the term, from 0 to 1."""
        return self._degrees[term]

    def columns(self, term: str) -> NDArray[np.bool_]:
        return self.degree(term) > 0.5

    def blend(self, term: str, changed: Callable[[], Any], normal: Callable[[], Any]) -> Any:
        """Mix two values by the term's degree. One that is not needed takes no random numbers."""
        degree = self.degree(term)
        if degree.min() == 1:
            return changed()
        return degree * changed() + (1 - degree) * normal() if degree.any() else normal()

"""What the driver knows of a case: first its stored features, then a model's answer."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from pathdist.biopsy.settings import FIELDS_PER_BATCH, BiopsySettings
from pathdist_jobs.biopsy.stages.prediction import Piece, Predictions
from pathdist_jobs.biopsy.stages.slides import Survey
from pathdist_storage.encoding.schema import Array
from pathdist_storage.store.handles import Result


@dataclass(frozen=True)
class Described:
    """One case. ``result`` gives its status; only if that is ``ok`` has it ``pieces``, all ``ok``."""

    result: Result
    pieces: list[Piece] = field(default_factory=list)
    slide: Result[Survey] | None = None
    """The survey of a slide."""
    warning: str = ""
    """Why an answer for this case deserves a flag."""

    def after(self, results: Iterable[Result]) -> "Described":
        """Take on the failure, or the freshness, of further results about this case."""
        results = [self.result, *results]
        worst = min(results, key=lambda result: result.ok)
        if not worst.ok:
            return Described(worst)
        return replace(self, result=replace(worst, fresh=any(result.fresh for result in results)))

    def sample(self, settings: BiopsySettings) -> list[Piece]:
        """Return the pieces that stand for the case in one bag."""
        return self.pieces[: settings.slides.bag_fields // FIELDS_PER_BATCH]


@dataclass(frozen=True)
class Annotated:
    """A case with its (terms,) ``probability``, if it was answered. ``fields`` joins all its pieces."""

    described: Described
    probability: Array | None = None
    novelty: float = np.nan
    fields: Predictions | None = None

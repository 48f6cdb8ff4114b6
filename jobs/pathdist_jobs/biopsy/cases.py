"""What the driver knows of a case: first its stored features, then a model's answer."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pathdist.biopsy.lesions import Lesion
from pathdist_jobs.biopsy.stages.features import Features, Fields, Piece
from pathdist_jobs.biopsy.stages.prediction import Predictions
from pathdist_jobs.biopsy.stages.slides import Survey
from pathdist_storage.encoding.schema import Array
from pathdist_storage.store.handles import Result


@dataclass(frozen=True)
class Described:
    """One case. ``result`` gives its status; only if that is ``ok`` has it ``pieces``, all ``ok``."""

    result: Result
    pieces: list[Piece] = field(default_factory=list)
    reads: list[Fields] = field(default_factory=list)
    """How each piece's pixels are read."""
    slide: Result[Survey] | None = None
    whole: Result[Features] | None = None
    """A picture that is tiled, as one field."""
    size: Sequence[int] = ()
    """The height and width of a slide or a tiled picture, and ``pixel_area`` a pixel's square microns."""
    pixel_area: float = np.nan
    warning: str = ""
    """Why an answer for this case deserves a flag."""

    @property
    def overview(self) -> Result[Survey] | Result[Features] | None:
        """What has the thumbnail of a case that is cut into fields."""
        return self.slide or self.whole

    def after(self, results: Iterable[Result]) -> "Described":
        """Take on the failure, or the freshness, of further results about this case."""
        results = [self.result, *results]
        worst = min(results, key=lambda result: result.ok)
        if not worst.ok:
            return Described(worst)
        return replace(self, result=replace(worst, fresh=any(result.fresh for result in results)))


@dataclass(frozen=True)
class Annotated:
    """A case with its (terms,) ``probability`` and ``thresholds``, if it was answered."""

    described: Described
    probability: Array | None = None
    thresholds: Array = field(default_factory=lambda: np.empty(0))
    novelty: float = np.nan
    fields: Predictions | None = None
    """All its pieces, joined and calibrated. A field that was left out has NaN, as have its regions."""
    left_out: float = np.nan
    """The share of its tissue that lay in such fields."""
    warning: str = ""
    """How blur, pen or folds could hide a finding."""
    lesions: Sequence[Lesion] = ()

    @property
    def present(self) -> Array:
        return np.zeros(0, bool) if self.probability is None else self.probability > self.thresholds

    def shown_regions(self) -> Array:
        """Mark, in an image's (regions, terms), those in the top of a present term's range."""
        assert self.fields
        regions = self.fields.region_probability
        levels = np.quantile(regions[~np.isnan(regions[:, 0])], [0.5, 1], axis=0, method="higher")
        return (regions >= levels.mean(axis=0)) & self.present

"""A trained model, and what it makes of a scan."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pathdist.organs.geometry import Grid, Scan, paint
from pathdist.organs.layout import Organs, measure_organs
from pathdist.organs.planning import kind_of
from pathdist.organs.refining import Refiner, redraw
from pathdist.organs.sites import agreements, find_sites
from pathdist.organs.voting import PatchForest, Votes, vote
from pathdist.settings import check_arguments

# An organ with less than this share of its usual agreement is something else that resembles it.
_CREDIBLE = 0.35


@dataclass(frozen=True)
class Segmentation:
    """``labels`` on the scan's own grid, with organs numbered from 1; ``doubts`` is empty if plausible."""

    labels: NDArray[np.uint8]
    organs: Organs
    agreement: float
    doubts: tuple[str, ...]


@dataclass(frozen=True)
class Segmenter:
    """Everything that segmenting needs. ``forest.patches`` are pieces of the training scans.

    ``usual_agreement`` is (organs,). A scan on which the voters agree less than ``least_agreement`` is
    unlike the training scans.
    """

    names: tuple[str, ...]
    forest: PatchForest
    refiners: list[Refiner | None]
    usual_agreement: NDArray[np.float64]
    least_agreement: float

    @check_arguments
    def segment(self, scan: Scan) -> Segmentation:
        """Label the organs of one scan."""
        image, grid = self.forest.plan.prepare(scan)
        return self.finish(scan, image, grid, vote(self.forest, image))

    def finish(self, scan: Scan, image: NDArray[np.uint8], grid: Grid, votes: Votes) -> Segmentation:
        """Go on from the votes on a scan's working image, however those were computed."""
        plan, native = self.forest.plan, scan.grid
        sites = find_sites(votes, image, grid, plan)
        each = agreements(sites, len(self.names))
        sites = [s for s in sites if each[s.label - 1] >= _CREDIBLE * self.usual_agreement[s.label - 1]]
        redrawn = ((site.label, redraw(site, self.refiners, plan), grid.cropped(site.box)) for site in sites)
        labels = paint(redrawn, native)
        organs = measure_organs(labels, native, len(self.names))
        warnings = plan.layout.doubts(organs, native, self.names)
        agreed = float(each[organs.sizes > 0].mean()) if organs.sizes.any() else 0.0
        if organs.sizes.any() and agreed < self.least_agreement:
            warnings.append(
                f"unlike the training scans: the votes agree {agreed:.0%}, "
                f"where {self.least_agreement:.0%} is the least expected"
            )
        if plan.kind == "ct" and kind_of(scan) != "ct":
            warnings.append("the model is for CT, and the values do not look like Hounsfield units")
        return Segmentation(scan.as_stored(labels), organs, agreed, tuple(warnings))

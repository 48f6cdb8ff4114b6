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
    """What a `Segmenter` makes of one scan.

    Attributes
    ----------
    labels
        Of the scan's ``shape``, with organs numbered from 1 and 0 elsewhere.
    organs
        The `Organs`: their places and sizes.
    agreement
        How far the votes agree, from 0 to 1.
    doubts
        Warnings, in words, of what is implausible. Empty if nothing is.

    Examples
    --------
    >>> from pathdist.organs import OrgansSettings, Scan, Truth, train
    >>> from pathdist.simulate import simulate_ct
    >>> cts = [simulate_ct((38, 29, 27), rng=np.random.default_rng(seed)) for seed in range(3)]
    >>> scans, truths = [Scan(ct.values, ct.affine) for ct in cts], [Truth.of(ct.labels, [1]) for ct in cts]
    >>> quick = OrgansSettings(patches={"count": 1000, "features": 100}, refine={"rounds": 0})
    >>> model = train(scans[:2], truths[:2], ["liver"], settings=quick)
    >>> np.unique(model.segment(scans[2]).labels).tolist()
    [0, 1]
    """

    labels: NDArray[np.uint8]
    organs: Organs
    agreement: float
    doubts: tuple[str, ...]


@dataclass(frozen=True)
class Segmenter:
    """A trained model. `train` makes it.

    It holds patches of the training scans, so guard it as you would them.

    Attributes
    ----------
    names
        The organs of labels 1, 2 and so on.
    usual_agreement : (organs,)
        The median agreement of the out-of-fold votes on the training scans.
    least_agreement
        A scan on which the votes agree less is unlike the training scans.

    Examples
    --------
    >>> from pathdist.organs import OrgansSettings, Scan, Truth, train
    >>> from pathdist.simulate import simulate_ct
    >>> cts = [simulate_ct((38, 29, 27), rng=np.random.default_rng(seed)) for seed in range(3)]
    >>> scans, truths = [Scan(ct.values, ct.affine) for ct in cts], [Truth.of(ct.labels, [1]) for ct in cts]
    >>> quick = OrgansSettings(patches={"count": 1000, "features": 100}, refine={"rounds": 0})
    >>> model = train(scans[:2], truths[:2], ["liver"], settings=quick)
    >>> model.segment(scans[2]).labels.shape
    (38, 29, 27)
    """

    names: tuple[str, ...]
    forest: PatchForest
    refiners: list[Refiner | None]
    usual_agreement: NDArray[np.float64]
    least_agreement: float

    @check_arguments
    def segment(self, scan: Scan) -> Segmentation:
        """Label the organs of one scan.

        Parameters
        ----------
        scan
            In any orientation and at any spacing.

        Returns
        -------
        Segmentation
            On the scan's own grid.

        Raises
        ------
        SkippedCase
            If it is an image and the model is for volumes, or the reverse.
        """
        image, grid = self.forest.plan.prepare(scan)
        return self.finish(scan, image, grid, vote(self.forest, image))

    def finish(self, scan: Scan, image: NDArray[np.uint8], grid: Grid, votes: Votes) -> Segmentation:
        """Go on from the votes on a scan's working image, however those were computed.

        :meta private:
        """
        plan, native = self.forest.plan, scan.grid
        sites = find_sites(votes, image, grid, plan)
        each = agreements(sites, len(self.names))
        sites = [s for s in sites if each[s.label - 1] >= _CREDIBLE * self.usual_agreement[s.label - 1]]
        redrawn = ((site.label, redraw(site, self.refiners, plan), grid.cropped(site.box)) for site in sites)
        labels = paint(redrawn, native)
        organs = measure_organs(labels, native, len(self.names))
        warnings = plan.layout.warnings(organs, native, self.names)
        agreed = float(each[organs.sizes > 0].mean()) if organs.sizes.any() else 0.0
        if organs.sizes.any() and agreed < self.least_agreement:
            warnings.append(
                f"unlike the training scans: the votes agree {agreed:.0%}, "
                f"where {self.least_agreement:.0%} is the least expected"
            )
        if plan.kind == "ct" and kind_of(scan) != "ct":
            warnings.append("the model is for CT, and the values do not look like Hounsfield units")
        return Segmentation(scan.as_stored(labels), organs, agreed, tuple(warnings))

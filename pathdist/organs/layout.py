"""Where organs lie and how large they are, as a dependence tree (Chow and Liu, 1968).

Each organ is a centre and a log size, jointly Gaussian. A scan's origin is arbitrary, so only the
displacement between two centres counts. The mutual information of two organs is then, up to a constant,

    -1/2 log det Cov(centre_j - centre_i) - 1/2 log(1 - r_ij^2),

with r the correlation of their log sizes, and the best tree is the spanning tree with the most of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pathdist.organs.geometry import Grid, origin

# Few scans cannot show how much anatomy varies, so this many imagined ones are added, which spread by
# this share of an organ's extent and this much in log size.
_PRIOR_SCANS, _PRIOR_SHIFT, _PRIOR_SIZE = 2, 0.25, 0.4
# Choices are scored by a Student's t, so that one odd organ cannot drag its neighbours along.
_DEGREES_OF_FREEDOM = 4
# Standard deviations beyond which a position or a size is implausible.
_IMPLAUSIBLE_SHIFT, _IMPLAUSIBLE_SIZE = 5.5, 4.0


@dataclass(frozen=True)
class Organs:
    """The place and size of each organ in a `Segmentation`. In a 2D image, lengths are in pixels.

    Attributes
    ----------
    centres : (organs, 3)
        The centre of mass as (superior, anterior, right), in mm. NaN for an absent organ.
    extents : (organs, 3)
        The sides of its bounding box, in the same order and in mm. NaN for an absent organ.
    sizes : (organs,)
        In cubic mm. 0 for an absent organ.
    truncated : (organs,)
        Whether it touches the edge of the scan.

    Examples
    --------
    >>> from pathdist.organs import OrgansSettings, Scan, Truth, train
    >>> from pathdist.simulate import simulate_ct
    >>> cts = [simulate_ct((38, 29, 27), rng=np.random.default_rng(seed)) for seed in range(3)]
    >>> scans, truths = [Scan(ct.values, ct.affine) for ct in cts], [Truth.of(ct.labels, [1]) for ct in cts]
    >>> quick = OrgansSettings(patches={"count": 1000, "features": 100}, refine={"rounds": 0})
    >>> model = train(scans[:2], truths[:2], ["liver"], settings=quick)
    >>> organs = model.segment(scans[2]).organs
    >>> dict(zip(model.names, organs.sizes))["liver"] / 1000 > 300  # millilitres
    np.True_
    """

    centres: NDArray[np.float64]
    extents: NDArray[np.float64]
    sizes: NDArray[np.float64]
    truncated: NDArray[np.bool_]

    def select(self, organs: Sequence[int]) -> "Organs":
        """Return these organs, in this order; -1 gives an absent one.

        :meta private:
        """
        nowhere, rows = np.full((1, 3), np.nan), list(organs)
        centres, extents = (np.vstack([each, nowhere])[rows] for each in (self.centres, self.extents))
        sizes, truncated = np.append(self.sizes, 0)[rows], np.append(self.truncated, False)[rows]
        return Organs(centres, extents, sizes, truncated)


def measure_organs(labels: NDArray[np.uint8], grid: Grid, count: int) -> Organs:
    """Measure organs 1 to ``count`` of an upright label map."""
    centres, extents = np.full((2, count, 3), np.nan)
    organs = Organs(centres, extents, np.zeros(count), np.zeros(count, bool))
    for organ, box in enumerate(ndimage.find_objects(labels, count)):
        if box:
            inside = labels[box] == organ + 1
            centres[organ] = grid.to_patient(mean_index(inside) + origin(box))[::-1]
            extents[organ] = inside.shape * grid.spacing
            organs.sizes[organ] = np.count_nonzero(inside) * grid.voxel_size
            organs.truncated[organ] = grid.cuts(box)
    return organs


def mean_index(weights: NDArray) -> NDArray[np.float64]:
    """Return the centre of mass of a volume, without a list of its voxels."""
    profiles = [weights.sum(axis=tuple({0, 1, 2} - {axis}), dtype=np.float64) for axis in range(3)]
    return np.array([np.average(np.arange(len(profile)), weights=profile) for profile in profiles])


@dataclass(frozen=True)
class Layout:
    """The statistics of every pair (i, j) of organs, from which the tree over any subset follows.

    ``shifts`` (organs, organs, 3) and ``covariances`` (organs, organs, 3, 3) are those of centre j less
    centre i. ``presence`` is the share of the scans that contoured an organ in which it is present.
    """

    shifts: NDArray[np.float64]
    covariances: NDArray[np.float64]
    correlations: NDArray[np.float64]
    log_sizes: NDArray[np.float64]
    size_spreads: NDArray[np.float64]
    extents: NDArray[np.float64]
    largest_extents: NDArray[np.float64]
    presence: NDArray[np.float64]

    def information(self) -> NDArray[np.float64]:
        """Return the (organs, organs) mutual information, up to a constant."""
        return -0.5 * (np.linalg.slogdet(self.covariances)[1] + np.log1p(-np.square(self.correlations)))

    def tree(self, organs: Sequence[int]) -> list[tuple[int, int]]:
        """Return the (parent, child) edges over ``organs``, parents first; the root is ``organs[0]``."""
        information = self.information()
        inside, outside, edges = list(organs[:1]), list(organs[1:]), []
        while outside:
            parent, child = max(((i, j) for i in inside for j in outside), key=lambda edge: information[edge])
            inside.append(child)
            outside.remove(child)
            edges.append((parent, child))
        return edges

    def choose(self, candidates: dict[int, Organs], evidence: dict[int, NDArray]) -> dict[int, int]:
        """Return the jointly likeliest candidate of each organ, by max-product along the tree.

        An ``Organs`` here lists the candidates for one organ, and ``evidence`` their log likelihoods.
        """
        if not candidates:
            return {}
        root, edges = next(iter(candidates)), self.tree(list(candidates))
        beliefs = dict(evidence)
        beliefs[root] = beliefs[root] + _log_density(self._size_scores(root, candidates[root]) ** 2, 1)
        best = {}
        for parent, child in reversed(edges):
            r = self.correlations[parent, child]
            above = self._size_scores(parent, candidates[parent])[:, None]
            size = (self._size_scores(child, candidates[child]) - r * above) ** 2 / (1 - r**2)
            shift = self._shift_squares(parent, child, candidates[parent], candidates[child])
            joint = beliefs[child] + _log_density(shift, 3) + _log_density(size, 1)
            best[child] = joint.argmax(axis=1)
            beliefs[parent] = beliefs[parent] + joint.max(axis=1)
        chosen = {root: int(beliefs[root].argmax())}
        for parent, child in edges:
            chosen[child] = int(best[child][chosen[parent]])
        return chosen

    def warnings(self, found: Organs, grid: Grid, names: Sequence[str]) -> list[str]:
        """Say in words what is implausible about the organs found on a scan's upright ``grid``."""
        present = np.flatnonzero(found.sizes > 0).tolist()
        missing = np.flatnonzero((found.sizes == 0) & (self.presence == 1)).tolist()
        if not present:
            return ["no organ was found"] if missing else []
        warnings = []
        for organ in present:
            if abs(self._size_scores(organ, found)[organ]) > _IMPLAUSIBLE_SIZE:
                ratio = found.sizes[organ] / np.exp(self.log_sizes[organ])
                warnings.append(f"{names[organ]} is {ratio:.2g} times its usual size")
        for parent, child in self.tree(present):
            if self._shift_squares(parent, child, found, found)[parent, child] > _IMPLAUSIBLE_SHIFT**2:
                shift = found.centres[child] - found.centres[parent]
                gap = np.linalg.norm(shift - self.shifts[parent, child])
                unit = "mm" if grid.shape[0] > 1 else "pixels"
                warnings.append(f"{names[child]} is {gap:.0f} {unit} from its usual place by {names[parent]}")
        information, to_index = self.information(), np.linalg.inv(grid.affine)
        for organ in missing:
            guide = max(present, key=lambda other: information[other, organ])
            expected = (to_index @ [*(found.centres[guide] + self.shifts[guide, organ])[::-1], 1])[:3]
            if 2 * len(missing) > len(names) or ((expected > -0.5) & (expected + 0.5 < grid.shape)).all():
                warnings.append(f"{names[organ]} was not found")
        return warnings

    def _size_scores(self, organ: int, seen: Organs) -> NDArray[np.float64]:
        """Standard scores of log size. An organ that the scan cuts may be as small as it likes."""
        scores = (np.log(np.maximum(seen.sizes, 1e-9)) - self.log_sizes[organ]) / self.size_spreads[organ]
        return np.where(seen.truncated, np.maximum(scores, 0), scores)

    def _shift_squares(self, i: int, j: int, first: Organs, second: Organs) -> NDArray[np.float64]:
        """(first, second) squared Mahalanobis distances. A cut organ's centre may be anywhere within it."""
        gaps = second.centres - first.centres[:, None] - self.shifts[i, j]
        slack = np.square(_PRIOR_SHIFT * self.extents[[i, j]])
        cut = first.truncated[:, None, None] * slack[0] + second.truncated[:, None] * slack[1]
        solved = np.linalg.solve(self.covariances[i, j] + cut[..., None] * np.eye(3), gaps[..., None])
        return (gaps * solved[..., 0]).sum(axis=2)


def fit_layout(scans: Sequence[Organs], contoured: NDArray[np.bool_]) -> Layout:
    """Learn from the true organs of the training scans; ``contoured`` is (scans, organs)."""
    centres, extents = np.array([s.centres for s in scans]), np.array([s.extents for s in scans])
    sizes, cut = np.array([s.sizes for s in scans]), np.array([s.truncated for s in scans])
    present = sizes > 0
    whole = present & ~cut
    sized = np.where(whole.sum(axis=0) > _PRIOR_SCANS, whole, present)
    logs = np.log(np.where(sized, sizes, np.nan))
    log_sizes = np.nanmean(logs, axis=0)
    deviations = np.nan_to_num(logs - log_sizes)
    squares = np.square(deviations).sum(axis=0) + _PRIOR_SCANS * _PRIOR_SIZE**2

    usual_extents = np.nanmedian(extents, axis=0)
    together = present.T.astype(float) @ present
    gaps = centres[:, None] - centres[:, :, None]
    shifts = np.nansum(gaps, axis=0) / np.maximum(together, 1)[..., None]
    gaps = np.nan_to_num(gaps - shifts)
    prior = np.square(_PRIOR_SHIFT * (usual_extents + usual_extents[:, None]) / 2)
    # Of two organs that no scan shows together, nothing is known.
    prior[together == 0] = 1e8
    scatter = np.einsum("sija,sijb->ijab", gaps, gaps) + _PRIOR_SCANS * prior[..., None] * np.eye(3)
    return Layout(
        shifts=shifts,
        covariances=scatter / (together + _PRIOR_SCANS - 1)[..., None, None],
        correlations=deviations.T @ deviations / np.sqrt(squares * squares[:, None]),
        log_sizes=log_sizes,
        size_spreads=np.sqrt(squares / (sized.sum(axis=0) + _PRIOR_SCANS - 1)),
        extents=usual_extents,
        largest_extents=np.nanmax(extents, axis=0),
        presence=present.sum(axis=0) / (contoured | present).sum(axis=0),
    )


def _log_density(squares: NDArray[np.float64], dimensions: int) -> NDArray[np.float64]:
    return -(_DEGREES_OF_FREEDOM + dimensions) / 2 * np.log1p(squares / _DEGREES_OF_FREEDOM)

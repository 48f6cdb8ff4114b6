"""Kallergi's clusters: three or more calcifications, each linked to a near neighbour."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from pathdist.mammo._linking import founders_of
from pathdist.mammo.marks import MATCH_MM, Floats, Marks, Spots, distances
from pathdist.settings import check_arguments

TRUTH_LINK_MM = 4.0


@dataclass(frozen=True)
class Clusters:
    """The clusters of one image, best first. `find_clusters` makes them.

    Attributes
    ----------
    xy_mm : (clusters, 2)
        The middle of each one's bounding box.
    radius_mm : (clusters,)
        Of a circle that holds every member, with a margin of 0.5 mm.
    calcifications : (clusters,)
        The spots in each.
    scores : (clusters,)
        The highest threshold at which some of its spots are still a cluster.
    cluster_of_spot : (spots,)
        Each spot's cluster, or -1 if it is in none.

    Examples
    --------
    >>> spots = Spots.ranked([[10, 10], [12, 10], [11, 11], [40, 40]], [3, 2, 1, 5])
    >>> clusters = find_clusters(spots, 0.0, 4.0)
    >>> clusters.xy_mm.tolist(), clusters.scores.tolist()
    ([[11.0, 10.5]], [1.0])
    """

    xy_mm: Floats
    radius_mm: Floats
    calcifications: NDArray[np.intp]
    scores: Floats
    cluster_of_spot: NDArray[np.intp]


@check_arguments
def find_clusters(
    spots: Spots, threshold: Annotated[float, Field(ge=-np.inf, allow_inf_nan=True)], link_mm: PositiveFloat
) -> Clusters:
    """Group spots into clusters of three or more, each linked to a near neighbour.

    Parameters
    ----------
    spots
        One image's spots.
    threshold
        Only spots that score at least this count.
    link_mm
        Spots nearer than this are linked.

    Returns
    -------
    Clusters
        Best first.

    References
    ----------
    Kallergi, Carney and Gaviria, Medical Physics 26, 267, 1999.

    Examples
    --------
    >>> spots = Spots.ranked([[10, 10], [12, 10], [11, 11], [40, 40]], [3, 2, 1, 5])
    >>> find_clusters(spots, threshold=0.0, link_mm=4.0).cluster_of_spot.tolist()
    [-1, 0, 0, 0]
    """
    xy_mm = spots.xy_mm[spots.scores >= threshold]
    cluster_of_spot = np.full(len(spots.scores), -1, np.intp)
    cluster_of_spot[: len(xy_mm)], founders = _link(xy_mm, link_mm)
    members = [spots.xy_mm[cluster_of_spot == cluster] for cluster in range(len(founders))]
    centres = np.array([(xy.min(axis=0) + xy.max(axis=0)) / 2 for xy in members]).reshape(-1, 2)
    radii = [distances(xy, centres[[cluster]]).max() + MATCH_MM for cluster, xy in enumerate(members)]
    sizes = np.array([len(xy) for xy in members], np.intp)
    return Clusters(centres, np.array(radii, np.float64), sizes, spots.scores[founders], cluster_of_spot)


def true_clusters(marks: Marks) -> NDArray[np.intp]:
    """Return each mark's true cluster, or -1 for a lone calcification. Each circle is a cluster.

    Three marks linked at under 4 mm always fit Kallergi's square centimetre, so that needs no test here.
    """
    cluster_of_mark = np.empty(len(marks.xy_mm), np.intp)
    cluster_of_mark[~marks.circled], founders = _link(marks.xy_mm[~marks.circled], TRUTH_LINK_MM)
    cluster_of_mark[marks.circled] = len(founders) + np.arange(marks.circled.sum())
    return cluster_of_mark


def _link(xy_mm: Floats, link_mm: float) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return each point's cluster or -1, and the point with which each cluster came to be."""
    founder = founders_of(np.ascontiguousarray(xy_mm, np.float64), float(link_mm))
    clustered = founder < len(xy_mm)
    founders = np.unique(founder[clustered])
    return np.where(clustered, np.searchsorted(founders, founder), -1), founders

"""Where on a slide each term that is called sits: connected findings, and a heat map."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from pathdist.biopsy.pixels import Image
from pathdist.biopsy.rule import Cells, Floats, on_grid

# Of the threshold. In a field that shows a term, regions fall steeply from the best; this keeps most of those
# that show it too, and few that do not.
REGION_SHARE = 0.05
HEAT_OPACITY = 0.75


class Lesion(NamedTuple):
    term: int
    probability: float
    regions: NDArray[np.intp]


def touching_groups(chosen: NDArray[np.bool_], cells: Cells) -> NDArray[np.integer]:
    """Number the ``chosen`` fields from 1, alike where they touch, even at a corner. The others get 0."""
    grid = on_grid(chosen.astype(float), cells) > 0
    return cv2.connectedComponents(grid.view(np.uint8))[1][cells[:, 0], cells[:, 1]].astype(int)


def find_lesions(
    term: int,
    threshold: float,
    evidence: Floats,
    field_probability: Floats,
    cells: Cells,
    region_probability: Floats,
    region_field: NDArray[np.integer],
) -> list[Lesion]:
    """Return one term's findings, the most probable first. All that is given is that term's, NaN if unused.

    A finding is touching fields that each show the term, of which one has ``evidence`` enough to call the
    slide: among thousands, a lone field just over the threshold is no finding.
    """
    is_seed = evidence > threshold
    shows = is_seed | (field_probability > threshold)
    numbers = touching_groups(shows, cells)
    best = np.zeros(len(cells), region_probability.dtype)
    np.fmax.at(best, region_field, region_probability)
    level = REGION_SHARE * np.fmin(threshold, best)[region_field]
    of_region = np.where(region_probability >= level, numbers[region_field], 0)
    found = [
        Lesion(term, float(np.nanmax(evidence[numbers == number])), np.flatnonzero(of_region == number))
        for number in np.unique(numbers[is_seed])
    ]
    return sorted(found, key=lambda lesion: -lesion.probability)


def heat_map(overview: Image, boxes: Floats, probability: Floats) -> Image:
    """Paint fields over a grey overview: clear at 0, then yellow to red; blue where a field was left out.

    ``boxes`` are in the overview's pixels.
    """
    heat = np.zeros(overview.shape[:2], np.float32)
    for field in np.argsort(np.nan_to_num(probability, nan=-1)):
        left, top, right, bottom = np.rint(boxes[field]).astype(int).tolist()
        heat[top : max(bottom, top + 1), left : max(right, left + 1)] = probability[field]
    grey = cv2.cvtColor(overview, cv2.COLOR_RGB2GRAY)[..., None] / 2 + 127
    is_left_out, heat = np.isnan(heat)[..., None], np.nan_to_num(heat)[..., None]
    colour = np.where(is_left_out, (60, 120, 230), (255, 230, 0) + heat * (-35, -230, 0))
    opacity = np.where(is_left_out, 0.45, HEAT_OPACITY * heat.clip(max=0.5) * 2)
    return (grey + opacity * (colour - grey)).round().astype(np.uint8)

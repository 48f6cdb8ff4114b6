"""Comparing a segmentation with the contoured mask."""

from typing import NamedTuple

import numpy as np

from pathdist import evaluation, organs
from pathdist_jobs.organs.stages.segmentation import MM3_PER_ML, SCAN_LIMIT_S, VERSION, Input, Segmented
from pathdist_jobs.runtime.stage import stage
from pathdist_storage.encoding.schema import Array, Record, stored
from pathdist_storage.readers import scans
from pathdist_storage.store.handles import Result
from pathdist_storage.tables.classes import Classes


class Scores(Record):
    scores: Array = stored("class metric", "float64", "NaN for an organ that was not contoured")
    true_volume: Array = stored("class", "float64", "volume of the contoured organ", "ml")
    outlines: list[Array] = stored("", "object", "the true organs' numbers on each plane")


class SegmentedScan(NamedTuple):
    given: Input
    segmented: Result[Segmented]


@stage("organs-scores", VERSION, batch=8, limit_s=SCAN_LIMIT_S)
def score_scan(
    item: SegmentedScan, *, pairs: list[tuple[int, int]], named: Classes, absent: str, tolerance_mm: float
) -> Scores:
    """``pairs`` give each scored class's value in the true mask, and in the predicted one."""
    read, mask = item.given.read_with_mask(named)
    segmented, scan = item.segmented.load("mask", "planes"), read.scan
    truth = organs.Truth.of(mask, [value for value, _ in pairs], absent=absent)
    labels, found = scan.upright(truth.labels), scan.upright(scans.read_mask(segmented.mask, read, {}))
    grid = scan.grid
    scores = np.full((len(pairs), len(evaluation.MASK_METRICS)), np.nan)
    voxels = np.full(len(pairs), np.nan)
    for column in np.flatnonzero(truth.contoured):
        inside = labels == column + 1
        voxels[column] = np.count_nonzero(inside)
        scores[column] = evaluation.score_mask(
            inside, found == pairs[column][1], grid.affine[:3, :3], tolerance_mm
        )
    return Scores(
        scores=scores,
        true_volume=voxels * (grid.voxel_size / MM3_PER_ML if scan.is_volume else np.nan),
        outlines=[organs.planes.on_plane(labels, grid, plane, smooth=False) for plane in segmented.planes],
    )

"""What training keeps of one image, so that no later fit needs the image itself."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from pathdist.mammo.candidates import Contrast, candidate_features, candidate_windows, find_candidates
from pathdist.mammo.filtering import corrected_centres, high_passed, smoothed
from pathdist.mammo.marks import MATCH_MM, Floats, Marks
from pathdist.mammo.settings import MammoSettings
from pathdist.mammo.specks import add_specks, scatter_clusters
from pathdist.mammo.tissue import Tissue, peaks, windows_at

FeatureRows = NDArray[np.float16]

_LEAST_SPOTS = 100
_CLEAR_OF_MARKS_MM = 2.0
_PEAKS_IN_A_CIRCLE = (3, 12)
_STRONGEST_NEGATIVES = {"features": 150, "windows": 15}
_MARKED_WEIGHT, _SIMULATED_WEIGHT = 3.0, 0.2
_SPECK_DIAMETERS_MM = (0.1, 0.9)
_SPECK_HEIGHTS_IN_NOISE = (14, 50)


@dataclass(frozen=True)
class Candidates:
    """Peaks with all that a classifier needs to score them."""

    xy_mm: Floats
    rows: FeatureRows
    """(candidates, features). For a dense scan, windows with a border of one pixel."""


@dataclass(frozen=True)
class Examples:
    rows: FeatureRows
    """(examples, features)."""
    positive: NDArray[np.bool_]
    weights: NDArray[np.float32]
    """How much each counts for the boosted trees."""
    unmatched_marks: int = 0
    """The marks that gave no example, as no peak of the breast lies at them."""


def spot_count(tissue: Tissue, settings: MammoSettings) -> int:
    return max(math.ceil(settings.scan.spots_per_cm2 * tissue.area_cm2), _LEAST_SPOTS)


def measure_candidates(tissue: Tissue, settings: MammoSettings) -> Candidates:
    """Find and measure the candidates of a detector that does not scan densely."""
    return _measured(tissue, Contrast.of(tissue), settings)


def extract(
    tissue: Tissue, marks: Marks, settings: MammoSettings, rng: np.random.Generator
) -> tuple[Examples, Candidates | None]:
    """Return the image's training examples, and its candidates unless the scan is dense."""
    if settings.rows == "dense":
        return _paper_windows(tissue, marks, settings, rng), None
    contrast = Contrast.of(tissue)
    candidates = _measured(tissue, contrast, settings)
    marked = _strongest_of_each(marks, candidates.xy_mm)
    groups = [(candidates.rows[marked], True, _MARKED_WEIGHT)]
    if marks.complete:
        normal = candidates.rows[marks.owners(candidates.xy_mm, _CLEAR_OF_MARKS_MM) < 0]
        count = max(_STRONGEST_NEGATIVES[settings.rows], settings.examples.least_negatives // 2)
        others = rng.permutation(normal[count:])[:count]
        simulated = _simulated(tissue, contrast, settings, rng)
        if settings.rows == "windows":  # a kernel machine slows with every row, and takes no weights
            simulated = rng.permutation(simulated)[:count]
        groups += [
            (normal[:count], False, 1.0),
            (others, False, len(normal[count:]) / max(len(others), 1)),
            (simulated, True, _SIMULATED_WEIGHT),
        ]
    if settings.rows == "windows":
        groups = [(_turned(rows, settings.scan.window_pixels, rng), *rest) for rows, *rest in groups]  # type: ignore[misc]
    return _examples(groups, _unmatched(marks, candidates.xy_mm[marked])), candidates


def compact(rows: NDArray) -> FeatureRows:
    """Flatten each row, and halve its size: a model holds the rows of every training image."""
    limit = np.finfo(np.float16).max
    return np.clip(rows, -limit, limit).astype(np.float16).reshape(len(rows), math.prod(rows.shape[1:]))


def _measured(tissue: Tissue, contrast: Contrast, settings: MammoSettings) -> Candidates:
    xy = find_candidates(tissue, contrast, spot_count(tissue, settings))
    return Candidates(tissue.to_mm(xy), _rows(tissue, contrast, xy, settings))


def _rows(tissue: Tissue, contrast: Contrast, xy: NDArray[np.intp], settings: MammoSettings) -> FeatureRows:
    if settings.rows == "features":
        return compact(candidate_features(tissue, contrast, xy))
    return compact(candidate_windows(tissue, contrast, xy, settings.scan.window_pixels))


def _strongest_of_each(marks: Marks, xy_mm: Floats) -> NDArray[np.intp]:
    """Of peaks that come best first, return the first at each point, and the first few in each circle."""
    owners = marks.owners(xy_mm)
    counts = np.where(marks.circled, np.clip(2 * marks.radius_mm, *_PEAKS_IN_A_CIRCLE), 1).astype(int)
    chosen = [np.flatnonzero(owners == mark)[:count] for mark, count in enumerate(counts)]
    return np.sort(np.concatenate([owners[:0], *chosen]))


def _unmatched(marks: Marks, taken_mm: Floats) -> int:
    return len(marks.xy_mm) - len(np.unique(marks.owners(taken_mm)))


def _simulated(
    tissue: Tissue, contrast: Contrast, settings: MammoSettings, rng: np.random.Generator
) -> FeatureRows:
    """Put clusters into a copy of the tissue, from barely visible to plain, and measure those found."""
    inside = np.flatnonzero(tissue.breast)
    # Crowded clusters would raise the local noise of a small image.
    clusters = min(settings.examples.simulated_clusters, math.ceil(tissue.area_cm2 / 2))
    y, x = np.divmod(rng.choice(inside, clusters), tissue.breast.shape[1])
    xy_mm, cluster = scatter_clusters(tissue.to_mm(np.column_stack([x, y])), rng)
    diameters_mm = _log_uniform(_SPECK_DIAMETERS_MM, len(xy_mm), rng)
    heights = _log_uniform(_SPECK_HEIGHTS_IN_NOISE, clusters, rng)[cluster]
    heights *= rng.lognormal(0, 0.3, len(xy_mm))
    x, y = _nearest_pixels(tissue, xy_mm).T
    heights *= contrast.noise[y, x] * np.sqrt(diameters_mm / 0.3)
    copy = replace(tissue, pixels=tissue.pixels.copy())
    add_specks(copy.pixels, tissue.to_pixels(xy_mm), heights, diameters_mm / tissue.spacing_mm, rng)
    contrast = Contrast.of(copy)
    xy = find_candidates(copy, contrast, spot_count(tissue, settings) + len(xy_mm))
    margin_mm = max(0.2, 1.2 * tissue.spacing_mm) - MATCH_MM
    owners = Marks(xy_mm, np.zeros(len(xy_mm))).owners(tissue.to_mm(xy), margin_mm)
    speck, first = np.unique(owners, return_index=True)
    return _rows(copy, contrast, xy[first[speck >= 0]], settings)


def _log_uniform(limits: tuple[float, float], count: int, rng: np.random.Generator) -> Floats:
    return np.exp(rng.uniform(math.log(limits[0]), math.log(limits[1]), count))


def _paper_windows(
    tissue: Tissue, marks: Marks, settings: MammoSettings, rng: np.random.Generator
) -> Examples:
    """Take a window at each corrected mark, and background windows that overlap no other window."""
    tissue, width = high_passed(tissue, settings.scan), settings.scan.window_pixels
    filtered = tissue.pixels
    points = marks.xy_mm[~marks.circled]
    xy = _nearest_pixels(tissue, points)
    xy = xy[np.abs(tissue.to_mm(xy) - points).max(axis=1) < MATCH_MM]  # not those beyond the breast's box
    unmatched = len(points) - len(xy)
    xy = corrected_centres(filtered, xy, round(settings.examples.centre_search_mm / tissue.spacing_mm))
    if marks.circled.any():
        circles = Marks(marks.xy_mm[marks.circled], marks.radius_mm[marks.circled])
        smooth = smoothed(filtered)
        found = peaks(smooth, tissue.breast & (smooth > 0), radius=2)
        found = found[np.argsort(-smooth[found[:, 1], found[:, 0]], kind="stable")]
        found = found[_strongest_of_each(circles, tissue.to_mm(found))]
        unmatched += _unmatched(circles, tissue.to_mm(found))
        xy = np.vstack([xy, found])
    xy = np.unique(xy, axis=0)
    wanted = max(round(settings.examples.negatives_per_positive * len(xy)), settings.examples.least_negatives)
    background = background_positions(tissue, marks, xy, width, wanted * marks.complete, rng)
    groups = [(compact(windows_at(filtered, at, width)), at is xy, 1.0) for at in (xy, background)]
    return _examples(groups, unmatched)


def background_positions(
    tissue: Tissue, marks: Marks, taken: NDArray[np.intp], width: int, count: int, rng: np.random.Generator
) -> NDArray[np.intp]:
    """Draw up to ``count`` pixels (x, y) whose windows touch no mark, no taken window and no other."""
    y, x = np.divmod(rng.choice(np.flatnonzero(tissue.breast), 10 * count), tissue.breast.shape[1])
    draws = np.column_stack([x, y])
    clear_mm = width * tissue.spacing_mm / math.sqrt(2)
    draws = draws[marks.owners(tissue.to_mm(draws), clear_mm) < 0]
    free = np.ones(tissue.breast.shape, np.uint8)
    chosen: list[list[int]] = []
    for index, (x, y) in enumerate([*taken.tolist(), *draws.tolist()]):
        if index >= len(taken):
            if not free[y, x] or len(chosen) == count:
                continue
            chosen.append([x, y])
        cv2.rectangle(free, (x - width + 1, y - width + 1), (x + width - 1, y + width - 1), (0,), cv2.FILLED)
    return np.array(chosen, np.intp).reshape(-1, 2)


def _nearest_pixels(tissue: Tissue, xy_mm: Floats) -> NDArray[np.intp]:
    last = np.array(tissue.pixels.shape[::-1]) - 1
    return np.clip(np.rint(tissue.to_pixels(xy_mm)).astype(np.intp), 0, last)


def _turned(rows: FeatureRows, width: int, rng: np.random.Generator) -> FeatureRows:
    """Flip and turn each window at random, as no direction means anything."""
    grid = np.arange(width**2).reshape(width, width)
    orders = np.array([np.rot90(side, turns).ravel() for side in (grid, grid.T) for turns in range(4)])
    return np.take_along_axis(rows, orders[rng.integers(len(orders), size=len(rows))], axis=1)


def _examples(groups: list[tuple[FeatureRows, bool, float]], unmatched_marks: int) -> Examples:
    rows, positive, weights = zip(*groups, strict=True)
    sizes = [len(group) for group in rows]
    row_weights = np.repeat(weights, sizes).astype(np.float32)
    return Examples(np.vstack(rows), np.repeat(positive, sizes), row_weights, unmatched_marks)

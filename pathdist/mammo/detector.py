"""A fitted detector, and applying it: from a mammogram's tissue to scored spots."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pathdist.classifiers.expansion import KernelExpansion
from pathdist.classifiers.trees import BoostedTrees
from pathdist.mammo.clusters import Clusters, find_clusters
from pathdist.mammo.examples import Candidates, compact, measure_candidates, spot_count
from pathdist.mammo.filtering import high_passed
from pathdist.mammo.marks import Floats, Spots, near_pairs
from pathdist.mammo.scan import TILE, scan_rows, without_lone_pixels
from pathdist.mammo.settings import BoostedSettings, MammoSettings
from pathdist.mammo.tissue import Mammogram, Tissue, find_tissue, windows_at

_NEIGHBOURS = 4
_NO_SUPPORT_LOGIT = -7.0
_MOST_LIFT = 5.0
_CONTEXT_REACH = 6.0


@dataclass(frozen=True)
class Detector:
    settings: MammoSettings
    """With the grid fixed, and the kernel that was chosen."""
    classifier: BoostedTrees | KernelExpansion
    screen: KernelExpansion | None = None
    """For a dense scan with many bases, a linear filter that is positive where a pixel is worth scoring."""
    threshold: float = 0.0
    """The operating point."""

    def detect(self, mammogram: Mammogram) -> tuple[Spots, Clusters]:
        """Return every scored spot, and the clusters at the operating point."""
        tissue = find_tissue(mammogram, self.settings.spacing_mm)
        dense = self.settings.rows == "dense"
        spots = self.scan(tissue) if dense else self.score(measure_candidates(tissue, self.settings))
        return spots, self.clusters(spots)

    def clusters(self, spots: Spots) -> Clusters:
        return find_clusters(spots, self.threshold, self.settings.link_mm)

    def score(self, candidates: Candidates) -> Spots:
        """Score stored candidates, without the image."""
        if isinstance(self.classifier, BoostedTrees):
            logits = self.classifier.logits(candidates.rows)
            scores = with_context(candidates.xy_mm, logits, self.settings.boosted)
        elif self.settings.rows == "windows":
            scores = self.classifier(candidates.rows)
        else:
            width = self.settings.scan.window_pixels
            bordered = candidates.rows.astype(np.float32).reshape(-1, width + 2, width + 2)
            windows = np.lib.stride_tricks.sliding_window_view(bordered, (width, width), axis=(1, 2))
            scores = without_lone_pixels(self.classifier(windows.reshape(-1, width**2)).reshape(-1, 9))
        return Spots.ranked(candidates.xy_mm, scores)

    def scan(self, tissue: Tissue, band: int = 0, bands: int = 1) -> Spots:
        """Scan densely: all of the breast, or one of several ``bands`` of rows for ``join_bands``."""
        assert isinstance(self.classifier, KernelExpansion)
        scan = self.settings.scan
        filtered = high_passed(tissue, scan)
        radius = max(round(scan.peak_radius_mm / tissue.spacing_mm), 1)
        # With its halo a strip is whole tiles high. Strips do not depend on the bands, so neither do scores.
        height = 4 * (TILE - scan.window_pixels + 1) - 2 * radius
        tops = np.array_split(np.arange(0, len(filtered.pixels), height), bands)[band]
        rows = [range(top, top + height) for top in tops]
        strips = [scan_rows(filtered, strip, self.classifier, self.screen, radius) for strip in rows]
        found = [Spots.ranked(tissue.to_mm(xy), scores) for xy, scores in strips]
        return join_bands(found, spot_count(tissue, self.settings))


def join_bands(bands: Sequence[Spots], count: int) -> Spots:
    """Return the best ``count`` spots of the bands of one image."""
    xy_mm = np.concatenate([np.empty((0, 2)), *(band.xy_mm for band in bands)])
    scores = np.concatenate([[], *(band.scores for band in bands)])
    best = scores >= np.partition(scores, -count)[-count] if len(scores) > count else slice(None)
    spots = Spots.ranked(xy_mm[best], scores[best])
    return Spots(spots.xy_mm[:count], spots.scores[:count])


def scanned_candidates(tissue: Tissue, spots: Spots, settings: MammoSettings) -> Candidates:
    """Keep the windows at a dense scan's spots, so that a later detector can score them without the image."""
    scan = settings.scan
    filtered = high_passed(tissue, scan).pixels
    xy = np.rint(tissue.to_pixels(spots.xy_mm)).astype(np.intp)
    return Candidates(spots.xy_mm, compact(windows_at(filtered, xy, scan.window_pixels + 2)))


def with_context(xy_mm: Floats, logits: Floats, settings: BoostedSettings) -> Floats:
    """Blend each logit with the mean of its four best neighbours', which fade with distance.

    A faint speck among plain ones is probably a calcification, and a lone one probably in no cluster.
    """
    pairs = near_pairs(xy_mm, _CONTEXT_REACH * settings.context_mm)
    spot, neighbour = np.vstack([pairs, pairs[:, ::-1]]).T
    fade = ((xy_mm[spot] - xy_mm[neighbour]) ** 2).sum(axis=1) / (2 * settings.context_mm**2)
    support = np.maximum(logits[neighbour] - fade - _NO_SUPPORT_LOGIT, 0)
    order = np.lexsort((-support, spot))
    spot, support = spot[order], support[order]
    best = np.arange(len(spot)) - np.searchsorted(spot, spot) < _NEIGHBOURS
    context = _NO_SUPPORT_LOGIT + np.bincount(spot[best], support[best], len(logits)) / _NEIGHBOURS
    # The limit keeps plain noise inside a cluster from being counted among its calcifications.
    return logits + settings.context_share * np.minimum(context - logits, _MOST_LIFT)

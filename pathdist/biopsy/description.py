"""From an image to its regions and their features."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pathdist.biopsy import baselines
from pathdist.biopsy.blocks import block_map, paper_features
from pathdist.biopsy.ncut import cut_thumbnail
from pathdist.biopsy.pixels import Image, Picture, as_rgb, preview, shrink_to_area
from pathdist.biopsy.quality import measure_quality
from pathdist.biopsy.settings import FeatureSettings, RegionSettings
from pathdist.biopsy.texture import texture_features
from pathdist.biopsy.tissue import in_bag, tissue_mask
from pathdist.errors import SkippedCase
from pathdist.settings import Array, check_arguments, require

LabelMap = Annotated[ArrayLike, Array("down, across", "biu")]
NO_TISSUE = "no tissue: the image shows only glass or a blank frame"


@dataclass(frozen=True)
class Description:
    """All that is kept of an image. `describe` makes it.

    Attributes
    ----------
    preview : (rows, columns, 3)
        The image at a size to show: by default at most 200,000 pixels.
    thumbnail : (rows, columns, 3)
        The image at the size at which it was cut.
    label_map : (rows, columns)
        The region of each thumbnail pixel, from 0.
    features : (regions, features)
        What was measured in each region.
    tissue : (regions,)
        The share of each region that is tissue.
    share : (regions,)
        The share of the image that each region is.
    quality : (5,)
        Its sharpness, the optical densities of ink, a fold and its stain, and its share of tissue.

    Examples
    --------
    >>> from pathdist.simulate import simulate_biopsy
    >>> rgb = simulate_biopsy([], rng=np.random.default_rng(0)).rgb
    >>> found = describe(rgb, RegionSettings(method="grid"), FeatureSettings(kind="paper"))
    >>> found.label_map.shape, found.features.shape, found.tissue.shape
    ((150, 200), (16, 9), (16,))
    """

    preview: Image
    thumbnail: Image
    label_map: NDArray[np.uint8]
    features: NDArray[np.float32]
    tissue: NDArray[np.float32]
    share: NDArray[np.float32]
    quality: NDArray[np.float32]


@check_arguments
def describe(rgb: Picture, regions: RegionSettings, features: FeatureSettings) -> Description:
    """Cut an image into regions and measure them.

    Parameters
    ----------
    rgb : (rows, columns, 3)
        An 8-bit image. One of (rows, columns) is taken as grey.
    regions
        How to cut it.
    features
        What to measure in each region.

    Returns
    -------
    Description
        The regions, their features and their shares of tissue.

    Raises
    ------
    SkippedCase
        If the image shows no tissue.

    References
    ----------
    Zhang, Zhong and Huang, "A machine learning method for histopathological image automatic annotation",
    Journal of Computer Research and Development 52(9), 2015.

    Examples
    --------
    >>> from pathdist.simulate import simulate_biopsy
    >>> rgb = simulate_biopsy(["horn cyst"], rng=np.random.default_rng(0)).rgb
    >>> found = describe(rgb, RegionSettings(), FeatureSettings())
    >>> bag = found.features[in_bag(found.tissue)]
    >>> bag.shape[1]
    471
    """
    rgb = as_rgb(rgb)
    small = preview(rgb, regions.thumbnail_pixels)
    thumbnail = shrink_to_area(small, regions.thumbnail_pixels)
    mask = tissue_mask(thumbnail)
    if not mask.any():
        raise SkippedCase(NO_TISSUE)
    match regions.method:
        case "ncut":
            label_map = cut_thumbnail(thumbnail, regions)
        case "grid":
            label_map = baselines.grid_regions(thumbnail.shape, regions.grid_cells)
        case "none":
            label_map = np.zeros(mask.shape, np.uint8)
        case "kmeans":
            blocks = block_map(rgb, features.wavelet)
            label_map = baselines.kmeans_regions(blocks, thumbnail.shape, regions.clusters)
    areas = np.bincount(label_map.ravel())
    tissue = np.bincount(label_map.ravel(), mask.ravel()) / areas
    if not in_bag(tissue).any():
        raise SkippedCase(NO_TISSUE)
    measured = _measure(rgb, thumbnail, mask, label_map, features)
    share, quality = (areas / mask.size).astype(np.float32), measure_quality(rgb, thumbnail, mask)
    return Description(small, thumbnail, label_map, measured, tissue.astype(np.float32), share, quality)


def describe_copy(
    rgb: Image, label_map: Image, regions: RegionSettings, features: FeatureSettings
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the features and the quality of a varied copy of an image, in the original's regions."""
    thumbnail = shrink_to_area(preview(rgb, regions.thumbnail_pixels), regions.thumbnail_pixels)
    mask = tissue_mask(thumbnail)
    return _measure(rgb, thumbnail, mask, label_map, features), measure_quality(rgb, thumbnail, mask)


@check_arguments
def region_features(
    rgb: Picture, label_map: LabelMap, settings: FeatureSettings | None = None
) -> NDArray[np.float32]:
    """Measure regions that are already drawn.

    Parameters
    ----------
    rgb : (rows, columns, 3)
        An 8-bit image.
    label_map : (down, across)
        Integer labels of at most 256 regions. It covers the whole image, at any resolution.
    settings
        What to measure. By default the paper's 9 features, then 462 of stain and texture.

    Returns
    -------
    (regions, features)
        One row for each label, in rising order.

    References
    ----------
    Zhang, Zhong and Huang, "A machine learning method for histopathological image automatic annotation",
    Journal of Computer Research and Development 52(9), 2015.

    Examples
    --------
    >>> rgb = np.random.default_rng(0).integers(256, size=(64, 96, 3), dtype=np.uint8)
    >>> region_features(rgb, [[0, 1, 2]], FeatureSettings(kind="paper")).shape
    (3, 9)
    """
    rgb, label_map = as_rgb(rgb), _numbered(np.asarray(label_map))
    thumbnail = shrink_to_area(preview(rgb), RegionSettings().thumbnail_pixels)
    return _measure(rgb, thumbnail, tissue_mask(thumbnail), label_map, settings or FeatureSettings())


def _measure(
    rgb: Image, thumbnail: Image, tissue: NDArray[np.bool_], label_map: Image, settings: FeatureSettings
) -> NDArray[np.float32]:
    if settings.kind == "sift":
        return baselines.sift_features(thumbnail, label_map)
    if settings.kind == "patches":
        return baselines.patch_features(thumbnail, label_map)
    columns: list[NDArray[np.floating]] = [paper_features(block_map(rgb, settings.wavelet), label_map)]
    if settings.kind == "stain":
        columns.append(texture_features(rgb, thumbnail, label_map, tissue))
    return np.hstack(columns, dtype=np.float32)


def _numbered(label_map: NDArray[np.integer]) -> NDArray[np.uint8]:
    """Number the labels from 0, without gaps."""
    require(label_map.size, "region_features", "label_map", "not be empty", label_map.shape)
    # Each label starts a run somewhere, and runs are far fewer than pixels.
    flat = label_map.ravel()
    labels = np.unique(np.append(flat[0], flat[1:][flat[1:] != flat[:-1]]))
    require(len(labels) <= 256, "region_features", "label_map", "hold at most 256 regions", len(labels))
    if labels[0] != 0 or labels[-1] != len(labels) - 1:
        label_map = np.searchsorted(labels, label_map)
    return label_map.astype(np.uint8, copy=False)

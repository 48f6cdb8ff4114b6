"""Settings of organ segmentation. Lengths are in voxels of the working grid unless they say otherwise."""

from typing import Literal

from pydantic import Field

from pathdist.settings import Settings

# Changes whenever the same scans and settings would give another model or another mask.
METHOD_VERSION = 1


class GridSettings(Settings):
    """The working grid, to which every scan is resampled."""

    spacing_mm: float | None = Field(default=None, gt=0)
    """One spacing for all axes (pixels for 2D); by default it follows the training scans and organs."""
    organ_voxels: int = Field(default=8_000, ge=100)
    """The grid is coarsened until the smallest organ has no more voxels than this."""
    scan_voxels: int = Field(default=12_000_000, ge=1_000)
    """The grid is coarsened until the median training scan has no more voxels than this."""


class PatchSettings(Settings):
    """The training patches and their features."""

    count: int = Field(default=30_000, ge=100)
    """Patches drawn from all training scans together."""
    radius: int | None = Field(default=None, ge=1, le=12)
    """A patch is twice this plus one wide; by default 3 in volumes and 7 in 2D images."""
    features: int = Field(default=1_400, ge=10)
    """Local means, and differences of two, that describe a patch and its surroundings."""
    mirror: bool = True
    """Also learn from mirrored scans, with paired organs swapped, if the organs lie symmetrically."""
    absent: Literal["unknown", "background"] = "unknown"
    """What a label map without some class says of it: that it was not contoured, or that it is not there."""


class ForestSettings(Settings):
    """The neighbourhood approximation forest."""

    trees: int = Field(default=32, ge=1)
    """Trees in the forest."""
    tree_features: int = Field(default=1_000, ge=1)
    """Features that one tree may use."""
    candidates: int = Field(default=50, ge=1)
    """Features tried at each node."""
    depth: int = Field(default=20, ge=1)
    """Most splits between the root and a leaf."""
    leaf: int = Field(default=8, ge=1)
    """Fewest training samples in a leaf."""
    bins: int = Field(default=32, ge=2, le=256)
    """Quantiles of each feature between which a node may split."""
    landmarks: int = Field(default=512, ge=2)
    """Training samples to which the distance of every other is measured."""
    axes: int | None = Field(default=32, ge=1)
    """Axes kept of the embedding of those distances; none keeps them all."""
    neighbours: int = Field(default=20, ge=1)
    """Training samples retrieved for a query."""


class VoteSettings(Settings):
    """Matching and voting."""

    distance: Literal["hamming", "dice"] = "hamming"
    """The distance between two label patches that the forest approximates."""
    stride: int | None = Field(default=None, ge=1)
    """Voxels between queries; by default the patch radius, and never more than a patch's width."""
    search: int = Field(default=1, ge=0, le=2)
    """How far each neighbour slides in its own scan to find the best normalised cross-correlation."""
    voters: int = Field(default=5, ge=1, le=64)
    """The best matches of each query that vote."""
    block_voxels: int = Field(default=16_000_000, ge=10_000)
    """A larger working volume is voted on in blocks, each a task of its own; the result is the same."""


class RefineSettings(Settings):
    """Boosted trees that redraw each organ's edge from the votes and the image."""

    rounds: int = Field(default=220, ge=0)
    """Trees for each organ; 0 leaves the votes as they are."""
    leaves: int = Field(default=63, ge=2)
    """Leaves in each tree."""
    voxels: int | None = Field(default=None, ge=100)
    """Training voxels for each organ, over all scans; by default 150,000, and fewer for many organs."""
    features: int = Field(default=330, ge=0)
    """Random features, on top of the fixed ones."""


class EvaluationSettings(Settings):
    """How `evaluate` splits and scores."""

    folds: int = Field(default=4, ge=2)
    """Folds of the cross-validation by patient."""
    repeats: int = Field(default=1, ge=1)
    """Times that the patients are split afresh; each scan's scores are averaged."""
    replicates: int = Field(default=2_000, ge=10)
    """Draws of the patients behind each interval."""
    tolerance_mm: float = Field(default=3.0, ge=0)
    """How near two surfaces must be to agree, for surface Dice (pixels for 2D)."""


class OrgansSettings(Settings):
    """Everything that decides an organ model. The page of settings lists the members of each group.

    Parameters
    ----------
    method
        The neighbourhood approximation forest.
    grid
        The working grid, to which every scan is resampled.
    patches
        The training patches and their features.
    forest
        The parameters of `NeighbourhoodForest`.
    vote
        Matching and voting.
    refine
        Boosted trees that redraw each organ's edge.
    evaluation
        How ``evaluate`` splits and scores.

    Examples
    --------
    >>> OrgansSettings().changed({"forest.trees": 8}).forest.trees
    8
    """

    method: Literal["naf"] = "naf"
    """The neighbourhood approximation forest."""
    grid: GridSettings = GridSettings()
    patches: PatchSettings = PatchSettings()
    forest: ForestSettings = ForestSettings()
    vote: VoteSettings = VoteSettings()
    refine: RefineSettings = RefineSettings()
    evaluation: EvaluationSettings = EvaluationSettings()


PRESETS = {
    "default": OrgansSettings(),
    "paper": OrgansSettings(
        patches=PatchSettings(mirror=False),
        forest=ForestSettings(trees=20),
        vote=VoteSettings(voters=1),
        refine=RefineSettings(rounds=0),
    ),
}

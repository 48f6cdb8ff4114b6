"""Settings of the biopsy task."""

from typing import Literal

from pydantic import Field

from pathdist.miml.settings import EnsembleSettings
from pathdist.settings import Settings

# Raise this whenever `describe` gives other values, so that stored features are computed again.
DESCRIPTION_VERSION = 1


class RegionSettings(Settings):
    """How an image is cut into regions."""

    thumbnail_pixels: int = Field(default=30_000, ge=64, le=1_000_000)
    """Area to which a larger image is shrunk before it is cut: 200 x 150 for a 4:3 field."""
    min_pixels: int = Field(default=1500, ge=1)
    """Least area of a region, in thumbnail pixels."""
    max_regions: int = Field(default=15, ge=1, le=255)
    """Most regions in an image."""
    size_rule: Literal["constrain", "drop"] = "constrain"
    """Find the best cut that leaves both sides large enough, or drop a best cut that does not."""
    contrast: float = Field(default=0.3, gt=0)
    """Squared colour step, as a share of the image's mean one, at which an edge's weight falls to 1/e."""


class FeatureSettings(Settings):
    """What is measured in each region."""

    kind: Literal["stain", "paper"] = "stain"
    """The paper's 9 colour, wavelet and shape features, or those with stain and texture features."""
    wavelet: str = "haar"
    """Wavelet of the paper's three texture features: any discrete one that PyWavelets names."""


class EvaluationSettings(Settings):
    """How `evaluate` splits the patients."""

    protocol: Literal["folds", "holdout"] = "folds"
    """Grouped cross-validation, or the paper's repeated random splits."""
    folds: int = Field(default=5, ge=2)
    """Folds of the cross-validation."""
    splits: int = Field(default=10, ge=1)
    """Random splits of the holdout protocol."""
    train_share: float = Field(default=0.3, gt=0, lt=1)
    """Share of the patients that a holdout split trains on."""
    repeats: int = Field(default=1, ge=1)
    """Fits on each split, each with its own seed. The paper uses 10."""
    replicates: int = Field(default=1000, ge=1)
    """Patient-bootstrap replicates behind each interval."""


class BiopsySettings(Settings):
    """Everything that decides a biopsy model."""

    method: Literal["s-mimlgp", "gp-miml"] = "s-mimlgp"
    """The learner."""
    min_patients: int = Field(default=2, ge=1)
    """A term is learnt only if at least this many patients have it, and as many do not."""
    regions: RegionSettings = RegionSettings()
    features: FeatureSettings = FeatureSettings()
    ensemble: EnsembleSettings = EnsembleSettings()
    evaluation: EvaluationSettings = EvaluationSettings()


PRESETS = {
    "default": BiopsySettings(),
    "paper": BiopsySettings(
        features=FeatureSettings(kind="paper"),
        ensemble=EnsembleSettings(views=("local",), co_occurrence=False),
        evaluation=EvaluationSettings(protocol="holdout"),
    ),
}

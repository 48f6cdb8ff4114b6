"""Settings of the biopsy task."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from pathdist.miml.settings import EnsembleSettings
from pathdist.settings import Settings

# Raise this whenever `describe` gives other values, so that stored features are computed again.
DESCRIPTION_VERSION = 6
# Raise this whenever the same bags give another model.
FIT_VERSION = 10
# Raise this, and FIT_VERSION, whenever the same model gives other probabilities.
PREDICTION_VERSION = 6
FIELDS_PER_BATCH = 16
PATCH_SIDE = 4
PATCH_VALUES = PATCH_SIDE**2 + 2


class RegionSettings(Settings):
    """How an image is cut into regions.

    Parameters
    ----------
    method
        The recursive normalized cut, equal rectangles, clusters of colour and texture, or no cut.
    thumbnail_pixels
        Area to which a larger image is shrunk before it is cut: 200 x 150 for a 4:3 field.
    min_pixels
        Least area of a region, in thumbnail pixels.
    max_regions
        Most regions in an image.
    size_rule
        Find the best cut that leaves both sides large enough, or drop a best cut that does not.
    contrast
        Squared colour step, as a share of the image's mean one, at which an edge's weight falls to 1/e.
    grid_cells
        Rows, and columns, of the grid.
    clusters
        Regions that k-means makes.

    Examples
    --------
    >>> RegionSettings(max_regions=0)
    Traceback (most recent call last):
    pathdist.errors.RefusedError: RegionSettings: max_regions must be at least 1, got 0
    """

    method: Literal["ncut", "grid", "kmeans", "none"] = "ncut"
    """The recursive normalized cut, equal rectangles, clusters of colour and texture, or no cut."""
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
    grid_cells: int = Field(default=4, ge=1, le=15)
    """Rows, and columns, of the grid."""
    clusters: int = Field(default=6, ge=1, le=255)
    """Regions that k-means makes."""


class FeatureSettings(Settings):
    """What is measured in each region.

    Parameters
    ----------
    kind
        Stain and texture beside the paper's 9 features, those alone, SIFT, or raw patches for bof-svm.
    wavelet
        Wavelet of the paper's three texture features: any discrete one that PyWavelets names.

    Examples
    --------
    >>> FeatureSettings(kind="paper").wavelet
    'haar'
    """

    kind: Literal["stain", "paper", "sift", "patches"] = "stain"
    """Stain and texture beside the paper's 9 features, those alone, SIFT, or raw patches for bof-svm."""
    wavelet: str = "haar"
    """Wavelet of the paper's three texture features: any discrete one that PyWavelets names."""

    @field_validator("wavelet")
    @classmethod
    def _known_wavelet(cls, name: str) -> str:
        if name != "haar":
            import pywt

            if name.lower() not in pywt.wavelist(kind="discrete"):
                raise ValueError("must be a discrete wavelet that PyWavelets names")
        return name


class EncoderSettings(Settings):
    """Pretrained networks, whose feature maps are pooled over each region."""

    names: tuple[str, ...] = ()
    """Hub names or folders of timm or Transformers vision models; `--encoder` adds one."""
    depths: tuple[Annotated[float, Field(ge=0, le=1)], ...] = Field(default=(0.5, 0.75), min_length=1)
    """The layers that are pooled, as shares of the network's depth: 1 is the last."""
    max_tiles: int = Field(default=20, ge=1)
    """An image is shrunk, keeping its shape, until this many tiles of the network's size cover it."""


class SlideSettings(Settings):
    """How whole slides are cut into fields."""

    mpp: float = Field(default=1.0, gt=0)
    """Microns per pixel of the fields in training, unless the training images state their own."""
    field_pixels: int = Field(default=256, ge=64, le=8192)
    """Side of a field, unless there are ordinary training images to take the size from."""
    tile_images: bool = True
    """Where both scales are known, cut an image of over three fields' area into fields, like a slide."""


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
    """Everything that decides a biopsy model. The page of settings lists the members of each group.

    Parameters
    ----------
    method
        The learner.
    single_label_terms
        Terms that Citation-KNN learns one by one, whatever the method.
    min_patients
        A term is learnt only if at least this many patients have it, and as many do not.
    inherit_terms
        Every image shows all the terms of its report, as in the paper. Otherwise at least one does.
    copies
        Most training fields that are also seen with other stains, sharpness and compression.
    calibrate
        Fit the rule for slides and each term's threshold on held-out patients. Otherwise both are fixed.
    regions
        How an image is cut into regions.
    features
        What is measured in each region.
    encoders
        Pretrained networks, whose feature maps are pooled over each region.
    slides
        How whole slides are cut into fields.
    ensemble
        The parameters of `SMIMLGP`.
    evaluation
        How ``evaluate`` splits the patients.

    Examples
    --------
    >>> BiopsySettings().changed({"regions.max_regions": 8}).regions.max_regions
    8
    """

    method: Literal["s-mimlgp", "gp-miml", "citation-knn", "mimlsvm", "bof-svm"] = "s-mimlgp"
    """The learner."""
    single_label_terms: tuple[str, ...] = ()
    """Terms that Citation-KNN learns one by one, whatever the method."""
    min_patients: int = Field(default=2, ge=1)
    """A term is learnt only if at least this many patients have it, and as many do not."""
    inherit_terms: bool = False
    """Every image shows all the terms of its report, as in the paper. Otherwise at least one does."""
    copies: int = Field(default=600, ge=0)
    """Most training fields that are also seen with other stains, sharpness and compression."""
    calibrate: bool = True
    """Fit the rule for slides and each term's threshold on held-out patients. Otherwise both are fixed."""
    regions: RegionSettings = RegionSettings()
    features: FeatureSettings = FeatureSettings()
    encoders: EncoderSettings = EncoderSettings()
    slides: SlideSettings = SlideSettings()
    ensemble: EnsembleSettings = EnsembleSettings()
    evaluation: EvaluationSettings = EvaluationSettings()


PRESETS = {
    "default": BiopsySettings(),
    "paper": BiopsySettings(
        inherit_terms=True,
        copies=0,
        calibrate=False,
        slides=SlideSettings(field_pixels=1024, tile_images=False),
        features=FeatureSettings(kind="paper"),
        ensemble=EnsembleSettings(views=("local",), co_occurrence=False),
        evaluation=EvaluationSettings(protocol="holdout"),
    ),
}

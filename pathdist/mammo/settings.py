"""Settings of the microcalcification detectors."""

from typing import Literal

from pydantic import Field, field_validator

from pathdist.classifiers.settings import ArvmSettings, RvmSettings, SvmSettings
from pathdist.settings import Settings

Method = Literal["boosted", "arvm", "rvm", "svm"]

# How much larger, and smaller, than those of a detector's grid an image's pixels may be.
COARSEST_RATIO = 1.5
FINEST_RATIO = 5.0
# Raised when the same image and settings give other candidates or examples. A model stores both.
EXTRACT_VERSION = 1
# Raised when the same examples give another detector, or the same detector other scores.
DETECTOR_VERSION = 1


class ScanSettings(Settings):
    spacing_mm: float | None = Field(default=None, ge=0.02, le=0.5)
    """The pixel size that images are resampled to; by default the median of the training images."""
    finest_spacing_mm: float = Field(default=0.1, ge=0.02, le=0.5)
    """The least that the default `spacing_mm` can be."""
    coarsest_spacing_mm: float = Field(default=0.15, ge=0.02, le=0.5)
    """The most that it can be, if the images can be enlarged that far. On a coarser grid specks merge."""
    dense: bool = False
    """For `arvm`, `rvm` and `svm`: high-pass the image and score every pixel, not only candidate peaks."""
    spots_per_cm2: float = Field(default=6.0, gt=0, le=50)
    """How many peaks are scored and kept, for each square centimetre of breast."""
    window_pixels: int = Field(default=9, ge=3, le=31)
    """The width of the window that `arvm`, `rvm` and `svm` see, on the grid of `spacing_mm`. Odd."""
    filter_taps: int = Field(default=41, ge=3, le=201)
    """The width of a dense scan's high-pass filter. Odd."""
    filter_cutoff: float = Field(default=0.125, gt=0, lt=1)
    """That filter's cutoff, as a share of the Nyquist frequency."""
    skin_margin_mm: float = Field(default=2.0, ge=0, le=10)
    """A dense scan leaves out this much under the skin, where the high-pass filter rings."""
    peak_radius_mm: float = Field(default=0.15, gt=0, le=1)
    """In a dense scan, a spot is the highest score within this distance, or within one pixel."""
    screen_above_bases: int = Field(default=100, ge=0)
    """A dense scan with more bases than this scores only the 3% of pixels that a linear filter passes."""

    @field_validator("window_pixels", "filter_taps")
    @classmethod
    def _odd(cls, width: int) -> int:
        if width % 2 == 0:
            raise ValueError("must be odd")
        return width


class ExampleSettings(Settings):
    centre_search_mm: float = Field(default=0.35, ge=0, le=2)
    """For a dense scan, how far a mark may be moved to the brightest point near it."""
    negatives_per_positive: float = Field(default=2.0, ge=0)
    """For a dense scan, the random background windows taken from an image for each of its calcifications."""
    least_negatives: int = Field(default=30, ge=1)
    """The background windows taken from each complete image, at least."""
    simulated_clusters: int = Field(default=24, ge=0, le=200)
    """Simulated clusters put into a copy of each complete training image; not for a dense scan."""


class BoostedSettings(Settings):
    rounds: int = Field(default=150, ge=1)
    """The number of trees."""
    leaves: int = Field(default=12, ge=2)
    """The most leaves of a tree."""
    learning_rate: float = Field(default=0.12, gt=0, le=1)
    """The share of each tree's step that is taken."""
    context_mm: float = Field(default=2.0, gt=0)
    """The distance over which a spot is supported by its neighbours."""
    context_share: float = Field(default=0.6, ge=0, lt=1)
    """The share of a spot's score that comes from its neighbours."""


class TrainingSettings(Settings):
    false_positives_per_image: float = Field(default=0.5, ge=0)
    """The operating point: false clusters for each whole image, on patients held out of the fit."""
    folds: int = Field(default=5, ge=2)
    """The folds, by patient, on which the operating point and the kernel are chosen."""
    choose_kernel: bool = False
    """Choose the kernel, and the ARVM's sparsity, by cross-validated window error."""


class EvaluationSettings(Settings):
    folds: int = Field(default=5, ge=2)
    """The folds of a cross-validation by patient."""
    repeats: int = Field(default=5, ge=1)
    """How many cross-validations, each with its own folds, are averaged."""
    replicates: int = Field(default=2000, ge=1)
    """The bootstrap replicates, drawn by patient."""
    strict: bool = False
    """Count a cluster with only one or two true calcifications as a false positive."""
    paper_tables: bool = False
    """Also compute the tables of the two papers."""


class MammoSettings(Settings):
    """Everything that decides a mammogram model. The page of settings lists the members of each group.

    Parameters
    ----------
    method
        The classifier.
    link_mm
        Calcifications nearer than this belong to one cluster.
    scan
        The grid, and how spots are found on it.
    examples
        What training takes from each image.
    boosted
        The boosted trees of the default method.
    arvm
        The parameters of `ARVM`.
    rvm
        The parameters of `RVM`.
    svm
        The parameters of `IncrementalSVM`.
    training
        How the operating point and the kernel are chosen.
    evaluation
        How ``evaluate`` splits and scores.

    Examples
    --------
    >>> MammoSettings(method="svm").changed({"svm.C": 10}).svm.C
    10.0
    """

    method: Method = "boosted"
    """The classifier."""
    link_mm: float = Field(default=4.0, gt=0, le=10)
    """Calcifications nearer than this belong to one cluster."""
    scan: ScanSettings = ScanSettings()
    examples: ExampleSettings = ExampleSettings()
    boosted: BoostedSettings = BoostedSettings()
    arvm: ArvmSettings = ArvmSettings()
    rvm: RvmSettings = RvmSettings()
    svm: SvmSettings = SvmSettings()
    training: TrainingSettings = TrainingSettings()
    evaluation: EvaluationSettings = EvaluationSettings()

    @property
    def rows(self) -> Literal["features", "windows", "dense"]:
        """What the classifier sees: features of candidates, windows at candidates, or every window."""
        return "features" if self.method == "boosted" else "dense" if self.scan.dense else "windows"

    @property
    def spacing_mm(self) -> float:
        assert self.scan.spacing_mm is not None, "call on_grid first"
        return self.scan.spacing_mm

    def for_extracts(self) -> "MammoSettings":
        """Keep only what candidates and examples depend on, so that other settings share them.

        :meta private:
        """
        method: Method = "boosted" if self.method == "boosted" else "arvm"
        return MammoSettings(method=method, scan=self.scan, examples=self.examples)

    def for_fits(self) -> "MammoSettings":
        """Keep only what a fitted classifier depends on.

        :meta private:
        """
        own = {"method": self.method, self.method: getattr(self, self.method)}
        return self.for_extracts().model_copy(update=own)

    def on_grid(self, spacings_mm: list[float]) -> "MammoSettings":
        """Fix the grid, unless it is set, from the pixel sizes of the training images.

        :meta private:
        """
        median = sorted(spacings_mm)[(len(spacings_mm) - 1) // 2]
        coarsest = max(self.scan.coarsest_spacing_mm, median / COARSEST_RATIO)
        spacing_mm = self.scan.spacing_mm or max(min(median, coarsest), self.scan.finest_spacing_mm)
        return self.changed({"scan.spacing_mm": spacing_mm})


PRESETS = {
    "default": MammoSettings(),
    "paper": MammoSettings(
        method="arvm",
        scan=ScanSettings(finest_spacing_mm=0.05, coarsest_spacing_mm=0.5, dense=True, window_pixels=15),
        examples=ExampleSettings(simulated_clusters=0),
        arvm=ArvmSettings(kernel="poly2", parameter_cost=0, symmetric_bases=False, patience=10),
        rvm=RvmSettings(kernel="poly2"),
        svm=SvmSettings(exact=False),
        training=TrainingSettings(choose_kernel=True),
        evaluation=EvaluationSettings(folds=2, repeats=1, paper_tables=True),
    ),
}

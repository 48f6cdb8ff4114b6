"""Settings of the multi-instance learners."""

from typing import Literal

from pydantic import Field

from pathdist.settings import Settings

ViewName = Literal["local", "focal", "broad", "linear", "context", "pooled", "pooled-white"]


class EnsembleSettings(Settings):
    """S-MIMLGP, and the Gaussian process that GP-MIML shares with it."""

    learners: int = Field(default=50, ge=1, le=1000)
    """Base learners, each with its own random prior, dealt out among the views."""
    views: tuple[ViewName, ...] = Field(
        default=("focal", "broad", "context", "pooled", "pooled-white"), min_length=1
    )
    """The kernels through which the learners see the features. GP-MIML uses the first."""
    landmarks: int = Field(default=256, ge=1, le=4096)
    """Rank of each kernel's approximation."""
    folds: int = Field(default=3, ge=2, le=20)
    """Patient-wise folds whose held-out predictions weight the learners."""
    bagging: bool = True
    """Give each learner its own random weight for every patient."""
    co_occurrence: bool = True
    """Correct each term's probability by those of the other terms, as held-out patients show is right."""

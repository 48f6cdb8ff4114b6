"""The learner that a group of biopsy settings asks for."""

from pathdist import miml
from pathdist.biopsy.settings import BiopsySettings


def make_estimator(settings: BiopsySettings, seed: int) -> "miml.BagClassifier":
    ensemble = settings.ensemble
    if settings.method == "gp-miml":
        return miml.GPMIML(view=ensemble.views[0], landmarks=ensemble.landmarks, random_state=seed)
    return miml.SMIMLGP(**ensemble.model_dump(), random_state=seed)

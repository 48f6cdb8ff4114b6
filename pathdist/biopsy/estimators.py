"""The learner that a group of biopsy settings asks for."""

from collections.abc import Sequence

from pathdist import miml
from pathdist.biopsy.settings import PATCH_VALUES, BiopsySettings
from pathdist.reports.vocabulary import spelling_key


def make_estimator(
    settings: BiopsySettings, seed: int, terms: Sequence[str] = (), blocks: Sequence[int] = ()
) -> "miml.base.BagClassifier":
    """``terms`` names the columns of Y. ``blocks`` are the widths of the features and of each encoder's."""

    def learner(method: str) -> "miml.base.BagClassifier":
        ensemble = settings.ensemble
        match method:
            case "s-mimlgp":
                return miml.SMIMLGP(**ensemble.model_dump(), blocks=tuple(blocks), random_state=seed)
            case "gp-miml":
                return miml.GPMIML(view=ensemble.views[0], landmarks=ensemble.landmarks, random_state=seed)
            case "citation-knn":
                return miml.CitationKNN(random_state=seed)
            case "mimlsvm":
                return miml.MIMLSVM(random_state=seed)
        return miml.BagOfFeaturesSVM(patch_values=PATCH_VALUES, random_state=seed)

    chosen = set(map(spelling_key, settings.single_label_terms))
    columns = [column for column, term in enumerate(terms) if spelling_key(term) in chosen]
    if not columns or settings.method in ("citation-knn", "bof-svm"):
        return learner(settings.method)
    return miml.TermRouter(learner(settings.method), learner("citation-knn"), columns, random_state=seed)

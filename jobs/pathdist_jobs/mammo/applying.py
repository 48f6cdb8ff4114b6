"""Applying a saved model to cases."""

from collections.abc import Sequence

from pathdist.errors import RefusedError
from pathdist.mammo.settings import EXTRACT_VERSION, MammoSettings
from pathdist_jobs.mammo.stages import CANDIDATES, DETECTIONS, SCANS, Input
from pathdist_jobs.options import StrPath
from pathdist_jobs.run import Run
from pathdist_storage.models.model import Model
from pathdist_storage.store.handles import Result

MOST_BANDS = 8


def open_detector(run: Run, path: StrPath) -> Model:
    model = run.open_model(path)
    if model.about["extract_version"] != EXTRACT_VERSION:
        raise RefusedError(
            f"{path} was trained on the features of another version of pathdist; train it again"
        )
    return model


def apply_model(run: Run, model: Model, inputs: Sequence[Input]) -> tuple[list[Result], list[Result]]:
    """Return for each image the result that holds its thumbnail, and its detections."""
    settings, shared = MammoSettings.checked(model.settings), run.share_model(model, part="detector")
    if settings.rows == "dense":
        # With fewer images than workers, each image is scanned in bands. That changes no score.
        bands = min(max(run.threads // len(inputs), 1), MOST_BANDS)
        read = run.map_groups(
            SCANS, [[(image, band, bands) for band in range(bands)] for image in inputs], model=shared
        )
    else:
        read = [[result] for result in run.map(CANDIDATES, inputs, settings=settings.for_extracts())]
    return [first for first, *_ in read], run.map(DETECTIONS, read, model=shared)

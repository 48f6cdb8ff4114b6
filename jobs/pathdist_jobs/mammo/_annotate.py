"""`mammo annotate`."""

from collections.abc import Sequence
from itertools import compress

from pathdist import mammo
from pathdist.errors import RefusedError
from pathdist.mammo.marks import MATCH_MM, mm_to_pixels
from pathdist.mammo.settings import EXTRACT_VERSION, MammoSettings
from pathdist_jobs import workflow
from pathdist_jobs.mammo.cohort import Marked
from pathdist_jobs.mammo.inputs import LAYOUT, resolve_images
from pathdist_jobs.mammo.outputs import answer_for, clusters_in_pixels, outputs_for
from pathdist_jobs.mammo.report import found_section, painter
from pathdist_jobs.mammo.stages.detection import Band, Detections, detect, measure_image, scan_band
from pathdist_jobs.mammo.stages.export import DetectedImage, write_sr
from pathdist_jobs.mammo.stages.reading import Input
from pathdist_jobs.workflow import Dataset, Executor, RunRecord, StrPath, job
from pathdist_storage.models.model import Model
from pathdist_storage.store.handles import Result, load_any

MOST_BANDS = 8


@job
def annotate(
    executor: Executor,
    record: RunRecord,
    input: StrPath,
    model: StrPath,
    out: StrPath | None = None,
    *,
    export: str | Sequence[str] = (),
) -> Dataset:
    """Find the calcification clusters in each mammogram.

    Parameters
    ----------
    input : path or s3:// URL
        A manifest, a folder or one image.
    model : path
        A model saved by `train` or `update`.
    $out
    export : {"dicom-sr"}, optional
        Also write a structured report for each DICOM image.
    $options

    Returns
    -------
    xarray.Dataset
        ``clusters``, ``score`` and ``status`` (image,); each cluster's ``cluster_image``, and its
        ``cluster_x``, ``cluster_y`` and ``cluster_radius`` in pixels; and likewise each ``spot``.

    Examples
    --------
    With the files that ``pathdist demo`` writes:

    >>> from pathdist_jobs import mammo
    >>> model = "pathdist-demo/mammo/calcifications.model"
    >>> results = mammo.annotate("pathdist-demo/mammo/archive.csv", model)
    >>> results["clusters"].shape
    (12,)
    """
    exporting, opened = workflow.is_wanted(export, "dicom-sr", out), open_detector(record, model)
    inputs, images = resolve_images(executor, record, workflow.read_manifest(executor, input, LAYOUT))

    views, detected = apply_model(executor, opened, images)

    found, threshold = load_any(detected), opened.about["threshold"]
    answers = [answer_for(*each, threshold) for each in zip(inputs.cases, detected, found, strict=True)]
    outputs = outputs_for(inputs.cases, found, threshold)
    outputs.sections = [found_section(inputs.cases, found, opened)]
    if out is not None:
        outputs.pictures = painter(executor, images, views, found, {})
    if exporting:
        answered = [
            DetectedImage(each.case.source, each.result, each.flag) for each in answers if each.result.ok
        ]
        reports = executor.map(write_sr, answered, model=opened.digest)
        outputs.files = workflow.export_files(record, answers, reports, ".sr.dcm")
    return workflow.publish(executor, record, inputs, answers, outputs, opened.settings)


def open_detector(record: RunRecord, path: StrPath) -> Model:
    model = record.open_model(path)
    if model.about["extract_version"] != EXTRACT_VERSION:
        raise RefusedError(
            f"{path} was trained on the features of another version of pathdist; train it again"
        )
    return model


def apply_model(
    executor: Executor, model: Model, images: Sequence[Input]
) -> tuple[list[Result], list[Result[Detections]]]:
    """Return for each image the result that holds its `View`, and its detections."""
    settings, shared = MammoSettings.checked(model.settings), executor.share_model(model, "detector")
    read: Sequence[Sequence[Result]]
    if settings.rows == "dense":
        # With fewer images than workers, each image is scanned in bands. That changes no score.
        count = min(max(executor.cluster.threads // len(images), 1), MOST_BANDS)
        bands = [[Band(image, number, count) for number in range(count)] for image in images]
        read = executor.map_groups(scan_band, bands, model=shared)
    else:
        read = [[result] for result in executor.map(measure_image, images, settings=settings.for_extracts())]
    return [first for first, *_ in read], executor.map(detect, read, model=shared)


def recognise_own_marks(
    executor: Executor, record: RunRecord, marked: Marked, models: Sequence[Model]
) -> Marked:
    """Find the images whose marks one of the models made, in a marks file that does not say."""
    cases = marked.inputs.cases
    rows = [row for row in marked.given if marked.file.marks[cases[row].key]]
    if marked.file.says_who_marked or marked.unscored or not rows:
        return marked
    copied: set[int] = set()
    for model in models:
        _, detected = apply_model(executor, model, [marked.images[row] for row in rows])
        agreements = {}
        for row, found in zip(rows, load_any(detected, "xy_mm", "pixel_mm", "clusters"), strict=True):
            if not found:
                continue
            if mammo.provenance.has_copied_circle(
                marked.file.circles_of(cases[row]), clusters_in_pixels(found)
            ):
                copied.add(row)
            if len(points := marked.file.points_of(cases[row])):
                spots, reach = mm_to_pixels(found.xy_mm, found.pixel_mm), MATCH_MM / found.pixel_mm.min()
                agreements[row] = mammo.provenance.agreement(points, spots, reach)
        copied.update(compress(agreements, mammo.provenance.copied_images(list(agreements.values()))))
    return marked.with_models_marks(record, copied)

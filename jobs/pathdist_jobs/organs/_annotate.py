"""`organs annotate`."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from pathdist_jobs import workflow
from pathdist_jobs.organs.inputs import LAYOUT, input_of
from pathdist_jobs.organs.outputs import Findings
from pathdist_jobs.organs.stages import segmentation
from pathdist_jobs.organs.stages.export import SegmentedSeries, write_seg
from pathdist_jobs.organs.stages.segmentation import AnyModel, Input, Segmented, VotedScan
from pathdist_jobs.workflow import Dataset, Executor, RunRecord, StrPath, job
from pathdist_storage.models.model import Model
from pathdist_storage.store.handles import Result, load_any
from pathdist_storage.tables.classes import Classes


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
    """Segment each scan, and measure its organs.

    Parameters
    ----------
    input : path or s3:// URL
        A manifest, a folder or one scan.
    model : path
        A model saved by `train`.
    $out
    export : {"dicom-seg"}, optional
        Also write a segmentation for each DICOM series.
    $options

    Returns
    -------
    xarray.Dataset
        ``volume_ml`` and ``note`` (image, class), and ``status`` and ``mask`` (image,). The masks themselves
        are files in ``out``.

    Examples
    --------
    With the files that ``pathdist demo`` writes:

    >>> from pathdist_jobs import organs
    >>> results = organs.annotate("pathdist-demo/organs/archive", "pathdist-demo/organs/abdomen.model")
    >>> results["volume_ml"].shape
    (3, 4)
    """
    exporting, opened = workflow.is_wanted(export, "dicom-seg", out), record.open_model(model)
    inputs = workflow.resolve_inputs(executor, record, workflow.read_manifest(executor, input, LAYOUT))

    segmented = apply_model(executor, list(map(input_of, inputs.cases)), executor.share_model(opened))

    organs = [(value, names[0]) for value, names in classes_of(opened).items()]
    names = [name for _, name in organs]
    findings = Findings.of(inputs.cases, segmented, [names] * len(segmented), names)
    answers, outputs = findings.answers(), findings.outputs()
    if exporting:
        answered = [
            SegmentedSeries(a.case.source, a.case.row["series"], a.result) for a in answers if a.result.ok
        ]
        exported = executor.map(write_seg, answered, names=organs, model=opened.digest)
        outputs.files = itertools.chain(
            outputs.files, workflow.export_files(record, answers, exported, ".seg.dcm")
        )
    return workflow.publish(executor, record, inputs, answers, outputs, opened.settings)


def classes_of(model: Model) -> Classes:
    return {value: tuple(names) for value, *names in model.about["classes"]}


def apply_model(executor: Executor, scans: Sequence[Input], model: AnyModel) -> list[Result[Segmented]]:
    """A scan too large for one task has its blocks voted on apart."""
    scans = [replace(given, mask=None) for given in scans]
    results = executor.map(segmentation.segment_scan, map(VotedScan, scans), model=model)
    large = {row: each.blocks for row, each in enumerate(load_any(results, "blocks")) if each and each.blocks}
    blocks = [
        [segmentation.Block(scans[row], number) for number in range(count)] for row, count in large.items()
    ]
    votes = executor.map_groups(segmentation.vote_on_block, blocks, model=model)
    voted = map(VotedScan, [scans[row] for row in large], votes)
    for row, result in zip(large, executor.map(segmentation.segment_scan, voted, model=model), strict=True):
        results[row] = result
    return results

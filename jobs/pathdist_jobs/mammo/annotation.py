"""`mammo annotate`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pathdist_jobs.exporting import is_wanted
from pathdist_jobs.mammo import page
from pathdist_jobs.mammo.applying import apply_model, open_detector
from pathdist_jobs.mammo.exports import sr_files
from pathdist_jobs.mammo.findings import answer_for, outputs_for
from pathdist_jobs.mammo.inputs import LAYOUT, admit_inputs
from pathdist_jobs.options import StrPath
from pathdist_jobs.run import Run, job
from pathdist_storage.store.handles import load_all

if TYPE_CHECKING:
    import xarray as xr


@job
def annotate(
    run: Run, input: StrPath, model: StrPath, out: StrPath | None = None, *, export: str | Sequence[str] = ()
) -> "xr.Dataset":
    """Find the calcification clusters in each mammogram of a manifest, folder or image."""
    exporting = is_wanted(export, "dicom-sr", out)
    opened = open_detector(run, model)
    run.writes_to(out)
    run.read(input, LAYOUT)
    cases, inputs = admit_inputs(run)
    read, detected = apply_model(run, opened, inputs)

    records, threshold = load_all(detected), opened.about["threshold"]
    outputs = outputs_for(cases, records, threshold)
    outputs.sections = [page.found_section(cases, records, opened.about)]
    outputs.pictures = page.painter(run, inputs, read, records, {})
    answers = [answer_for(*each, threshold) for each in zip(cases, detected, records, strict=True)]
    if exporting:
        outputs.files = sr_files(run, answers, opened.digest)
    return run.finish(answers, outputs, settings=opened.settings)

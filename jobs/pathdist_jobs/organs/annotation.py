"""`organs annotate`."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pathdist_jobs.exporting import is_wanted
from pathdist_jobs.options import StrPath
from pathdist_jobs.organs.applying import apply_model, classes_of
from pathdist_jobs.organs.exports import seg_files
from pathdist_jobs.organs.findings import Findings
from pathdist_jobs.organs.inputs import LAYOUT, input_of
from pathdist_jobs.run import Run, job

if TYPE_CHECKING:
    import xarray as xr


@job
def annotate(
    run: Run, input: StrPath, model: StrPath, out: StrPath | None = None, *, export: str | Sequence[str] = ()
) -> "xr.Dataset":
    """Segment each scan of a manifest, a folder or one file, and measure its organs."""
    exporting = is_wanted(export, "dicom-seg", out)
    opened = run.open_model(model)
    run.writes_to(out)
    run.read(input, LAYOUT)
    cases = run.admit()
    segmented = apply_model(run, list(map(input_of, cases)), run.share_model(opened))
    organs = {value: names[0] for value, names in classes_of(opened).items()}
    names = list(organs.values())
    findings = Findings.of(cases, segmented, [names] * len(cases), names)
    answers, outputs = findings.answers(), findings.outputs()
    if exporting:
        outputs.files = itertools.chain(outputs.files, seg_files(run, answers, organs, opened.digest))
    return run.finish(answers, outputs, settings=opened.settings)

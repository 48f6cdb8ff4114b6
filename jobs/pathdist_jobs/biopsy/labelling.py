"""`biopsy labels`."""

from collections import Counter
from typing import TYPE_CHECKING

from pathdist_jobs.answers import Answer, Outputs, Sheet
from pathdist_jobs.biopsy.inputs import LAYOUT
from pathdist_jobs.biopsy.truth import NO_REPORT, STATUSES, TRUTH, read_truth
from pathdist_jobs.options import StrPath
from pathdist_jobs.report.content import Section
from pathdist_jobs.run import Run, job
from pathdist_storage.results.datasets import declared_dataset
from pathdist_storage.store.handles import Result

if TYPE_CHECKING:
    import xarray as xr


@job
def labels(
    run: Run, manifest: StrPath, out: StrPath | None = None, *, vocabulary: StrPath | None = None
) -> "xr.Dataset":
    """Show the terms found in each report and the words that gave them. No image is read."""
    run.writes_to(out)
    run.read(manifest, LAYOUT)
    truth = read_truth(run, vocabulary, from_reports=True)
    cases = run.admit(images=False)
    answers, rows = [], []
    for case in cases:
        findings = truth.findings.get(case.key, [])
        rows += [(case.image, finding.term, finding.status, finding.evidence) for finding in findings]
        answers.append(
            Answer(
                case,
                Result("", "ok", fresh=True) if case.key in truth.findings else NO_REPORT,
                decisions={finding.term: finding.status for finding in findings},
                found=[finding.term for finding in findings if finding.status == "present"],
                doubt=any(finding.status == "uncertain" for finding in findings),
            )
        )
    counts: Counter[tuple[str, str]] = Counter(row[1:3] for row in rows)
    table = [[term, *(f"{counts[term, status]:,}" for status in STATUSES)] for term in truth.terms]
    outputs = Outputs(
        declared_dataset(TRUTH, {"truth": truth.targets(cases, truth.terms)}, term=list(truth.terms)),
        sheets={"labels.csv": Sheet(("image", "term", "status", "evidence"), rows)},
        sections=[
            Section("Terms in the reports", "Images, by what their report says.", ["term", *STATUSES], table)
        ],
    )
    return run.finish(answers, outputs, settings={})

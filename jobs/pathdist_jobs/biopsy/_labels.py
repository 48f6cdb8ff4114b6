"""`biopsy labels`."""

from collections import Counter

from pathdist_jobs import workflow
from pathdist_jobs.biopsy.inputs import LAYOUT
from pathdist_jobs.biopsy.terms import NO_REPORT, STATUSES, TRUTH, read_terms
from pathdist_jobs.report.content import Section
from pathdist_jobs.workflow import Answer, Dataset, Executor, Outputs, RunRecord, Sheet, StrPath, job
from pathdist_storage.results.datasets import declared_dataset
from pathdist_storage.store.handles import Result


@job
def labels(
    executor: Executor,
    record: RunRecord,
    manifest: StrPath,
    out: StrPath | None = None,
    *,
    vocabulary: StrPath | None = None,
) -> Dataset:
    """Show the terms found in each report and the words that gave them. No image is read.

    Parameters
    ----------
    manifest : path
        A table with the columns ``image`` and ``report``.
    $out
    vocabulary : path, optional
        A table of terms and their spellings. By default, the 15 skin terms, or any that ``labels`` names.
    $options

    Returns
    -------
    xarray.Dataset
        ``truth`` (image, term): 1 present, 0 absent, NaN uncertain or unknown.

    Examples
    --------
    With the files that ``pathdist demo`` writes:

    >>> from pathdist_jobs import biopsy
    >>> biopsy.labels("pathdist-demo/biopsy/train.csv")["truth"].shape
    (80, 15)
    """
    listed = workflow.read_manifest(executor, manifest, LAYOUT)
    known = read_terms(executor, record, listed, vocabulary, from_reports=True)
    inputs = workflow.resolve_inputs(executor, record, listed, images=False)
    answers, rows = [], []
    for case in inputs.cases:
        findings = known.findings.get(case.key, [])
        rows += [(case.image, finding.term, finding.status, finding.evidence) for finding in findings]
        answers.append(
            Answer(
                case,
                Result("", "ok", fresh=True) if case.key in known.findings else NO_REPORT,
                decisions={finding.term: finding.status for finding in findings},
                found=[finding.term for finding in findings if finding.status == "present"],
                uncertainty=any(finding.status == "uncertain" for finding in findings),
            )
        )
    counts: Counter[tuple[str, str]] = Counter(row[1:3] for row in rows)
    table = [[term, *(f"{counts[term, status]:,}" for status in STATUSES)] for term in known.terms]
    outputs = Outputs(
        declared_dataset(TRUTH, {"truth": known.targets(inputs.cases, known.terms)}, term=list(known.terms)),
        sheets={"labels.csv": Sheet(("image", "term", "status", "evidence"), rows)},
        sections=[
            Section("Terms in the reports", "Images, by what their report says.", ["term", *STATUSES], table)
        ],
    )
    return workflow.publish(executor, record, inputs, answers, outputs, {})

"""`biopsy labels`."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence

from pathdist.reports import Finding
from pathdist.reports.text import spelling_key
from pathdist_jobs import workflow
from pathdist_jobs.biopsy.inputs import LAYOUT
from pathdist_jobs.biopsy.terms import STATUSES, TRUTH, KnownTerms, read_terms
from pathdist_jobs.report.content import Section
from pathdist_jobs.workflow import Answer, Dataset, Executor, Outputs, RunRecord, Sheet, StrPath, job
from pathdist_storage.encoding.digests import digest_of
from pathdist_storage.results.datasets import declared_dataset
from pathdist_storage.store.handles import Result
from pathdist_storage.tables.manifest import Case

log = logging.getLogger(__name__)

SAMPLE_SIZE = 5
SAMPLE_PRINTED = 3
COUNTED = (*STATUSES, "not named")
# Evidence stands with its case, and not in this section, so that it is erased with the patient.
HOW_TO_READ = (
    "Images, by what their report says. To judge a term, choose “sample: TERM” among the findings below: "
    f"it shows up to {SAMPLE_SIZE} reports of each status, with the words that decided and their section."
)

Samples = dict[tuple[str, str], list[tuple[str, Finding]]]
"""By term and status, the keys of some cases and their findings."""


@job
def labels(
    executor: Executor,
    record: RunRecord,
    manifest: StrPath,
    out: StrPath | None = None,
    *,
    vocabulary: StrPath | None = None,
) -> Dataset:
    """Show each term's counts, and the words that gave it in each report. No image is read.

    Parameters
    ----------
    manifest : path
        A table with the columns ``image`` and ``report``.
    $out
    vocabulary : path or name, optional
        A table of terms and their spellings, or ``breast``, ``colorectal``, ``gastric``, ``prostate`` or
        ``skin``. By default, the 15 skin terms, or any that ``labels`` names.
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
    counts = Counter[tuple[str, str]](
        (f.term, f.status) for case in inputs.cases for f in known.findings.get(case.key, [])
    )
    samples = _samples(inputs.cases, known)
    sampled = defaultdict(list)
    for (term, _), sample in samples.items():
        for key, _ in sample:
            sampled[key].append(f"sample: {term}")
    answers, rows = [], []
    for case in inputs.cases:
        findings = known.findings.get(case.key, [])
        rows += [(case.image, f.term, f.status, f.evidence, f.section, case.row["part"]) for f in findings]
        answers.append(
            Answer(
                case,
                _result(case, known),
                decisions={finding.term: finding.status for finding in findings},
                found=[*(f.term for f in findings if f.status == "present"), *sampled[case.key]],
                details=[f"{finding.term}: {_quoted(finding)}" for finding in findings],
                uncertainty=any(finding.status == "uncertain" for finding in findings),
            )
        )
    taught = sum(case.key in known.findings for case in inputs.cases)
    table = []
    for term in known.terms:
        named = [counts[term, status] for status in STATUSES]
        table.append([term, *(f"{count:,}" for count in (*named, taught - sum(named)))])
    _show(table, samples)
    outputs = Outputs(
        declared_dataset(TRUTH, {"truth": known.targets(inputs.cases, known.terms)}, term=list(known.terms)),
        sheets={"labels.csv": Sheet(("image", "term", "status", "evidence", "section", "part"), rows)},
        sections=[Section("Terms in the reports", HOW_TO_READ, ["term", *COUNTED], table)],
    )
    return workflow.publish(executor, record, inputs, answers, outputs, {})


def _result(case: Case, known: KnownTerms) -> Result:
    reported = known.reported.get(case.key)
    if case.key in known.findings:
        return Result("", "ok", fresh=reported.is_fresh if reported else True)
    if reported:
        return Result("", "skipped", f"{reported.specimen.problem}, so its terms are unknown")
    return Result("", "skipped", "the report is empty, so its terms are unknown")


def _samples(cases: Sequence[Case], known: KnownTerms) -> Samples:
    """Draw different wordings for each term and status, by chance but the same on every run."""
    wordings: dict[tuple[str, str], dict[str, tuple[str, Finding]]] = defaultdict(dict)
    for case in sorted(cases, key=lambda case: digest_of(case.key)):
        for finding in known.findings.get(case.key, []):
            if len(sample := wordings[finding.term, finding.status]) < SAMPLE_SIZE:
                sample.setdefault(spelling_key(finding.evidence), (case.key, finding))
    return {key: list(sample.values()) for key, sample in wordings.items()}


def _quoted(finding: Finding) -> str:
    return f"{finding.status}{f' ({finding.section})' * bool(finding.section)}: {finding.evidence}"


def _show(table: Sequence[Sequence[str]], samples: Samples) -> None:
    """Log each term's counts and the start of its sample. A note would outlive its patient's erasure."""
    for term, *counts in table:
        lines = [
            f"{term}: {', '.join(f'{count} {name}' for count, name in zip(counts, COUNTED, strict=True))}"
        ]
        for status in STATUSES:
            lines += [
                f"    {_quoted(finding)}" for _, finding in samples.get((term, status), [])[:SAMPLE_PRINTED]
            ]
        for line in lines:  # a report's text must not steer the terminal
            log.info("".join(character if character.isprintable() else " " for character in line))

"""Which terms each image has, from a ``labels`` or ``report`` column."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from pathdist.errors import RefusedError
from pathdist.reports import SKIN_VOCABULARY, Finding, Vocabulary
from pathdist.reports.drafting import commonest_phrases
from pathdist.reports.vocabulary import parse_labels, spelling_key
from pathdist_jobs.biopsy.reports import Reported, read_reports
from pathdist_jobs.workflow import Executor, RunRecord, StrPath
from pathdist_storage.encoding.schema import variable
from pathdist_storage.store.handles import Result
from pathdist_storage.tables.manifest import Case, Manifest
from pathdist_storage.tables.vocabulary import NAMES, read_vocabulary

STATUSES = {"present": 1.0, "negated": 0.0, "uncertain": np.nan}
NO_REPORT: Result = Result("", "skipped", "the report is empty or teaches nothing, so its terms are unknown")
UNMATCHED_REPORTS_READ = 300
UNMATCHED_PHRASES_NAMED = 6
TRUTH = {"truth": variable("image term", "float32", "1 present, 0 absent, NaN uncertain or unknown")}


@dataclass(frozen=True)
class KnownTerms:
    """``findings`` lacks a case whose terms are unknown. ``vocabulary`` is None for free labels."""

    terms: tuple[str, ...]
    findings: dict[str, list[Finding]]
    vocabulary: Vocabulary | None
    specimens: dict[str, str] = field(default_factory=dict)
    """What a case's report is about, by key. A term is in at least one of that specimen's cases.

    A case that is not here has findings of its own.
    """
    reported: dict[str, Reported] = field(default_factory=dict)
    """Each case's report, by key, also where it teaches nothing."""

    def targets(self, cases: Sequence[Case], terms: Sequence[str]) -> NDArray[np.float64]:
        """Return (cases, terms): 1, 0, or NaN where uncertain, unknown or outside the vocabulary."""
        wanted = {spelling_key(term): column for column, term in enumerate(terms)}
        columns = {term: wanted[spelling_key(term)] for term in self.terms if spelling_key(term) in wanted}
        unnamed = np.full(len(terms), np.nan if self.vocabulary else 0.0)
        unnamed[list(columns.values())] = 0
        targets = np.full((len(cases), len(terms)), np.nan)
        for row, case in enumerate(cases):
            if case.key in self.findings:
                targets[row] = unnamed
                for finding in self.findings[case.key]:
                    if finding.term in columns:
                        targets[row, columns[finding.term]] = STATUSES[finding.status]
        return targets


def has_terms(manifest: Manifest) -> bool:
    return not {"labels", "report"}.isdisjoint(manifest.table.columns)


def read_terms(
    executor: Executor,
    record: RunRecord,
    manifest: Manifest,
    vocabulary: StrPath | Vocabulary | None,
    *,
    from_reports: bool = False,
) -> KnownTerms:
    """Read the manifest's ``labels``, or else its reports, noting faulty rows in its table."""
    if not has_terms(manifest):
        raise RefusedError(
            f"{manifest.table.path}: there is no column 'labels' or 'report' to take terms from"
        )
    if not (vocabulary is None or isinstance(vocabulary, Vocabulary)):
        vocabulary = read_vocabulary(vocabulary, manifest.renamed)
    columns = manifest.table.columns
    if "report" in columns and (from_reports or "labels" not in columns):
        return _from_reports(executor, record, manifest, vocabulary or SKIN_VOCABULARY)
    return _from_labels(manifest, vocabulary)


def _from_labels(manifest: Manifest, vocabulary: Vocabulary | None) -> KnownTerms:
    named: dict[str, list[str]] = {}
    for case in manifest.cases:
        try:
            named[case.key] = parse_labels(case.row["labels"], vocabulary)
        except RefusedError as error:
            manifest.table.problem(case.row, f"labels: {error}")
        if case.row["report"] and not case.row["labels"]:
            fix = "fill it in, or remove the labels column to learn from the reports"
            manifest.table.problem(case.row, f"labels is empty beside a filled report; {fix}")
    # Where rows spell a label differently, the commonest way wins, whatever their order.
    counts = Counter(label for labels in named.values() for label in labels)
    spelt = {spelling_key(label): label for label in sorted(counts, key=lambda label: (counts[label], label))}
    finding = {label: Finding(spelt[spelling_key(label)], "present", "labels column") for label in counts}
    terms = vocabulary.terms if vocabulary else tuple(spelt[key] for key in sorted(spelt))
    return KnownTerms(
        terms, {key: [finding[label] for label in labels] for key, labels in named.items()}, vocabulary
    )


def _from_reports(
    executor: Executor, record: RunRecord, manifest: Manifest, vocabulary: Vocabulary
) -> KnownTerms:
    # No work starts on a manifest that will be refused, and `check` starts none at all.
    if manifest.table.problems or record.command == "biopsy check":
        return KnownTerms(vocabulary.terms, {}, vocabulary)
    reported = read_reports(executor, record, manifest, vocabulary)
    taught = {key: each for key, each in reported.items() if not each.specimen.problem}
    _note_unmatched(record, [case for case in manifest.cases if case.key in taught], taught, vocabulary)
    findings = {key: each.specimen.findings for key, each in taught.items()}
    specimens = {key: each.id for key, each in taught.items()}
    return KnownTerms(vocabulary.terms, findings, vocabulary, specimens, reported)


def _note_unmatched(
    record: RunRecord, cases: Sequence[Case], taught: dict[str, Reported], vocabulary: Vocabulary
) -> None:
    """A report that names no term teaches that all are absent, so the wrong vocabulary misleads."""
    reports = {case.key: (case.patient or case.key, taught[case.key].text) for case in cases}
    every = set(reports.values())
    unmatched = sorted(every - {report for key, report in reports.items() if taught[key].specimen.findings})
    if 2 * len(unmatched) > len(every):
        sample = unmatched[:: len(unmatched) // UNMATCHED_REPORTS_READ + 1]
        phrases = commonest_phrases(sample, vocabulary.all_cues)[:UNMATCHED_PHRASES_NAMED]
        commonest = f" Their commonest phrases are: {'; '.join(phrases)}." if phrases else ""
        record.note(
            f"Most reports match no term ({len(unmatched):,} of {len(every):,}), so they teach that every "
            f"term is absent.{commonest} Choose a --vocabulary ({', '.join(NAMES)}), or draft one with "
            "'pathdist biopsy vocabulary'."
        )

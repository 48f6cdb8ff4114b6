"""Reading a manifest's reports on the cluster, each once, and sharing their findings among its images."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from pathdist.reports import Vocabulary
from pathdist.reports.cues import Cues
from pathdist.reports.parts import parts_named
from pathdist.reports.structure import parts_of_report
from pathdist.reports.terms import Specimen
from pathdist.reports.text import spelling_key
from pathdist_jobs.biopsy.stages.reports import ErasedWith, Report, find_in_report, specimens_in
from pathdist_jobs.workflow import Executor, RunRecord
from pathdist_jobs.workflow.changes import is_barred
from pathdist_storage.encoding.digests import fingerprint
from pathdist_storage.sources.source import hashed_source
from pathdist_storage.store import index
from pathdist_storage.store.handles import load_any
from pathdist_storage.store.sightings import NO_CONTENT, PathDigests, Sighting, record_sightings
from pathdist_storage.store.store import Store
from pathdist_storage.store.tombstones import Tombstones, patient_digest
from pathdist_storage.tables.manifest import Case, Manifest


class Reported(NamedTuple):
    """A case's report, what it says of the case's part, and the id that the cases of that part share."""

    text: str
    specimen: Specimen
    id: str
    is_fresh: bool


def report_texts(cases: Sequence[Case], cues: Cues) -> dict[str, str]:
    """Return each case's report, by key. An empty cell takes the only one that can be about its image."""
    written = defaultdict(set)
    for case in cases:
        if case.row["report"] and (case.patient or _accession(case)):
            written[case.patient, _accession(case)].add((case.row["report"], _parts(case)))
    texts = {}
    for case in cases:
        reports, own = {case.row["report"]} - {""}, _parts(case)
        reports = reports or {
            report
            for report, parts in written[case.patient, _accession(case)]
            if parts in ((), own) or parts_of_report(report, cues) > set(own)
        }
        if len(reports) == 1:
            (texts[case.key],) = reports
    return texts


def read_reports(
    executor: Executor, record: RunRecord, manifest: Manifest, vocabulary: Vocabulary
) -> dict[str, Reported]:
    """Return what is reported of each case that has a report and has not been forgotten, by key."""
    texts, paths = report_texts(manifest.cases, vocabulary.all_cues), PathDigests()
    if inherited := sum(case.key in texts and not case.row["report"] for case in manifest.cases):
        record.note(f"{inherited:,} images with an empty report cell take their specimen's only report.")
    groups: dict[tuple[str, str], list[Case]] = defaultdict(list)
    seen: dict[str, Sighting] = {}
    for case in (case for case in manifest.cases if case.key in texts):
        path = paths.of_path(location := manifest.location_of(case))
        if not _is_forgotten(executor.tombstones, case, path):
            seen[case.key] = Sighting(location, path, case.patient, NO_CONTENT)
            groups[patient_digest(case.patient) if case.patient else path, texts[case.key]].append(case)
    if not groups:
        return {}
    _record_whose(executor.store, list(seen.values()))
    items = [
        Report(
            text,
            tuple(sorted({_parts(case) for case in cases})),
            owner,
            tuple(ErasedWith(each, ()) for each in (owner, NO_CONTENT, *(seen[c.key].path for c in cases))),
        )
        for (owner, text), cases in groups.items()
    ]
    results = executor.map(find_in_report, items, vocabulary=vocabulary)
    reported = {}
    for item, cases, result, loaded in zip(items, groups.values(), results, load_any(results), strict=True):
        specimens = specimens_in(loaded) if loaded else [Specimen([], result.reason)] * len(item.parts)
        for case in cases:
            specimen = specimens[item.parts.index(_parts(case))]
            whose = case.patient or ("" if _accession(case) else case.key)
            id = fingerprint([whose, _accession(case), item.text, specimen.parts])
            reported[case.key] = Reported(item.text, specimen, id, result.fresh)
    _doubt_what_other_images_explain(manifest.cases, reported)
    for problem, count in sorted(Counter(each.specimen.problem for each in reported.values()).items()):
        if problem:
            record.note(f"{count:,} images teach nothing, as {problem}.")
    return reported


def _accession(case: Case) -> str:
    return spelling_key(case.row["accession"])


def _parts(case: Case) -> tuple[str, ...]:
    return tuple(sorted(parts_named(case.row["part"])))


def _doubt_what_other_images_explain(cases: Iterable[Case], reported: dict[str, Reported]) -> None:
    """Images of any part need not show a term that the images of one named part may show."""
    accessions: dict[tuple[str, str], dict[str, list[Case]]] = defaultdict(lambda: defaultdict(list))
    for case in cases:
        if (own := reported.get(case.key)) and (case.patient or _accession(case)):
            accessions[case.patient, _accession(case) or own.text][own.id].append(case)
    for groups in (list(by_id.values()) for by_id in accessions.values() if len(by_id) > 1):
        specimens = [reported[group[0].key].specimen for group in groups]
        for group, specimen in zip(groups, specimens, strict=True):
            others = [
                each for other, each in zip(groups, specimens, strict=True) if _shares_tissue(group, other)
            ]
            explained = {f.term for other in others for f in other.findings if f.status != "negated"}
            is_unread = any(other.problem for other in others)
            findings = [
                replace(finding, status="uncertain")
                if finding.status == "present" and (is_unread or finding.term in explained)
                else finding
                for finding in specimen.findings
            ]
            for case in group:
                reported[case.key] = reported[case.key]._replace(
                    specimen=specimen._replace(findings=findings)
                )


def _shares_tissue(group: list[Case], other: list[Case]) -> bool:
    """Whether ``other`` shows only some of the parts that ``group`` may show."""
    own, theirs = ({part for case in cases for part in _parts(case) or ["any"]} for cases in (group, other))
    return (
        group is not other and "any" not in theirs and ("any" in own or bool(own & theirs and own - theirs))
    )


def _is_forgotten(tombstones: Tombstones, case: Case, path: str) -> bool:
    """As a run leaves a case out, which it does only after the reports are read."""
    content = hashed_source(case.files).digest if path in tombstones.digests else ""
    return tombstones.has_patient(case.patient) or is_barred(
        tombstones, case.key, case.patient, content, path
    )


def _record_whose(store: Store, seen: list[Sighting]) -> None:
    """So that `store forget` knows a patient and their paths, though no image of theirs was ever read."""
    record_sightings(store, seen)
    owned = {(patient_digest(each.patient), NO_CONTENT) for each in seen if each.patient}
    index.add_pairs(store, index.PATIENT_IMAGES, owned - index.read_pairs(store, index.PATIENT_IMAGES))

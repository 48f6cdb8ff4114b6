"""``--export``: one file for each answered case. An export is a stage, so it is made once."""

from collections import Counter
from collections.abc import Iterator, Sequence

from pathdist.errors import RefusedError
from pathdist_jobs.runtime.options import StrPath
from pathdist_jobs.runtime.stage import Exported
from pathdist_jobs.workflow.answers import Answer, CaseFile, file_stem
from pathdist_jobs.workflow.record import RunRecord
from pathdist_storage.store.handles import Result, load_all

FILES_AT_ONCE = 256


def is_wanted(export: str | Sequence[str], offered: str, out: StrPath | None) -> bool:
    """Tell whether a job's ``export`` argument names the task's format, and refuse any other."""
    names = [export] if isinstance(export, str) else list(export)
    if unknown := [name for name in names if name != offered]:
        raise RefusedError(f"export must be {offered!r} for this task, got {unknown[0]!r}")
    if names and out is None:
        raise RefusedError("export needs out, the folder to write to")
    return bool(names)


def export_files(
    record: RunRecord, answers: Sequence[Answer], exported: Sequence[Result[Exported]], suffix: str
) -> Iterator[CaseFile]:
    """Name the export of each answered case. The files are loaded as they are written."""
    pairs = list(zip((answer.case for answer in answers if answer.result.ok), exported, strict=True))
    for reason, count in Counter(result.reason for result in exported if not result.ok).items():
        record.note(f"No export for {count:,} of {len(exported):,} answered cases: {reason}.")
    made = [(case, result) for case, result in pairs if result.ok]

    def files() -> Iterator[CaseFile]:
        for start in range(0, len(made), FILES_AT_ONCE):
            cases, results = zip(*made[start : start + FILES_AT_ONCE], strict=True)
            for case, export in zip(cases, load_all(results), strict=True):
                yield CaseFile(f"exports/{file_stem(case)}{suffix}", case, export.file)

    return files()

"""``--export``: one file for each answered case. An export is a stage, so it is made once."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from pathdist.errors import RefusedError
from pathdist_jobs.options import StrPath
from pathdist_jobs.runner.stage import Stage
from pathdist_storage.encoding.schema import Record, Variable
from pathdist_storage.store.handles import load_all

if TYPE_CHECKING:
    from pathdist_jobs.answers import Answer, CaseFile
    from pathdist_jobs.run import Run

FILES_AT_ONCE = 256


def export_stage(name: str, version: int, compute: Callable[..., Record], *, batch: int) -> Stage:
    """``compute`` returns the bytes as ``file``."""
    return Stage(name, version, {"file": Variable((), "bytes", "the exported file")}, compute, batch=batch)


def is_wanted(export: str | Sequence[str], offered: str, out: StrPath | None) -> bool:
    """Tell whether a job's ``export`` argument names the task's format, and refuse any other."""
    names = [export] if isinstance(export, str) else list(export)
    if unknown := [name for name in names if name != offered]:
        raise RefusedError(f"export must be {offered!r} for this task, got {unknown[0]!r}")
    if names and out is None:
        raise RefusedError("export needs out, the folder to write to")
    return bool(names)


def exported(
    run: "Run", stage: Stage, answers: Sequence["Answer"], items: Sequence[Any], suffix: str, **common: Any
) -> Iterator["CaseFile"]:
    """Run ``stage`` now on the item of each answered case. The files are loaded as they are written."""
    from pathdist_jobs.answers import CaseFile, file_stem

    rows = [row for row, answer in enumerate(answers) if answer.result.ok]
    results = run.map(stage, [items[row] for row in rows], **common)
    for reason, count in Counter(result.reason for result in results if not result.ok).items():
        run.note(f"No export for {count:,} of {len(rows):,} answered cases: {reason}.")
    made = [(answers[row].case, result) for row, result in zip(rows, results, strict=True) if result.ok]

    def files() -> Iterator[CaseFile]:
        for start in range(0, len(made), FILES_AT_ONCE):
            cases, stored = zip(*made[start : start + FILES_AT_ONCE], strict=True)
            for case, record in zip(cases, load_all(stored), strict=True):
                yield CaseFile(f"exports/{file_stem(case)}{suffix}", case, record["file"])

    return files()

"""`check`, for any task: what a run would refuse, from headers alone. It makes no store and no cluster."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from pathdist.errors import CaseError, SkippedCase
from pathdist_jobs.answers import Answer
from pathdist_jobs.progress import progress_bar
from pathdist_jobs.run import Run
from pathdist_storage.sources.locations import file_state
from pathdist_storage.sources.source import NO_IMAGE, reason_for
from pathdist_storage.store.handles import Result
from pathdist_storage.tables.manifest import Case

if TYPE_CHECKING:
    import xarray as xr


def check_headers(run: Run, inspect: Callable[[Case], object]) -> "xr.Dataset":
    """Call ``inspect`` on each case of the manifest that ``run`` has read; it raises what a run would."""

    def answer(case: Case) -> Answer:
        try:
            if not [file_state(file) for file in case.files]:
                raise CaseError(NO_IMAGE)
            inspect(case)
        except CaseError as error:
            return Answer(
                case, Result("", "skipped" if isinstance(error, SkippedCase) else "failed", str(error))
            )
        except OSError as error:
            return Answer(case, Result("", "failed", reason_for(error)))
        return Answer(case, Result("", "ok", fresh=True))

    cases, answers = run.admit(images=False), []
    with progress_bar("headers", len(cases), run.options.progress) as advance:
        for case in cases:
            answers.append(answer(case))
            advance(1)
    return run.finish(answers, settings={})

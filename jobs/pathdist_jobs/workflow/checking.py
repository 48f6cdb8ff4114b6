"""`check`, for any task: what a run would refuse, from headers alone. It makes no store and no cluster."""

from collections.abc import Callable

from pathdist.errors import CaseError, SkippedCase
from pathdist_jobs.runtime.executor import Executor
from pathdist_jobs.runtime.progress import progress_bar
from pathdist_jobs.workflow.answers import Answer, Dataset, Outputs
from pathdist_jobs.workflow.inputs import resolve_inputs
from pathdist_jobs.workflow.publishing import publish
from pathdist_jobs.workflow.record import RunRecord
from pathdist_storage.sources.locations import file_state
from pathdist_storage.sources.source import NO_IMAGE, reason_for
from pathdist_storage.store.handles import Result
from pathdist_storage.tables.manifest import Case, Manifest


def check_headers(
    executor: Executor, record: RunRecord, manifest: Manifest, inspect: Callable[[Case], object]
) -> Dataset:
    """Call ``inspect`` on each case; it raises what a run would."""

    def answer(case: Case) -> Answer:
        try:
            if not [file_state(file) for file in case.files]:
                raise CaseError(NO_IMAGE)
            if case.unsupported:
                raise CaseError(case.unsupported)
            inspect(case)
        except CaseError as error:
            return Answer(
                case, Result("", "skipped" if isinstance(error, SkippedCase) else "failed", str(error))
            )
        except OSError as error:
            return Answer(case, Result("", "failed", reason_for(error)))
        return Answer(case, Result("", "ok", fresh=True))

    inputs, answers = resolve_inputs(executor, record, manifest, images=False), []
    with progress_bar("headers", len(inputs.cases), executor.options.progress) as advance:
        for case in inputs.cases:
            answers.append(answer(case))
            advance(1)
    return publish(executor, record, inputs, answers, Outputs(), {})

"""Saving the model that a run has trained."""

from collections.abc import Iterable, Mapping
from typing import Any

from pathdist.errors import RunFailedError
from pathdist.settings import Settings
from pathdist_jobs.runtime.executor import Executor
from pathdist_jobs.runtime.options import StrPath
from pathdist_jobs.workflow.record import RunRecord
from pathdist_storage.models.model import Model, check_destination, save_model
from pathdist_storage.store.tombstones import patient_digest
from pathdist_storage.tables.manifest import Case


class Destination:
    """Where a model will go. Refuses at once a place where that would destroy something."""

    def __init__(self, executor: Executor, record: RunRecord, path: StrPath, overwrite: bool) -> None:
        self._executor, self._record, self._path = executor, record, path
        self._overwrite = overwrite or record.saved_model  # by an earlier attempt of this run
        check_destination(path, overwrite=self._overwrite)

    def save(
        self,
        fitted: Any,
        settings: Settings,
        cases: Iterable[Case],
        about: Mapping[str, Any],
        earlier: Model | None = None,
    ) -> None:
        """Save the model trained on ``cases``, and on those of the ``earlier`` model that it updates."""
        self._executor.check_nobody_forgotten()
        training = [digest for case in cases for digest in (patient_digest(case.patient), case.source.digest)]
        try:
            self._record.models[str(self._path)] = save_model(
                self._path,
                fitted,
                task=self._record.task,
                settings=settings.model_dump(mode="json"),
                about=about,
                training=training,
                earlier=earlier,
                overwrite=self._overwrite,
            )
        except OSError as error:
            raise RunFailedError(f"cannot save the model to {self._path}: {error.strerror}") from error
        self._record.saved_model = True

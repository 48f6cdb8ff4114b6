"""What a run says of itself in its results: when it started, its models and its notes."""

import datetime
import functools
import logging
import time

from pathdist.errors import RefusedError
from pathdist_jobs.runtime.options import StrPath
from pathdist_jobs.workflow.changes import Decisions, gives_answers
from pathdist_storage.models.model import Model
from pathdist_storage.results.folder import ResultsFolder
from pathdist_storage.store.tombstones import Tombstones

log = logging.getLogger(__name__)


class RunRecord:
    """Refuses at once a results folder that could not be written."""

    def __init__(self, task: str, verb: str, out: StrPath | None = None) -> None:
        self.task, self.command = task, f"{task} {verb}"
        self.started, self.clock = datetime.datetime.now(datetime.UTC), time.perf_counter()
        self.out = None if out is None else ResultsFolder(out)
        self.name = self.out.name_run(self.command) if self.out else ""
        self.models: dict[str, str] = {}
        self.notes: list[str] = []
        self.saved_model = False
        self._decisions = functools.lru_cache(maxsize=1)(Decisions.read)

    def note(self, message: str) -> None:
        """Tell the user something, now and in the summary and report. It must name no case or patient."""
        if message not in self.notes:
            self.notes.append(message)
            log.warning(message)

    def open_model(self, path: StrPath) -> Model:
        model = Model(path, self.task)
        self.models[str(path)] = model.digest
        return model

    def refuse_other_answers(self) -> None:
        """A folder that shows one command's answers is not turned over to another."""
        if self.out and (latest := self.out.latest()):
            shown = self._decisions(latest)
            if shown.command != self.command and gives_answers(shown.command) and shown.answered:
                raise RefusedError(
                    f"{self.out.path} holds the results of '{shown.command}'; name another folder"
                )

    def last_decisions(self, tombstones: Tombstones) -> Decisions | None:
        """Return what the latest run of this command into the same folder decided."""
        for run in reversed(self.out.runs() if self.out else []):
            if (decisions := self._decisions(run)).command == self.command:
                return decisions.without(tombstones)
        return None

"""One run of a job: its cases, its stages, its model and its results."""

import datetime
import functools
import inspect
import itertools
import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pathdist.errors import DamagedError, RunFailedError
from pathdist.settings import Settings
from pathdist_jobs import admission, changes
from pathdist_jobs.answers import Answer, Outputs
from pathdist_jobs.options import RunOptions, StrPath
from pathdist_jobs.runner.cluster import Cluster
from pathdist_jobs.runner.runner import Runner
from pathdist_jobs.runner.stage import Stage, StoreChangedError
from pathdist_storage.encoding.digests import digest_of, fingerprint
from pathdist_storage.models.model import Model, check_destination, save_model
from pathdist_storage.results.folder import ResultsFolder
from pathdist_storage.sources import locations
from pathdist_storage.sources.source import Source
from pathdist_storage.store import erasure
from pathdist_storage.store.handles import Result, Shared
from pathdist_storage.store.store import Store
from pathdist_storage.store.tombstones import Tombstones, patient_digest
from pathdist_storage.tables.manifest import Case, Layout, Manifest, read_input

if TYPE_CHECKING:
    import xarray as xr

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 4


def job(function: Callable[..., "xr.Dataset"]) -> Callable[..., "xr.Dataset"]:
    """Make ``function(run, ...)`` a public job, which takes the `RunOptions` as keywords instead of ``run``.

    If a part of the store turns out damaged or gone, or a patient is forgotten meanwhile, the function is
    called again; the store then has all the rest of its work.
    """
    task = function.__module__.split(".")[1]
    options = inspect.signature(RunOptions).parameters

    @functools.wraps(function)
    def public(*arguments: Any, **keywords: Any) -> "xr.Dataset":
        chosen = RunOptions(**{name: keywords.pop(name) for name in options if name in keywords})
        with locations.private_files(), Cluster(chosen) as cluster:
            run = Run(task, function.__name__, chosen, cluster)
            for attempt in range(1, MAX_ATTEMPTS + 1):
                try:
                    return function(run, *arguments, **keywords)
                except (DamagedError, StoreChangedError) as error:
                    if attempt == MAX_ATTEMPTS:
                        raise RunFailedError(f"the store keeps changing under this run: {error}") from error
                    run.recover(error)
        raise AssertionError

    own = inspect.signature(function)
    public.__signature__ = own.replace(parameters=[*[*own.parameters.values()][1:], *options.values()])  # type: ignore[attr-defined]
    return public


class Run:
    """The steps of a job, in order: `writes_to` and `saves_to`, `read`, `admit`, `map`, `save`, `finish`."""

    manifest: Manifest

    def __init__(self, task: str, verb: str, options: RunOptions, cluster: Cluster) -> None:
        self.task, self.command, self.options = task, f"{task} {verb}", options
        self.started = datetime.datetime.now(datetime.UTC)
        self.clock = time.perf_counter()
        self.out: ResultsFolder | None = None
        self.name = ""
        self.models: dict[str, str] = {}
        self.notes: list[str] = []
        self.forgotten = 0
        self.runner: Runner | None = None
        self._cluster = cluster
        self._cases: list[Case] = []
        self._saved = False

    def writes_to(self, out: StrPath | None) -> None:
        """Name the results folder, if any, and refuse now one that could not be written."""
        if out is not None:
            self.out = ResultsFolder(out)
            self.name = self.out.name_run()

    def saves_to(self, path: StrPath, *, overwrite: bool) -> None:
        """Name the model to be saved, and refuse now if that would destroy something."""
        self._destination, self._overwrite = path, overwrite or self._saved
        check_destination(path, overwrite=self._overwrite)

    def open_model(self, path: StrPath) -> Model:
        model = Model(path, self.task)
        self.models[str(path)] = model.digest
        return model

    def read(self, path: StrPath, layout: Layout, *, required: Sequence[str] = ()) -> Manifest:
        """List the cases. Note any problems of the task's own in the manifest's table before `admit`."""
        self._listed_at = time.time()
        ours = [self.options.store, *([self.out.path] if self.out else [])]
        # A call that is refused, or only checks, must not make a store.
        store = self._runner().store if locations.is_folder(locations.locate(self.options.store)) else None
        self.manifest = read_input(
            path, layout, required=required, columns=self.options.columns, exclude=ours, store=store
        )
        return self.manifest

    def admit(self, *, masks: bool = False, images: bool = True) -> list[Case]:
        """Refuse a faulty manifest, or return its cases with their sources, less any forgotten patient's."""
        self.manifest.check()
        cases = self.manifest.cases
        if images or self.runner:
            runner = self._runner()
            cases = [case for case in cases if not runner.tombstones.has_patient(case.patient)]
            if images:
                cases = admission.with_sources(
                    cases, self.manifest, runner, self.options, masks=masks, listed_at=self._listed_at
                )
        self.forgotten = len(self.manifest.cases) - len(cases)
        before = self.last_decisions()
        if images and before and before.input == self.input_digest and not self.options.accept_missing:
            changes.refuse_if_vanished(before, cases, listed=self.manifest.is_table)
        if not cases:
            kinds = " ".join(self.manifest.layout.suffixes)
            raise RunFailedError(f"{self.manifest.table.path}: there is no image to read here ({kinds})")
        self._cases = cases
        return cases

    def map(self, stage: Stage, items: Iterable[Any], /, **common: Any) -> list[Result]:
        """Run a stage on the cluster, for the items that the store lacks: see `Runner.map`."""
        listed = list(items)
        return self._runner().map(stage, listed, **common) if listed else []

    def map_groups(
        self, stage: Stage, groups: Iterable[Iterable[Any]], /, **common: Any
    ) -> list[list[Result]]:
        """`map` over all the groups' items at once, so that a cluster stays busy, and group the results."""
        items = [list(group) for group in groups]
        results = iter(self.map(stage, itertools.chain.from_iterable(items), **common))
        return [list(itertools.islice(results, len(group))) for group in items]

    def map_whole(
        self, stage: Stage, groups: Iterable[Iterable[Any]], /, **common: Any
    ) -> list[list[Result]]:
        """`map_groups` for the pieces of a model or a figure, which would mislead if one were left out."""
        results = self.map_groups(stage, groups, **common)
        if failed := next((result for group in results for result in group if not result.ok), None):
            raise RunFailedError(f"the stage {stage.name} failed: {failed.reason}")
        return results

    def share(self, value: Any, *, made_from: Iterable[Result | str] | None = None) -> Shared:
        """Pass a large value to tasks.

        It is erased with any of ``made_from``, which are results or images' digests: by default, all cases.
        """
        origins = [case.source.digest for case in self._cases] if made_from is None else made_from
        lineage = [Source(origin, ()) if isinstance(origin, str) else origin for origin in origins]
        return self._runner().share("shared", fingerprint(value), lambda: value, lineage)

    def share_model(self, model: Model, part: str | None = None) -> Shared:
        """Pass ``model.fitted``, or one key of it, to tasks, so that workers need not see its folder."""

        def value() -> Any:
            return model.fitted[part] if part else model.fitted

        return self._runner().share(erasure.MODEL_STAGE, fingerprint([model.digest, part]), value, ())

    @property
    def threads(self) -> int:
        """How many tasks run at once. Results must not depend on it."""
        return self._cluster.threads

    def note(self, message: str) -> None:
        """Tell the user something, now and in the summary and report. It must name no case or patient."""
        if message not in self.notes:
            self.notes.append(message)
            log.warning(message)

    def save(
        self,
        fitted: Any,
        settings: Settings,
        cases: Iterable[Case],
        *,
        about: Mapping[str, Any],
        earlier: Model | None = None,
    ) -> None:
        """Save the model trained on ``cases``, and on those of the ``earlier`` model that it updates."""
        self.check_nobody_forgotten()
        training = [digest for case in cases for digest in (patient_digest(case.patient), case.source.digest)]
        try:
            self.models[str(self._destination)] = save_model(
                self._destination,
                fitted,
                task=self.task,
                settings=settings.model_dump(mode="json"),
                about=about,
                training=training,
                earlier=earlier,
                overwrite=self._overwrite,
            )
        except OSError as error:
            raise RunFailedError(f"cannot save the model to {self._destination}: {error.strerror}") from error
        self._saved = True

    def finish(
        self,
        answers: Sequence[Answer],
        outputs: Outputs | None = None,
        *,
        settings: Settings | Mapping[str, Any],
        seed: int | None = None,
    ) -> "xr.Dataset":
        """Write the results, if they have a folder. The Dataset's ``summary`` attribute is run.json."""
        from pathdist_jobs.publishing import publish

        values = settings.model_dump(mode="json") if isinstance(settings, Settings) else dict(settings)
        return publish(self, answers, outputs or Outputs(), values, seed)

    @property
    def input_digest(self) -> str:
        return digest_of(self.manifest.location)

    @property
    def tombstones(self) -> Tombstones:
        return self.runner.tombstones if self.runner else Tombstones(frozenset())

    def last_decisions(self) -> changes.Decisions | None:
        """Return what the latest run of this command into the same folder decided."""
        for run in reversed(self.out.runs() if self.out else []):
            if (decisions := changes.Decisions.read(run)).command == self.command:
                return decisions.without(self.tombstones)
        return None

    def check_nobody_forgotten(self) -> None:
        if self.runner and Tombstones.read(self.runner.store) != self.runner.tombstones:
            raise StoreChangedError

    def recover(self, error: Exception) -> None:
        """Make the store fit for another attempt."""
        from pathdist_jobs.forgetting import erase_from_results

        runner = self._runner()
        if isinstance(error, DamagedError):
            runner.drop_damaged()
        known = runner.tombstones
        runner.begin()
        if runner.tombstones != known:
            erasure.erase(runner.store)
            if self.out:
                erase_from_results(self.out, runner.tombstones)

    def _runner(self) -> Runner:
        if self.runner is None:
            self.runner = Runner(Store.open(self.options.store), self._cluster, self.options)
        return self.runner

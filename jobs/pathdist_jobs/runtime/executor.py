"""The executor: it runs a stage over the work items that the store lacks, for every task."""

import contextlib
import itertools
import json
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

from pathdist.errors import RunFailedError
from pathdist_jobs.runtime import process
from pathdist_jobs.runtime.cluster import Cluster
from pathdist_jobs.runtime.dispatch import dispatch
from pathdist_jobs.runtime.options import RunOptions
from pathdist_jobs.runtime.progress import progress_bar
from pathdist_jobs.runtime.stage import Batch, Common, Item, Stage, StoreChangedError, WorkItem
from pathdist_storage.encoding.digests import Keyed, canonical_json, digest_of, fingerprint
from pathdist_storage.encoding.schema import Variable
from pathdist_storage.models.model import Model
from pathdist_storage.sources import locations
from pathdist_storage.sources.source import Source
from pathdist_storage.store.erasure import MODEL_STAGE
from pathdist_storage.store.handles import Output, Result, Shared, Value
from pathdist_storage.store.shards import Entry
from pathdist_storage.store.store import RECIPE_FILE, VERSION, Store
from pathdist_storage.store.tombstones import Tombstones
from pathdist_storage.store.usage import Usage

log = logging.getLogger(__name__)

SHARED = {"value": Variable((), "object", "a training set, model or other large input of many tasks")}
INPUT_FOLDERS_CHECKED = 32


class Executor:
    """One instance serves every attempt of a run. It makes no store and no cluster until it needs one."""

    def __init__(self, options: RunOptions, cluster: Cluster) -> None:
        self.options, self.cluster = options, cluster
        self.counts: dict[str, Counter[str]] = defaultdict(Counter)
        self.seconds: dict[str, float] = defaultdict(float)
        self.notes: set[str] = set()
        self.usage = Usage()
        self._computed: set[str] = set()

    @cached_property
    def store(self) -> Store:
        return Store.open(self.options.store)

    @property
    def existing_store(self) -> Store | None:
        exists = "store" in vars(self) or locations.is_folder(locations.locate(self.options.store))
        return self.store if exists else None

    @cached_property
    def tombstones(self) -> Tombstones:
        """Who had been forgotten when this attempt first asked."""
        return Tombstones.read(self.store) if self.existing_store else Tombstones()

    def check_nobody_forgotten(self) -> None:
        if self.existing_store and self.tombstones != Tombstones.read(self.store):
            raise StoreChangedError

    def start_again(self) -> None:
        del self.tombstones
        self.counts.clear()

    def map(
        self,
        stage: Stage[Item, Common, Output],
        items: Iterable[Item],
        /,
        *_: Common.args,
        **common: Common.kwargs,
    ) -> list[Result[Output]]:
        """Return the result of ``stage.compute(item, **common)`` for each item.

        Items and ``common`` are small: plain data, settings, dataclasses, and `Source`, `Result` or
        `Shared` handles. An item that holds an unreadable source or a result that is not ``ok`` is not
        computed; it takes that status and reason.
        """
        if not (arguments := list(items)):
            return []
        started = time.perf_counter()
        upstream: list[Keyed] = []
        given = dict(sorted(common.items()))
        recipe = canonical_json(
            {"store": VERSION, "stage": stage.name, "version": stage.version, "given": given}, upstream
        )
        if blocked := _blocker(upstream):
            blocked.load()
        folder = f"{stage.name}/{digest_of(recipe)}"
        known = self._known(folder)
        missing: dict[str, tuple[str, WorkItem]] = {}
        plans: list[tuple[str, Result | None, bool]] = []
        sources: list[Source] = []
        for argument in arguments:
            references: list[Keyed] = []
            digest = digest_of(folder + canonical_json(argument, references))
            earlier = [reference for reference in references if isinstance(reference, Result)]
            plans.append((digest, blocker := _blocker(references), any(result.fresh for result in earlier)))
            if not blocker and digest not in known:
                item = WorkItem(digest, argument, *_lineage(references + upstream))
                missing[digest] = (earlier[0].shard if earlier else ""), item
                sources += [reference for reference in references if isinstance(reference, Source)]
        self.usage.add(folder, (digest for digest, blocker, _ in plans if not blocker))
        if missing:
            self.store.put(f"{folder}/{RECIPE_FILE}", recipe.encode())
            # Items that read the same shard go together, so that it is opened once.
            work = [item for _, item in sorted(missing.values(), key=lambda pair: pair[0])]
            known |= self._compute(stage, folder, work, common, sources)
        results, record = [], stage.record
        for digest, blocker, fresh in plans:
            if blocker:
                results.append(blocker)
                continue
            entry, shard = known[digest]
            computed = digest in self._computed
            if entry.reason and entry.status == "ok":
                self.notes.update(entry.reason.splitlines())
            results.append(
                Result(digest, entry.status, entry.reason, self.store, shard, fresh or computed, record)
            )
            kind = "failed" if entry.status == "failed" else "computed" if computed else "reused"
            self.counts[stage.name].update(["total", kind])
        self.seconds[stage.name] += time.perf_counter() - started
        return results

    def map_groups(
        self,
        stage: Stage[Item, Common, Output],
        groups: Iterable[Iterable[Item]],
        /,
        *_: Common.args,
        **common: Common.kwargs,
    ) -> list[list[Result[Output]]]:
        """`map` over all the groups' items at once, so that a cluster stays busy, and group the results."""
        items = [list(group) for group in groups]
        results = iter(self.map(stage, itertools.chain.from_iterable(items), *_, **common))
        return [list(itertools.islice(results, len(group))) for group in items]

    def share(self, value: Value, made_from: Iterable[Result | str]) -> Shared[Value]:
        """Pass a large value to tasks. It is erased with any result or image digest in ``made_from``."""
        lineage = [Source(origin, ()) if isinstance(origin, str) else origin for origin in made_from]
        return self._share("shared", fingerprint(value), lambda: value, lineage)

    def share_model(self, model: Model, key: str | None = None) -> Shared:
        """Pass ``model.fitted``, or one key of it, to tasks, so that workers need not see its folder."""
        digest = fingerprint([model.digest, key])
        return self._share(MODEL_STAGE, digest, lambda: model.fitted[key] if key else model.fitted, ())

    def _share(self, name: str, digest: str, make: Callable[[], Any], made_from: Sequence[Keyed]) -> Shared:
        recipe = json.dumps({"store": VERSION, "stage": name})
        folder = f"{name}/{digest_of(recipe)}"
        lineage = _lineage(made_from)
        item = WorkItem(fingerprint([folder, digest, lineage]), None, *lineage)
        self.usage.add(folder, [item.digest])
        _, shard = self._known(folder).get(item.digest, (None, ""))
        if not shard:
            self.usage.save(self.store)
            self.store.put(f"{folder}/{RECIPE_FILE}", recipe.encode())
            packed = item.entry("ok"), {"value": SHARED["value"].pack("value", make())}
            shard = self.store.commit(folder, SHARED, [packed])
        return Shared(item.digest, self.store, shard, is_model=name == MODEL_STAGE)

    def drop_damaged(self) -> set[str]:
        """Delete the damaged shards among those that this run uses, and return their recipes' folders."""
        dropped = set()
        for folder in self.usage.used:
            for shard in self.store.contents(folder):
                if not self.store.is_sound(shard):
                    log.warning(f"{shard} in the store is damaged; its results will be computed again")
                    self.store.delete(shard)
                    dropped.add(folder)
        return dropped

    def _known(self, folder: str) -> dict[str, tuple[Entry, str]]:
        known: dict[str, tuple[Entry, str]] = {}
        for shard, entries in self.store.contents(folder).items():
            for entry in entries:
                if entry.status != "failed":
                    known[entry.item] = entry, shard
                elif not self.options.retry_failed or entry.item in self._computed:
                    known.setdefault(entry.item, (entry, shard))
        return known

    def _compute(
        self, stage: Stage, folder: str, items: list[WorkItem], common: dict[str, Any], sources: list[Source]
    ) -> dict[str, tuple[Entry, str]]:
        self.usage.save(self.store)
        samples = {s.files[0].rpartition("/")[0]: (s.files[0], s.versions[0]) for s in sources if s.files}
        sizes = [(file, int(version.split()[0])) for file, version in samples.values()]
        self.cluster.check_workers(
            self.store, self.usage.key, sizes[:: len(sizes) // INPUT_FOLDERS_CHECKED + 1]
        )
        work = Batch(
            stage,
            self.store,
            folder,
            items,
            common,
            limit_s=self.options.time_limit or stage.limit_s,
            tombstones=self.tombstones.state,
            code="" if self.cluster.is_local else process.code_digest(),
            driver=process.identity(),
        )
        computed = {}
        outcomes = dispatch(work, self.cluster, patience_s=self.options.wait_for_workers)
        with (
            progress_bar(stage.name, len(items), self.options.progress) as advance,
            contextlib.closing(outcomes),
        ):
            for outcome in outcomes:
                for text in outcome.tracebacks:
                    log.debug(text)
                if outcome.error:
                    raise outcome.error
                computed.update({entry.item: (entry, shard) for entry, shard in outcome.entries})
                self._computed.update(entry.item for entry, _ in outcome.entries)
                advance(len(outcome.entries))
        return computed


def whole(groups: list[list[Result[Output]]]) -> list[list[Result[Output]]]:
    """Insist on every piece of a model or a figure, which would mislead if one were left out."""
    if failed := next((result for group in groups for result in group if not result.ok), None):
        raise RunFailedError(f"a step of training or scoring failed: {failed.reason}")
    return groups


def _lineage(references: Sequence[Keyed]) -> tuple[list[str], list[str]]:
    """Return the digests of the files and of the work items among ``references``.

    A model is left out: its answers for other patients are theirs, and stay when one of its own withdraws.
    """
    inputs = {each.digest for each in references if isinstance(each, Source)}
    models = {each.digest for each in references if isinstance(each, Shared) and each.is_model}
    return sorted(inputs - {""}), sorted({each.digest for each in references} - inputs - models - {""})


def _blocker(references: Sequence[Keyed]) -> Result | None:
    for reference in references:
        if isinstance(reference, Source) and reference.problem:
            return Result("", "failed", reference.problem)
        if isinstance(reference, Result) and not reference.ok:
            return reference
    return None

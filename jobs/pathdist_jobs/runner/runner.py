"""The one function that runs a stage over units, for every task."""

import contextlib
import json
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from pathdist_jobs.options import RunOptions
from pathdist_jobs.progress import progress_bar
from pathdist_jobs.runner import process
from pathdist_jobs.runner.cluster import Cluster
from pathdist_jobs.runner.dispatch import dispatch
from pathdist_jobs.runner.stage import Batch, Stage, Unit
from pathdist_storage.encoding.digests import Keyed, canonical_json, digest_of, fingerprint
from pathdist_storage.encoding.schema import Variable
from pathdist_storage.sources.source import Source
from pathdist_storage.store.erasure import MODEL_STAGE
from pathdist_storage.store.handles import Result, Shared
from pathdist_storage.store.shards import Entry
from pathdist_storage.store.store import RECIPE_FILE, VERSION, Store
from pathdist_storage.store.tombstones import Tombstones
from pathdist_storage.store.usage import Usage

log = logging.getLogger(__name__)

SHARED = {"value": Variable((), "object", "a training set, model or other large input of many tasks")}
INPUT_FOLDERS_CHECKED = 32


class Runner:
    """Computes what the store lacks. One instance serves every attempt of a run, and keeps its counts."""

    def __init__(self, store: Store, cluster: Cluster, options: RunOptions) -> None:
        self.store, self.cluster, self._options = store, cluster, options
        self.usage = Usage(store)
        self.seconds: dict[str, float] = defaultdict(float)
        self._computed: set[str] = set()
        self.begin()

    def begin(self) -> None:
        """Start an attempt."""
        self.tombstones = Tombstones.read(self.store)
        self.counts: dict[str, Counter[str]] = defaultdict(Counter)

    def map(self, stage: Stage, items: Iterable[Any], /, **common: Any) -> list[Result]:
        """Return the result of ``stage.compute(item, **common)`` for each item.

        Items and ``common`` are small: plain data, settings, dataclasses, and `Source`, `Result` or
        `Shared` handles. An item that holds an unreadable source or a result that is not ``ok`` is not
        computed; it takes that status and reason.
        """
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
        missing: dict[str, tuple[str, Unit]] = {}
        plans: list[tuple[str, Result | None, bool]] = []
        sources: list[Source] = []
        for item in items:
            references: list[Keyed] = []
            digest = digest_of(folder + canonical_json(item, references))
            earlier = [reference for reference in references if isinstance(reference, Result)]
            plans.append((digest, blocker := _blocker(references), any(result.fresh for result in earlier)))
            if not blocker and digest not in known:
                unit = Unit(digest, item, *_lineage(references + upstream))
                missing[digest] = (earlier[0].shard if earlier else ""), unit
                sources += [reference for reference in references if isinstance(reference, Source)]
        self.usage.add(folder, (digest for digest, blocker, _ in plans if not blocker))
        if missing:
            self.store.put(f"{folder}/{RECIPE_FILE}", recipe.encode())
            # Units that read the same part go together, so that it is opened once.
            units = [unit for _, unit in sorted(missing.values(), key=lambda pair: pair[0])]
            known |= self._compute(stage, folder, units, common, sources)
        results = []
        for digest, blocker, fresh in plans:
            if blocker:
                results.append(blocker)
                continue
            entry, part = known[digest]
            computed = digest in self._computed
            results.append(Result(digest, entry.status, entry.reason, self.store, part, fresh or computed))
            kind = "failed" if entry.status == "failed" else "computed" if computed else "reused"
            self.counts[stage.name].update(["total", kind])
        self.seconds[stage.name] += time.perf_counter() - started
        return results

    def share(self, name: str, digest: str, make: Callable[[], Any], made_from: Sequence[Keyed]) -> Shared:
        """Put ``make()`` in the store under ``digest``, unless it is there."""
        recipe = json.dumps({"store": VERSION, "stage": name})
        folder = f"{name}/{digest_of(recipe)}"
        lineage = _lineage(made_from)
        unit = Unit(fingerprint([folder, digest, lineage]), None, *lineage)
        self.usage.add(folder, [unit.digest])
        _, part = self._known(folder).get(unit.digest, (None, ""))
        if not part:
            self.usage.save()
            self.store.put(f"{folder}/{RECIPE_FILE}", recipe.encode())
            packed = unit.entry("ok"), {"value": SHARED["value"].pack("value", make())}
            part = self.store.commit(folder, SHARED, [packed])
        return Shared(unit.digest, self.store, part, is_model=name == MODEL_STAGE)

    def drop_damaged(self) -> None:
        """Delete the damaged parts among those that this run uses, so that they are computed again."""
        for folder in self.usage.used:
            for part in self.store.contents(folder):
                if not self.store.is_sound(part):
                    log.warning(f"{part} in the store is damaged; its results will be computed again")
                    self.store.delete(part)

    def _known(self, folder: str) -> dict[str, tuple[Entry, str]]:
        known: dict[str, tuple[Entry, str]] = {}
        for part, entries in self.store.contents(folder).items():
            for entry in entries:
                if entry.status != "failed":
                    known[entry.item] = entry, part
                elif not self._options.retry_failed or entry.item in self._computed:
                    known.setdefault(entry.item, (entry, part))
        return known

    def _compute(
        self, stage: Stage, folder: str, units: list[Unit], common: dict[str, Any], sources: list[Source]
    ) -> dict[str, tuple[Entry, str]]:
        self.usage.save()
        samples = {s.files[0].rpartition("/")[0]: (s.files[0], s.versions[0]) for s in sources}
        sizes = [(file, int(version.split()[0])) for file, version in samples.values()]
        self.cluster.check_workers(
            self.store, self.usage.key, sizes[:: len(sizes) // INPUT_FOLDERS_CHECKED + 1]
        )
        work = Batch(
            stage,
            self.store,
            folder,
            units,
            common,
            limit_s=self._options.time_limit or stage.limit_s,
            tombstones=self.tombstones.state,
            code="" if self.cluster.is_local else process.code_digest(),
            driver=process.identity(),
        )
        outcomes = {}
        receipts = dispatch(work, self.cluster, patience_s=self._options.wait_for_workers)
        with (
            progress_bar(stage.name, len(units), self._options.progress) as advance,
            contextlib.closing(receipts),
        ):
            for receipt in receipts:
                for text in receipt.tracebacks:
                    log.debug(text)
                if receipt.error:
                    raise receipt.error
                outcomes.update({entry.item: (entry, part) for entry, part in receipt.outcomes})
                self._computed.update(entry.item for entry, _ in receipt.outcomes)
                advance(len(receipt.outcomes))
        return outcomes


def _lineage(references: Sequence[Keyed]) -> tuple[list[str], list[str]]:
    """Return the digests of the files and of the units among ``references``.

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

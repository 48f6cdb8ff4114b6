"""Looking after a store: its size, its checksums, and freeing what no run wants."""

from collections import defaultdict
from dataclasses import dataclass

from pathdist_storage import erasure, ledger
from pathdist_storage.compaction import rewrite_parts
from pathdist_storage.parts import MAX_PART_BYTES
from pathdist_storage.store import FORMAT_FILE, PART_SUFFIX, RECIPE_FILE, Store
from pathdist_storage.tombstones import Tombstones
from pathdist_storage.usage import units_in_use

SMALL_PART_BYTES = MAX_PART_BYTES // 16
UNFINISHED_AFTER_S = 3600
BOOKKEEPING = "(bookkeeping)"


@dataclass
class StageSize:
    recipes: int = 0
    parts: int = 0
    units: int = 0
    bytes: int = 0


@dataclass
class Pruning:
    """What `prune` frees in one stage. ``bytes`` takes the units of a part to be of one size."""

    units: int = 0
    bytes: int = 0
    merged_parts: int = 0


def status(store: Store) -> dict[str, StageSize]:
    stages: dict[str, StageSize] = defaultdict(StageSize)
    index = store.index()
    for key, size in store.sizes().items():
        stage = stages[BOOKKEEPING if key[0] == "_" or key == FORMAT_FILE else key.partition("/")[0]]
        stage.bytes += size
        stage.recipes += key.endswith(RECIPE_FILE)
        stage.parts += key in index
        stage.units += len(index.get(key, ()))
    return dict(sorted(stages.items()))


def verify(store: Store) -> tuple[int, list[str]]:
    """Return how many files were checked against their names, and those that differ."""
    keys = [key for key in store.sizes() if key.endswith((PART_SUFFIX, ".txt"))]
    suspects = [key for key, sound in zip(keys, store.each(store.is_sound, keys), strict=True) if not sound]
    remaining = store.sizes() if suspects else {}  # a prune beside this may have merged one away
    return len(keys), [key for key in suspects if key in remaining]


def prune(store: Store, *, keep_days: float, apply: bool) -> dict[str, Pruning]:
    """Free the units that no run has used within ``keep_days`` of the newest run, and merge small parts."""
    tombstones = Tombstones.read(store)
    # Parts first: a run records its units before it commits them, so any part seen here has its record.
    index, sizes = store.index(), store.sizes()
    wanted, old_records = units_in_use(store, keep_days)
    by_recipe = defaultdict(list)
    for key in index.keys() & sizes.keys():
        by_recipe[key.rpartition("/")[0]].append(key)
    stages: dict[str, Pruning] = defaultdict(Pruning)
    for folder, parts in sorted(by_recipe.items()):
        unwanted = {key: sum(entry.unit not in wanted for entry in index[key]) for key in parts}
        dead = {key for key in parts if unwanted[key] == len(index[key])}
        small = {key for key in parts if sizes[key] < SMALL_PART_BYTES} - dead
        merged = small if len(small) > 1 else set()
        stage = stages[folder.partition("/")[0]]
        stage.units += sum(unwanted.values())
        stage.bytes += sum(sizes[k] if k in dead else sizes[k] * unwanted[k] // len(index[k]) for k in parts)
        stage.merged_parts += len(merged)
        if apply:
            thinned = {key for key in parts if unwanted[key]} - dead
            rewrite_parts(store, sorted(merged | thinned), lambda entry: entry.unit in wanted)
            for key in dead | ({f"{folder}/{RECIPE_FILE}"} if len(dead) == len(parts) else set()):
                store.delete(key)
    if apply:
        for key in old_records:
            store.delete(key)
        for name in (ledger.FILE_DIGESTS, ledger.SAME_HEADERS, ledger.PATIENT_IMAGES):
            ledger.rewrite(store, name, lambda pair: True)
        store.sweep_unfinished(older_than_s=UNFINISHED_AFTER_S)
        if Tombstones.read(store) != tombstones:
            erasure.erase(store)
    return {name: stage for name, stage in stages.items() if stage != Pruning()}

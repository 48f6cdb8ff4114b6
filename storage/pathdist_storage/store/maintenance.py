"""Looking after a store: its size, its checksums, and freeing what no run wants."""

from collections import defaultdict
from dataclasses import dataclass

from pathdist_storage.store import erasure, index
from pathdist_storage.store.compaction import rewrite_shards
from pathdist_storage.store.shards import MAX_SHARD_BYTES
from pathdist_storage.store.store import FORMAT_FILE, RECIPE_FILE, SHARD_SUFFIX, Store
from pathdist_storage.store.tombstones import Tombstones
from pathdist_storage.store.usage import items_in_use

SMALL_SHARD_BYTES = MAX_SHARD_BYTES // 16
UNFINISHED_AFTER_S = 3600
BOOKKEEPING = "(bookkeeping)"


@dataclass
class StageSize:
    recipes: int = 0
    shards: int = 0
    items: int = 0
    bytes: int = 0


@dataclass
class Pruning:
    """What `prune` frees in one stage. ``bytes`` takes the items of a shard to be of one size."""

    items: int = 0
    bytes: int = 0
    merged_shards: int = 0


def status(store: Store) -> dict[str, StageSize]:
    stages: dict[str, StageSize] = defaultdict(StageSize)
    contents = store.contents()
    for key, size in store.sizes().items():
        stage = stages[BOOKKEEPING if key[0] == "_" or key == FORMAT_FILE else key.partition("/")[0]]
        stage.bytes += size
        stage.recipes += key.endswith(RECIPE_FILE)
        stage.shards += key in contents
        stage.items += len(contents.get(key, ()))
    return dict(sorted(stages.items()))


def verify(store: Store) -> tuple[int, list[str]]:
    """Return how many files were checked against their names, and those that differ."""
    keys = [key for key in store.sizes() if key.endswith((SHARD_SUFFIX, ".txt"))]
    suspects = [key for key, sound in zip(keys, store.each(store.is_sound, keys), strict=True) if not sound]
    remaining = store.sizes() if suspects else {}  # a prune beside this may have merged one away
    return len(keys), [key for key in suspects if key in remaining]


def prune(store: Store, *, keep_days: float, apply: bool) -> dict[str, Pruning]:
    """Free the items that no run has used within ``keep_days`` of the newest run, and merge small shards."""
    tombstones = Tombstones.read(store)
    # Shards first: a run records its items before it commits them, so any shard seen here has its record.
    contents, sizes = store.contents(), store.sizes()
    wanted, old_records = items_in_use(store, keep_days)
    by_recipe = defaultdict(list)
    for key in contents.keys() & sizes.keys():
        by_recipe[key.rpartition("/")[0]].append(key)
    stages: dict[str, Pruning] = defaultdict(Pruning)
    for folder, shards in sorted(by_recipe.items()):
        unwanted = {key: sum(entry.item not in wanted for entry in contents[key]) for key in shards}
        dead = {key for key in shards if unwanted[key] == len(contents[key])}
        small = {key for key in shards if sizes[key] < SMALL_SHARD_BYTES} - dead
        merged = small if len(small) > 1 else set()
        stage = stages[folder.partition("/")[0]]
        stage.items += sum(unwanted.values())
        stage.bytes += sum(
            sizes[k] if k in dead else sizes[k] * unwanted[k] // len(contents[k]) for k in shards
        )
        stage.merged_shards += len(merged)
        if apply:
            thinned = {key for key in shards if unwanted[key]} - dead
            rewrite_shards(store, sorted(merged | thinned), lambda entry: entry.item in wanted)
            for key in dead | ({f"{folder}/{RECIPE_FILE}"} if len(dead) == len(shards) else set()):
                store.delete(key)
    if apply:
        for key in old_records:
            store.delete(key)
        for name in (index.FILE_DIGESTS, index.SAME_HEADERS, index.PATIENT_IMAGES):
            index.rewrite(store, name, lambda pair: True)
        store.sweep_unfinished(older_than_s=UNFINISHED_AFTER_S)
        if Tombstones.read(store) != tombstones:
            erasure.erase(store)
    return {name: stage for name, stage in stages.items() if stage != Pruning()}

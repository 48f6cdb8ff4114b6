"""Looking after a store: its size, its checksums, and freeing what no run wants."""

from collections import defaultdict
from dataclasses import dataclass, field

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
    files: list[str] = field(default_factory=list)
    """Every file that is deleted, or is replaced by one that holds what is kept of it."""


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
        rewritten = sorted(merged | {key for key in shards if unwanted[key]} - dead)
        deleted = sorted(dead) + [f"{folder}/{RECIPE_FILE}"] * (len(dead) == len(shards))
        stage.files += rewritten + deleted
        if apply:
            rewrite_shards(store, rewritten, lambda entry: entry.item in wanted)
            for key in deleted:
                store.delete(key)
    spent = {key: sizes.get(key, 0) for key in old_records} | store.unfinished(
        older_than_s=UNFINISHED_AFTER_S
    )
    tables = {name: keys for name in index.TABLES if len(keys := list(store.sizes(name))) > 1}
    files = [*spent, *(key for keys in tables.values() for key in keys)]
    stages[BOOKKEEPING] = Pruning(bytes=sum(spent.values()), files=files)
    if apply:
        for key in spent:
            store.delete(key)
        for name, keys in tables.items():
            index.rewrite(store, name, lambda pair: True, keys)
        if Tombstones.read(store) != tombstones:
            erasure.erase(store)
    return {name: stage for name, stage in stages.items() if stage != Pruning()}

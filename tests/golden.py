"""A summary of each stage's output on a small cohort: ``python -m tests.golden`` records it afresh."""

import json
import math
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from pathdist_jobs import tasks
from pathdist_storage.store.shards import Shard
from pathdist_storage.store.store import Store
from tests.cohorts import Cohort
from tests.release import fixture

FILE = Path(__file__).parent / "jobs/golden.json"
# Another processor rounds differently, which can move a region's edge or a tree's split.
TOLERANCE = 0.03


def measure(task, folder, **options):
    """Train and annotate on kept files, as another processor's simulators would write other bytes."""
    folder = fixture.unpack(folder) / task
    cohort = Cohort(task, folder, folder / "archive.csv")
    options |= {"model": folder / "model", "store": folder / "golden", "settle": 0}
    cohort.jobs.train(cohort.manifest, **cohort.training, **options)
    cohort.jobs.annotate(cohort.manifest, out=folder / "out", **options)
    return summarise(options["store"])


def summarise(path):
    """Return each stage's version, and the size and mean magnitude of each of its numeric variables."""
    store, stages, values = Store.open(path), {}, defaultdict(list)
    for key in store.contents():
        recipe = json.loads(store.get(f"{key.rpartition('/')[0]}/recipe.json"))
        if "version" in recipe:
            stages[recipe["stage"]] = {"version": recipe["version"]}
            shard = Shard(store.verified(key))
            numeric = [
                name
                for name, variable in shard.schema.items()
                if variable.dtype not in ("str", "bytes", "object") and name != "seconds"
            ]
            for entry in (entry for entry in shard.entries if entry.status == "ok" and numeric):
                for name in numeric:
                    values[recipe["stage"], name].append(np.ravel(shard.value(entry.item, name)))
    for (stage, name), arrays in sorted(values.items()):
        joined = np.abs(np.concatenate(arrays).astype(float))
        finite = joined[np.isfinite(joined)]
        stages[stage][name] = [len(joined), float(f"{finite.mean() if len(finite) else 0:.4g}")]
    return dict(sorted(stages.items()))


def unversioned_changes(golden, found):
    """Name the variables that differ from ``golden`` although no stage's version does."""
    if {stage: golden.get(stage, {}).get("version") for stage in found} != versions(found):
        return []
    return [
        f"{stage}: {name} was {golden[stage].get(name)}, is {figures}"
        for stage, variables in found.items()
        for name, figures in variables.items()
        if name != "version"
        and not all(
            math.isclose(a, b, rel_tol=TOLERANCE)
            for a, b in zip(figures, golden[stage].get(name, [math.nan] * 2), strict=True)
        )
    ]


def versions(stages):
    return {stage: variables["version"] for stage, variables in stages.items()}


if __name__ == "__main__":
    recorded = json.loads(FILE.read_text()) if FILE.exists() else {}
    for task in tasks():
        with tempfile.TemporaryDirectory() as name:
            found = measure(task, Path(name), workers=1)
        if changes := unversioned_changes(recorded.get(task, {}), found):
            raise SystemExit("\n".join([*changes, "Raise its version."]))
        recorded[task] = found
    FILE.write_text(json.dumps(recorded, indent=1) + "\n")

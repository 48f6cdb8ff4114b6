import os
import time
from concurrent.futures import ThreadPoolExecutor

import xarray as xr

from pathdist_storage.store import maintenance
from pathdist_storage.store.store import Store
from tests.jobs.scripted import annotate, calls, write_notes
from tests.support import wait_until


def age(store, days):
    for file in store.rglob("*.*"):
        then = file.stat().st_mtime - days * 24 * 3600
        os.utime(file, (then, then))


def test_prune_frees_what_recent_runs_did_not_use_and_merges_the_rest(options, tmp_path):
    annotate(write_notes(tmp_path, a="old scan", b="stays"), factor=5.0, **options)
    age(options["store"], 40)
    for night in range(3):
        manifest = write_notes(tmp_path, a="new scan", **{f"c{night}": f"night {night}"})
        before = annotate(manifest, **options)
    store = Store.open(options["store"])
    files = store.sizes()

    shown = maintenance.prune(store, keep_days=30, apply=False)
    assert {name: stage.items for name, stage in shown.items() if stage.items} == {"measure": 1, "scale": 2}
    assert store.sizes() == files

    assert maintenance.prune(store, keep_days=30, apply=True) == shown
    sizes = maintenance.status(store)
    assert [(sizes[s].recipes, sizes[s].shards, sizes[s].items) for s in ("measure", "scale")] == [
        (1, 1, 5)
    ] * 2
    assert maintenance.prune(store, keep_days=30, apply=True) == {}
    after = annotate(manifest, **options)
    xr.testing.assert_equal(after, before)
    assert after.attrs["summary"]["cases"]["computed"] == 0


def test_prune_keeps_the_last_run_however_long_ago_it_was(options, tmp_path):
    annotate(write_notes(tmp_path, a="once"), **options)
    age(options["store"], 400)
    assert maintenance.prune(Store.open(options["store"]), keep_days=0, apply=True) == {}


def test_prune_beside_a_running_job_costs_it_nothing(options, tmp_path):
    for name in "abc":
        annotate(write_notes(tmp_path, **{name: f"note {name}"}), **options)
    calls(tmp_path)
    time.sleep(0.02)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(annotate, write_notes(tmp_path, d="wait"), factor=2.0, **options)
        try:
            wait_until((tmp_path / "calls").exists)
            assert (
                maintenance.prune(Store.open(options["store"]), keep_days=0, apply=True)[
                    "measure"
                ].merged_shards
                == 3
            )
        finally:
            (tmp_path / "go").touch()
        assert running.result()["size"].values.tolist() == [12, 12, 12, 8]
    assert calls(tmp_path) == ["wait"]

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import xarray as xr

from pathdist.errors import RefusedError
from pathdist_jobs.workflow.forgetting import forget
from pathdist_storage.store.shards import Shard
from pathdist_storage.store.store import Store
from tests.jobs.scripted import annotate, calls, write_notes
from tests.support import rows_of, wait_until


def stored_texts(path):
    store = Store.open(path)
    shards = [Shard(store.verified(key)) for key in store.contents("measure")]
    return sorted(shard.value(entry.item, "text") for shard in shards for entry in shard.entries)


def mentions(folder, *words):
    files = [file for file in folder.rglob("*") if file.is_file()]
    found = [file for file in files if any(word in f"{file.name}{file.read_bytes()}" for word in words)]
    groups = [xr.open_zarr(group).load() for group in folder.glob("history/*/results.zarr")]
    return found + [group for group in groups if any(word in str(group.to_dict()) for word in words)]


def test_forget_erases_every_version_everywhere_and_keeps_the_others(options, tmp_path):
    out, nameless, store = tmp_path / "out", tmp_path / "nameless", options["store"]
    manifest = write_notes(tmp_path, a1="kept", z1="secret, at first", z2="secret, since deleted")
    annotate(manifest, out, model=tmp_path / "with", **options)
    annotate(tmp_path / "archive", nameless, **options)
    (tmp_path / "archive/z2.note").unlink()
    annotate(write_notes(tmp_path, z1="secret, and then scanned again", b1="kept too"), out, **options)
    assert mentions(out, "id-z") and mentions(nameless, "z1.note")

    erased = forget(manifest, "id-z", store=store, out=[out, nameless], model=[tmp_path / "with"])

    assert erased["retrain"] == [str(tmp_path / "with")]
    assert (erased["images"], erased["units"]) == (3, 6)
    assert stored_texts(store) == ["kept", "kept too"]
    for folder in (out, nameless):
        assert mentions(folder, "id-z", "z1", "z2") == []
    assert [len(rows_of(run / "results.csv")) for run in sorted(out.glob("history/*"))] == [1, 2]
    assert len(list(out.glob("masks/*"))) == 2

    calls(tmp_path)
    for input in (manifest, tmp_path / "archive"):
        assert annotate(input, out, **options).attrs["summary"]["forgotten"] == 1
    assert calls(tmp_path) == []
    assert mentions(out, "id-z", "z1", "z2") == []
    annotate(manifest, model=tmp_path / "without", **options)
    assert forget(manifest, "id-z", store=store, model=[tmp_path / "without"])["retrain"] == []


def test_a_run_under_way_keeps_nothing_of_a_patient_forgotten_meanwhile(options, tmp_path):
    manifest = write_notes(tmp_path, a1="kept", z1="wait for the secret")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(annotate, manifest, tmp_path / "out", **options)
        try:
            wait_until(lambda: "wait for the secret" in calls(tmp_path))
            forget(manifest, "id-z", store=options["store"])
        finally:
            (tmp_path / "go").touch()
        assert running.result()["image"].values.tolist() == ["archive/a1.note"]
    assert stored_texts(options["store"]) == ["kept"]
    assert mentions(tmp_path / "out", "id-z", "z1") == []


def test_forget_reaches_results_whose_link_to_the_image_was_lost(options, tmp_path):
    manifest = write_notes(tmp_path, z1="secret")
    annotate(manifest, **options)
    next(options["store"].glob("measure/*/*.zip")).unlink()
    assert forget(manifest, "id-z", store=options["store"])["units"] == 1
    assert Store.open(options["store"]).contents() == {}


def test_forget_keeps_the_rows_of_another_patient_under_the_same_image_name(options, tmp_path):
    manifest, out = write_notes(tmp_path, both="two series"), tmp_path / "out"
    manifest.write_text("image,patient,series\narchive/both.note,stays,1\narchive/both.note,leaves,2\n")
    annotate(manifest, out, **options)
    forget(manifest, "leaves", store=options["store"], out=[out])
    assert [row["patient"] for row in rows_of(out / "cases.csv")] == ["stays"]
    assert xr.open_zarr(out / "results.zarr")["patient"].values.tolist() == ["stays"]


def test_a_mistyped_id_is_refused(options, tmp_path):
    manifest = write_notes(tmp_path, a1="kept")
    annotate(manifest, **options)
    with pytest.raises(RefusedError, match="no patient 'id-A'"):
        forget(manifest, "id-A", store=options["store"])


def test_store_commands_from_the_shell(options, tmp_path, shell):
    manifest = write_notes(tmp_path, a1="kept", z1="secret")
    annotate(manifest, tmp_path / "out", model=tmp_path / "model", **options)
    store = ("--store", "store")
    assert shell("store", "status", *store, "--json").summary["stages"]["measure"]["units"] == 2
    said = shell("store", "forget", manifest, "--patient", "id-z", "--out", "out", "--model", "model", *store)
    assert "model holds their data: retrain it" in said.stderr
    assert json.loads((tmp_path / "out/run.json").read_text())["command"] == "jobs annotate"
    assert "Nothing" in shell("store", "prune", *store).stderr
    next(options["store"].glob("measure/*/*.zip")).write_bytes(b"")
    assert len(shell("store", "verify", *store, "--json", status=1).summary["damaged"]) == 1
    shell("store", "verify", *store, "--repair")
    assert "there is no store here" in shell("store", "status", status=2).stderr

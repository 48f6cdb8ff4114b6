"""What every task promises about reruns, workers, bad files, damage and erasure."""

import json
import shutil

import pytest
import xarray as xr

from pathdist_jobs import tasks
from pathdist_jobs.runtime.cluster import Cluster
from pathdist_jobs.runtime.options import RunOptions
from pathdist_jobs.workflow.forgetting import forget
from pathdist_storage.encoding.digests import digest_of
from pathdist_storage.models.model import Model
from pathdist_storage.store.sightings import NO_CONTENT, PathDigests
from pathdist_storage.store.store import Store
from pathdist_storage.store.tombstones import patient_digest
from pathdist_storage.tables.table import csv_bytes
from tests import golden
from tests.cohorts import Cohort
from tests.support import flip_bit, rows_of


@pytest.fixture(scope="module", params=tasks())
def first_run(request, tmp_path_factory, client):
    folder = tmp_path_factory.mktemp(request.param)
    cohort = Cohort.write(request.param, folder)
    options = {"client": client, "store": folder / "store", "settle": 0}
    cohort.jobs.train(cohort.manifest, model=folder / "model", **cohort.training, **options)
    return cohort, cohort.jobs.annotate(
        cohort.manifest, model=folder / "model", out=folder / "out", **options
    )


@pytest.fixture
def cohort(first_run, tmp_path):
    """A copy of a cohort with its model, store and results, for a test to change."""
    original, _ = first_run
    shutil.copytree(original.folder, tmp_path, symlinks=True, dirs_exist_ok=True)
    return Cohort(original.task, tmp_path, tmp_path / original.manifest.name)


def annotate(cohort, options, input=None):
    folder = cohort.folder
    return cohort.jobs.annotate(
        input or cohort.manifest, model=folder / "model", out=folder / "out", **options
    )


def write_manifest(path, rows):
    path.write_bytes(csv_bytes(list(rows[0]), [row.values() for row in rows]))
    return path


def computed(dataset):
    return sum(counts["computed"] for counts in dataset.attrs["summary"]["stages"].values())


def test_a_second_run_computes_nothing_even_after_a_move(first_run, cohort, options, monkeypatch):
    monkeypatch.setattr(
        "pathdist_jobs.runtime.cluster.LocalWorkers", lambda _: pytest.fail("it started a cluster")
    )
    options = {"store": options["store"], "settle": 0, "workers": 1}
    assert (
        computed(
            cohort.jobs.train(cohort.manifest, model=cohort.folder / "again", **cohort.training, **options)
        )
        == 0
    )
    again = annotate(cohort, options)
    assert computed(again) == 0
    xr.testing.assert_equal(again, first_run[1])
    assert rows_of(cohort.folder / "out/changes.csv") == []


@pytest.mark.parametrize("task", tasks())
def test_a_stage_whose_output_changes_has_a_new_version(task, client, tmp_path):
    recorded, found = json.loads(golden.FILE.read_text())[task], golden.measure(task, tmp_path, client=client)
    assert golden.versions(found) == golden.versions(recorded), "run: python -m tests.golden"
    assert golden.unversioned_changes(recorded, found) == []


def test_new_images_cost_only_themselves(cohort, options):
    old, new = cohort.rows, Cohort.write(cohort.task, cohort.folder, name="new", patients=2, seed=2).rows
    cases = annotate(cohort, options, write_manifest(cohort.manifest, new + old)).attrs["summary"]["cases"]
    assert cases == {"total": len(old + new), "computed": len(new), "reused": len(old), "failed": 0}
    assert [row["image"] for row in rows_of(cohort.folder / "out/cases.csv")] == [
        row["image"] for row in new + old
    ]


def test_two_workers_and_another_row_order_give_the_same_model_and_answers(first_run, cohort, tmp_path):
    backwards = write_manifest(tmp_path / "backwards.csv", cohort.rows[::-1])
    with Cluster(RunOptions(workers=2)) as cluster:
        options = {"client": cluster.staffed_for(2), "store": tmp_path / "empty", "settle": 0}
        cohort.jobs.train(backwards, model=tmp_path / "two", **cohort.training, **options)
        assert Model(tmp_path / "two").digest == Model(tmp_path / "model").digest
        xr.testing.assert_equal(annotate(cohort, options), first_run[1])


def test_truncated_empty_and_missing_images_are_listed_and_the_rest_finish(cohort, options):
    truncated, empty, missing = (cohort.folder / row["image"] for row in cohort.rows[:3])
    truncated.write_bytes(truncated.read_bytes()[: truncated.stat().st_size // 2])
    empty.write_bytes(b"")
    missing.unlink()
    assert annotate(cohort, options).attrs["summary"]["exit_status"] == 3
    cases = rows_of(cohort.folder / "out/cases.csv")
    assert [case["status"] == "failed" for case in cases] == [True] * 3 + [False] * (len(cases) - 3)
    assert [
        "unreadable" in cases[0]["reason"],
        "empty" in cases[1]["reason"],
        "missing" in cases[2]["reason"],
    ] == [True] * 3
    assert {case["image"] for case in cases[:3]}.isdisjoint(
        row["image"] for row in rows_of(cohort.folder / "out/results.csv")
    )
    assert annotate(cohort, options).attrs["summary"]["exit_status"] == 0


def test_a_flipped_bit_in_every_shard_changes_nothing(first_run, cohort, options):
    for shard in options["store"].glob("*/*/*.zip"):
        flip_bit(shard, 0.4)
    cohort.jobs.train(cohort.manifest, model=cohort.folder / "again", **cohort.training, **options)
    assert Model(cohort.folder / "again").digest == Model(cohort.folder / "model").digest
    xr.testing.assert_equal(annotate(cohort, options), first_run[1])


def test_a_forgotten_patient_leaves_no_trace(first_run, cohort, options):
    out, patient = cohort.folder / "out", cohort.rows[0]["patient"]
    theirs = [row["image"] for row in cohort.rows if row["patient"] == patient]
    others = [row for row in rows_of(out / "results.csv") if row["patient"] != patient]

    erased = forget(
        cohort.manifest, patient, store=options["store"], out=[out], model=[cohort.folder / "model"]
    )

    assert erased["retrain"] == [str(cohort.folder / "model")]
    assert rows_of(out / "results.csv") == others
    # What is left must be made from the other patients' own files alone, and from nothing unaccounted for.
    rest = [
        row[column]
        for row in cohort.rows
        if row["patient"] != patient
        for column in ("image", "mask")
        if row.get(column)
    ]
    files = {digest_of((cohort.folder / name).read_bytes()) for name in rest}
    # A report is erased with its patient's id and its images' paths.
    files |= {patient_digest(row["patient"]) for row in cohort.rows if row["patient"] != patient}
    files |= {NO_CONTENT, *(PathDigests().of_path(str(first_run[0].folder / name)) for name in rest)}
    entries = {
        entry.item: entry for shard in Store.open(options["store"]).contents().values() for entry in shard
    }

    assert entries and all(entry.inputs or entry.parents for entry in entries.values())
    assert all(
        files >= set(entry.inputs) and entries.keys() >= set(entry.parents) for entry in entries.values()
    )

    assert annotate(cohort, options).attrs["summary"]["forgotten"] == len(theirs)
    words = [patient, *theirs]
    for file in (file for file in out.rglob("*") if file.is_file()):
        assert not any(word in file.name or word.encode() in file.read_bytes() for word in words), file
    for group in out.glob("history/*/results.zarr"):
        assert patient not in str(xr.open_zarr(group).to_dict())

import json
import os
import shutil
import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr

from pathdist.errors import RefusedError, RunFailedError
from tests.jobs.scripted import annotate, calls, write_notes
from tests.support import flip_bit, rows_of, wait_until


def counts(dataset, stage=None):
    summary = dataset.attrs["summary"]
    return tuple((summary["stages"][stage] if stage else summary["cases"]).values())


@pytest.fixture
def manifest(tmp_path):
    return write_notes(tmp_path, a1="one", a2="three", b1="eleven")


def test_second_run_computes_nothing_and_needs_no_cluster(manifest, options, tmp_path):
    first = annotate(manifest, **options)
    assert first["size"].values.tolist() == [3, 5, 6]
    assert (counts(first), calls(tmp_path)) == ((3, 3, 0, 0), ["eleven", "one", "three"])
    second = annotate(manifest, store=options["store"], settle=0, client=object())
    assert (counts(second), calls(tmp_path)) == ((3, 0, 3, 0), [])
    xr.testing.assert_equal(first, second)


def test_only_new_and_changed_files_are_computed_not_moved_or_copied_ones(manifest, options, tmp_path):
    annotate(manifest, **options)
    calls(tmp_path)
    (tmp_path / "archive/b1.note").rename(tmp_path / "archive/b2.note")
    result = annotate(write_notes(tmp_path, a1="four", c1="new", c2="three"), **options)
    assert calls(tmp_path) == ["four", "new"]
    assert result["size"].values.tolist() == [4, 5, 6, 3, 5]


def test_a_file_changed_behind_its_old_size_and_date_is_noticed(manifest, options, tmp_path):
    annotate(manifest, **options | {"settle": 2.1})
    assert list(options["store"].glob("_digests/*"))
    note = tmp_path / "archive/a1.note"
    before = note.stat()
    note.write_text("two")
    os.utime(note, ns=(before.st_atime_ns, before.st_mtime_ns))
    calls(tmp_path)
    annotate(manifest, **options)
    assert calls(tmp_path) == ["two"]


def test_a_new_model_reuses_the_earlier_stage(manifest, options, tmp_path):
    annotate(manifest, **options)
    result = annotate(manifest, factor=2.0, **options)
    assert (counts(result, "measure"), counts(result, "scale")) == ((3, 0, 3, 0), (3, 3, 0, 0))
    assert result["size"].values.tolist() == [6, 10, 12]


def test_failures_are_listed_and_only_passing_ones_are_tried_again(options, tmp_path):
    manifest = write_notes(tmp_path, a="fine", b="corrupt", c="glass", d="flaky", e="gone")
    (tmp_path / "archive/e.note").unlink()
    out = tmp_path / "out"
    assert annotate(manifest, out, **options).attrs["summary"]["exit_status"] == 3
    assert [(row["status"], row["reason"]) for row in rows_of(out / "cases.csv")] == [
        ("ok", ""),
        ("failed", "unreadable: it is corrupt"),
        ("skipped", "no tissue"),
        ("failed", "unexpected RuntimeError: a passing fault"),
        ("failed", "the file is missing"),
    ]
    again = annotate(manifest, out, **options)
    assert again["status"].values.tolist() == ["ok", "failed", "skipped", "ok", "failed"]
    assert again.attrs["summary"]["exit_status"] == 0
    assert calls(tmp_path) == ["corrupt", "fine", "flaky", "flaky", "glass"]
    annotate(manifest, out, retry_failed=True, **options)
    assert calls(tmp_path) == ["corrupt"]


@pytest.mark.parametrize("share", [0.02, 0.3, 0.6, 0.9, 0.99])
def test_a_flipped_bit_in_any_file_of_the_store_changes_no_result(manifest, options, share):
    clean = annotate(manifest, **options)
    for file in options["store"].rglob("*.*"):
        flip_bit(file, share)
    xr.testing.assert_equal(annotate(manifest, factor=3.0, **options)["size"], clean["size"] * 3)
    xr.testing.assert_equal(annotate(manifest, **options), clean)


def test_a_deleted_shard_alone_is_computed_again(manifest, options, tmp_path):
    clean = annotate(manifest, **options)
    calls(tmp_path)
    min(options["store"].glob("measure/*/*.zip"), key=os.path.getsize).unlink()
    xr.testing.assert_equal(annotate(manifest, **options), clean)
    assert len(calls(tmp_path)) == 1


def test_changes_say_whose_answer_changed_and_why(manifest, options, tmp_path):
    out, archive = tmp_path / "out", tmp_path / "archive"
    write_notes(tmp_path, c1="twenty letters long.", d1="to be removed")

    def changes(**keywords):
        annotate(archive, out, **options, **keywords)
        return [
            (r["image"], r["finding"], r["before"], r["after"], r["cause"])
            for r in rows_of(out / "changes.csv")
        ]

    annotate(archive, out, **options)
    assert not os.path.lexists(out / "changes.csv")
    assert changes() == []
    write_notes(tmp_path, a1="a much longer one", b1="corrupt", c1="twenty-one letters...", e1="new")
    (archive / "d1.note").unlink()
    assert changes() == [
        ("a1.note", "size", "3.0", "17.0", "image changed"),
        ("b1.note", "status", "ok", "failed", "image changed"),
        ("d1.note", "status", "ok", "", "no longer in the input"),
    ]
    assert {row[-1] for row in changes(factor=2.0)} == {"model changed"}


def test_history_keeps_every_run_and_links_unchanged_files(manifest, options, tmp_path):
    out = tmp_path / "out"
    for factor in (1.0, 1.0, 2.0):
        result = annotate(manifest, out, factor=factor, **options)
    first, second, third = sorted((out / "history").iterdir())
    assert (first / "results.csv").samefile(second / "results.csv")
    assert [row["size"] for row in rows_of(first / "results.csv")] == ["3.0", "5.0", "6.0"]
    assert (out / "results.csv").read_bytes() == (third / "results.csv").read_bytes()
    assert json.loads((out / "run.json").read_text()) == result.attrs["summary"]
    np.testing.assert_array_equal(xr.open_zarr(out / "results.zarr")["size"], [6, 10, 12])


def test_a_file_of_the_users_in_the_way_is_refused_before_any_work(manifest, options, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/results.csv").write_text("mine")
    with pytest.raises(RefusedError, match=r"results\.csv was not written by pathdist"):
        annotate(manifest, tmp_path / "out", **options)
    assert ((tmp_path / "out/results.csv").read_text(), calls(tmp_path)) == ("mine", [])


def test_other_columns_are_carried_into_the_results(manifest, options, tmp_path):
    manifest.write_text("image,patient,ward,status\narchive/a1.note,007,=east,urgent\n")
    result = annotate(manifest, tmp_path / "out", **options)
    assert result["manifest"].sel(column="ward").item() == "=east"
    (row,) = rows_of(tmp_path / "out/cases.csv")
    assert (row["patient"], row["status"], row["status (manifest)"], row["ward"]) == (
        "007",
        "ok",
        "urgent",
        "'=east",
    )


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize("kept", [0, 1])
def test_a_vanished_archive_does_not_replace_good_results(manifest, options, tmp_path, listed, kept):
    out, input = tmp_path / "out", manifest if listed else tmp_path / "archive"
    annotate(input, out, **options)
    for note in sorted(tmp_path.glob("archive/*"))[kept:]:
        note.unlink()
    with pytest.raises(RunFailedError, match=f"{3 - kept} of the 3 images .* unmounted"):
        annotate(input, out, **options)
    assert len(rows_of(out / "results.csv")) == 3
    if kept:
        annotate(input, out, accept_missing=True, **options)
        assert len(rows_of(out / "results.csv")) == 1


def test_a_run_that_answers_nothing_fails_and_says_why(options, tmp_path):
    with pytest.raises(RunFailedError, match=r"no case was answered.\n  archive/a.note: unreadable"):
        annotate(write_notes(tmp_path, a="corrupt"), tmp_path / "out", **options)
    assert rows_of(tmp_path / "out/cases.csv")[0]["status"] == "failed"


def test_a_file_still_being_copied_is_not_a_good_case(manifest, options, tmp_path):
    copied = threading.Event()

    def copy():
        while not copied.wait(0.01):
            with (tmp_path / "archive/b1.note").open("a") as file:
                file.write(" more")

    with ThreadPoolExecutor() as pool:
        pool.submit(copy)
        try:
            result = annotate(manifest, **options | {"settle": 1})
        finally:
            copied.set()
    assert result["status"].values.tolist() == ["ok", "ok", "failed"]
    assert "still being written" in result["reason"].values[2]
    assert annotate(manifest, **options)["size"].values[2] == (tmp_path / "archive/b1.note").stat().st_size


def test_a_slow_run_does_not_replace_the_results_of_a_later_one(manifest, options, tmp_path):
    out = tmp_path / "out"
    annotate(manifest, **options)
    later = shutil.copy(manifest, tmp_path / "later.csv")
    calls(tmp_path)
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(annotate, write_notes(tmp_path, c1="wait"), out, **options)
        try:
            wait_until((tmp_path / "calls").exists)
            annotate(later, out, store=options["store"], settle=0)
        finally:
            (tmp_path / "go").touch()
        slow.result()
    assert len(rows_of(out / "results.csv")) == 3
    assert [len(rows_of(run / "results.csv")) for run in sorted((out / "history").iterdir())] == [4, 3]


def test_nothing_written_is_readable_by_others(manifest, options, tmp_path):
    annotate(manifest, tmp_path / "out", model=tmp_path / "model", **options)
    written = [
        path
        for name in ("store", "out", "model")
        for path in (tmp_path / name, *(tmp_path / name).rglob("*"))
    ]
    assert len(written) > 30
    assert [path for path in written if path.stat().st_mode & stat.S_IRWXO] == []


def test_a_fit_that_does_not_converge_is_noted_and_no_other_warning_is(options, tmp_path):
    for _ in ("computed", "reused"):
        result = annotate(write_notes(tmp_path, a="slow", b="slow too"), **options)
        assert result.attrs["summary"]["notes"] == ["it did not converge"]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"workers": 0}, "workers must be a whole number of at least 1, got 0"),
        ({"workers": 1.5}, "workers must be a whole number of at least 1, got 1.5"),
        ({"settle": "soon"}, "settle must be a number of at least 0, got 'soon'"),
        ({"time_limit": float("nan")}, "time_limit must be a number of at least 0.001, got nan"),
    ],
)
def test_a_wrong_option_is_refused_with_its_rule_and_value(manifest, tmp_path, wrong, message):
    with pytest.raises(RefusedError, match=message):
        annotate(manifest, store=tmp_path / "store", **wrong)
    assert not (tmp_path / "store").exists()

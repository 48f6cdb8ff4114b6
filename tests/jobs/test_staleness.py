"""No answer is stale, none is lost without a word, and what changed is listed."""

import os

import pytest

from pathdist.errors import RunFailedError
from pathdist_jobs import mammo, organs
from pathdist_jobs.workflow import changes
from pathdist_jobs.workflow.changes import Decided, Decisions
from pathdist_storage.encoding.digests import fingerprint
from pathdist_storage.sources import locations
from pathdist_storage.sources.source import hash_files
from pathdist_storage.store import identity
from pathdist_storage.store.store import Store
from tests.jobs.scripted import annotate, calls, check, write_notes
from tests.support import rows_of

TWELVE = {f"{letter}1": f"note {letter}" for letter in "abcdefghijkl"}


def swap(one, other):
    one.rename(one.with_name("aside"))
    other.rename(one)
    one.with_name("aside").rename(other)


def test_folders_of_files_with_equal_sizes_and_times_are_told_apart_after_a_swap(tmp_path, monkeypatch):
    stat = locations.Path.stat

    def stat_in_one_tick(path, **options):
        return os.stat_result(stat(path, **options), {"st_mtime_ns": 0, "st_ctime_ns": 0, "st_ctime": 0.0})

    monkeypatch.setattr(locations.Path, "stat", stat_in_one_tick)
    store, files = Store.open(tmp_path / "store"), [tmp_path / name / "1.tif" for name in "AB"]
    for file in files:
        file.parent.mkdir()
        file.write_text(file.parent.name)

    def digests():
        groups = [(str(file),) for file in files]
        return [
            s.digest for s in identity.identify(groups, store, settle_s=0, listed_at=0, hash_all=hash_files)
        ]

    before = digests()
    assert store.sizes("_digests")
    swap(tmp_path / "A", tmp_path / "B")
    assert digests() == before[::-1]


def test_a_slide_whose_side_files_swap_is_another_input_but_one_that_moves_is_not(tmp_path):
    def key(folder):
        files = tuple(str(folder / name) for name in ("a.vms", "a_0.jpg", "a_1.jpg"))
        options = {"settle_s": 0, "listed_at": float("inf"), "names_matter": True, "hash_all": hash_files}
        return fingerprint(identity.identify([files], Store.open(tmp_path / "store"), **options))

    (tmp_path / "here").mkdir()
    for name in ("a.vms", "a_0.jpg", "a_1.jpg"):
        (tmp_path / "here" / name).write_text(name)
    first = key(tmp_path / "here")
    assert key((tmp_path / "here").rename(tmp_path / "there")) == first
    swap(tmp_path / "there/a_0.jpg", tmp_path / "there/a_1.jpg")
    assert key(tmp_path / "there") != first


@pytest.mark.parametrize("loss", ["corrupt", "glass", "vanished", "taken out of the manifest"])
def test_a_run_that_would_lose_most_answers_keeps_them_night_after_night(options, tmp_path, loss):
    out, monday = tmp_path / "out", write_notes(tmp_path, **TWELVE)
    annotate(monday, out, **options)
    lines = monday.read_text().splitlines(keepends=True)
    for note in sorted(tmp_path.glob("archive/*"))[1:]:
        note.write_text(loss) if loss in ("corrupt", "glass") else note.unlink()
    for night in ("tuesday", "wednesday"):
        (tmp_path / f"{night}.csv").write_text("".join(lines[:2] if "manifest" in loss else lines))
        with pytest.raises(RunFailedError, match=r"11 of the 12 images .* --accept-missing"):
            annotate(tmp_path / f"{night}.csv", out, **options)
        assert len(rows_of(out / "results.csv")) == 12
    annotate(tmp_path / "wednesday.csv", out, accept_missing=True, **options)
    assert len(rows_of(out / "results.csv")) == 1


def test_an_archive_that_is_renamed_or_exported_again_loses_nothing(options, tmp_path):
    out = tmp_path / "out"
    annotate(write_notes(tmp_path, **TWELVE), out, **options)
    annotate(write_notes(tmp_path, **{name: text.upper() for name, text in TWELVE.items()}), out, **options)
    moved = annotate((tmp_path / "archive").rename(tmp_path / "moved"), out, **options)
    assert moved.sizes["image"] == 12 and rows_of(out / "changes.csv") == []


def test_a_case_that_leaves_is_listed_under_a_manifest_of_another_name(options, tmp_path):
    out, monday = tmp_path / "out", write_notes(tmp_path, **TWELVE)
    annotate(monday, out, **options)
    (tmp_path / "tuesday.csv").write_text("".join(monday.read_text().splitlines(keepends=True)[:-1]))
    annotate(tmp_path / "tuesday.csv", out, **options)
    assert [(row["image"], row["cause"]) for row in rows_of(out / "changes.csv")] == [
        ("archive/l1.note", "no longer in the input")
    ]


def listed(then, now, models="mm"):
    runs = (
        Decisions("t annotate", "in", model, {"a": Decided("a", "p", str(at), "", "ok", "", **case)})
        for at, (model, case) in enumerate(zip(models, (then, now), strict=True))
    )
    return [change[2:5] + change[7:] for _, change in changes.changes_between(*runs, margin=0)]


def test_a_cluster_replaced_by_another_elsewhere_is_a_change_and_one_that_shifts_is_not():
    def one_at(x):
        return {"decisions": {"clusters": 1}, "places": [[x, 100, 20]]}

    assert listed(one_at(100), one_at(900)) == [("place", "(100, 100)", "(900, 100)", None, None)]
    assert listed(one_at(100), one_at(115)) == []


def test_a_term_that_a_new_model_lacks_is_no_change_and_a_real_one_has_both_probabilities():
    then = {"decisions": {"cyst": 0, "plug": 1, "crust": 1}, "probabilities": [0.25, 0.9, 0.8]}
    now = {"decisions": {"crust": 1, "cyst": 1}, "probabilities": [0.7, 0.75]}
    assert listed(then, now, models="mn") == [("cyst", 0, 1, 0.25, 0.75)]


def test_only_the_series_that_changed_is_shown_as_changed(options, tmp_path):
    manifest, out = write_notes(tmp_path, both="two series"), tmp_path / "out"
    header, rows = "image,patient,series\n", [f"archive/both.note,p,{series}\n" for series in "123"]
    manifest.write_text(header + "".join(rows))
    annotate(manifest, out, **options)
    manifest.write_text(header + "".join(rows[:2]))
    assert annotate(manifest, out, **options).attrs["summary"]["changed_cases"] == 1
    assert [row["series"] for row in rows_of(out / "changes.csv")] == ["3"]
    assert b"no longer in the input" not in (out / "report.html").read_bytes().partition(b'"cases":')[2]


def test_a_closed_folder_a_pipe_and_an_unknown_format_are_listed_and_the_rest_go_on(
    options, tmp_path, monkeypatch
):
    write_notes(tmp_path, a1="one")
    archive, scandir = tmp_path / "archive", os.scandir
    (archive / "lost+found").mkdir()
    os.mkfifo(archive / "pipe")
    for name in ("scan.MHA", "slide.isyntax", "readme.md"):
        (archive / name).write_text("not read")

    def refusing(path):  # root may read any folder
        if str(path).endswith("lost+found"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    expected = {
        "lost+found": "the file cannot be read: Permission denied",
        "pipe": "the file cannot be read: it is not a regular file",
        "scan.MHA": "unsupported: this task does not read .mha files; convert it",
        "slide.isyntax": "unsupported: this task does not read .isyntax files; convert it",
    }
    for found in (annotate(archive, **options), check(archive, store=options["store"])):
        assert found["reason"].to_pandas().to_dict() == {"a1.note": "", **expected}
    assert calls(tmp_path) == ["one"]
    for task in (mammo, organs):
        with pytest.raises(RunFailedError) as error:
            task.check(archive, store=options["store"])
        assert error.value.dataset["reason"].to_pandas().to_dict() == expected


def test_the_status_travels_with_each_answer(options, tmp_path):
    manifest = write_notes(tmp_path, a1="odd one", a2="fine", b1="sound", c1="good", c2="corrupt")
    annotate(manifest, tmp_path / "out", **options)
    assert [row["status"] for row in rows_of(tmp_path / "out/results.csv")] == ["flagged", "ok", "ok", "ok"]
    assert [row["status"] for row in rows_of(tmp_path / "out/patients.csv")] == ["flagged", "ok", "flagged"]

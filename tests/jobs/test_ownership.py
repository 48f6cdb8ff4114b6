"""pathdist removes or replaces only what it can prove that it wrote."""

import os
import shutil

import pytest

from pathdist.errors import RefusedError, RunFailedError
from pathdist_jobs import mammo, organs
from pathdist_jobs.workflow.forgetting import forget
from pathdist_storage.models.model import Model
from pathdist_storage.store import maintenance
from pathdist_storage.store.store import Store
from tests.jobs.scripted import annotate, calls, check, write_notes
from tests.jobs.test_upkeep import age
from tests.release import fixture
from tests.support import rows_of

IN_A_STORE = [
    *(
        "notes.txt",
        "slides/block #2.jpg",
        "backup.zarr.zip",
        "draft#1",
        "measure/notes.txt",
        "model/list.csv",
    ),
    *(
        "_used/notes.txt",
        "_digests/readme.txt",
        "_forgotten/why.txt",
        "_headers/a.txt",
        "measure/a/b.zarr.zip",
    ),
    os.fsdecode(b"caf\xe9/\xff.txt"),
]


def plant(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("image,patient\narchive/z1.note,id-z\n")
    return contents(folder / name for name in names)


def contents(files):
    return {file: file.read_bytes() for file in files if file.is_file()}


@pytest.fixture
def manifest(tmp_path):
    return write_notes(tmp_path, a1="one", b1="three", z1="eleven")


def test_no_store_command_touches_a_file_of_the_users(manifest, options, shell):
    annotate(manifest, **options)
    planted = plant(options["store"], IN_A_STORE)
    age(options["store"], 400)
    assert shell("store", "verify", "--repair", "--store", "store", "--json").summary["damaged"] == []
    shell("store", "prune", "--yes", "--keep-days", 0, "--store", "store")
    forget(manifest, "id-z", store=options["store"])
    assert annotate(manifest, **options)["size"].values.tolist() == [3, 5]
    assert contents(planted) == planted


def test_a_dry_run_lists_every_file_that_prune_removes(manifest, options, tmp_path):
    annotate(manifest, factor=2.0, **options)
    shard = next(options["store"].glob("measure/*/*.zip"))
    shard.with_name(f"{shard.name}#17").write_text("left by a killed worker")
    age(options["store"], 40)
    annotate(write_notes(tmp_path, c1="new"), **options)
    store, before = Store.open(options["store"]), contents(options["store"].rglob("*"))

    shown = maintenance.prune(store, keep_days=30, apply=False)
    assert contents(options["store"].rglob("*")) == before
    maintenance.prune(store, keep_days=30, apply=True)

    removed = {str(file.relative_to(options["store"])) for file in before if not file.exists()}
    assert removed == {key for stage in shown.values() for key in stage.files}
    assert {"_used", "_paths", "measure", "scale"} <= {key.partition("/")[0] for key in removed}


def test_a_model_inside_the_store_outlives_an_erasure(manifest, options):
    annotate(manifest, model=options["store"] / "model", **options)
    forget(manifest, "id-z", store=options["store"])
    assert Model(options["store"] / "model").fitted["sizes"].tolist() == [3, 5, 6]


@pytest.mark.parametrize("name", [".git/HEAD", "0/notes.txt", "7/zarr.json", ".hidden"])
def test_a_model_beside_a_file_of_the_users_is_not_overwritten(manifest, options, tmp_path, name):
    annotate(manifest, model=tmp_path / "model", **options)
    planted = plant(tmp_path / "model", [name])
    with pytest.raises(RefusedError, match=r"not overwritten: .* is no part of a pathdist model"):
        annotate(manifest, model=tmp_path / "model", overwrite=True, **options)
    assert contents(planted) == planted


def test_one_image_does_not_replace_an_archives_results(manifest, options, tmp_path):
    annotate(tmp_path / "archive", tmp_path / "out", **options)
    with pytest.raises(RunFailedError, match=r"2 of the 3 images .* needs its own --out"):
        annotate(tmp_path / "archive/a1.note", tmp_path / "out", **options)
    assert len(rows_of(tmp_path / "out/results.csv")) == 3


def test_another_command_does_not_take_over_a_folder_of_answers(manifest, options, tmp_path):
    check(manifest, tmp_path / "out", store=options["store"])
    annotate(manifest, tmp_path / "out", **options)
    with pytest.raises(RefusedError, match="holds the results of 'jobs annotate'"):
        check(manifest, tmp_path / "out", store=options["store"])
    assert len(rows_of(tmp_path / "out/results.csv")) == 3


def test_a_name_that_only_one_command_writes_is_refused_before_any_work(tmp_path):
    planted = plant(tmp_path / "out", ["marks.csv"])
    with pytest.raises(RefusedError, match=r"marks\.csv was not written by pathdist"):
        mammo.annotate("no archive", "no model", tmp_path / "out", store=tmp_path / "store")
    assert list(tmp_path.rglob("*")) == [tmp_path / "out", *planted]


def test_the_users_files_and_links_in_a_results_folder_stay(manifest, options, tmp_path):
    out = tmp_path / "out"
    annotate(manifest, out, **options)
    planted = plant(
        out, ["mine.csv", "history/notes.csv", "latest/mine.csv", "masks/notes.txt", "results.zarr/z.txt"]
    )
    planted = {file.resolve(): data for file, data in planted.items()}
    (out / "wanted.csv").symlink_to("latest/wanted.csv")
    annotate(manifest, out, **options)
    forget(manifest, "id-z", store=options["store"], out=[out])
    assert contents(planted) == planted and (out / "wanted.csv").is_symlink()


def test_saving_a_table_in_place_changes_no_history_and_is_not_lost(manifest, options, tmp_path):
    out = tmp_path / "out"
    for _ in range(2):
        annotate(manifest, out, **options)
    history = contents(out.glob("history/*/[!.]*"))
    with (out / "results.csv").open("a") as file:
        file.write("archive/z1.note,id-z,my own remark\n")
    saved = contents([(out / "results.csv").resolve()])

    annotate(manifest, out, **options)

    assert contents(history) == history and contents(saved) == saved
    assert not any(file.stat().st_mode & 0o222 for file in history)
    assert len(rows_of(out / "results.csv")) == 3
    with pytest.raises(RunFailedError, match=r"yours and may hold them: .*results\.csv"):
        forget(manifest, "id-z", store=options["store"], out=[out])
    assert contents(saved) == saved and len(rows_of(out / "results.csv")) == 2


def test_results_stores_and_models_in_the_input_are_passed_over(options, tmp_path):
    folder = fixture.unpack(tmp_path / "released") / "organs"
    archive, model = folder / "archive", folder / "models/naf"
    shutil.copytree(folder / "results", archive / "linked", symlinks=True)
    shutil.copytree(folder / "results", archive / "copied")
    shutil.copytree(folder / "store", archive / "store")
    shutil.copytree(model, archive / "model")
    for _ in range(3):
        found = organs.annotate(archive, model, archive, **options)
        assert found["image"].values.tolist() == [f"archive-00{number}.nii.gz" for number in range(3)]


def test_a_users_own_run_json_hides_nothing(options, tmp_path):
    write_notes(tmp_path, a1="one")
    (tmp_path / "archive/run.json").write_text('{"format": "mine"}')
    (tmp_path / "archive/masks").mkdir()
    (tmp_path / "archive/masks/b.note").write_text("two")
    annotate(tmp_path / "archive", **options)
    assert calls(tmp_path) == ["one", "two"]

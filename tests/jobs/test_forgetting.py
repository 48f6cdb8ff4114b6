import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr

from pathdist.errors import RefusedError, RunFailedError
from pathdist.simulate import simulate_biopsy
from pathdist_jobs import biopsy, organs
from pathdist_jobs.workflow.forgetting import forget, restore
from pathdist_storage.readers.pictures import encode_png
from pathdist_storage.store.shards import Shard
from pathdist_storage.store.store import Store
from pathdist_storage.store.tombstones import Tombstones, patient_digest
from tests.jobs.scripted import annotate, calls, check, write_notes
from tests.release import fixture
from tests.release.write_fixture import MODELS
from tests.support import rows_of, wait_until
from tests.volumes import dicom_series, saved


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
    assert annotate(manifest, out, **options)["status"].values.tolist() == ["ok"]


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


@pytest.mark.parametrize("shown", [True, False])
@pytest.mark.parametrize("row", ["archive/z/1.note", "archive/z", "./archive/../archive/z/"])
def test_forget_follows_the_record_when_every_version_of_the_files_has_gone(options, tmp_path, row, shown):
    out, theirs = tmp_path / "out", tmp_path / "archive/z/1.note"
    write_notes(tmp_path, a1="kept", b1="kept too")
    theirs.parent.mkdir()
    for text in ("secret", "secret, replaced"):
        theirs.write_text(text)
        annotate(tmp_path / "archive", out, **options)
    shutil.rmtree(theirs.parent)
    annotate(tmp_path / "archive", out, **options)
    (tmp_path / "withdrawn.csv").write_text(f"image,patient\n{row},id-z\n")

    assert (
        forget(tmp_path / "withdrawn.csv", "id-z", store=options["store"], out=[out] * shown)["images"] == 2
    )

    assert stored_texts(options["store"]) == ["kept", "kept too"]
    if not shown:
        annotate(tmp_path / "archive", out, **options)
    assert mentions(out, "z/1") == []


def test_a_slide_with_side_files_is_forgotten_and_stays_out(options, tmp_path):
    manifest, out = write_notes(tmp_path, a1="kept"), tmp_path / "out"
    (tmp_path / "archive/z.vms").write_text("[Virtual Microscope Specimen]\nImageFile=z_0.jpg\n")
    (tmp_path / "archive/z_0.jpg").write_text("its pixels")
    (tmp_path / "archive/a.png").write_bytes(
        encode_png(simulate_biopsy([], shape=(96, 128), rng=np.random.default_rng(0)).rgb)
    )
    manifest.write_text("image,patient\narchive/z.vms,id-z\n")
    model = fixture.unpack(tmp_path / "released") / "biopsy/models/paper"
    biopsy.annotate(tmp_path / "archive", model, out, **options)
    assert mentions(out, "z.vms")
    forget(manifest, "id-z", store=options["store"], out=[out])
    assert biopsy.annotate(tmp_path / "archive", model, out, **options)["image"].values.tolist() == ["a.png"]
    assert mentions(out, "z.vms", "z_0") == []


def refile(tmp_path, options, *patients):
    """List one image under each id in turn, a night each."""
    manifest = write_notes(tmp_path, a1="kept", b1="kept too", x1="the image")
    for patient in patients:
        manifest.write_text(
            f"image,patient\narchive/a1.note,a\narchive/b1.note,b\narchive/x1.note,{patient}\n"
        )
        annotate(manifest, tmp_path / "out", **options)
    return manifest


def test_an_image_is_erased_from_the_night_when_its_id_was_spelt_otherwise(options, tmp_path):
    manifest = refile(tmp_path, options, "id-421", "id-00421")
    forget(manifest, "id-00421", store=options["store"], out=[tmp_path / "out"])
    assert mentions(tmp_path / "out", "id-421", "id-00421", "x1.note", "x1-") == []


def test_an_image_that_was_misfiled_under_a_patient_who_withdraws_stays_with_its_own(options, tmp_path):
    manifest, out = refile(tmp_path, options, "id-wrong", "id-right"), tmp_path / "out"
    assert forget(manifest, "id-wrong", store=options["store"], out=[out])["refiled"] == 1
    assert mentions(out, "id-wrong") == []
    assert annotate(manifest, out, **options)["size"].values.tolist() == [4, 8, 9]


def test_an_image_refiled_too_late_can_be_let_back_in_and_forgotten_again(options, tmp_path, shell):
    manifest, out = refile(tmp_path, options, "id-wrong"), tmp_path / "out"
    forget(manifest, "id-wrong", store=options["store"], out=[out])
    refile(tmp_path, options, "id-right")
    (note,) = json.loads((out / "run.json").read_text())["notes"]
    assert "rows 4" in note and "pathdist store restore" in note
    assert mentions(out, "id-right", "x1.note") == []
    shell("store", "restore", manifest, "--patient", "id-right", "--store", "store")
    assert annotate(manifest, out, **options)["size"].values.tolist() == [4, 8, 9]
    assert annotate(tmp_path / "archive", out, **options | {"store": tmp_path / "new"}).sizes["image"] == 3
    forget(manifest, "id-right", store=options["store"], out=[out])
    assert annotate(tmp_path / "archive", out, **options | {"store": tmp_path / "new"}).sizes["image"] == 2
    assert stored_texts(tmp_path / "new") == ["kept", "kept too"]


def test_a_results_folder_keeps_a_patient_out_whichever_store_is_used(options, tmp_path):
    manifest, out = write_notes(tmp_path, a1="kept", z1="secret"), tmp_path / "out"
    annotate(manifest, out, **options)
    forget(manifest, "id-z", store=options["store"], out=[out])
    for number, input in enumerate((manifest, tmp_path / "archive")):
        assert annotate(input, out, **options | {"store": tmp_path / f"new-{number}"}).sizes["image"] == 1
    assert mentions(out, "id-z", "z1") == []


def test_another_patients_file_at_a_path_that_is_used_again_is_not_theirs(options, tmp_path):
    manifest = write_notes(tmp_path, a1="kept", incoming="secret")
    for patient, text in (("id-z", "secret"), ("id-b", "kept too")):
        (tmp_path / "archive/incoming.note").write_text(text)
        manifest.write_text(f"image,patient\narchive/a1.note,id-a\narchive/incoming.note,{patient}\n")
        annotate(manifest, **options)
    forget(manifest, "id-z", store=options["store"])
    assert stored_texts(options["store"]) == ["kept", "kept too"]
    assert annotate(tmp_path / "archive", **options).sizes["image"] == 2


def test_a_series_is_erased_from_the_night_when_its_header_gave_another_id(options, tmp_path):
    manifest, out = write_notes(tmp_path, a1="kept", z1="secret"), tmp_path / "out"

    def night(row):
        manifest.write_text(f"image,patient,series\narchive/a1.note,id-a,\narchive/z1.note,{row}\n")
        return annotate(manifest, out, **options).sizes["image"]

    assert night("id-421,1.2.3") == night("id-00421,") == 2
    forget(manifest, "id-00421", store=options["store"], out=[out])
    assert night("id-421,1.2.3") == 1
    assert mentions(out, "id-421", "z1") == []
    night("id-00421,")
    restore(manifest, "id-00421", store=options["store"])
    assert night("id-421,1.2.3") == 2


def test_a_night_when_the_file_was_missing_under_another_id_is_erased(options, tmp_path):
    manifest, out = write_notes(tmp_path, a1="kept"), tmp_path / "out"
    for patient in ("id-421", "id-00421"):
        manifest.write_text(f"image,patient\narchive/a1.note,id-a\narchive/late.note,{patient}\n")
        annotate(manifest, out, **options)
        (tmp_path / "archive/late.note").write_text("secret")
    forget(manifest, "id-00421", store=options["store"], out=[out])
    assert mentions(out, "id-421", "late.note") == []


@pytest.mark.parametrize("shown", [True, False])
def test_others_who_passed_through_the_same_inbox_stay(options, tmp_path, shown):
    manifest, out, archive = write_notes(tmp_path, a1="kept"), tmp_path / "out", tmp_path / "archive"
    for name, text in (("z", "secret"), ("b", "kept too")):
        (archive / "inbox.note").write_text(text)
        annotate(archive, out, **options)
        (archive / "inbox.note").rename(archive / f"{name}.note")
        annotate(archive, out, **options)
    manifest.write_text("image,patient\narchive/z.note,id-z\n")
    erased = forget(manifest, "id-z", store=options["store"], out=[out] * shown)
    assert (erased["images"], erased["spared"]) == (1, 1)
    assert stored_texts(options["store"]) == ["kept", "kept too"][: 1 + shown]
    assert annotate(archive, out, **options)["image"].values.tolist() == ["a1.note", "b.note"]


def test_forget_fails_each_time_that_it_finds_nothing_of_theirs(options, tmp_path):
    manifest = write_notes(tmp_path, a1="kept", z1="secret")
    annotate(tmp_path / "archive", **options)
    (tmp_path / "archive").rename(tmp_path / "moved")
    (tmp_path / "moved/z1.note").unlink()
    manifest.write_text("image,patient\nmoved/z1.note,id-z\n")
    for _ in range(2):
        with pytest.raises(RunFailedError, match="nothing was erased"):
            forget(manifest, "id-z", store=options["store"])
    manifest.write_text("image,patient\narchive/z1.note,id-z\n")
    for _ in range(2):
        forget(manifest, "id-z", store=options["store"])
    assert stored_texts(options["store"]) == ["kept"]


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("cases.csv", lambda data: data + b"seen\n"),
        ("latest/cases.csv", lambda data: data.replace(b",", b";")),
        ("latest/cases.csv", lambda data: data.replace(b"ok", b"\xe9")),
    ],
    ids=["a copy", "another delimiter", "another encoding"],
)
def test_forget_fails_until_a_table_that_the_user_saved_has_gone(options, tmp_path, name, edit):
    manifest, out = write_notes(tmp_path, a1="kept", z1="secret"), tmp_path / "out"
    annotate(tmp_path / "archive", out, **options)
    table = (out / name).resolve()
    table.chmod(0o600)
    table.write_bytes(saved := edit(table.read_bytes()))
    for _ in range(2):
        with pytest.raises(RunFailedError, match=r"are yours.*cases\.csv"):
            forget(manifest, "id-z", store=options["store"], out=[out])
    assert table.read_bytes() == saved
    for each in (table, out / "cases.csv"):
        each.unlink(missing_ok=True)
    (out / "latest/.copies/cases.csv").unlink(missing_ok=True)
    forget(manifest, "id-z", store=options["store"], out=[out])
    assert mentions(out, "z1") == []


def test_forget_names_a_users_own_files_among_the_cases_and_leaves_them(options, tmp_path):
    manifest, out = write_notes(tmp_path, a1="kept", z1="secret"), tmp_path / "out"
    annotate(manifest, out, **options)
    (replaced,) = (out / "latest").glob("*/z1-*")
    replaced.unlink()
    theirs = [replaced, replaced.with_name("z1-corrected.txt")]
    for file in theirs:
        file.write_text("a correction")
    with pytest.raises(RunFailedError) as failure:
        forget(manifest, "id-z", store=options["store"], out=[out])
    assert all(file.name in str(failure.value) and file.exists() for file in theirs)


def test_images_in_a_results_folder_within_the_input_are_cases(options, tmp_path):
    write_notes(tmp_path, a1="one")
    (out := tmp_path / "archive/2027").mkdir()
    (out / "b.note").write_text("two")
    for _ in range(2):
        assert annotate(tmp_path / "archive", out, **options).sizes["image"] == 2


def test_a_store_that_did_not_record_paths_gives_up_what_it_cannot_attribute(options, tmp_path):
    manifest = write_notes(tmp_path, a1="kept", z1="secret")
    annotate(tmp_path / "archive", **options)
    for table in ("_paths", "_folders"):
        shutil.rmtree(options["store"] / table)
    (tmp_path / "archive/z1.note").unlink()
    annotate(tmp_path / "archive", **options)
    forget(manifest, "id-z", store=options["store"])
    assert stored_texts(options["store"]) == ["kept"]


def write_files(folder, **texts):
    """Write ``a/b.note`` for ``a_b``."""
    for name, text in texts.items():
        (file := folder / f"{name.replace('_', '/')}.note").parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)


def listing(folder, *rows):
    (folder / "list.csv").write_text("\n".join(["image,patient,series", *rows]))
    return folder / "list.csv"


@pytest.mark.parametrize(
    ("rows", "answered"),
    [
        (["archive/z,Z9"], False),
        (["archive/z/1.note,z"], False),
        (["archive/z/1.note,Z9", "archive/a/1.note,A1", "archive/a/2.note,A1"], False),
        (["archive/z/1.note,Z9", "archive/a/1.note,A1", "archive/a/2.note,B2"], True),
        (["archive/z/1.note,Z9"], True),
    ],
    ids=["listed", "named by the id", "a folder each", "folders are shared", "no sign"],
)
def test_a_new_image_with_no_id_in_their_own_folder_is_left_out(options, tmp_path, rows, answered):
    archive, out, patient = tmp_path / "archive", tmp_path / "out", rows[0].partition(",")[2]
    write_files(archive, a_1="kept", a_2="kept too", z_1="secret")
    annotate(archive, out, **options)
    forget(listing(tmp_path, *rows), patient, store=options["store"], out=[out])
    write_files(archive, z_later_2="a new secret", z_1="scanned again", zebra_1="another's")
    for command, folder in ((annotate, out), (check, None)):
        results = command(archive, folder, **options)
        assert results["image"].values.tolist() == [
            "a/1.note",
            "a/2.note",
            *["z/later/2.note"] * answered,
            "zebra/1.note",
        ]
        assert f"Left out {2 - answered} new images" in results.attrs["summary"]["notes"][0]
    restore(listing(tmp_path, rows[0]), patient, store=options["store"])
    assert annotate(archive, out, **options).sizes["image"] == 5


def test_a_folder_that_bears_their_id_but_holds_others_is_not_theirs(options, tmp_path):
    write_files(tmp_path / "archive", **{"2027_a": "kept", "2027_z": "secret"})
    annotate(tmp_path / "archive", **options)
    forget(listing(tmp_path, "archive/2027/z.note,2027"), "2027", store=options["store"])
    assert annotate(tmp_path / "archive", **options)["image"].values.tolist() == ["2027/a.note"]


@pytest.mark.parametrize("rows", [["moved/z,id-z"], ["moved/z/1.note,id-z", "moved/z/2.note,id-z"]])
@pytest.mark.parametrize("deleted", ["1", "12"])
def test_files_that_were_deleted_after_the_archive_moved_are_found(options, tmp_path, rows, deleted):
    out, other = tmp_path / "out", tmp_path / "other-out"
    write_files(tmp_path / "archive", a_1="kept", z_1="secret", z_2="secret too")
    write_files(tmp_path / "other", a_1="one of another archive", z_1="under the same name")
    annotate(tmp_path / "archive", out, **options)
    annotate(tmp_path / "other", other, **options)
    (tmp_path / "archive").rename(tmp_path / "moved")
    for name in deleted:
        (tmp_path / f"moved/z/{name}.note").unlink()
    assert forget(listing(tmp_path, *rows), "id-z", store=options["store"], out=[out, other])["images"] == 2
    assert mentions(out, "z/1", "z/2") == []
    assert stored_texts(options["store"]) == ["kept", "one of another archive", "under the same name"]


def test_forget_fails_if_one_of_their_rows_cannot_be_traced(options, tmp_path):
    write_files(tmp_path / "archive", a="kept", z1="secret", z2="secret too")
    annotate(tmp_path / "archive", **options)
    (tmp_path / "archive").rename(tmp_path / "moved")
    (tmp_path / "moved/z1.note").unlink()
    for _ in range(2):
        with pytest.raises(RunFailedError, match=r"nothing was erased for moved/z1\.note, which"):
            forget(listing(tmp_path, "moved/z1.note,z", "moved/z2.note,z"), "z", store=options["store"])
    assert stored_texts(options["store"]) == ["kept", "secret"]


def test_an_old_version_seen_at_two_paths_goes_though_no_results_are_named(options, tmp_path):
    archive, out = tmp_path / "archive", tmp_path / "out"
    write_files(archive, a1="kept", a2="kept too", first="secret")
    annotate(archive, out, **options)
    (archive / "first.note").rename(archive / "second.note")
    annotate(archive, out, **options)
    write_files(archive, second="secret, again")
    annotate(archive, out, **options)
    (archive / "second.note").rename(archive / "third.note")
    annotate(archive, out, **options)
    forget(listing(tmp_path, "archive/third.note,id-z"), "id-z", store=options["store"])
    assert stored_texts(options["store"]) == ["kept", "kept too"]
    annotate(archive, out, **options)
    assert mentions(out, "first.note", "second.note", "third.note") == []


@pytest.mark.parametrize(("now", "listed"), [("secret", False), (None, False), ("another patient's", True)])
def test_check_leaves_out_their_image_under_another_id(options, tmp_path, now, listed):
    manifest = refile(tmp_path, options, "id-421")
    (image := tmp_path / "archive/x1.note").write_text("secret")
    forget(manifest, "id-421", store=options["store"])
    image.write_text(now) if now else image.unlink()
    manifest.write_text(manifest.read_text().replace("id-421", "id-00421"))
    check(manifest, tmp_path / "checked", **options)
    assert bool(mentions(tmp_path / "checked", "id-00421", "x1.note")) == listed


def test_one_who_was_forgotten_under_an_id_with_a_non_breaking_space_stays_out(options, tmp_path):
    write_files(tmp_path, a="kept", z="secret")
    Tombstones().barring([patient_digest("AB\xa012")]).write(Store.open(options["store"]))
    manifest = listing(tmp_path, "a.note,a", "z.note,AB\xa012")
    assert annotate(manifest, **options).sizes["image"] == 1
    restore(manifest, "AB\xa012", store=options["store"])
    assert annotate(manifest, **options).sizes["image"] == 2


def write_series(folder, number, patient):
    folder.mkdir(parents=True, exist_ok=True)
    values = np.random.default_rng(number).integers(-100, 100, (12, 12, 4))
    for index, one in enumerate(dicom_series(values, np.diag([4, 4, 4, 1]), number=number, patient=patient)):
        (folder / f"{number}-{index}").write_bytes(saved(one))


@pytest.fixture
def patients_answered(options, tmp_path):
    """Annotate a folder of three series, which their headers give to the patients 1, 2 and 3."""
    model = fixture.unpack(tmp_path / "released") / "organs/models" / next(iter(MODELS["organs"]))
    for number in (1, 2, 3):
        write_series(tmp_path / "archive/ct", number, patient=f"header-{number}")

    def answered():
        results = organs.annotate(tmp_path / "archive", model, tmp_path / "out", **options)
        return sorted(patient[-1] for patient in results["patient"].values)

    assert answered() == ["1", "2", "3"]
    return answered


def test_a_series_that_was_run_only_under_its_headers_id_is_erased(options, tmp_path, patients_answered):
    manifest = listing(tmp_path, "archive/ct,00421,2")
    forget(manifest, "00421", store=options["store"], out=[tmp_path / "out"])
    assert patients_answered() == ["1", "3"]
    assert mentions(tmp_path / "out", "header-2") == []
    restore(manifest, "00421", store=options["store"])
    assert patients_answered() == ["1", "2", "3"]


def test_a_patient_of_a_dicom_folder_is_restored_from_it(options, tmp_path, patients_answered):
    for patient in ("header-2", "header-3"):
        forget(tmp_path / "archive", patient, store=options["store"], out=[tmp_path / "out"])
    assert patients_answered() == ["1"]
    restore(tmp_path / "archive", "header-2", store=options["store"])
    assert patients_answered() == ["1", "2"]


def test_forget_fails_if_their_deleted_series_was_run_only_under_its_headers_id(
    options, tmp_path, patients_answered
):
    shutil.rmtree(tmp_path / "archive/ct")
    for _ in range(2):
        with pytest.raises(RunFailedError, match="forget that id"):
            forget(
                listing(tmp_path, "archive/ct,00421,2"),
                "00421",
                store=options["store"],
                out=[tmp_path / "out"],
            )


def test_a_deleted_series_is_found_by_the_others_after_the_archive_moved(options, tmp_path):
    model = fixture.unpack(tmp_path / "released") / "organs/models" / next(iter(MODELS["organs"]))
    for number in (1, 2):
        write_series(tmp_path / f"archive/{number}", number, patient="")
    organs.annotate(tmp_path / "archive", model, tmp_path / "out", **options)
    (tmp_path / "archive").rename(tmp_path / "moved")
    shutil.rmtree(tmp_path / "moved/2")
    forget(listing(tmp_path, "moved/2,id-z"), "id-z", store=options["store"], out=[tmp_path / "out"])
    assert [row["image"] for row in rows_of(tmp_path / "out/cases.csv")] == ["1"]

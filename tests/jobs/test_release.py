"""What the release wrote opens whole and gives the same answers, and its manual's names are there."""

import importlib
import inspect
import json
import shutil

import nibabel
import numpy as np
import pytest
import xarray as xr

from pathdist_jobs import mammo, tasks
from pathdist_storage.encoding.registry import stored_type
from pathdist_storage.models.model import Model
from pathdist_storage.store import maintenance
from pathdist_storage.store.shards import Shard
from pathdist_storage.store.store import Store
from tests.release import fixture
from tests.release.write_fixture import MODELS
from tests.support import rows_of

FORGOTTEN = "archive-000"
# Room for another processor's rounding. In a bag of features that can give a patch to another word.
TOLERANCE, WORD_TOLERANCE = 2e-3, 2e-2
# CHANGELOG.md gives the upgrade step for each.
SETTINGS_GONE = ("slides.bag_fields", "slides.top_share")
NAMES_IN_THE_MANUAL = {
    "pathdist.biopsy": "normalized_cut region_features describe in_bag",
    "pathdist.classifiers": "ARVM RVM IncrementalSVM",
    "pathdist.errors": "RefusedError RunFailedError NoAnswerError",
    "pathdist.miml": "SMIMLGP GPMIML CitationKNN MIMLSVM BagOfFeaturesSVM",
    "pathdist.organs": "Scan Truth train NeighbourhoodForest",
    "pathdist.simulate": "simulate_biopsy simulate_ct simulate_mammogram CT_ORGANS",
    "pathdist_jobs.biopsy": "train annotate evaluate check labels",
    "pathdist_jobs.mammo": "train update annotate evaluate check",
    "pathdist_jobs.organs": "train annotate evaluate check",
}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return fixture.unpack(tmp_path_factory.mktemp("released"))


@pytest.fixture
def folder(released, task, tmp_path):
    """A copy of one task's files, for a test to change."""
    return shutil.copytree(released / task, tmp_path, symlinks=True, dirs_exist_ok=True)


def annotate(folder, task, model, out, **options):
    jobs = importlib.import_module(f"pathdist_jobs.{task}")
    return jobs.annotate(folder / "archive.csv", folder / "models" / model, out, **options)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize(("task", "model"), [(task, model) for task in MODELS for model in MODELS[task]])
def test_a_model_gives_the_same_answers(released, task, model, options, tmp_path):
    answers = released / task / "answers" / model
    found = annotate(released / task, task, model, tmp_path / "out", **options)
    tolerance = WORD_TOLERANCE if model == "bof-svm" else TOLERANCE
    for name, values in json.loads((answers / "variables.json").read_text()).items():
        if name == "present":
            assert ((found[name] == values) | (abs(found["probability"] - 0.5) < tolerance)).all()
        elif name == "patient_probability":
            # It was the mean, and is now nearer to the best of the patient's images.
            best = found["probability"].groupby("patient").max().sel(patient=found["subject"].values).values
            assert (np.array(values) - tolerance <= found[name]).all() and (found[name] <= best + 1e-6).all()
        elif np.asarray(values).dtype.kind == "f":
            np.testing.assert_allclose(found[name], values, rtol=TOLERANCE, atol=tolerance, err_msg=name)
        else:
            assert found[name].values.tolist() == values, name
    masks = list(answers.glob("masks/*"))
    assert len(masks) == (task == "organs") * found.sizes["image"]
    for mask in masks:
        then, now = map(nibabel.load, (mask, tmp_path / "out/masks" / mask.name))
        assert then.get_fdata().any() and np.array_equal(now.affine, then.affine)
        assert np.count_nonzero(now.get_fdata() != then.get_fdata()) <= np.count_nonzero(then.dataobj) / 500


@pytest.mark.parametrize("task", tasks())
def test_a_store_verifies_and_every_value_in_it_loads(released, task):
    store = Store.open(released / task / "store", create=False)
    checked, damaged = maintenance.verify(store)
    assert checked and not damaged
    for key in store.contents():
        shard = Shard(store.verified(key))
        assert shard.entries and all(
            shard.value(e.item, name) is not None for e in shard.entries for name in shard.schema
        )


@pytest.mark.parametrize("task", tasks())
def test_a_nightly_run_goes_on_from_a_store_and_results(folder, task, options):
    out = folder / "results"
    history, rows = contents(out / "history"), rows_of(out / "results.csv")
    shown = xr.open_zarr(out / "results.zarr").load()
    assert rows and FORGOTTEN not in shown["patient"]

    found = annotate(folder, task, next(iter(MODELS[task])), out, **options)

    summary = found.attrs["summary"]
    assert summary["forgotten"] == sum(row["patient"] == FORGOTTEN for row in rows_of(folder / "archive.csv"))
    xr.testing.assert_equal(xr.open_zarr(out / "results.zarr")[list(shown)], shown)
    assert rows_of(out / "changes.csv") == []
    assert [{name: row[name] for name in rows[0]} for row in rows_of(out / "results.csv")] == rows
    assert len(list((out / "history").iterdir())) == 3
    assert history.items() <= contents(out / "history").items()
    again = annotate(folder, task, next(iter(MODELS[task])), out, **options).attrs["summary"]
    assert [stage for stage, counts in again["stages"].items() if counts["computed"]] == []


@pytest.mark.parametrize("task", tasks())
def test_a_store_is_pruned_and_forgets_another_patient_in_every_run(folder, task, shell):
    shell("store", "prune", "--yes", "--store", "store")
    forget = ["store", "forget", "archive.csv", "--patient", "archive-001", "--out", "results", "--json"]
    erased = shell(*forget, "--store", "store").summary
    assert erased["units"] and erased["runs"] == {"results": 2}
    assert [file for file, data in contents(folder / "results").items() if b"archive-001" in data] == []


@pytest.mark.parametrize("method", MODELS["mammo"])
def test_a_detector_takes_an_update(released, method, options, tmp_path):
    folder, old = released / "mammo", released / "mammo/models" / method
    manifest = folder / "archive.csv"
    mammo.update(manifest, old, tmp_path / "new", marks=folder / "archive-marks.csv", **options)
    assert Model(tmp_path / "new").about["images"] == Model(old).about["images"] + len(rows_of(manifest))
    assert mammo.annotate(manifest, tmp_path / "new", **options)["clusters"].sum() > 0


@pytest.mark.parametrize("task", tasks())
def test_every_stored_type_still_takes_its_fields(released, task):
    types = json.loads((released / task / "types.json").read_text())
    assert types
    for name, fields in types.items():
        kind = stored_type(name)
        taken = getattr(kind, "model_fields", None) or inspect.signature(kind).parameters
        assert {field for field in fields if not field.endswith("_")} <= set(taken), name


@pytest.mark.parametrize("module", NAMES_IN_THE_MANUAL)
def test_the_names_in_the_manual_are_there(module):
    assert set(NAMES_IN_THE_MANUAL[module].split()) <= set(dir(importlib.import_module(module)))


def test_every_command_has_its_options(shell):
    for command, options in fixture.interface()["options"].items():
        assert set(options) <= set(shell(*command.split(), "--help").stdout.split()), command


@pytest.mark.parametrize("task", tasks())
def test_every_setting_is_taken(task):
    presets = importlib.import_module(f"pathdist.{task}.settings").PRESETS
    released = fixture.interface()["settings"][task]
    for name in SETTINGS_GONE:
        released.pop(name, None)
    assert presets["paper"].changed(released) == presets["paper"]

import json
import shutil

import numpy as np
import pytest
import zarr

from pathdist.errors import DamagedError, RefusedError
from pathdist.miml.base import MemberSpec
from pathdist_storage.encoding import codec
from pathdist_storage.encoding.digests import checksum, fingerprint
from pathdist_storage.models.model import Model, save_model
from tests.support import flip_bit

FITTED = {
    "weights": [np.arange(6, dtype=np.float32).reshape(2, 3).T, np.zeros(4), np.empty((0, 2)), np.array(3)],
    "spec": MemberSpec(3, 1, None),
    "odd": (np.float32(0.1), np.int64(2), float("inf"), b"\0x", np.array(["a", "角"]), {1: True}),
}


def save(path, fitted=FITTED, **keywords):
    return save_model(
        path, fitted, task="biopsy", settings={"a": 1}, about={}, **{"training": ["p1"]} | keywords
    )


def test_a_model_comes_back_whole_and_is_a_zarr_group(tmp_path):
    digest = save(tmp_path / "m")
    model = Model(tmp_path / "m", "biopsy")
    np.testing.assert_equal(model.fitted, FITTED)
    assert (
        fingerprint(model.fitted)
        == fingerprint(FITTED)
        == fingerprint(codec.from_bytes(codec.to_bytes(FITTED)))
    )
    assert (model.digest, model.settings) == (digest, {"a": 1})
    assert zarr.open_group(tmp_path / "m", mode="r")["0"].shape == (3, 2)


def test_the_digest_follows_the_content_alone(tmp_path):
    assert (
        save(tmp_path / "a") == save(tmp_path / "b") != save(tmp_path / "c", FITTED | {"spec": MemberSpec(4)})
    )


def test_an_updated_model_remembers_all_its_patients_without_their_names(tmp_path):
    save(tmp_path / "old", training=["first"])
    save(tmp_path / "new", training=["second"], earlier=Model(tmp_path / "old"))
    assert list(map(Model(tmp_path / "new").was_trained_on, ["first", "second", "third"])) == [
        True,
        True,
        False,
    ]
    assert b"second" not in (tmp_path / "new/zarr.json").read_bytes()


@pytest.mark.parametrize("damage", [flip_bit, lambda file: file.unlink()])
def test_damage_to_any_file_is_refused(tmp_path, damage):
    save(tmp_path / "m")
    for file in (file for file in (tmp_path / "m").rglob("*") if file.is_file()):
        copy = shutil.copytree(tmp_path / "m", tmp_path / "copy", dirs_exist_ok=True)
        damage(copy / file.relative_to(tmp_path / "m"))
        with pytest.raises(RefusedError, match=r"copy is (damaged|not a whole)"):
            Model(copy)


def test_only_a_model_is_overwritten_and_only_when_asked(tmp_path):
    save(tmp_path / "m")
    with pytest.raises(RefusedError, match="--overwrite"):
        save(tmp_path / "m", 1)
    save(tmp_path / "m", 2, overwrite=True)
    assert (Model(tmp_path / "m").fitted, [path.name for path in tmp_path.iterdir()]) == (2, ["m"])
    (tmp_path / "m/notes.txt").touch()
    for path in (tmp_path, tmp_path / "m", tmp_path / "m/notes.txt"):
        with pytest.raises(RefusedError, match="not overwritten"):
            save(path, overwrite=True)


def test_a_model_of_another_task_is_refused(tmp_path):
    save(tmp_path / "m")
    with pytest.raises(RefusedError, match="for biopsy, not for organs"):
        Model(tmp_path / "m", "organs")


@pytest.mark.parametrize(
    "name", ["os.system", "settings.BaseModel", "miml.gather_probabilities", "miml.base"]
)
def test_loading_builds_nothing_but_stored_types(name):
    with pytest.raises(DamagedError):
        codec.decode({"type": name, "state": {"dict": []}}, [])


@pytest.mark.parametrize("declared", ["shape", "chunk_shape"])
def test_a_model_that_declares_more_than_the_limit_is_refused_unread(tmp_path, declared):
    save(tmp_path, [np.zeros(4)], overwrite=True)
    header, checksums = (
        json.loads((tmp_path / name).read_text()) for name in ("0/zarr.json", "checksums.json")
    )
    (header if declared == "shape" else header["chunk_grid"]["configuration"])[declared] = [10**10]
    (tmp_path / "0/zarr.json").write_text(json.dumps(header))
    checksums["0/zarr.json"] = checksum((tmp_path / "0/zarr.json").read_bytes())
    (tmp_path / "checksums.json").write_text(json.dumps(checksums))
    with pytest.raises(RefusedError, match="declares 75 GiB of arrays; the limit is 8"):
        Model(tmp_path)

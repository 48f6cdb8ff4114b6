import numpy as np
import pytest
import xarray as xr
import zarr

from pathdist.errors import DamagedError, RefusedError
from pathdist_storage.encoding.schema import Variable
from pathdist_storage.store import store as store_module
from pathdist_storage.store.shards import Entry, Shard
from pathdist_storage.store.store import Store

RECIPE = f"stage/{'0' * 32}"
SCHEMA = {
    "rows": Variable(("row", "column"), "float32", "ragged values", "mm"),
    "count": Variable((), "int16", "a number"),
    "text": Variable((), "str", "words"),
    "fitted": Variable((), "object", "anything"),
}
RECORDS = {
    "a": {"rows": np.float32([[1, 2], [3, 4]]), "count": 7, "text": "角化", "fitted": {"k": (1, None)}},
    "b": {"rows": np.zeros((0, 5), np.float32), "count": 0, "text": "", "fitted": []},
    "c": {"rows": np.zeros((3, 1), np.float32), "count": -1, "text": "x", "fitted": 2.5},
}


@pytest.fixture
def stored(tmp_path):
    store = Store.open(tmp_path / "store")
    items = [
        (Entry(item, "ok", "", []), {name: SCHEMA[name].pack(name, value) for name, value in record.items()})
        for item, record in RECORDS.items()
    ]
    items.insert(1, (Entry("bad", "failed", "unreadable", ["x"]), {}))
    return store, store.commit(RECIPE, SCHEMA, items)


def test_ragged_records_come_back_as_they_went_in(stored):
    store, key = stored
    assert [entry.item for entry in store.contents(RECIPE)[key]] == ["a", "bad", "b", "c"]
    shard = Shard(store.verified(key))
    for item, record in RECORDS.items():
        np.testing.assert_equal({name: shard.value(item, name) for name in SCHEMA}, record)
        assert shard.value(item, "rows").shape == record["rows"].shape


def test_a_shard_opens_in_xarray(stored):
    store, key = stored
    with zarr.storage.ZipStore(f"{store.location}/{key}") as zipped:
        dataset = xr.open_zarr(zipped, consolidated=False).load()
    assert dataset["count"].values.tolist() == [7, 0, -1]
    assert dataset["rows"].attrs["units"] == "mm"


def test_no_flipped_bit_is_served(stored):
    store, key = stored
    data, entries = store.get(key), store.contents()[key]
    for at in range(0, len(data), 13):
        store.put(key, data[:at] + bytes([data[at] ^ (1 << at % 8)]) + data[at + 1 :])
        assert store.contents()[key] in ([], entries)
        with pytest.raises(DamagedError):
            store.verified(key)


@pytest.mark.parametrize("value", [0.7, 40_000, [1]])
def test_a_value_that_does_not_fit_its_declaration_is_not_stored(value):
    with pytest.raises(TypeError, match="count"):
        SCHEMA["count"].pack("count", value)


def test_a_folder_of_other_files_is_not_taken_for_a_store(tmp_path):
    (tmp_path / "thesis.docx").touch()
    with pytest.raises(RefusedError, match="not a pathdist store"):
        Store.open(tmp_path)


def test_a_store_of_a_later_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(store_module, "VERSION", 2)
        Store.open(tmp_path)
    with pytest.raises(RefusedError, match="store format 2; upgrade"):
        Store.open(tmp_path)


def test_s3_without_credentials_is_refused_before_any_connection(monkeypatch):
    monkeypatch.setattr("os.environ", {})
    with pytest.raises(RefusedError, match="S3 needs credentials"):
        Store.open("s3://no-credentials/store")

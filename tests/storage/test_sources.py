import time

import pytest

from pathdist_storage.sources.source import STILL_CHANGING, UnavailableError, hash_files
from pathdist_storage.store.identity import identify
from pathdist_storage.store.store import Store


@pytest.fixture
def series(tmp_path):
    (tmp_path / "series").mkdir()
    for name in "ab":
        (tmp_path / "series" / name).write_text(name)
    return tuple(str(tmp_path / "series" / name) for name in "ab")


def identified(tmp_path, *groups, listed_at=None):
    store, listed_at = Store.open(tmp_path / "store"), listed_at or time.time()
    return identify(groups, store, settle_s=0, listed_at=listed_at, hash_all=hash_files)


def test_a_series_is_known_by_its_contents_in_any_order(series, tmp_path):
    forwards, backwards, part = identified(tmp_path, series, series[::-1], series[:1])
    assert forwards.digest == backwards.digest != part.digest
    assert forwards.read_all() == backwards.read_all()


def test_a_series_that_gained_a_slice_after_it_was_listed_is_not_taken(series, tmp_path):
    listed_at = time.time()
    time.sleep(0.05)
    (tmp_path / "series/c").write_text("c")
    partial, single = identified(tmp_path, series, series[:1], listed_at=listed_at)
    assert (partial.problem, single.problem) == (STILL_CHANGING, "")


def test_bytes_that_are_not_those_of_the_digest_are_never_handed_out(series, tmp_path):
    (source,) = identified(tmp_path, series)
    (tmp_path / "series/b").write_text("longer")
    with pytest.raises(UnavailableError, match="still being written"):
        source.read_all()
    with pytest.raises(UnavailableError, match="still being written"), source.on_disk():
        pass

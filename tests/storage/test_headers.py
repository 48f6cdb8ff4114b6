from pathlib import Path

import pytest

from pathdist.errors import CaseError
from pathdist_storage.store import erasure, headers
from pathdist_storage.store.headers import UNREADABLE, read_headers
from pathdist_storage.store.store import Store

TEXTS = {"a": "first", "b": "first", "c": "second", "d": "first", "e": "damaged", "f": "damaged"}
HEADERS = [UNREADABLE if text == "damaged" else text for text in TEXTS.values()]


@pytest.fixture
def look(tmp_path):
    """Give a function that returns the folder's headers, and the names of the files that it opened."""
    store = Store.open(tmp_path / "store")
    for name, text in TEXTS.items():
        (tmp_path / name).write_text(text)

    def look(names=TEXTS, version=1):
        opened = []

        def read(location):
            opened.append(Path(location).name)
            if (text := Path(location).read_text()) == "damaged":
                raise CaseError(text)
            return text

        return read_headers(read, version, [str(tmp_path / name) for name in names], store), "".join(opened)

    return look


@pytest.fixture
def settled(look, monkeypatch):
    monkeypatch.setattr(headers, "CLOCK_TICK_S", 0)
    assert look() == (HEADERS, "abcdef")


def test_one_file_of_each_unchanged_group_is_opened_and_every_damaged_one(look, settled):
    assert look() == (HEADERS, "acef")
    assert look("bd") == (["first", "first"], "b")
    assert look(version=2) == (HEADERS, "abcdef")


@pytest.mark.parametrize("name", "ab")
def test_a_changed_file_neither_takes_nor_gives_its_old_groups_header(look, settled, tmp_path, name):
    (tmp_path / name).write_text("second")
    expected = list((TEXTS | {name: "second"}).values())[:4]
    assert look("abcd")[0] == look("abcd")[0] == expected


def test_files_changed_just_now_are_not_remembered(look, monkeypatch):
    monkeypatch.setattr(headers, "CLOCK_TICK_S", 3600)
    assert look() == look() == (HEADERS, "abcdef")


def test_the_store_holds_no_header_and_an_erasure_empties_it(look, settled, tmp_path):
    (kept,) = (tmp_path / "store/_headers").iterdir()
    assert "first" not in kept.read_text()
    erasure.erase(Store.open(tmp_path / "store"))
    assert not kept.exists()

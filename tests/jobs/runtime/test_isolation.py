from types import SimpleNamespace

import pytest

from pathdist_jobs.runtime import worker
from tests.jobs.scripted import annotate, calls, write_notes


@pytest.fixture
def innocents(tmp_path):
    write_notes(tmp_path, **{f"{letter}1": f"note {letter}" for letter in "acegikmo"})


def test_a_crash_is_blamed_on_its_case_and_remembered(innocents, options, tmp_path):
    manifest = write_notes(tmp_path, b1="crash")
    result = annotate(manifest, **options)
    assert result["reason"].values.tolist() == ["", "it crashes its reader (SIGSEGV)", *[""] * 7]
    calls(tmp_path)
    assert annotate(manifest, **options)["reason"].equals(result["reason"])
    assert calls(tmp_path) == []


def test_a_hang_that_holds_the_gil_is_blamed_on_its_case(innocents, options, tmp_path):
    result = annotate(write_notes(tmp_path, b1="hang"), time_limit=1.5, **options)
    assert result["status"].values.tolist() == ["ok", "failed", *["ok"] * 7]
    assert "did not finish in 1.5 s" in result["reason"].values[1]


def test_a_case_that_exhausts_memory_is_named(innocents, options, tmp_path):
    result = annotate(write_notes(tmp_path, b1="huge", d1="greedy"), **options)
    named = result["image"].values[["memory" in reason for reason in result["reason"].values]]
    assert named.tolist() == ["archive/b1.note", "archive/d1.note"]
    assert result.attrs["summary"]["statuses"]["ok"] == 8


def test_a_worker_killed_from_outside_blames_nobody(innocents, options, tmp_path):
    result = annotate(write_notes(tmp_path, b1="unlucky"), **options)
    assert set(result["status"].values) == {"ok"}
    assert calls(tmp_path).count("unlucky") == 2


def test_quick_items_share_a_timer_that_leaves_each_its_whole_limit(monkeypatch):
    now, deadlines = [100.0], []
    monkeypatch.setattr(worker, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr("faulthandler.dump_traceback_later", lambda s, **_: deadlines.append(now[0] + s))
    with worker._watchdog(5) as reset:
        for _ in range(1000):
            reset()
            assert now[0] + 5 <= deadlines[-1] < now[0] + 5.2
            now[0] += 0.03
    assert len(deadlines) == 250

import io
import subprocess
import sys

import pytest

from pathdist_jobs import tasks
from pathdist_jobs.runtime import progress


def test_help_has_examples_and_loads_no_heavy_library():
    script = """
import atexit, sys
from pathdist_jobs import cli

@atexit.register
def tell():
    groups = [getattr(group, "commands", {"": group}) for group in cli.pathdist.commands.values()]
    examples = all("Example" in command.epilog for group in groups for command in group.values())
    print(examples, {"numpy", "dask", "pydantic"} & set(sys.modules))

sys.argv.append("--help")
cli.main()
"""
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert all(task in printed for task in tasks())
    assert printed.endswith("True set()\n")


def test_check_lists_every_fault_even_when_no_file_is_usable(tmp_path, shell):
    for number in range(12):
        (tmp_path / f"{number}\x1b.jpg").touch()
    listed = shell("biopsy", "check", ".", status=1).stdout.splitlines()
    assert len(listed) == 12 and "0\\x1b.jpg: unreadable" in listed[0]
    assert len(shell("biopsy", "check", ".", "--json", status=1).summary["unanswered"]) == 12


def test_a_refusal_exits_with_2_and_leaves_nothing(tmp_path, shell):
    said = shell("biopsy", "train", "a.csv", "--model", "m", "--set", "ensemble.lerners=3", status=2).stderr
    assert "the nearest is 'ensemble.learners'" in said
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_gives_the_rate_and_the_time_left(monkeypatch, terminal):
    class Screen(io.StringIO):
        def isatty(self):
            return terminal

    now = [0.0]
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    monkeypatch.setattr(sys, "stderr", screen := Screen())
    monkeypatch.setenv("TERM", "xterm")
    with progress.progress_bar("features", 100, shown=True) as advance:
        now[0] = 20
        advance(25)
    assert "25/100, 1.2/s, 0:01:00 left" in screen.getvalue()
    assert ("\x1b" in screen.getvalue()) == terminal

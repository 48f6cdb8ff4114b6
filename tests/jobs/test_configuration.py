import importlib
import typing

import pytest
from pydantic import Field

from pathdist.errors import RefusedError
from pathdist.settings import Settings
from pathdist_jobs import tasks
from pathdist_jobs.workflow.settings import choose_settings


class Forest(Settings):
    depth: int = Field(default=20, ge=1)
    trees: int = 5


class Task(Settings):
    method: str = "naf"
    forest: Forest = Forest()


PRESETS = {"default": Task(), "paper": Task(forest=Forest(depth=3, trees=7))}


def test_later_sources_override_earlier_ones(tmp_path):
    (tmp_path / "a.toml").write_text("method = 'x'\n[forest]\ndepth = 4", encoding="utf-8-sig")
    assert choose_settings(PRESETS, "paper", tmp_path / "a.toml") == Task(
        method="x", forest=Forest(depth=4, trees=7)
    )
    chosen = choose_settings(PRESETS, "paper", tmp_path / "a.toml", {"forest.depth": 9}, "y")
    assert chosen == Task(method="y", forest=Forest(depth=9, trees=7))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"forest.dept": 1}, "unknown setting 'forest.dept'; the nearest is 'forest.depth'"),
        ({"trees": 1}, "the nearest is 'forest.trees'"),
        ({"forest.depth": 0}, "forest.depth must be at least 1, got 0"),
    ],
)
def test_wrong_settings_are_refused_by_name(changes, message):
    with pytest.raises(RefusedError, match=message):
        choose_settings(PRESETS, changes=changes)


def test_a_broken_file_is_named(tmp_path):
    (tmp_path / "a.toml").write_text("depth: 4")
    with pytest.raises(RefusedError, match=r"a\.toml: .*line 1"):
        choose_settings(PRESETS, config=tmp_path / "a.toml")


@pytest.mark.parametrize("task", tasks())
def test_the_command_line_offers_every_method_with_the_default_first(task):
    offered = importlib.import_module(f"pathdist_jobs.{task}.cli").METHODS
    default = importlib.import_module(f"pathdist.{task}.settings").PRESETS["default"]
    assert offered == typing.get_args(type(default).model_fields["method"].annotation)
    assert offered[0] == default.method

"""The recipes and the pinned versions agree with the limits that they state."""

import re
import tomllib

import pytest
import yaml
from dask.utils import parse_bytes
from packaging.requirements import Requirement
from packaging.version import Version

from tests.support import ROOT

DEPENDENCIES = list(
    map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
)


def pins(name):
    lines = re.findall(r"^(\S+)==(\S+)", (ROOT / name).read_text(), re.MULTILINE)
    return {package: Version(version) for package, version in lines}


@pytest.mark.parametrize("name", ["constraints.txt", "constraints-lowest.txt", "constraints-3.13.txt"])
def test_every_dependency_is_pinned_to_a_version_that_is_allowed(name):
    pinned = pins(name)
    assert [needed.name for needed in DEPENDENCIES if pinned[needed.name] not in needed.specifier] == []


def test_the_lowest_pins_are_the_lower_bounds():
    pinned = pins("constraints-lowest.txt")
    for needed in DEPENDENCIES:
        (bound,) = (Version(each.version).release for each in needed.specifier if each.operator == ">=")
        assert pinned[needed.name].release[: len(bound)] == bound, needed.name


def test_a_kubernetes_worker_may_use_its_containers_memory():
    worker = yaml.safe_load((ROOT / "deploy/kubernetes.yaml").read_text())["items"][2]
    (container,) = worker["spec"]["template"]["spec"]["containers"]
    limit = container["command"][container["command"].index("--memory-limit") + 1]
    assert parse_bytes(limit) == parse_bytes(container["resources"]["limits"]["memory"])


@pytest.mark.parametrize("name", ["deploy/compose.yaml", "deploy/slurm.sh", "docs/clusters.md"])
def test_no_worker_is_left_with_one_cores_share_of_the_memory(name):
    commands = re.findall(r"dask worker .*", (ROOT / name).read_text())
    assert commands and all("--memory-limit" in command for command in commands)

"""Every public name is documented, and the reference shows it."""

import dataclasses
import importlib
import inspect
import pkgutil
import re

import pytest

import pathdist
from docs import api
from pathdist import classifiers, organs
from pathdist.classifiers.settings import ArvmSettings, RvmSettings, SvmSettings
from pathdist.organs.settings import ForestSettings
from pathdist.settings import Settings

PUBLIC = {
    f"{module}.{name}": value
    for module in api.METHODS
    for name, value in api.public(importlib.import_module(module)).items()
}
CALLABLES = {name: value for name, value in PUBLIC.items() if callable(value)}
METHODS = {
    method.__qualname__: method for value in CALLABLES.values() for method in api.methods(value).values()
}
# Callers receive these, or inherit from them, and never construct them.
RECEIVED = {"BagClassifier", "Clusters", "Description", "Finding", "Organs", "Segmentation", "Segmenter"}
RECEIVED |= {"SimulatedBiopsy", "SimulatedCT"}


def listed(value, section):
    return {name: meaning for name, _, meaning in api.entries(api.sections(value).get(section, ""))}


def test_the_reference_covers_every_subpackage():
    assert {found.name for found in pkgutil.iter_modules(pathdist.__path__) if found.ispkg} == {
        *api.SUBPACKAGES
    }


@pytest.mark.parametrize("name", [*CALLABLES, *METHODS])
def test_each_parameter_and_result_is_explained(name):
    value = (CALLABLES | METHODS)[name]
    assert api.sections(value)[""]
    if value.__name__ in RECEIVED or name.startswith("pathdist.errors"):
        fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else []
        assert {field.name for field in fields} - {"forest", "refiners"} <= {*listed(value, "Attributes")}
        return
    assert [*listed(value, "Parameters")] == [one.name for one in api.parameters(value)] != []
    assert all(listed(value, "Parameters").values())
    assert inspect.isclass(value) or listed(value, "Returns")


@pytest.mark.parametrize("name", CALLABLES)
def test_each_name_has_an_example(name):
    assert ">>> " in api.sections(CALLABLES[name])["Examples"]


@pytest.mark.parametrize("name", [*CALLABLES, *METHODS])
def test_no_signature_needs_a_private_type(name):
    value = (CALLABLES | METHODS)[name]
    if inspect.isclass(value) and (issubclass(value, Settings) or not api.parameters(value)):
        return
    needed = re.findall(r"pathdist\.(?!settings)[\w.]+\.(\w+)", str(inspect.signature(value)))
    assert set(needed) <= {name.rpartition(".")[2] for name in PUBLIC}


@pytest.mark.parametrize(
    ("documented", "settings"),
    [
        (classifiers.ARVM, ArvmSettings),
        (classifiers.RVM, RvmSettings),
        (classifiers.IncrementalSVM, SvmSettings),
        (organs.NeighbourhoodForest, ForestSettings),
        *((value, value) for value in CALLABLES.values() if hasattr(value, "model_fields")),
    ],
)
def test_docstrings_say_what_the_settings_say(documented, settings):
    for name, field in settings.model_fields.items():
        if field.description:
            assert listed(documented, "Parameters")[name].replace("``", "`") == field.description


def test_the_reference_has_every_name_and_no_broken_link():
    page = api.page()
    headings = re.findall(r"^#+ (.*)", page, re.M)
    assert len(set(headings)) == len(headings)
    assert set(PUBLIC) <= set(headings)
    anchors = {each.replace(".", "").replace(" ", "-").lower() for each in headings}
    assert set(re.findall(r"\]\(#(.*?)\)", page)) <= anchors
    assert "- `Y` (bags, terms): 1 where a bag has a term" in page and ":meta" not in page

"""The only types that a model or a store may hold. A stored name never changes, wherever its class moves."""

import importlib
from typing import Any

from pathdist.errors import DamagedError

_STORED_NAMES = {
    "biopsy.quality": "biopsy.QualityLimits",
    "biopsy.rule": "biopsy.Rule",
    "classifiers.expansion": "classifiers.KernelExpansion",
    "classifiers.svm": "classifiers.IncrementalSVM",
    "classifiers.trees": "classifiers.BoostedTrees",
    "mammo.detector": "mammo.Detector",
    "mammo.examples": "mammo.Candidates mammo.Examples",
    "mammo.froc": "mammo.Sweep",
    "mammo.marks": "mammo.Marks",
    "mammo.settings": "mammo.MammoSettings",
    "mammo.training": "mammo.TrainingCase",
    "miml.bags": "miml.Bags miml.TrainingSet",
    "miml.base": "miml.Member miml.MemberSpec",
    "miml.citation": "miml.Citations",
    "miml.mixture": "miml.Mixture miml.TermCorrection",
    "miml.novelty": "miml.Novelty",
    "miml.predictor": "miml.Predictor",
    "miml.routing": "miml.Routes",
    "miml.svm": "miml.Machines miml.MedoidDistances miml.WordCounts",
    "miml.views": "miml.Expansion miml.Kernel miml.Scaling miml.View",
    "organs.distances": "organs.Embedding",
    "organs.geometry": "organs.Grid",
    "organs.layout": "organs.Layout organs.Organs",
    "organs.patches": "organs.Patches",
    "organs.planning": "organs.Plan organs.Survey",
    "organs.refining": "organs.Refiner",
    "organs.segmenter": "organs.Segmenter",
    "organs.settings": "organs.OrgansSettings",
    "organs.sites": "organs.Site",
    "organs.trees": "organs.TreeData organs.Trees",
    "organs.voting": "organs.PatchForest organs.Votes",
    "reports.vocabulary": "biopsy.Term biopsy.Vocabulary biopsy.VocabularyWithCues",
}
_MODULES = {name: f"pathdist.{module}" for module, names in _STORED_NAMES.items() for name in names.split()}
_NAMES = {(module, name.partition(".")[2]): name for name, module in _MODULES.items()}


def stored_name(kind: type) -> str:
    if (kind.__module__, kind.__name__) not in _NAMES:
        raise TypeError(f"{kind.__module__}.{kind.__name__} is not in the registry of stored types")
    return _NAMES[kind.__module__, kind.__name__]


def stored_type(name: str) -> Any:
    if name not in _MODULES:
        raise DamagedError(f"{name!r} is not a type that this version of pathdist stores")
    return getattr(importlib.import_module(_MODULES[name]), name.partition(".")[2])

"""What workers run to train: each stage wraps one step of `pathdist.organs.training`."""

import dataclasses
import functools
from dataclasses import dataclass

import numpy as np

from pathdist import organs
from pathdist.organs.settings import OrgansSettings
from pathdist_jobs.organs.stages import SCAN_LIMIT_S, VERSION, Input
from pathdist_jobs.runner.stage import Stage
from pathdist_storage.encoding.schema import Record, Variable
from pathdist_storage.store.handles import Result, load_all
from pathdist_storage.tables.classes import Classes


@dataclass(frozen=True)
class Training:
    """One model in the making: the classes that it learns, the stored plan, and the seed."""

    classes: Classes
    planned: Result
    seed: int

    @property
    def plan(self) -> "organs.planning.Plan":
        return _plan(self.planned)

    def read(self, given: Input, named: Classes) -> tuple["organs.Scan", "organs.Truth"]:
        read, mask = given.read_with_mask(named)
        return read.scan, organs.Truth.of(mask, list(self.classes), absent=self.plan.settings.patches.absent)


@functools.lru_cache(maxsize=1)
def _plan(planned: Result) -> "organs.planning.Plan":
    return planned.load("plan")["plan"]


def survey_scan(given: Input, *, named: Classes) -> Record:
    read, mask = given.read_with_mask(named)
    held = organs.planning.values_in(mask)
    values = [value for value in held if value in named or not named]
    survey = organs.planning.survey(read.scan, organs.Truth.of(mask, values))
    return {"values": np.array(values, int), "unnamed": np.setdiff1d(held, values), "survey": survey}


SURVEYS = Stage(
    "organs-surveys",
    VERSION,
    {
        "values": Variable(("class",), "int32", "the classes that the mask holds"),
        "unnamed": Variable(("other",), "int32", "its values that the classes file does not list"),
        "survey": Variable((), "object", "the scan's spacing and kind, and its organs' places and sizes"),
    },
    survey_scan,
    batch=16,
    limit_s=SCAN_LIMIT_S,
)


def plan_training(
    item: tuple[list[Result], list[str], list[int], int], *, settings: OrgansSettings
) -> Record:
    surveyed, patients, values, seed = item
    surveys = []
    for record in load_all(surveyed):
        held = record["values"].tolist()
        found = record["survey"].organs.select([held.index(v) if v in held else -1 for v in values])
        contoured = (found.sizes > 0) | (settings.patches.absent == "background")
        surveys.append(dataclasses.replace(record["survey"], organs=found, contoured=contoured))
    plan = organs.planning.make_plan(surveys, settings, organs.training.Step.PLAN.rng(seed))
    return {
        "plan": plan,
        "folds": organs.training.assign_folds(patients, surveys, plan, seed),
        "kind": plan.kind,
        "spacing": plan.spacing[::-1],
        "partners": np.empty(0, int) if plan.mirror is None else plan.mirror[1:] - 1,
        "edges": np.reshape(plan.layout.tree(range(len(values))), (-1, 2)),
    }


PLANS = Stage(
    "organs-plans",
    VERSION,
    {
        "plan": Variable((), "object", "the working grid, the features and the organs' layout"),
        "folds": Variable(("scan",), "int64", "the fold of each scan, which some trees leave out; or -1"),
        "kind": Variable((), "str", "ct, volume or image"),
        "spacing": Variable(("axis",), "float64", "the working grid: right, anterior, superior", "mm"),
        "partners": Variable(("class",), "int32", "each organ's mirror image; empty without mirroring"),
        "edges": Variable(("edge", "end"), "int32", "the dependence tree over the organs"),
    },
    plan_training,
)


def sample_scan(item: tuple[Training, Input, int], *, named: Classes) -> Record:
    training, given, index = item
    rng = organs.training.Step.PATCHES.rng(training.seed, index)
    patches, features = organs.patches.sample_patches(*training.read(given, named), training.plan, rng)
    return vars(patches) | {"features": features}


_WINDOW = ("z", "y", "x")
PATCHES = Stage(
    "organs-patches",
    VERSION,
    {
        "images": Variable(("patch", "channel", *_WINDOW), "uint8", "grey levels of the search window"),
        "labels": Variable(("patch", *_WINDOW), "uint8", "organ numbers of the search window"),
        "known": Variable(("patch", "label"), "bool", "whether the patch's scan contoured the label"),
        "moments": Variable(("patch", "shift", "moment"), "float32", "mean and spread at each shift"),
        "features": Variable(("feature", "patch"), "int16", "local means and their differences"),
    },
    sample_scan,
    batch=4,
    limit_s=SCAN_LIMIT_S,
)


def _patches(sampled: list[Result]) -> list["organs.patches.Patches"]:
    names = [field.name for field in dataclasses.fields(organs.patches.Patches)]
    return [organs.patches.Patches(**record) for record in load_all(sampled, *names)]


def bin_and_embed(item: tuple[Training, list[Result]]) -> Record:
    training, sampled = item
    parts = _patches(sampled)
    features = np.concatenate([record["features"] for record in load_all(sampled, "features")], axis=1)
    return {
        "data": organs.training.forest_data(
            features, organs.patches.join_patches(parts), training.plan, training.seed
        ),
        "folds": np.repeat(training.planned.load("folds")["folds"], [len(part.labels) for part in parts]),
    }


EMBEDDINGS = Stage(
    "organs-embeddings",
    VERSION,
    {
        "data": Variable((), "object", "binned features, and coordinates that keep the patches' distances"),
        "folds": Variable(("patch",), "int64", "the fold of each patch's scan"),
    },
    bin_and_embed,
)


@functools.lru_cache(maxsize=1)
def _embedded(embedded: Result) -> Record:
    return embedded.load()


def grow_tree(item: tuple[Training, Result, int]) -> Record:
    training, embedded, index = item
    data, folds = _embedded(embedded)["data"], _embedded(embedded)["folds"]
    return vars(organs.training.grow_fold_tree(data, folds, index, training.plan, training.seed))


TREES = Stage(
    "organs-trees",
    VERSION,
    {
        "roots": Variable(("tree",), "int32", "the first node"),
        "splits": Variable(("node", "field"), "int32", "feature (-1 at a leaf) and left child"),
        "thresholds": Variable(("node",), "float32", "values above this go to the node after the left child"),
        "spans": Variable(("node", "end"), "int32", "where the node's patches start and stop in members"),
        "members": Variable(("member",), "int32", "patch numbers"),
    },
    grow_tree,
    batch=4,
)


def gather_forest(item: tuple[list[Result], list[Result]]) -> Record:
    sampled, grown = item
    trees = [organs.trees.Trees(**record) for record in load_all(grown)]
    return {"patches": organs.patches.join_patches(_patches(sampled)), "trees": trees}


FORESTS = Stage(
    "organs-forests",
    VERSION,
    {
        "patches": Variable((), "object", "the patches of all scans"),
        "trees": Variable((), "object", "all trees"),
    },
    gather_forest,
)


@functools.lru_cache(maxsize=1)
def _unseen_forests(planned: Result, forest: Result) -> list["organs.voting.PatchForest"]:
    return organs.training.unseen_forests(
        _plan(planned), **forest.load(), folds=planned.load("folds")["folds"]
    )


def rehearse_scan(item: tuple[Training, Result, Input, int], *, named: Classes) -> Record:
    training, forest, given, fold = item
    sites = organs.training.out_of_fold_sites(
        *training.read(given, named), _unseen_forests(training.planned, forest)[fold]
    )
    return {"sites": sites, "agreement": organs.sites.agreements(sites, len(training.classes))}


REHEARSALS = Stage(
    "organs-rehearsals",
    VERSION,
    {
        "sites": Variable(
            (), "object", "image, votes and truth round each organ, from trees new to the scan"
        ),
        "agreement": Variable(("class",), "float64", "how far the matched patches agree, from 0 to 1"),
    },
    rehearse_scan,
    batch=4,
    limit_s=SCAN_LIMIT_S,
)


def fit_refiner(item: tuple[Training, list[Result], int]) -> Record:
    training, rehearsed, label = item
    sites = (result.load("sites")["sites"] for result in rehearsed)
    rng = organs.training.Step.REFINER.rng(training.seed, label)
    return {"refiner": organs.refining.fit_refiner(label, sites, training.plan, rng)}


REFINERS = Stage(
    "organs-refiners",
    VERSION,
    {"refiner": Variable((), "object", "the boosted trees that redraw one organ's edge")},
    fit_refiner,
)


def assemble_model(item: tuple[Training, Result, list[Result], list[Result]]) -> Record:
    training, forest, rehearsed, refined = item
    segmenter = organs.training.assemble(
        [names[0] for names in training.classes.values()],
        organs.voting.patch_forest(training.plan, **forest.load()),
        [record["refiner"] for record in load_all(refined)],
        [record["agreement"] for record in load_all(rehearsed, "agreement")],
    )
    return {"segmenter": segmenter, "values": list(training.classes)}


MODELS = Stage(
    "organs-models",
    VERSION,
    {
        "segmenter": Variable((), "object", "the trained model"),
        "values": Variable(("class",), "int32", "the mask value of each organ"),
    },
    assemble_model,
)

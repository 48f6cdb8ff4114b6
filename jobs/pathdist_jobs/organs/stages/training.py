"""Training: each stage wraps one step of `pathdist.organs.training`."""

import dataclasses
import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from pathdist import organs
from pathdist.organs.settings import OrgansSettings
from pathdist_jobs.organs.stages.segmentation import SCAN_LIMIT_S, VERSION, Input, Trained
from pathdist_jobs.runtime.stage import stage
from pathdist_storage.encoding.schema import Array, Record, stored
from pathdist_storage.store.handles import Result, load_all
from pathdist_storage.tables.classes import Classes


class Surveyed(Record):
    values: Array = stored("class", "int32", "the classes that the mask holds")
    unnamed: Array = stored("other", "int32", "its values that the classes file does not list")
    survey: "organs.planning.Survey" = stored("", "object", "the scan's spacing and kind, and its organs")


@stage("organs-surveys", VERSION, batch=16, limit_s=SCAN_LIMIT_S)
def survey_scan(given: Input, *, named: Classes) -> Surveyed:
    read, mask = given.read_with_mask(named)
    held = organs.planning.values_in(mask)
    values = [value for value in held if value in named or not named]
    survey = organs.planning.survey(read.scan, organs.Truth.of(mask, values))
    return Surveyed(values=np.array(values, int), unnamed=np.setdiff1d(held, values), survey=survey)


class Surveys(NamedTuple):
    surveyed: list[Result[Surveyed]]
    patients: list[str]
    values: list[int]
    seed: int


class Planned(Record):
    plan: "organs.planning.Plan" = stored("", "object", "the working grid, features and organs' layout")
    folds: Array = stored("scan", "int64", "the fold of each scan, which some trees leave out; or -1")
    kind: str = stored("", "str", "ct, volume or image")
    spacing: Array = stored("axis", "float64", "the working grid: right, anterior, superior", "mm")
    partners: Array = stored("class", "int32", "each organ's mirror image; empty without mirroring")
    edges: Array = stored("edge end", "int32", "the dependence tree over the organs")


@stage("organs-plans", VERSION)
def plan_training(item: Surveys, *, settings: OrgansSettings) -> Planned:
    surveys = []
    for scan in load_all(item.surveyed):
        held = scan.values.tolist()
        found = scan.survey.organs.select([held.index(v) if v in held else -1 for v in item.values])
        contoured = (found.sizes > 0) | (settings.patches.absent == "background")
        surveys.append(replace(scan.survey, organs=found, contoured=contoured))
    plan = organs.planning.make_plan(surveys, settings, organs.training.Step.PLAN.rng(item.seed))
    return Planned(
        plan=plan,
        folds=organs.training.assign_folds(item.patients, surveys, plan, item.seed),
        kind=plan.kind,
        spacing=plan.spacing[::-1],
        partners=np.empty(0, int) if plan.mirror is None else plan.mirror[1:] - 1,
        edges=np.reshape(plan.layout.tree(range(len(item.values))), (-1, 2)),
    )


@dataclass(frozen=True)
class Training:
    """One model in the making: the classes that it learns, the stored plan, and the seed."""

    classes: Classes
    planned: Result[Planned]
    seed: int

    @property
    def plan(self) -> "organs.planning.Plan":
        return _kept(self.planned).plan

    def read(self, given: Input, named: Classes) -> tuple["organs.Scan", "organs.Truth"]:
        read, mask = given.read_with_mask(named)
        return read.scan, organs.Truth.of(mask, list(self.classes), absent=self.plan.settings.patches.absent)


@functools.lru_cache(maxsize=2)
def _kept(result: Result) -> Any:
    """Load once what many work items in a row need."""
    return result.load()


class TrainingScan(NamedTuple):
    training: Training
    given: Input
    number: int


class Sampled(Record):
    images: Array = stored("patch channel z y x", "uint8", "grey levels of the search window")
    labels: Array = stored("patch z y x", "uint8", "organ numbers of the search window")
    known: Array = stored("patch label", "bool", "whether the patch's scan contoured the label")
    moments: Array = stored("patch shift moment", "float32", "mean and spread at each shift")
    features: Array = stored("feature patch", "int16", "local means and their differences")


@stage("organs-patches", VERSION, batch=4, limit_s=SCAN_LIMIT_S)
def sample_scan(scan: TrainingScan, *, named: Classes) -> Sampled:
    training, rng = scan.training, organs.training.Step.PATCHES.rng(scan.training.seed, scan.number)
    patches, features = organs.patches.sample_patches(*training.read(scan.given, named), training.plan, rng)
    return Sampled(**vars(patches), features=features)


def _patches(sampled: list[Result[Sampled]]) -> list["organs.patches.Patches"]:
    names = [field.name for field in dataclasses.fields(organs.patches.Patches)]
    return [organs.patches.Patches(**vars(scan)) for scan in load_all(sampled, *names)]


class Samples(NamedTuple):
    training: Training
    sampled: list[Result[Sampled]]


class Embedded(Record):
    data: "organs.trees.TreeData" = stored("", "object", "binned features, and the patches' coordinates")
    folds: Array = stored("patch", "int64", "the fold of each patch's scan")


@stage("organs-embeddings", VERSION)
def bin_and_embed(item: Samples) -> Embedded:
    training, by_scan = item.training, _patches(item.sampled)
    features = np.concatenate([scan.features for scan in load_all(item.sampled, "features")], axis=1)
    data = organs.training.forest_data(
        features, organs.patches.join_patches(by_scan), training.plan, training.seed
    )
    folds = training.planned.load("folds").folds.repeat([len(patches.labels) for patches in by_scan])
    return Embedded(data=data, folds=folds)


class PlannedTree(NamedTuple):
    training: Training
    embedded: Result[Embedded]
    number: int


class Tree(Record):
    roots: Array = stored("tree", "int32", "the first node")
    splits: Array = stored("node field", "int32", "feature (-1 at a leaf) and left child")
    thresholds: Array = stored("node", "float32", "values above this go to the node after the left child")
    spans: Array = stored("node end", "int32", "where the node's patches start and stop in members")
    members: Array = stored("member", "int32", "patch numbers")


@stage("organs-trees", VERSION, batch=4)
def grow_tree(tree: PlannedTree) -> Tree:
    embedded, plan, seed = _kept(tree.embedded), tree.training.plan, tree.training.seed
    return Tree(
        **vars(organs.training.grow_fold_tree(embedded.data, embedded.folds, tree.number, plan, seed))
    )


class Grown(NamedTuple):
    sampled: list[Result[Sampled]]
    trees: list[Result[Tree]]


class Forest(Record):
    patches: "organs.patches.Patches" = stored("", "object", "the patches of all scans")
    trees: list["organs.trees.Trees"] = stored("", "object", "all trees")


@stage("organs-forests", VERSION)
def gather_forest(grown: Grown) -> Forest:
    trees = [organs.trees.Trees(**vars(tree)) for tree in load_all(grown.trees)]
    return Forest(patches=organs.patches.join_patches(_patches(grown.sampled)), trees=trees)


@functools.lru_cache(maxsize=1)
def _unseen_forests(planned: Result[Planned], forest: Result[Forest]) -> list["organs.voting.PatchForest"]:
    return organs.training.unseen_forests(
        _kept(planned).plan, **vars(forest.load()), folds=_kept(planned).folds
    )


class UnseenScan(NamedTuple):
    training: Training
    forest: Result[Forest]
    given: Input
    fold: int


class OutOfFoldVotes(Record):
    sites: list["organs.sites.Site"] = stored("", "object", "image, votes and truth round each organ")
    agreement: Array = stored("class", "float64", "how far the matched patches agree, from 0 to 1")


@stage("organs-rehearsals", VERSION, batch=4, limit_s=SCAN_LIMIT_S)
def vote_out_of_fold(scan: UnseenScan, *, named: Classes) -> OutOfFoldVotes:
    forest = _unseen_forests(scan.training.planned, scan.forest)[scan.fold]
    sites = organs.training.out_of_fold_sites(*scan.training.read(scan.given, named), forest)
    return OutOfFoldVotes(sites=sites, agreement=organs.sites.agreements(sites, len(scan.training.classes)))


class VotedOrgan(NamedTuple):
    training: Training
    voted: list[Result[OutOfFoldVotes]]
    label: int


class FittedRefiner(Record):
    refiner: "organs.refining.Refiner | None" = stored("", "object", "boosted trees that redraw an edge")


@stage("organs-refiners", VERSION)
def fit_refiner(organ: VotedOrgan) -> FittedRefiner:
    sites = (result.load("sites").sites for result in organ.voted)
    rng = organs.training.Step.REFINER.rng(organ.training.seed, organ.label)
    return FittedRefiner(refiner=organs.refining.fit_refiner(organ.label, sites, organ.training.plan, rng))


class Components(NamedTuple):
    training: Training
    forest: Result[Forest]
    voted: list[Result[OutOfFoldVotes]]
    refiners: list[Result[FittedRefiner]]


@stage("organs-models", VERSION)
def assemble_model(item: Components) -> Trained:
    segmenter = organs.training.assemble(
        [names[0] for names in item.training.classes.values()],
        organs.voting.patch_forest(item.training.plan, **vars(item.forest.load())),
        [each.refiner for each in load_all(item.refiners)],
        [each.agreement for each in load_all(item.voted, "agreement")],
    )
    return Trained(segmenter=segmenter, values=np.array(list(item.training.classes)))

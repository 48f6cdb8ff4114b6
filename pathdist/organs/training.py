"""Training as pure steps. ``train`` runs them in turn; a cluster may run each work item anywhere.

survey (each scan) -> make_plan -> sample_patches (each scan) -> forest_data -> grow_fold_tree (each tree)
-> out_of_fold_sites (each scan) -> fit_refiner (each organ) -> assemble
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, NonNegativeInt

from pathdist.errors import RefusedError
from pathdist.evaluation import patient_folds
from pathdist.organs.geometry import Scan, working_grid
from pathdist.organs.patches import Patches, join_patches, sample_patches
from pathdist.organs.planning import NOT_HOUNSFIELD, Plan, Survey, Truth, make_plan, not_ct_among_ct, survey
from pathdist.organs.refining import Refiner, fit_refiner
from pathdist.organs.segmenter import Segmenter
from pathdist.organs.settings import OrgansSettings
from pathdist.organs.sites import Site, agreements, find_sites
from pathdist.organs.trees import TreeData, Trees, grow_tree, tree_data
from pathdist.organs.voting import PatchForest, patch_forest, vote
from pathdist.settings import Array, check_arguments, require

_FOLDS = 4
# Robust standard deviations, and at least a share, below the median agreement of the out-of-fold votes.
# Those come from a fraction of the trees, so the votes on a new scan agree more.
_AGREEMENT_DEVIATIONS, _AGREEMENT_MARGIN = 2.0, 0.1


class Step(IntEnum):
    """Each step of training draws from its own random streams."""

    PLAN, FOLDS, PATCHES, DATA, TREE, REFINER = range(6)

    def rng(self, seed: int, index: int = 0) -> np.random.Generator:
        return np.random.default_rng([seed, self, index])


@check_arguments
def train(
    scans: Annotated[Sequence[Scan], Field(min_length=1)],
    truths: Sequence[Truth],
    names: Sequence[str],
    *,
    patients: Annotated[ArrayLike | None, Array("scans", kinds=None)] = None,
    settings: OrgansSettings | None = None,
    seed: NonNegativeInt = 0,
) -> Segmenter:
    """Train a segmenter in this process.

    Parameters
    ----------
    scans
        All volumes, or all 2D images.
    truths
        One for each scan. Every organ must be in at least one.
    names
        The organs of labels 1, 2 and so on.
    patients : (scans,)
        Each scan's patient. By default each scan has its own.
    settings
        By default those of ``OrgansSettings()``.
    seed
        The same seed gives the same model.

    Returns
    -------
    Segmenter
        The model.

    References
    ----------
    Konukoglu and others, Medical Image Analysis 17(7), 2013.

    Chow and Liu, "Approximating discrete probability distributions with dependence trees", 1968.

    Examples
    --------
    >>> from pathdist.organs import OrgansSettings, Scan, Truth, train
    >>> from pathdist.simulate import simulate_ct
    >>> cts = [simulate_ct((38, 29, 27), rng=np.random.default_rng(seed)) for seed in range(3)]
    >>> scans, truths = [Scan(ct.values, ct.affine) for ct in cts], [Truth.of(ct.labels, [1]) for ct in cts]
    >>> quick = OrgansSettings(patches={"count": 1000, "features": 100}, refine={"rounds": 0})
    >>> model = train(scans[:2], truths[:2], ["liver"], settings=quick)
    >>> model.names
    ('liver',)
    """
    patients = np.arange(len(scans)) if patients is None else np.asarray(patients)
    for name, count in (("truths", len(truths)), ("patients", len(patients))):
        require(count == len(scans), "train", name, f"have {len(scans)} items", count)
    for truth in truths:
        organs = max(len(truth.contoured), int(truth.labels.max()))
        require(len(truth.contoured) == organs == len(names), "train", "names", f"number {organs}", names)
    cases = list(zip(scans, truths, strict=True))
    surveys = [survey(*case) for case in cases]
    if odd := not_ct_among_ct({number: one.kind for number, one in enumerate(surveys)}):
        raise RefusedError(f"{', '.join(f'scans[{number}]' for number in odd)}: {NOT_HOUNSFIELD}")
    plan = make_plan(surveys, settings or OrgansSettings(), Step.PLAN.rng(seed))
    folds = assign_folds(patients, surveys, plan, seed)
    sampled = [sample_patches(*case, plan, Step.PATCHES.rng(seed, i)) for i, case in enumerate(cases)]
    patches = join_patches([drawn for drawn, _ in sampled])
    patch_folds = np.repeat(folds, [len(drawn.labels) for drawn, _ in sampled])
    data = forest_data(np.concatenate([features for _, features in sampled], axis=1), patches, plan, seed)
    trees = [grow_fold_tree(data, patch_folds, i, plan, seed) for i in range(plan.settings.forest.trees)]
    unseen = unseen_forests(plan, patches, trees, folds)
    sites = [out_of_fold_sites(*cases[i], unseen[fold]) for i, fold in enumerate(folds) if fold >= 0]
    refiners = [fit_refiner(n, sites, plan, Step.REFINER.rng(seed, n)) for n in range(1, len(names) + 1)]
    agreed = [agreements(own, len(names)) for own in sites]
    return assemble(names, patch_forest(plan, patches, trees), refiners, agreed)


def assign_folds(patients: ArrayLike, surveys: Sequence[Survey], plan: Plan, seed: int) -> NDArray[np.int64]:
    """Return each scan's fold. Each tree leaves one out, so that every scan is new to some of the trees.

    Without refiners, or with one patient or one tree, nothing is left out and every fold is -1.
    """
    folds = np.full(len(surveys), -1)
    count = min(_FOLDS, plan.settings.forest.trees, len(np.unique(patients)))
    if plan.settings.refine.rounds and count > 1:
        present = [one.organs.sizes > 0 for one in surveys]
        splits = patient_folds(patients, count, rng=Step.FOLDS.rng(seed), strata=present)
        for fold, (_, held_out) in enumerate(splits):
            folds[held_out] = fold
    return folds


def forest_data(features: NDArray[np.int16], patches: Patches, plan: Plan, seed: int) -> TreeData:
    """Bin the (features, patches) features and embed the distances between the label patches."""
    settings = plan.settings
    labels = np.ascontiguousarray(patches.centre_labels(plan))
    return tree_data(features, labels, settings.vote.distance, settings.forest, Step.DATA.rng(seed))


def grow_fold_tree(
    data: TreeData, patch_folds: NDArray[np.int64], index: int, plan: Plan, seed: int
) -> Trees:
    """Grow tree number ``index``, without the patches of its fold."""
    samples = np.flatnonzero(patch_folds != index % max(patch_folds.max() + 1, 1))
    return grow_tree(data, plan.settings.forest, Step.TREE.rng(seed, index), samples)


def unseen_forests(
    plan: Plan, patches: Patches, trees: Sequence[Trees], folds: NDArray[np.int64]
) -> list[PatchForest]:
    """For each fold, the forest of the trees that left it out."""
    count = folds.max() + 1
    return [patch_forest(plan, patches, trees[fold::count]) for fold in range(count)]


def out_of_fold_sites(scan: Scan, truth: Truth, forest: PatchForest) -> list[Site]:
    """Vote on a training scan with trees that never saw it, and return its contoured organs' sites."""
    plan = forest.plan
    image, labels, known = plan.views(scan, truth)[0]
    sites = find_sites(vote(forest, image), image, working_grid(scan.grid, plan.spacing), plan)
    return [site.with_truth(labels) for site in sites if known[site.label]]


def assemble(
    names: Sequence[str], forest: PatchForest, refiners: list[Refiner | None], agreed: Sequence[NDArray]
) -> Segmenter:
    """Make the model. The `agreements` of the out-of-fold votes show what is usual, and what too low."""
    table = np.reshape(agreed, (-1, len(names)))
    usual = np.array([np.median(column[column > 0]) if column.any() else 0 for column in table.T], float)
    scans, least = np.array([row[row > 0].mean() for row in table if row.any()]), 0.0
    if len(scans):
        middle = np.median(scans)
        spread = 1.4826 * np.median(np.abs(scans - middle))
        least = float(middle - max(_AGREEMENT_DEVIATIONS * spread, _AGREEMENT_MARGIN * middle))
    return Segmenter(tuple(names), forest, refiners, usual, least)

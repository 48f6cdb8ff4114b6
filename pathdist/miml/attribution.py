"""Which instances of a bag earn it its terms: here, which fields of a specimen show what its report says."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit, logsumexp, ndtr

from pathdist.evaluation.splits import patient_folds
from pathdist.miml.bags import Bags, Floats, Indices, TrainingSet
from pathdist.miml.laplace import Likelihood, posterior_mode
from pathdist.miml.views import Basis, View

VIEW = View(whitening=0.5, sharpness=2, prior=16)
LANDMARKS = 256
FOLDS = 5
SHARES = np.array([0.01, 0.04, 0.12, 0.3, 0.6, 0.95])
"""How much of a bag may show its term."""
ROUNDS = 30
MOSTLY = 0.55
ORDINARY = 0.75  # a score below this share of the negatives' is taken for one of them
FEWEST_BAGS = 3
LARGE_BAG, PLAINLY = 25, 0.7
_LEVELS = np.linspace(-2, 2, 9)


class Attribution(NamedTuple):
    targets: Floats
    """(instances, terms): 1, 0, or NaN where unknown."""
    scores: Floats
    """(instances, terms): how suspect each is, where a term was not inherited; else NaN."""
    inherited: NDArray[np.bool_]
    """(terms,): whether every instance has its bag's target."""


def attribute(data: TrainingSet, rng: np.random.Generator) -> Attribution:
    """Give each instance a target: 0 in a bag without the term, and in one with it what seems likely.

    Where most instances of such bags seem to show the term, all of them get it: the others are then more
    likely hard examples than wrong ones. Otherwise only the likely ones do, and always a bag's best.
    """
    bags, targets = data.bags, data.bags.spread(data.targets)
    found = Attribution(targets, np.full(targets.shape, np.nan), np.ones(targets.shape[1], bool))
    in_doubt = np.flatnonzero(
        (data.targets[bags.sizes > 1] == 1).any(axis=0) & (data.targets == 0).any(axis=0)
    )
    if not len(in_doubt):
        return found
    for term, scores in zip(in_doubt, _held_out_scores(data, in_doubt, rng).T, strict=True):
        positive, negative = (
            Bags(scores, bags.starts).take(np.flatnonzero(data.targets[:, term] == value)) for value in (1, 0)
        )
        shows = _posteriors(Bags(_as_normal(positive.instances, negative.instances), positive.starts))
        is_focal = positive.means(shows)[positive.sizes > 1].mean() < MOSTLY
        is_ordinary = positive.instances < np.quantile(negative.instances, ORDINARY)
        best = positive.spread(positive.reduce(np.maximum, positive.instances)) == positive.instances
        if is_focal and len(positive) >= FEWEST_BAGS:
            likely = np.select([best | (shows > 0.5), is_ordinary], [1, 0], np.nan)
        else:
            # One large bag that inherited wrongly would outvote many small ones, so each must earn it.
            is_doubted = (positive.sizes >= LARGE_BAG) & (positive.means(is_ordinary * 1.0) > 1 - PLAINLY)
            if not is_doubted.any():
                continue
            likely = np.where(best | ~positive.spread(is_doubted), 1, np.nan)
        targets[targets[:, term] == 1, term] = likely
        found.scores[:, term], found.inherited[term] = scores, False
    return found


def _held_out_scores(data: TrainingSet, terms: Indices, rng: np.random.Generator) -> Floats:
    """Return (instances, terms), each from a Gaussian process that never saw the instance's patient."""
    phi = Basis.fit(VIEW, data, LANDMARKS, rng)(data.bags)
    scores, targets = np.empty((len(phi.instances), len(terms))), data.targets[:, terms]
    for train, test in patient_folds(data.groups, FOLDS, rng=rng, strata=targets):
        likelihood = Likelihood(phi.take(train), targets[train], VIEW.sharpness)
        held_out = phi.spread(np.isin(np.arange(len(phi)), test))
        scores[held_out] = phi.instances[held_out] @ posterior_mode(
            likelihood, VIEW.prior * np.eye(len(terms))
        )
    return scores


def _as_normal(scores: Floats, negative: Floats) -> Floats:
    """Rescale scores so that the negatives' are N(0, 1). Their skew would pass for a second population."""
    quantiles = np.quantile(negative, ndtr(_LEVELS))
    # Beyond the last level there are too few negatives to follow, so the slope before it goes on.
    beyond = (scores - quantiles[-1]).clip(0) / max(quantiles[-1] - quantiles[-3], 1e-6)
    return np.interp(scores, quantiles, _LEVELS) + beyond.clip(max=100)


def _posteriors(positive: Bags) -> Floats:
    """Return the chance that each instance of the ``positive`` bags shows the term, from its score.

    A score is N(0, 1), or N(shift, 1) where the term shows. Each bag has one of the `SHARES`, and at least
    one such instance. EM finds the shift and how common each share is.
    """
    scores = positive.instances
    shift, commonness = (
        max(positive.reduce(np.maximum, scores).mean(), 0),
        np.full(len(SHARES), 1 / len(SHARES)),
    )
    none = np.outer(positive.sizes, np.log1p(-SHARES))
    for _ in range(ROUNDS):
        odds = (shift * scores - shift**2 / 2).clip(-30, 30)[:, None] + logit(SHARES)
        any_odds = positive.reduce(np.add, np.logaddexp(0, odds))
        some = -np.expm1(-any_odds)
        evidence = np.log(commonness * some / -np.expm1(none)) + any_odds + none
        of_share = np.exp(evidence - logsumexp(evidence, axis=1, keepdims=True))
        shows = (positive.spread(of_share / some) * expit(odds)).sum(axis=1)
        shift, commonness = max(shows @ scores / shows.sum(), 0), of_share.mean(axis=0) + 1e-3
    return shows

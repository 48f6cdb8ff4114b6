"""The adaptive relevance vector machine: an RVM that learns where its bases are (Tzikas et al. 2009)."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import fmin_l_bfgs_b

from pathdist.classifiers._estimator import BayesianClassifier
from pathdist.classifiers.bayes import remedy
from pathdist.classifiers.evidence import Basis, Model, Vacancy
from pathdist.classifiers.expansion import RBF, Floats, degree_of, from_products, squared_norms
from pathdist.classifiers.settings import ArvmSettings
from pathdist.errors import warn_unconverged
from pathdist.settings import RandomState

_DEFAULTS = ArvmSettings()
_STARTS = 64
_QUASI_NEWTON_STEPS = 10
_STEP_SHARES = (1.0, 0.3, 0.0)
_LEAST_COST_NATS = 0.1  # or near copies of a basis are added for no gain
_NEGLIGIBLE = 1e-3
_WIDTH_LIMIT = 8.0
_STILL_CLIMBING = 0.02  # the search is random, so smaller gains never quite cease


@dataclass(kw_only=True, eq=False, repr=False)
class ARVM(BayesianClassifier):
    """The adaptive relevance vector machine: a binary classifier on a few bases whose centres it learns.

    Parameters
    ----------
    kernel
        The kinds of basis that one model may mix, joined by ``+``: ``poly1`` to ``poly4``, and ``rbf``.
    gamma
        The scale of a polynomial basis, and where an RBF's starts; ``scale`` is 1 / (features x variance).
    sparsity
        Nats charged for a degree of freedom: 0, 1, ln(rows) / 2 or ln(rows).
    parameter_cost
        Nats charged for each number that a basis learns. The paper charges none, and overfits.
    symmetric_bases
        Where rows are square windows, first try bases that flips and quarter turns leave unchanged.
    likelihood
        ``gaussian`` is regression on targets of -1 and 1.
    max_bases
        The most bases in a model.
    max_iter
        The most rounds of refining every basis and proposing one more.
    patience
        Stop after this many rounds in a row with the same number of bases and no real gain.
    restarts
        Fit this many times, and keep the most probable model.
    random_state
        A seed or a generator. The same seed gives the same fit.

    Attributes
    ----------
    classes_ : (2,)
        The classes, sorted.
    gamma_
        The scale in use.
    n_bases_
        The kernel bases in the decision function.
    objectives_ : (rounds,)
        The objective after each round, in nats.
    n_iter_
        The rounds that were run.

    Warns
    -----
    ConvergenceWarning
        If the last of ``max_iter`` rounds still raised the objective by over 2% and over 1 nat.

    References
    ----------
    Tzikas, Likas and Galatsanos, IEEE Transactions on Neural Networks 20, 926, 2009.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(300, 2))
    >>> model = ARVM(random_state=0).fit(X, np.hypot(*X.T) < 1)
    >>> model.n_bases_ < 5, model.predict([[0, 0], [2, 0]]).tolist()
    (True, [True, False])
    """

    kernel: str = _DEFAULTS.kernel
    gamma: float | str = _DEFAULTS.gamma
    sparsity: str = _DEFAULTS.sparsity
    parameter_cost: float = _DEFAULTS.parameter_cost
    symmetric_bases: bool = _DEFAULTS.symmetric_bases
    likelihood: str = _DEFAULTS.likelihood
    max_bases: int = _DEFAULTS.max_bases
    max_iter: int = _DEFAULTS.max_iter
    patience: int = _DEFAULTS.patience
    restarts: int = _DEFAULTS.restarts
    random_state: RandomState = None

    @remedy("standardise the features, or lower gamma or the kernel's degree")
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn the bases and their weights.

        Parameters
        ----------
        X : (rows, features)
            Finite numbers.
        y : (rows,)
            Two classes.

        Returns
        -------
        self
            The fitted classifier.
        """
        settings = ArvmSettings.of_estimator(self)
        rows, labels = self._begin(X, y, settings.gamma)
        log_rows = math.log(len(rows))
        sparsity = {"none": 0, "aic": 1, "bic": log_rows / 2, "ric": log_rows}[settings.sparsity]
        empty = Model.of_bias(labels == self.classes_[1], sparsity, settings.likelihood == "logistic")
        tiers = _families(rows, self.gamma_, settings)
        rng = np.random.default_rng(self.random_state)
        runs = [_grow(empty, tiers, settings, rng) for _ in range(settings.restarts)]
        model, objectives = max(runs, key=lambda run: run[0].objective)
        gain = objectives[-1] - [empty.objective, *objectives][-2]
        if len(objectives) == settings.max_iter and gain > max(1, _STILL_CLIMBING * abs(model.objective)):
            warn_unconverged(
                f"ARVM did not converge; raise max_iter (arvm.max_iter) from {settings.max_iter}"
            )
        self.expansion_ = model.expansion(rows.shape[1])
        self.objectives_, self.n_iter_ = np.array(objectives), len(objectives)
        return self


@dataclass(frozen=True)
class Family:
    """Bases of one kind whose centres lie in one subspace.

    A basis's parameters are its centre's coordinates times sqrt(gamma); an RBF has one more, the log of
    its own gamma over the family's.
    """

    degree: int
    gamma: float
    axes: Floats | None
    """(features, coordinates), orthonormal; None for the whole space."""
    coordinates: NDArray[np.floating]
    """(rows, coordinates), times sqrt(gamma)."""
    norms: Floats
    """(rows,) gamma |x|^2."""
    cost: float

    def column(self, parameters: Floats) -> Floats:
        return self._evaluate(parameters)[0]

    def worth_and_gradient(self, parameters: Floats, vacancy: Vacancy) -> tuple[float, Floats]:
        column, inner = self._evaluate(parameters)
        z, slope = vacancy.slope(column)
        if self.degree != RBF:
            return z, self._project(slope * self.degree * inner ** (self.degree - 1))
        pull = slope * column * _narrowness(parameters)
        towards = 2 * (self._project(pull) - pull.sum() * parameters[:-1])
        return z, np.append(towards, -(pull @ inner) * (abs(parameters[-1]) < _WIDTH_LIMIT))

    def improved(self, parameters: Floats, vacancy: Vacancy) -> Floats:
        """Climb z, which rises with the gain in J and still has a slope where that gain is zero."""

        def loss(point: Floats) -> tuple[float, Floats]:
            z, gradient = self.worth_and_gradient(point, vacancy)
            return -z, -gradient

        return fmin_l_bfgs_b(loss, parameters, maxiter=_QUASI_NEWTON_STEPS, factr=1e12, maxls=5)[0]

    def best_start(self, vacancy: Vacancy, rng: np.random.Generator) -> Floats:
        starts = self.coordinates[rng.permutation(len(self.norms))[:_STARTS]]
        norms = self.norms.astype(starts.dtype)[:, None] + squared_norms(starts)
        z, _ = vacancy.worth(from_products(self.coordinates @ starts.T, norms, self.degree, 1.0))
        return np.append(starts[z.argmax()], np.zeros(int(self.degree == RBF)))

    def basis(self, parameters: Floats) -> "Learnt":
        centre = parameters[: self.coordinates.shape[1]] / math.sqrt(self.gamma)
        gamma = self.gamma * (_narrowness(parameters) if self.degree == RBF else 1)
        centre = centre if self.axes is None else self.axes @ centre
        return Learnt(centre, self.degree, gamma, self.cost, family=self, parameters=parameters)

    def _evaluate(self, parameters: Floats) -> tuple[Floats, Floats]:
        """Return the column, and what its gradient needs: centre.x + 1, or the squared distance."""
        centre = parameters[: self.coordinates.shape[1]]
        products = (self.coordinates @ centre.astype(self.coordinates.dtype)).astype(np.float64)
        norms = self.norms + centre @ centre
        if self.degree == RBF:
            distance = norms - 2 * products
            return from_products(products, norms, RBF, _narrowness(parameters)), distance
        inner = products + 1
        return from_products(products, 0, self.degree, 1.0), inner

    def _project(self, weights: Floats) -> Floats:
        size = np.abs(weights).max() or 1.0  # keeps float32 in range
        return ((weights / size).astype(self.coordinates.dtype) @ self.coordinates).astype(np.float64) * size


@dataclass(frozen=True, kw_only=True)
class Learnt(Basis):
    family: Family
    parameters: Floats


def symmetric_axes(width: int) -> Floats:
    """Return (width^2, patterns): orthonormal windows that flips and quarter turns leave unchanged."""
    offsets = np.abs(np.indices((width, width)).reshape(2, -1) - width // 2)
    _, orbit = np.unique(offsets.max(axis=0) * width + offsets.min(axis=0), return_inverse=True)
    return np.eye(orbit.max() + 1)[orbit] / np.sqrt(np.bincount(orbit))


def _narrowness(parameters: Floats) -> float:
    return math.exp(min(max(parameters[-1], -_WIDTH_LIMIT), _WIDTH_LIMIT))


def _families(rows: Floats, gamma: float, settings: ArvmSettings) -> list[list[Family]]:
    """Return the families of each subspace, the smallest subspace first."""
    width = math.isqrt(rows.shape[1])
    windows = settings.symmetric_bases and width**2 == rows.shape[1] and width % 2 == 1 and width >= 5
    scaled, norms = (rows * math.sqrt(gamma)).astype(np.float32), gamma * squared_norms(rows)
    tiers = []
    for axes in [symmetric_axes(width), None] if windows else [None]:
        coordinates = scaled if axes is None else scaled @ axes.astype(np.float32)
        tier = []
        for degree in dict.fromkeys(map(degree_of, settings.kernel.split("+"))):
            cost = max(settings.parameter_cost * (coordinates.shape[1] + (degree == RBF)), _LEAST_COST_NATS)
            tier.append(Family(degree, gamma, axes, coordinates, norms, cost))
        tiers.append(tier)
    return tiers


def _grow(
    model: Model, tiers: list[list[Family]], settings: ArvmSettings, rng: np.random.Generator
) -> tuple[Model, list[float]]:
    objectives: list[float] = []
    idle = 0
    while idle < settings.patience and len(objectives) < settings.max_iter:
        before = model
        for index in reversed(range(len(model.bases))):
            model = _refined(model, index)
        if len(model.bases) < settings.max_bases:
            model = _extended(model, tiers, rng)
        model = _best(model, model.with_noise_updated())
        objectives.append(model.objective)
        gained = model.objective - before.objective > _NEGLIGIBLE * max(1, abs(model.objective))
        idle = 0 if gained or len(model.bases) != len(before.bases) else idle + 1
    return model, objectives


def _refined(model: Model, index: int) -> Model:
    """Move one basis and re-estimate its precision, or delete it, whichever raises J."""
    basis, vacancy = model.bases[index], Vacancy(model, index, cautious=True)
    assert isinstance(basis, Learnt)
    move = basis.family.improved(basis.parameters, vacancy) - basis.parameters
    moved = model
    for share in _STEP_SHARES:
        moved = _best(model, _placed(model, index, basis.family, basis.parameters + share * move, vacancy))
        if moved is not model:
            break
    # A model's only basis stays: the cost of its parameters says nothing of how well it ranks rows.
    return _best(moved, moved.without(index)) if len(model.bases) > 1 else moved


def _extended(model: Model, tiers: list[list[Family]], rng: np.random.Generator) -> Model:
    """Add the best new basis of the smallest subspace that has one worth its cost."""
    vacant = len(model.bases)
    vacancy = Vacancy(model, vacant, cautious=True)
    # Labels have a likelihood of at most 1, which limits what any basis can gain.
    limit = -model.posterior.log_evidence if model.noise_precision is None and vacant else math.inf
    for tier in tiers:
        grown = [
            _placed(model, vacant, family, family.improved(family.best_start(vacancy, rng), vacancy), vacancy)
            for family in tier
            if family.cost < limit
        ]
        if (best := _best(model, *grown)) is not model:
            return best
    return model if vacant else _best(*[one for one in grown if one.bases] or [model])


def _placed(model: Model, index: int, family: Family, parameters: Floats, vacancy: Vacancy) -> Model:
    column = family.column(parameters)
    (z,), (s,) = vacancy.worth(column[:, None])
    return model.with_basis(index, family.basis(parameters), column, s / (z - 1)) if z > 1 else model


def _best(*models: Model) -> Model:
    return max(models, key=lambda model: model.objective)

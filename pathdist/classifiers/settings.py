"""Settings of the kernel classifiers."""

from typing import Annotated, Literal

from pydantic import Field

from pathdist.settings import Settings

Kernel = Literal["poly1", "poly2", "poly3", "poly4", "rbf"]
Sparsity = Literal["none", "aic", "bic", "ric"]
Gamma = Annotated[float, Field(gt=0)] | Literal["scale"]


class ArvmSettings(Settings):
    kernel: str = Field(default="rbf", pattern=r"^(poly[1-4]|rbf)(\+(poly[1-4]|rbf))*$")
    """The kinds of basis that one model may mix, joined by `+`: `poly1` to `poly4`, and `rbf`."""
    gamma: Gamma = "scale"
    """The scale of a polynomial basis, and where an RBF's starts; `scale` is 1 / (features x variance)."""
    sparsity: Sparsity = "bic"
    """Nats charged for a degree of freedom: 0, 1, ln(rows) / 2 or ln(rows)."""
    parameter_cost: float = Field(default=1.0, ge=0)
    """Nats charged for each number that a basis learns. The paper charges none, and overfits."""
    symmetric_bases: bool = True
    """Where rows are square windows, first try bases that flips and quarter turns leave unchanged."""
    likelihood: Literal["logistic", "gaussian"] = "logistic"
    """`gaussian` is regression on targets of -1 and 1."""
    max_bases: int = Field(default=15, ge=1)
    """The most bases in a model."""
    max_iter: int = Field(default=30, ge=1)
    """The most rounds of refining every basis and proposing one more."""
    patience: int = Field(default=2, ge=1)
    """Stop after this many rounds in a row with the same number of bases and no real gain."""
    restarts: int = Field(default=1, ge=1)
    """Fit this many times, and keep the most probable model."""


class RvmSettings(Settings):
    kernel: Kernel = "rbf"
    """The kernel: a polynomial of degree 1 to 4, or a Gaussian."""
    gamma: Gamma = "scale"
    """The kernel's scale; `scale` is 1 / (features x variance)."""
    candidates: int = Field(default=1000, ge=1)
    """How many training rows, drawn at random, may become relevance vectors."""
    max_iter: int = Field(default=200, ge=1)
    """The most rounds of adding one vector and re-estimating the rest."""


class SvmSettings(Settings):
    kernel: Kernel = "rbf"
    """The kernel: a polynomial of degree 1 to 4, or a Gaussian."""
    gamma: Gamma = "scale"
    """The kernel's scale; `scale` is 1 / (features x variance) of the first rows, and then stays."""
    C: float = Field(default=1.0, gt=0)
    """The penalty on rows inside the margin."""
    exact: bool = True
    """Keep every row, so that an update equals a full retrain; else only support vectors, as in the paper."""
    tol: float = Field(default=5e-4, gt=0)
    """The largest violation of the KKT conditions that is left."""

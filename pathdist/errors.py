"""The errors that callers and jobs branch on, and the warning of a fit that does not converge.

``pathdist.errors.ConvergenceWarning`` is scikit-learn's own class, so either name filters it. Its message
names the setting to change. The fit goes on from the best point that it reached.
"""

import warnings
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

unconverged: ContextVar[list[str]] = ContextVar("unconverged")
"""A job sets this to a list, to hear of each fit that stops short."""


class PathdistError(Exception):
    """Base of every error whose message is written for the user.

    Examples
    --------
    >>> import numpy as np
    >>> from pathdist.evaluation import patient_folds
    >>> try:
    ...     patient_folds(["a", "a"], 2, rng=np.random.default_rng(0))
    ... except PathdistError as error:
    ...     print(error)
    a split by patient needs at least 2 patients, got 1
    """


class RefusedError(PathdistError, ValueError):
    """The call, a setting or a table is wrong, and no work was done. It is also a ``ValueError``.

    Examples
    --------
    >>> from pathdist.organs import OrgansSettings
    >>> OrgansSettings().changed({"forest.depth": 0})
    Traceback (most recent call last):
    pathdist.errors.RefusedError: forest.depth must be at least 1, got 0
    """


class RunFailedError(PathdistError):
    """The run or the fit started and could not finish. What it committed to the store is kept.

    Examples
    --------
    >>> issubclass(NoAnswerError, RunFailedError)
    True
    """


class NoAnswerError(RunFailedError):
    """No case could be answered.

    Attributes
    ----------
    dataset
        The results, with the status and the reason of each case.

    Examples
    --------
    >>> isinstance(NoAnswerError("no case could be answered"), RunFailedError)
    True
    """

    dataset: Any


class DamagedError(PathdistError):
    """Stored bytes are missing or do not match their checksum.

    Examples
    --------
    >>> issubclass(DamagedError, PathdistError), issubclass(DamagedError, ValueError)
    (True, False)
    """


class CaseError(PathdistError, ValueError):
    """One input cannot be used, and the same bytes and settings would fail the same way again.

    The message is stored and may reach a worker's log, so it gives the cause and the fix but no path,
    patient id or report text. The results show it beside the case's name.

    Examples
    --------
    >>> from pathdist.organs import Scan
    >>> Scan([[0, 1], [1, 0]])  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    pathdist.errors.CaseError: a scan is a 3D array with an affine, ...
    """


class SkippedCase(CaseError):
    """The input is sound but holds nothing to annotate: bare glass, or another kind of image.

    Examples
    --------
    >>> import numpy as np
    >>> from pathdist.biopsy import FeatureSettings, RegionSettings, describe
    >>> describe(np.full((60, 80, 3), 245, np.uint8), RegionSettings(), FeatureSettings())
    Traceback (most recent call last):
    pathdist.errors.SkippedCase: no tissue: the image shows only glass or a blank frame
    """


def warn_unconverged(message: str) -> None:
    """Say which fit stopped short of its optimum, and which setting to change.

    :meta private:
    """
    from sklearn.exceptions import ConvergenceWarning  # on first use, as it takes a second

    unconverged.get([]).append(message)
    warnings.warn(message, ConvergenceWarning, stacklevel=2)


if not TYPE_CHECKING:  # or a type checker would pass any misspelt error

    def __getattr__(name: str) -> type[Warning]:
        if name != "ConvergenceWarning":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from sklearn.exceptions import ConvergenceWarning

        return ConvergenceWarning

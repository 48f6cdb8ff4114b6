"""The errors that callers and the runner branch on."""

import warnings
from typing import TYPE_CHECKING, Any


class PathdistError(Exception):
    """Base of every error whose message is written for the user."""


class RefusedError(PathdistError, ValueError):
    """The call, a setting or a table is wrong, and no work was done."""


class RunFailedError(PathdistError):
    """The run started and could not finish. What it committed to the store is kept."""


class NoAnswerError(RunFailedError):
    """No case could be answered. ``dataset`` gives the status and reason of each."""

    dataset: Any


class DamagedError(PathdistError):
    """Stored bytes are missing or do not match their checksum."""


class CaseError(PathdistError, ValueError):
    """One input cannot be used, and the same bytes and settings would fail the same way again.

    The message is stored and may reach a worker's log, so it gives the cause and the fix but no path,
    patient id or report text. The results show it beside the case's name.
    """


class SkippedCase(CaseError):
    """The input is sound but holds nothing to annotate: bare glass, or another kind of image."""


def _convergence_warning() -> type[Warning]:
    from sklearn.exceptions import ConvergenceWarning  # on first use, as it takes a second

    return ConvergenceWarning


def warn_unconverged(message: str) -> None:
    """Say which fit stopped short of its optimum, and which setting to change.

    :meta private:
    """
    warnings.warn(message, _convergence_warning(), stacklevel=2)


if not TYPE_CHECKING:  # or a type checker would pass any misspelt error

    def __getattr__(name: str) -> type[Warning]:
        if name != "ConvergenceWarning":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return _convergence_warning()

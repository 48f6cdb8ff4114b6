"""Keep libraries' warnings and error messages, which quote what a file holds, out of the logs."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

from pathdist.errors import CaseError


@contextmanager
def ignoring_warnings(starting: str = "") -> Iterator[None]:
    """Ignore the warnings that the block itself raises, if their text starts so. Other threads keep theirs.

    `warnings.catch_warnings` swaps the whole process's filters, and two threads in it leave the wrong ones.
    """
    inside = ContextVar("inside", default=False)  # unlike a thread's id, it follows a call into Zarr's loop
    pattern = SimpleNamespace(match=lambda text: inside.get() and text.startswith(starting))
    rule, token = ("ignore", pattern, Warning, None, 0), inside.set(True)
    filters: Any = warnings.filters
    filters.insert(0, rule)
    try:
        yield
    finally:
        inside.reset(token)
        with suppress(ValueError):  # the filters were reset meanwhile
            filters.remove(rule)


@contextmanager
def decoding(what: str, *, quotable: bool = False) -> Iterator[None]:
    """Whatever a decoder raises in the block becomes a `CaseError` about ``what``, such as "the volume".

    Only the error's type is passed on, unless its text is ``quotable``: it never holds a header's values.
    """
    try:
        with ignoring_warnings():
            yield
    except (CaseError, MemoryError):
        raise
    except Exception as error:  # each codec has errors of its own
        if isinstance(error, OSError) and error.errno:  # the disk failed, not the file
            raise
        cause = error if quotable else type(error).__name__
        raise CaseError(f"unreadable: {what} is truncated or damaged ({cause}); copy it again") from None

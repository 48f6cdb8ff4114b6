"""Keep libraries' warnings and error messages, which quote what a file holds, out of the logs."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from pathdist.errors import CaseError


class _TextHere:
    """Matches a warning's text as a compiled pattern does, but only in the context that entered it."""

    pattern = "(?!)"  # scikit-learn copies the filters to its workers by this, and it matches nothing

    def __init__(self, starting: str) -> None:
        # Unlike a thread's id, a context follows a call into Zarr's loop.
        self.starting, self.inside = starting, ContextVar("inside", default=False)

    def match(self, text: str) -> bool:
        return self.inside.get() and text.startswith(self.starting)

    def __reduce__(self) -> tuple[Any, ...]:
        return re.compile, (self.pattern,)


@contextmanager
def ignoring_warnings(starting: str = "") -> Iterator[None]:
    """Ignore the warnings that the block itself raises, if their text starts so. Other threads keep theirs.

    `warnings.catch_warnings` swaps the whole process's filters, and two threads in it leave the wrong ones.
    """
    text = _TextHere(starting)
    rule, token = ("ignore", text, Warning, None, 0), text.inside.set(True)
    filters: Any = warnings.filters
    filters.insert(0, rule)
    try:
        yield
    finally:
        text.inside.reset(token)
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

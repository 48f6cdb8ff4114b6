"""Progress on standard error: a bar on a terminal, and plain lines in a log."""

import contextlib
import datetime
import sys
import time
from collections.abc import Callable, Iterator

LINE_EVERY_S = 10


@contextlib.contextmanager
def progress_bar(name: str, total: int, shown: bool) -> Iterator[Callable[[int], None]]:
    """Give a function to call with the number of work items just finished."""
    started = printed_at = time.monotonic()
    done = 0

    def status() -> str:
        if not done:
            return f"0/{total:,}"
        elapsed = max(time.monotonic() - started, 1e-3)
        left = datetime.timedelta(seconds=round((total - done) * elapsed / done))
        ending = f"{left} left" if done < total else f"took {elapsed:.1f} s"
        return f"{done:,}/{total:,}, {done / elapsed:,.1f}/s, {ending}"

    with contextlib.ExitStack() as stack:
        bar = None
        if shown and sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import BarColumn, Progress, SpinnerColumn

            columns = SpinnerColumn(), f"{name:<20}", BarColumn(), "{task.description}"
            bar = stack.enter_context(Progress(*columns, console=Console(stderr=True)))
            task = bar.add_task(status(), total=total)

        def advance(count: int) -> None:
            nonlocal done, printed_at
            done += count
            if bar:
                bar.update(task, completed=done, description=status())
            elif shown and (done == total or time.monotonic() > printed_at + LINE_EVERY_S):
                print(f"{name}: {status()}", file=sys.stderr, flush=True)
                printed_at = time.monotonic()

        yield advance

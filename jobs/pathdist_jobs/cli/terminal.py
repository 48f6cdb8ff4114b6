"""What a command prints, and its exit status."""

import atexit
import contextlib
import gc
import importlib
import json
import logging
import shlex
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import click

from pathdist.errors import NoAnswerError, PathdistError, RefusedError

FAILED, REFUSED, INTERRUPTED = 1, 2, 130
CASES_NAMED = 10
METRICS_SHOWN = 10


def say(text: str = "", *, err: bool = True) -> None:
    """Write to standard error. A file's name must not steer the terminal, so control characters are spelt."""
    click.echo("".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text), err=err)


def say_table(rows: Sequence[Sequence[object]], *, err: bool = True) -> None:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (str(cell).ljust(width) for cell, width in zip(row, widths, strict=True))
        say("  " + "  ".join(cells).rstrip(), err=err)


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


@contextlib.contextmanager
def errors_as_messages(debug: bool) -> Iterator[None]:
    """Turn errors into a message and an exit status, and let a scheduler's SIGTERM stop as Ctrl-C does."""
    logger = logging.getLogger("pathdist_jobs")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.DEBUG if debug else logging.INFO)
    if not debug:  # Dask logs tracebacks about events that the runtime handles and explains
        logging.getLogger("distributed.client").addFilter(lambda _: False)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        say("Interrupted. Finished work is kept: run the same command to go on.")
        sys.exit(INTERRUPTED)
    except Exception as error:
        if debug:
            logger.exception("Traceback:")
        known = isinstance(error, PathdistError | OSError)
        # An error's repr can hold all the data that it was about.
        unexpected = f"unexpected {type(error).__name__}: {error}; --debug shows where"
        say(f"Error: {error if known else unexpected}")
        sys.exit(REFUSED if isinstance(error, RefusedError) else FAILED)
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the work is over, and the exit status must say how


class JobCommand(click.Command):
    """Runs the job of its own name. The function that it is made from gives only its options and help."""

    def invoke(self, context: click.Context) -> None:
        _, task, verb = context.command_path.split()
        run_job(task, verb, **context.params)


def run_job(task: str, verb: str, *, as_json: bool, debug: bool, **arguments: Any) -> None:
    """Call ``pathdist_jobs.TASK.VERB(**arguments)``, say what happened and exit."""
    # A large run makes millions of objects and no cycles; collecting them cost a quarter of its time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    with errors_as_messages(debug):
        job = getattr(importlib.import_module(f"pathdist_jobs.{task}"), verb)
        try:
            dataset, failure = job(**arguments, progress=True), ""
        except NoAnswerError as error:
            dataset, failure = error.dataset, f"Error: {str(error).splitlines()[0]}"
    summary, out = dataset.attrs["summary"], arguments.get("out")
    columns = ("image", "status", "reason")
    rows = zip(*(dataset[name].values.tolist() for name in columns), strict=True)
    unanswered = [dict(zip(columns, row, strict=True)) for row in rows if row[1] in ("failed", "skipped")]
    if verb == "check":
        _list_cases(unanswered, err=as_json)
    else:
        listed = [case for case in unanswered if case["status"] == "failed" or failure or not out]
        _list_cases(listed[:CASES_NAMED])
        if len(listed) > CASES_NAMED:
            where = f"{out}/cases.csv" if out and not failure else "--json"
            say(f"  and {len(listed) - CASES_NAMED:,} more; {where} lists all")
    _say_counts(summary, out)
    _say_metrics(summary.get("metrics", {}))
    say(failure or _next_step(task, verb, summary, arguments))
    if as_json:
        # run.json names no case, so that it can outlive a patient's erasure; cases.csv does.
        print_json(summary if out and not failure else summary | {"unanswered": unanswered})
    sys.exit(summary["exit_status"])


def _list_cases(cases: Sequence[Mapping[str, str]], *, err: bool = True) -> None:
    for case in cases:
        say(f"  {case['status']}: {case['image']}: {case['reason']}", err=err)


def _say_counts(summary: Mapping[str, Any], out: str | None) -> None:
    counts = summary["cases"]
    statuses = ", ".join(f"{count:,} {status}" for status, count in summary["statuses"].items() if count)
    work = f" ({counts['computed']:,} computed, {counts['reused']:,} reused)" if summary["stages"] else ""
    noun = "case" if counts["total"] == 1 else "cases"
    say(f"{counts['total']:,} {noun} in {summary['timings']['total']:.1f} s: {statuses}{work}.")
    if known := counts["failed"] - summary["new_failures"]:
        say(f"{known:,} of the failures were already listed by the last run.")
    if summary["forgotten"]:
        say(f"Left out {summary['forgotten']:,} of withdrawn patients' images.")
    if summary["changed_cases"]:
        say(f"{summary['changed_cases']:,} changed since the last run; see {out}/changes.csv.")


def _say_metrics(metrics: Mapping[str, Mapping[str, Any]]) -> None:
    def is_figure(value: Any) -> bool:
        return isinstance(value, dict) and "value" in value

    def spelt(figure: Any) -> str:
        if not is_figure(figure) or figure["value"] is None:
            return "-"
        low, high = figure.get("low"), figure.get("high")
        return f"{figure['value']:.3f}" + ("" if low is None else f" ({low:.3f} to {high:.3f})")

    scored = {label: figures for label, figures in metrics.items() if any(map(is_figure, figures.values()))}
    names = dict.fromkeys(name for figures in scored.values() for name in figures if is_figure(figures[name]))
    rows = [[name, *(spelt(figures.get(name)) for figures in scored.values())] for name in names]
    if rows:
        say_table([["", *scored], *rows[:METRICS_SHOWN]])


def _next_step(task: str, verb: str, summary: Mapping[str, Any], arguments: Mapping[str, Any]) -> str:
    if saved := arguments.get("save") or (verb == "train" and arguments["model"]):
        return f"Saved {saved}. Next: pathdist {task} annotate INPUT --model {shlex.quote(saved)} --out DIR"
    if verb == "check":
        return (
            "Fix those files or leave them out." if summary["cases"]["failed"] else "No header shows a fault."
        )
    return f"Open {arguments['out']}/{'labels.csv' if verb == 'labels' else 'report.html'}"

"""The options that tasks share. Each passes to the Python job under the same name."""

import tomllib
from collections.abc import Callable
from typing import Any

import click

from pathdist_jobs.runtime.options import RunOptions

Decorator = Callable[[Any], Any]


def together(*options: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _pairs(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    if wrong := [text for text in texts if "=" not in text]:
        raise click.BadParameter(f"{wrong[0]!r} is not {option.metavar}")
    return {key.strip(): value.strip() for key, _, value in (text.partition("=") for text in texts)}


def _settings(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    def parsed(text: str) -> Any:
        try:
            return tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            return None if text == "none" else text

    return {key: parsed(text) for key, text in _pairs(context, option, texts).items()}


def method(*names: str, several: bool = False) -> Decorator:
    """``names`` are the task's methods."""
    repeat = " Repeat it to compare methods on the same splits." * several
    return click.option(
        "--method", type=click.Choice(names), multiple=several, help=f"Default: the preset's.{repeat}"
    )


def out(*, required: bool = True) -> Decorator:
    return click.option(
        "--out", metavar="DIR", required=required, help="The folder for results and their history."
    )


model_to_save = together(
    click.option("--model", metavar="PATH", required=True, help="Where to save the model."),
    click.option("--overwrite", is_flag=True, help="Replace the model at that path."),
)
model_to_use = click.option("--model", metavar="PATH", required=True, help="The trained model.")
models_to_score = click.option(
    "--model", metavar="PATH", multiple=True, help="Score this model instead of training any. May repeat."
)
changes = click.option(
    "--set",
    "settings",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_settings,
    help="One setting. May repeat.",
)
settings = together(
    click.option(
        "--preset",
        type=click.Choice(["default", "paper"]),
        default="default",
        help="The most accurate settings, or the source paper's.",
    ),
    click.option("--config", metavar="FILE.toml", help="Settings from a file."),
    changes,
    click.option(
        "--seed", type=click.IntRange(min=0), default=0, metavar="N", help="Seed of every random choice."
    ),
)
store = click.option(
    "--store",
    metavar="PATH_OR_URL",
    default=RunOptions.store,
    show_default=True,
    help="Where intermediates are kept.",
)
columns = click.option(
    "--column",
    "columns",
    metavar="THEIRS=OURS",
    multiple=True,
    callback=_pairs,
    help="Read a manifest column under another name, as in MRN=patient. May repeat.",
)
messages = together(
    click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON on standard output."),
    click.option("--debug", is_flag=True, help="Show tracebacks."),
)
reading = together(columns, store, messages)
"""For a command that computes nothing."""
running = together(
    store,
    click.option("--workers", type=int, metavar="N", help="Local workers. Default: by cores and memory."),
    click.option("--scheduler", metavar="ADDRESS", help="Join a Dask cluster, by address or scheduler file."),
    *(
        click.option(f"--tls-{name}", type=click.Path(exists=True, dir_okay=False), help=meaning)
        for name, meaning in (
            ("ca", "The cluster's certificate authority."),
            ("cert", "This client's certificate."),
            ("key", "This client's private key."),
        )
    ),
    columns,
    click.option("--retry-failed", is_flag=True, help="Try again files that could not be decoded before."),
    click.option(
        "--accept-missing", is_flag=True, help="Go on though many of the last run's images are gone."
    ),
    click.option(
        "--settle",
        type=click.FloatRange(min=0),
        default=RunOptions.settle,
        metavar="SECONDS",
        show_default=True,
        help="How long a new file must lie unchanged before it is read.",
    ),
    click.option(
        "--time-limit",
        type=click.FloatRange(min=0, min_open=True),
        metavar="SECONDS",
        help="When one image or learner counts as hung. Default: by stage.",
    ),
    click.option(
        "--wait-for-workers",
        type=click.FloatRange(min=0),
        default=RunOptions.wait_for_workers,
        metavar="SECONDS",
        show_default=True,
        help="Give up after this long with no worker.",
    ),
    messages,
)

"""The command line. It imports nothing heavy until a command runs, so that ``--help`` is instant."""

import importlib
import sys

import click

from pathdist_jobs import tasks


@click.group(
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="""\b
Examples:
  pathdist demo
  pathdist biopsy train reports.csv --model skin.model
  pathdist biopsy annotate archive/ --model skin.model --out results

Exit status: 0 done; 1 the run failed; 2 refused before any work; 3 done, but some cases failed.""",
)
@click.version_option(package_name="pathdist")
def pathdist() -> None:
    """Annotate a hospital's image archive. Research software, not a medical device."""


def main() -> None:
    from pathdist_jobs.cli import demo, store

    # xarray would spend a third of a second importing this, only to find that no array here is Dask's.
    sys.modules["dask.array"] = None  # type: ignore[assignment]
    for task in tasks():
        pathdist.add_command(importlib.import_module(f"pathdist_jobs.{task}.cli").commands)
    pathdist.add_command(demo.demo)
    pathdist.add_command(store.commands)
    pathdist(sys.argv[1:], prog_name="pathdist")

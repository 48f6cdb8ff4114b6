"""Dask: the runtime, the workflow, one package for each task, the command line and reports."""

from pathlib import Path


def tasks() -> list[str]:
    """Return the tasks: the packages here that have commands."""
    return sorted(path.parent.name for path in Path(__file__).parent.glob("*/cli.py"))

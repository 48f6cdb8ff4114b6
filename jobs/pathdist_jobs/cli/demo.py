"""`pathdist demo`."""

import importlib
import os
import shlex
import subprocess
import sys
from pathlib import Path

import click

from pathdist.errors import RefusedError, RunFailedError
from pathdist_jobs import tasks
from pathdist_jobs.cli.terminal import errors_as_messages, print_json, say

MARKER = ".pathdist-demo"


@click.command(epilog="Example: pathdist demo --task biopsy")
@click.argument("folder", metavar="[DIR]", default="pathdist-demo", type=click.Path(path_type=Path))
@click.option(
    "--task", "chosen", type=click.Choice(tasks()), multiple=True, help="Only this task. May repeat."
)
@click.option("--workers", type=click.IntRange(min=1), metavar="N", help="Local workers.")
@click.option("--json", "as_json", is_flag=True, help="Print the commands and reports as JSON.")
@click.option("--debug", is_flag=True, help="Show tracebacks.")
def demo(folder: Path, chosen: tuple[str, ...], workers: int | None, as_json: bool, debug: bool) -> None:
    """Simulate small cohorts, run every task on them, and say where the reports are."""
    ran, reports = [], []
    with errors_as_messages(debug):
        if folder.exists() and not (folder / MARKER).exists() and (folder.is_file() or any(folder.iterdir())):
            raise RefusedError(f"{folder} holds other files; name a new or empty folder")
        folder.mkdir(0o770, parents=True, exist_ok=True)
        (folder / MARKER).touch()
        for task in chosen or tasks():
            say(f"Simulating {task} data in {folder / task}")
            (folder / task).mkdir(exist_ok=True)
            for words in importlib.import_module(f"pathdist_jobs.{task}.demo").prepare(folder / task):
                command = [task, *map(os.fspath, words), "--store", os.fspath(folder / "store")]
                command += ["--workers", str(workers)] * bool(workers and words[0] not in ("labels", "check"))
                ran.append(shlex.join(["pathdist", *command]))
                say(f"\n$ {ran[-1]}", err=as_json)
                if subprocess.run([sys.executable, "-P", "-m", "pathdist_jobs", *command]).returncode:
                    raise RunFailedError("that command failed")
                if words[0] in ("annotate", "evaluate"):
                    reports.append(os.fspath(Path(words[words.index("--out") + 1], "report.html")))
    if as_json:
        print_json({"commands": ran, "reports": reports})
    else:
        say("\n".join(["\nReports:", *dict.fromkeys(reports)]), err=False)

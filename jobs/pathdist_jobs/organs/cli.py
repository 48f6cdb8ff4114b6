"""`pathdist organs`."""

import click

from pathdist_jobs.cli import options
from pathdist_jobs.cli.terminal import JobCommand

METHODS = ("naf",)
classes = click.option(
    "--classes", metavar="FILE", help="What a mask's values mean: columns value, name and optional aliases."
)


@click.group("organs")
def commands() -> None:
    """Organs in CT and other scans, learnt from masks."""


commands.command_class = JobCommand


@commands.command(epilog="Example: pathdist organs train scans.csv --classes classes.csv --model neck.model")
@click.argument("manifest")
@options.model_to_save
@classes
@options.method(*METHODS)
@options.settings
@options.out(required=False)
@options.running
def train() -> None:
    """Fit a model on a manifest with the columns image, patient and mask. It holds patches of the scans."""


@commands.command(epilog="Example: pathdist organs annotate archive/ --model neck.model --out results")
@click.argument("input")
@options.model_to_use
@options.out()
@click.option(
    "--export",
    type=click.Choice(["dicom-seg"]),
    multiple=True,
    help="Also write a DICOM SEG for each series.",
)
@options.running
def annotate() -> None:
    """Segment a manifest, a folder or one scan. Run again, it does only what has changed."""


@commands.command(epilog="Example: pathdist organs evaluate scans.csv --classes classes.csv --out scores")
@click.argument("manifest")
@options.out()
@options.models_to_score
@classes
@options.method(*METHODS, several=True)
@options.settings
@options.running
def evaluate() -> None:
    """Score the method on patient-wise splits, or models on new patients, with intervals."""


@commands.command(epilog="Example: pathdist organs check archive/")
@click.argument("input")
@classes
@options.out(required=False)
@options.reading
def check() -> None:
    """List what a run would refuse, and why, from headers alone."""

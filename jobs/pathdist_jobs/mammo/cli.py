"""`pathdist mammo`."""

import click

from pathdist_jobs.cli import options
from pathdist_jobs.cli.terminal import JobCommand

METHODS = ("boosted", "arvm", "rvm", "svm")
MARKS_HELP = "The truth: image, x, y, and a radius for a circled cluster; in pixels."
marks = click.option("--marks", metavar="FILE", required=True, help=MARKS_HELP)


@click.group("mammo")
def commands() -> None:
    """Microcalcification clusters in mammograms."""


commands.command_class = JobCommand


@commands.command(epilog="Example: pathdist mammo train read.csv --marks marks.csv --model calc.model")
@click.argument("manifest")
@marks
@options.model_to_save
@options.method(*METHODS)
@options.settings
@options.out(required=False)
@options.running
def train() -> None:
    """Fit a detector on a manifest with the columns image and patient, and choose its operating point."""


@commands.command(epilog="Example: pathdist mammo annotate export/ --model calc.model --out results")
@click.argument("input")
@options.model_to_use
@options.out()
@click.option(
    "--export", type=click.Choice(["dicom-sr"]), multiple=True, help="Also write a DICOM SR for each image."
)
@options.running
def annotate() -> None:
    """Find clusters in a manifest, a folder or one image. Run again, it does only what has changed."""


@commands.command(epilog="Example: pathdist mammo evaluate read.csv --marks marks.csv --out scores")
@click.argument("manifest")
@marks
@options.out()
@options.models_to_score
@options.method(*METHODS, several=True)
@options.settings
@options.running
def evaluate() -> None:
    """Give FROC curves with intervals: of methods by cross-validation, or of models on new patients."""


@commands.command(
    epilog="Example: pathdist mammo update new.csv --marks marks.csv --model a.model --save b.model"
)
@click.argument("manifest")
@marks
@options.model_to_use
@click.option("--save", metavar="PATH", required=True, help="Where to save the new model.")
@click.option("--overwrite", is_flag=True, help="Replace the model at that path.")
@click.option(
    "--preset",
    type=click.Choice(["default", "paper"]),
    help="Update an SVM exactly, or as in the paper. Default: as the model was trained.",
)
@options.changes
@click.option("--seed", type=click.IntRange(min=0), metavar="N", help="Default: the model's.")
@options.out(required=False)
@options.running
def update() -> None:
    """Add new or re-marked images to a model. Its earlier images are not needed, and it is not changed."""


@commands.command(epilog="Example: pathdist mammo check export/ --model calc.model")
@click.argument("input")
@click.option("--marks", metavar="FILE", help="Check these marks too.")
@click.option("--model", metavar="PATH", help="Check that this model takes each pixel size.")
@options.out(required=False)
@options.reading
def check() -> None:
    """List what a run would refuse, and why, from headers alone."""

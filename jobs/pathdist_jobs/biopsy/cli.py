"""`pathdist biopsy`."""

import click

from pathdist_jobs.cli import options
from pathdist_jobs.cli.terminal import JobCommand

METHODS = ("s-mimlgp", "gp-miml", "citation-knn", "mimlsvm", "bof-svm")
REGIONS = click.Choice(["ncut", "grid", "grid-sift", "kmeans"])
model_mpp = click.option(
    "--model-mpp",
    type=click.FloatRange(min=0, min_open=True),
    metavar="MICRONS",
    help="Microns per pixel of the training images, if their manifest did not say.",
)
encoder = click.option(
    "--encoder",
    metavar="NAME",
    multiple=True,
    help="A pretrained encoder, by hub name or folder. May repeat.",
)
vocabulary = click.option(
    "--vocabulary", metavar="FILE", help="Terms and their spellings. Default: the 15 skin terms."
)


@click.group("biopsy")
def commands() -> None:
    """Terms for H&E images, learnt from report text."""


commands.command_class = JobCommand


@commands.command(epilog="Example: pathdist biopsy train reports.csv --model skin.model")
@click.argument("manifest")
@options.model_to_save
@vocabulary
@options.method(*METHODS)
@click.option("--regions", type=REGIONS, help="How to make regions. Default: ncut.")
@encoder
@options.settings
@options.out(required=False)
@options.running
def train() -> None:
    """Fit a model on a manifest with the columns image, patient, and labels or report."""


@commands.command(epilog="Example: pathdist biopsy annotate archive/ --model skin.model --out results")
@click.argument("input")
@options.model_to_use
@click.option("--encoder", metavar="NAME", multiple=True, help="Where a model's encoder now is, if it moved.")
@model_mpp
@options.out()
@click.option(
    "--export", type=click.Choice(["geojson"]), multiple=True, help="Also write the regions for QuPath."
)
@options.running
def annotate() -> None:
    """Apply a model to a manifest, a folder, an image or a slide. Run again, it does only what changed."""


@commands.command(epilog="Example: pathdist biopsy evaluate reports.csv --out scores")
@click.argument("manifest")
@options.out()
@options.models_to_score
@vocabulary
@options.method(*METHODS, several=True)
@click.option("--regions", type=REGIONS, multiple=True, help="How to make regions. Repeat it to compare.")
@encoder
@model_mpp
@click.option("--classes", metavar="FILE", help="The term of each value in the masks, to score the regions.")
@options.settings
@options.running
def evaluate() -> None:
    """Score methods on patient-wise splits, or models on new patients, with intervals."""


@commands.command(epilog="Example: pathdist biopsy check archive/")
@click.argument("input")
@vocabulary
@options.out(required=False)
@options.reading
def check() -> None:
    """List what a run would refuse, and why, from headers alone."""


@commands.command(epilog="Example: pathdist biopsy labels reports.csv --out terms")
@click.argument("manifest")
@options.out()
@vocabulary
@options.reading
def labels() -> None:
    """Show the terms found in each report, and the words that gave them."""

"""`pathdist biopsy`."""

import shlex
from typing import Any

import click

from pathdist_jobs import biopsy
from pathdist_jobs.cli import options
from pathdist_jobs.cli.terminal import CASES_NAMED, JobCommand, errors_as_messages, print_json, say, say_table

METHODS = ("s-mimlgp", "gp-miml", "citation-knn", "mimlsvm", "bof-svm")
REGIONS = click.Choice(["ncut", "grid", "grid-sift", "kmeans", "none"])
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
    "--vocabulary",
    metavar="FILE_OR_NAME",
    help="Terms and their spellings: a file, or breast, colorectal, gastric, prostate or skin (the default).",
)
sensitivity = click.option(
    "--sensitivity",
    metavar="[TERM=]SHARE",
    multiple=True,
    help="Call each term, or one, at this held-out sensitivity, such as 0.95. May repeat.",
)
overwrite = click.option("--overwrite", is_flag=True, help="Replace what is already there.")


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
@sensitivity
@options.out()
@click.option(
    "--export", type=click.Choice(["geojson"]), multiple=True, help="Also write the findings for QuPath."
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
@sensitivity
@click.option("--by", metavar="COLUMN", help="Also score each value of this column apart, such as each site.")
@click.option("--hold-out", is_flag=True, help="With --by: test on each value after training on the others.")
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
@options.running
def labels() -> None:
    """Show each term's counts, and the words that gave it in each report."""


@commands.command(
    cls=click.Command,
    epilog="Example: pathdist biopsy link export.xlsx slides/ --name '{accession}-{part}*' --out reports.csv",
)
@click.argument("reports")
@click.argument("folder")
@click.option(
    "--name",
    metavar="PATTERN",
    required=True,
    help="The files' names, with {accession}, and any of {part}, {patient}, * and ?.",
)
@click.option("--out", metavar="MANIFEST", required=True, help="The CSV file to write.")
@overwrite
@options.columns
@options.messages
def link(as_json: bool, debug: bool, **arguments: Any) -> None:
    """Join a laboratory's export to image files, and list what matched nothing."""
    with errors_as_messages(debug):
        linked = biopsy.link(**arguments)
    for column, section in linked["sections"].items():
        say(f"Read the column {column!r} as the {section}.")
    unmatched = linked["unmatched"]
    images, reports = ([row for row in unmatched if bool(row["image"]) == side] for side in (True, False))
    for row in images[:CASES_NAMED] + reports[:CASES_NAMED]:
        what = row["image"] or f"row {row['row']} {row['accession']} {row['part']}".strip()
        say(f"  unmatched: {what}: {row['reason']}")
    say(f"Linked {linked['images']:,} images to {linked['accessions']:,} accessions.")
    if unmatched:
        counts = f"{len(images):,} images and {len(reports):,} reports or parts"
        say(f"{counts} matched nothing; {linked['unmatched_file']} lists them all.")
    if linked["without_patient"]:
        fix = "name the export's column with --column THEIRS=patient"
        say(f"{linked['without_patient']:,} images have no patient, which training needs: {fix}.")
    say(f"Next: pathdist biopsy labels {shlex.quote(arguments['out'])} --out DIR")
    if as_json:
        print_json(linked)


@commands.command(
    "vocabulary", cls=click.Command, epilog="Example: pathdist biopsy vocabulary reports.csv --out terms.csv"
)
@click.argument("manifest")
@click.option("--out", metavar="FILE", required=True, help="The CSV file to write.")
@overwrite
@options.columns
@options.messages
def draft_vocabulary(as_json: bool, debug: bool, **arguments: Any) -> None:
    """Draft a vocabulary from the reports, for a person to edit."""
    with errors_as_messages(debug):
        draft = biopsy.vocabulary(**arguments)
    rows = [[row["term"], row["patients_with"], row["patients_without"]] for row in draft["terms"]]
    say_table([["term", "patients with", "without"], *rows[:CASES_NAMED]])
    say(f"Drafted {len(rows):,} terms from {draft['read']:,} of {draft['patients']:,} patients.")
    manifest, out = (shlex.quote(arguments[name]) for name in ("manifest", "out"))
    say(f"Edit it. Next: pathdist biopsy labels {manifest} --vocabulary {out} --out DIR")
    if as_json:
        print_json(draft)

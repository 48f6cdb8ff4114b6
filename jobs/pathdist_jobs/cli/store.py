"""`pathdist store`."""

import sys
from typing import Any

import click

from pathdist_jobs.cli import options
from pathdist_jobs.cli.terminal import FAILED, errors_as_messages, print_json, say, say_table

# The words of the store's own format.
JSON_KEYS = {"shards": "parts", "items": "units", "merged_shards": "merged_parts"}


@click.group("store")
def commands() -> None:
    """Look after the store of intermediates."""


@commands.command(epilog="Example: pathdist store status --store /data/pathdist-store")
@options.store
@options.messages
def status(store: str, as_json: bool, debug: bool) -> None:
    """Show the size of each stage."""
    from rich.filesize import decimal

    from pathdist_storage.store import maintenance
    from pathdist_storage.store.store import Store

    with errors_as_messages(debug):
        stages = maintenance.status(Store.open(store, create=False))
    total = sum(stage.bytes for stage in stages.values())
    rows = [(name, s.recipes, s.shards, f"{s.items:,}", decimal(s.bytes)) for name, s in stages.items()]
    if as_json:
        print_json({"bytes": total, "stages": _as_json(stages)})
    else:
        table = [
            ("stage", "recipes", "shards", "work items", "size"),
            *rows,
            ("all", "", "", "", decimal(total)),
        ]
        say_table(table, err=False)


@commands.command(epilog="Example: pathdist store verify --repair")
@click.option(
    "--repair", is_flag=True, help="Delete damaged files, so that the next run computes them again."
)
@options.store
@options.messages
def verify(repair: bool, store: str, as_json: bool, debug: bool) -> None:
    """Check every shard against its checksum. Exits with 1 if a damaged one remains."""
    from pathdist_storage.store import maintenance
    from pathdist_storage.store.store import Store

    with errors_as_messages(debug):
        opened = Store.open(store, create=False)
        checked, damaged = maintenance.verify(opened)
        for key in damaged:
            say(f"  {'deleted' if repair else 'damaged'}: {key}")
            if repair:
                opened.delete(key)
    advice = " No run uses a damaged shard; --repair deletes them." if damaged and not repair else ""
    say(f"Checked {checked:,} files: {len(damaged):,} damaged.{advice}")
    if as_json:
        print_json({"checked": checked, "damaged": damaged, "repaired": repair})
    sys.exit(FAILED if advice else 0)


@commands.command(epilog="Example: pathdist store prune --keep-days 7 --yes")
@click.option(
    "--keep-days",
    type=click.FloatRange(min=0),
    default=30,
    metavar="DAYS",
    show_default=True,
    help="Keep what any run used within this long before the newest run.",
)
@click.option("--yes", is_flag=True, help="Do it. Without this, only show what would go.")
@options.store
@options.messages
def prune(keep_days: float, yes: bool, store: str, as_json: bool, debug: bool) -> None:
    """Free what no recent run has used, and merge small shards. Safe beside a running job."""
    from rich.filesize import decimal

    from pathdist_storage.store import maintenance
    from pathdist_storage.store.store import Store

    with errors_as_messages(debug):
        stages = maintenance.prune(Store.open(store, create=False), keep_days=keep_days, apply=yes)
    if as_json:
        print_json({"applied": yes, "stages": _as_json(stages)})
    elif stages:
        rows = [
            (name, f"{s.items:,}", decimal(s.bytes), s.merged_shards, len(s.files))
            for name, s in stages.items()
        ]
        header = "stage", "unused work items", "about", "small shards to merge", "files removed or rewritten"
        say_table([header, *rows], err=False)
    say("Nothing to prune." if not stages else "Pruned." if yes else "Nothing was removed; --yes does it.")


@commands.command(
    epilog="Example: pathdist store forget archive.csv --patient 00421 --out results --model skin.model"
)
@click.argument("manifest")
@click.option("--patient", metavar="ID", required=True, help="The id, as the manifest spells it.")
@click.option("--out", metavar="DIR", multiple=True, help="A results folder to erase them from. May repeat.")
@click.option("--model", metavar="PATH", multiple=True, help="A model to look for them in. May repeat.")
@options.reading
def forget(as_json: bool, debug: bool, **arguments: Any) -> None:
    """Erase a patient who withdraws, and keep them out of later runs."""
    from pathdist_jobs.workflow import forgetting

    with errors_as_messages(debug):
        erased = forgetting.forget(**arguments)
    say(f"Erased {erased['units']:,} stored results of {erased['images']:,} images.")
    if erased["refiled"]:
        say(f"Kept {erased['refiled']:,} images that the manifest now lists under another patient.")
    if erased["spared"]:
        say(
            f"Kept {erased['spared']:,} other images once seen at their paths. If those are theirs too, "
            "forget the id that they were run under, or list them under this one."
        )
    for folder, runs in erased["runs"].items():
        say(f"Erased them from {runs:,} runs in {folder}.")
    for model in erased["retrain"]:
        say(f"{model} holds their data: retrain it, and delete every copy of it.")
    say("Not reached: the images and manifest themselves, backups, and any results or models not named here.")
    if as_json:
        print_json(erased)


@commands.command(epilog="Example: pathdist store restore archive.csv --patient 00422")
@click.argument("manifest")
@click.option("--patient", metavar="ID", required=True, help="The id, as the manifest spells it.")
@click.option("--out", metavar="DIR", multiple=True, help="A results folder that bars them. May repeat.")
@options.reading
def restore(as_json: bool, debug: bool, **arguments: Any) -> None:
    """Let a patient's images back in: after a mistake, or when they were filed under one who withdrew."""
    from pathdist_jobs.workflow import forgetting

    with errors_as_messages(debug):
        restored = forgetting.restore(**arguments)
    say(f"The next run answers this patient, with {restored['images']:,} images that were barred.")
    if as_json:
        print_json(restored)


def _as_json(stages: dict[str, Any]) -> dict[str, Any]:
    return {name: {JSON_KEYS.get(k, k): v for k, v in vars(stage).items()} for name, stage in stages.items()}

"""Applying a model to cases."""

import dataclasses
from collections.abc import Sequence

from pathdist_jobs.organs.stages import BLOCKS, MASKS, Input
from pathdist_jobs.run import Run
from pathdist_storage.models.model import Model
from pathdist_storage.store.handles import Result, Shared, load_all
from pathdist_storage.tables.classes import Classes


def classes_of(model: Model) -> Classes:
    return {value: tuple(names) for value, *names in model.about["classes"]}


def apply_model(run: Run, inputs: Sequence[Input], model: Result | Shared) -> list[Result]:
    """Return each scan's mask. A scan too large for one task has its blocks voted on apart."""
    inputs = [dataclasses.replace(given, mask=None) for given in inputs]
    results = run.map(MASKS, [(given, []) for given in inputs], model=model)
    counts = [record.get("blocks", 0) for record in load_all(results, "blocks")]
    large = [row for row, count in enumerate(counts) if count]
    voted = run.map_groups(
        BLOCKS, [[(inputs[row], i) for i in range(counts[row])] for row in large], model=model
    )
    items = zip([inputs[row] for row in large], voted, strict=True)
    for row, result in zip(large, run.map(MASKS, items, model=model), strict=True):
        results[row] = result
    return results

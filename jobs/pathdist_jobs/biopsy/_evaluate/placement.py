"""Scoring where terms are placed: regions' probabilities against the manifest's masks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathdist.biopsy import in_bag
from pathdist.errors import RefusedError
from pathdist.evaluation.multilabel import THRESHOLD
from pathdist.reports.vocabulary import spelling_key
from pathdist_jobs.biopsy.cases import Described
from pathdist_jobs.biopsy.stages.scoring import MaskedImage, Scored, count_mask
from pathdist_jobs.workflow import Executor, RunRecord, StrPath
from pathdist_storage.store.handles import load_all, load_any
from pathdist_storage.tables.manifest import Case, Manifest

MaskValues = dict[str, int]
"""The mask value of each term that has one, by spelling key."""


def read_mask_values(
    record: RunRecord, manifest: Manifest, classes: StrPath | None, terms: Sequence[str]
) -> MaskValues:
    has_masks = any(case.row["mask"] for case in manifest.cases)
    if not classes:
        if has_masks:
            record.note("The masks are not scored: --classes must say which term each of their values is.")
        return {}
    from pathdist_storage.tables.classes import read_classes

    named = {
        spelling_key(name): value
        for value, names in read_classes(classes, manifest.renamed).items()
        for name in names
    }
    values = {key: named[key] for key in map(spelling_key, terms) if key in named}
    if not values or not has_masks:
        raise RefusedError(
            f"{classes}: it needs a column 'mask' in the manifest, and names that are its terms"
        )
    return values


@dataclass(frozen=True)
class MaskedRegions:
    """By case, (regions of its bag, ``keys``): whether the mask has any of the term in the region."""

    keys: list[str]
    present: dict[int, NDArray[np.bool_]]

    @classmethod
    def read(
        cls, executor: Executor, cases: Sequence[Case], described: Sequence[Described], values: MaskValues
    ) -> tuple["MaskedRegions", list[Described]]:
        """Also return ``described``, in which a case with a faulty mask has now failed."""
        images = {
            row: MaskedImage(case.mask, own.pieces[0].features)
            for row, (case, own) in enumerate(zip(cases, described, strict=True))
            if case.mask and own.result.ok and not own.overview
        }
        results = executor.map(count_mask, images.values(), values=tuple(values.values()))
        described, present = list(described), {}
        records = zip(
            load_any(results), load_all([image.features for image in images.values()], "tissue"), strict=True
        )
        for row, result, (mask, regions) in zip(images, results, records, strict=True):
            described[row] = described[row].after([result])
            if mask:
                present[row] = mask.pixels[in_bag(regions.tissue)] > 0
        return cls(list(values), present), described

    def scored(
        self,
        located: Mapping[int, Mapping[int, NDArray[Any]]],
        groups: Mapping[int, int],
        folds: NDArray[Any],
        terms: Sequence[str],
    ) -> Scored | None:
        """Lay out each round's (regions, terms) by case for the scoring stage, one row a region.

        ``folds`` is (rounds, cases), with the cases in the order of ``groups``.
        """
        rows = [row for row in groups if row in self.present]
        if len({groups[row] for row in rows}) < 2:
            return None
        present = np.concatenate([self.present[row] for row in rows])
        truth = np.full((len(present), len(terms)), np.nan)
        for column, key in enumerate(map(spelling_key, terms)):
            if key in self.keys:
                truth[:, column] = present[:, self.keys.index(key)]
        unseen = {row: np.full((len(self.present[row]), len(terms)), np.nan) for row in rows}
        rounds = [located.get(number, {}) for number in range(len(folds))]
        probability = [np.concatenate([each.get(row, unseen[row]) for row in rows]) for each in rounds]
        regions = [len(self.present.get(row, ())) for row in groups]
        return {
            "probability": np.array(probability, np.float32),
            "thresholds": np.full((len(folds), 1, 1), THRESHOLD),
            "truth": truth,
            "groups": np.repeat(list(groups.values()), regions),
            "folds": folds.repeat(regions, axis=1),
        }

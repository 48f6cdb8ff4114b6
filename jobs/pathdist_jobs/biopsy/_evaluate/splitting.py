"""Which patients are held out: at random, or by a column of the manifest such as the site."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pathdist.biopsy.settings import EvaluationSettings
from pathdist.errors import RefusedError
from pathdist.evaluation import patient_folds, patient_holdouts
from pathdist.evaluation.intervals import FEWEST_PATIENTS
from pathdist_jobs.biopsy._labelled import Cohort
from pathdist_jobs.workflow import RunRecord
from pathdist_storage.encoding.schema import Array
from pathdist_storage.tables.manifest import Case, Manifest

Round = tuple[int, list[tuple[Array, Array]]]
"""A repeat, and the splits whose test images are scored together."""
EMPTY = "(empty)"


@dataclass(frozen=True)
class Grouping:
    """A column of the manifest whose values are scored apart, and perhaps each held out of training."""

    column: str
    hold_out: bool

    @classmethod
    def of(cls, manifest: Manifest, by: str | None, hold_out: bool, *, has_models: bool) -> "Grouping | None":
        if hold_out and (has_models or not by):
            raise RefusedError(
                "hold_out trains without each value of the column given as by; it takes no model"
            )
        if not by:
            return None
        offered = [*manifest.carried, *{"mpp"} & set(manifest.table.columns)]
        for column in sorted(offered, key=lambda column: column != by):
            if column.casefold() == by.strip().casefold():
                return cls(column, hold_out)
        others = f"choose from {', '.join(offered)}" if offered else "it has no column of your own"
        raise RefusedError(f"{manifest.table.path}: cannot score by {by!r}; {others}")

    def members(self, record: RunRecord, cases: Sequence[Case], cohort: Cohort) -> dict[str, Array]:
        """Mark the cohort's rows that have each value. A specimen whose images differ goes with its first."""
        cells = np.array([cases[cohort.rows[row]].row[self.column] or EMPTY for row in cohort.firsts])
        members = {value: (cells == value)[cohort.specimens] for value in np.unique(cells).tolist()}
        # A value of one or two patients has no interval, and may name them.
        enough = {
            value: own for value, own in members.items() if len(set(cohort.groups[own])) >= FEWEST_PATIENTS
        }
        if not enough:
            raise RefusedError(f"no value of {self.column!r} has {FEWEST_PATIENTS} patients to score")
        if few := len(members) - len(enough):
            record.note(
                f"Values of {self.column} with under {FEWEST_PATIENTS} patients have no score: {few:,}."
            )
        return enough


def random_rounds(cohort: Cohort, settings: EvaluationSettings, seed: int) -> tuple[list[Round], str]:
    """Return the rounds, split by split, and the protocol in words."""
    rng = np.random.default_rng(seed)
    if settings.protocol == "folds":
        together = [patient_folds(cohort.groups, settings.folds, rng=rng, strata=cohort.targets)]
        protocol = f"{len(together[0])}-fold cross-validation by patient, with AUC ranked within each fold"
    else:
        splits = patient_holdouts(cohort.groups, settings.train_share, settings.splits, rng=rng)
        together = [[split] for split in splits]
        protocol = f"The mean of {settings.splits} splits, training on {settings.train_share:.0%} of patients"
    return _repeated(together, protocol, settings.repeats)


def held_out_rounds(
    cohort: Cohort, members: dict[str, Array], column: str, repeats: int
) -> tuple[list[Round], str]:
    """Test on each value, having trained on none of its patients, even where they have other values too."""
    # Values too rare to be scored apart are tested together, so that they count in the whole.
    tested = [own for own in (*members.values(), ~np.any(list(members.values()), axis=0)) if own.any()]
    splits = [
        (np.flatnonzero(~np.isin(cohort.groups, cohort.groups[own])), np.flatnonzero(own)) for own in tested
    ]
    if any(len(set(cohort.groups[train])) < 2 for train, _ in splits):
        raise RefusedError(
            f"a value of {column!r} cannot be held out, as it leaves too few patients to train on"
        )
    return _repeated([splits], f"Each {column} is held out in turn, with AUC ranked within each", repeats)


def _repeated(
    together: list[list[tuple[Array, Array]]], protocol: str, repeats: int
) -> tuple[list[Round], str]:
    repeated = f", each fitted {repeats} times" if repeats > 1 else ""
    return [(repeat, splits) for splits in together for repeat in range(repeats)], f"{protocol}{repeated}."

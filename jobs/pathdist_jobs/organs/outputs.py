"""What was found in each case: its answer, and the Dataset and tables of all of them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathdist_jobs.organs.report import plane_pictures, volumes_section
from pathdist_jobs.organs.stages.segmentation import Segmented
from pathdist_jobs.workflow import Answer, CaseFile, Outputs, Sheet, file_stem
from pathdist_storage.encoding.schema import variable
from pathdist_storage.results.datasets import declared_dataset
from pathdist_storage.store.handles import Result, load_any
from pathdist_storage.tables.manifest import Case

TRUNCATED, NOT_FOUND = "truncated", "not found"
# A volume has changed, for changes.csv, if it differs by this share.
VOLUME_MARGIN = 0.05
VARIABLES = {
    "volume_ml": variable("image class", "float64", "volume within the scan; NaN if none is known", "ml"),
    "voxels": variable("image class", "float64", "voxels or pixels; NaN if the case was not answered"),
    "note": variable("image class", "str", "truncated at the scan's edge, not found, or empty"),
    "agreement": variable("image", "float32", "how far the matched patches agree, from 0 to 1"),
    "mask": variable("image", "str", "the label map, relative to the results folder"),
    "patient_volume_ml": variable(
        "subject class", "float64", "median over the patient's plausible scans that hold it whole", "ml"
    ),
}


@dataclass(frozen=True)
class Findings:
    """What was found in each case. ``values`` holds the (case, class) and (case,) `VARIABLES`."""

    cases: Sequence[Case]
    segmented: Sequence[Result[Segmented]]
    learnt: Sequence[Sequence[str]]
    names: Sequence[str]
    warnings: list[str]
    values: dict[str, NDArray[Any]]

    @classmethod
    def of(
        cls,
        cases: Sequence[Case],
        segmented: Sequence[Result[Segmented]],
        learnt: Sequence[Sequence[str]],
        names: Sequence[str],
    ) -> "Findings":
        """``learnt`` names the organs of each case's model: each is one of ``names``, or empty to hide it."""
        loaded = load_any(segmented, "voxels", "volume", "truncated", "agreement", "warnings")
        voxels, volume = np.full((2, len(cases), len(names)), np.nan)
        notes = np.full(voxels.shape, "", object)
        masks = np.full(len(cases), "", object)
        for row, found in enumerate(loaded):
            if found:
                own = [organ for organ, name in enumerate(learnt[row]) if name]
                columns = [names.index(learnt[row][organ]) for organ in own]
                voxels[row] = 0
                voxels[row, columns], volume[row, columns] = found.voxels[own], found.volume[own]
                notes[row, columns] = np.where(found.truncated[own], TRUNCATED, "")
                suffix = "png" if np.isnan(found.volume).all() else "nii.gz"
                masks[row] = f"masks/{file_stem(cases[row])}.{suffix}"
        notes[voxels == 0], volume[voxels == 0] = NOT_FOUND, np.nan
        agreement = np.array([found.agreement if found else np.nan for found in loaded])
        values = {"volume_ml": volume, "voxels": voxels, "note": notes, "agreement": agreement, "mask": masks}
        warnings = [found.warnings if found else "" for found in loaded]
        return cls(cases, segmented, learnt, names, warnings, values)

    def answers(self) -> list[Answer]:
        answers = []
        for row, (case, result) in enumerate(zip(self.cases, self.segmented, strict=True)):
            decisions: dict[str, str | float] = {}
            details = []
            for name, volume, voxels, note in self._organs(row):
                size, unit = (voxels, "pixels") if np.isnan(volume) else (round(volume, 2), "ml")
                decisions[name] = note or size
                amount = f" {size:,.{1 if unit == 'ml' else 0}f} {unit}" * (note != NOT_FOUND)
                details.append(f"{name}{amount}" + f", {note}" * bool(note))
            found = [name for name, decision in decisions.items() if decision != NOT_FOUND]
            answers.append(Answer(case, result, self.warnings[row], decisions, found, details=details))
        return answers

    def outputs(self) -> Outputs:
        masks, patients = self.values["mask"], self._by_patient()
        rows = (
            (case, case.patient, name, round(volume, 3), note, masks[row])
            for row, case in enumerate(self.cases)
            for name, volume, _, note in self._organs(row)
        )
        patient_rows = (
            (patient, name, round(volume, 3), note)
            for patient, organs in patients.items()
            for name, (volume, note) in zip(self.names, organs, strict=True)
        )
        medians = np.reshape(
            [[volume for volume, _ in own] for own in patients.values()], (-1, len(self.names))
        )
        coordinates = {"class": list(self.names), "subject": np.array(list(patients), object)}
        return Outputs(
            declared_dataset(VARIABLES, self.values | {"patient_volume_ml": medians}, **coordinates),
            sheets={
                "results.csv": Sheet(("image", "patient", "class", "volume_ml", "note", "mask"), rows),
                "patients.csv": Sheet(("patient", "class", "volume_ml", "note"), patient_rows),
            },
            files=(
                CaseFile(name, case, result.load("mask").mask)
                for name, case, result in zip(masks, self.cases, self.segmented, strict=True)
                if name
            ),
            sections=[volumes_section(self.names, self.values, TRUNCATED, NOT_FOUND)],
            pictures=lambda row: plane_pictures(self.segmented[row], self.learnt[row]),
            margin=VOLUME_MARGIN,
        )

    def _organs(self, row: int) -> Iterator[tuple[str, float, float, str]]:
        if self.segmented[row].ok:
            columns = (self.values[name][row].tolist() for name in ("volume_ml", "voxels", "note"))
            yield from zip(self.names, *columns, strict=True)

    def _by_patient(self) -> dict[str, list[tuple[float, str]]]:
        """Each organ's median volume over the scans that can be trusted for it, or why there is none."""
        rows = defaultdict(list)
        for row, case in enumerate(self.cases):
            if case.patient and self.segmented[row].ok:
                rows[case.patient].append(row)

        def gathered(own: list[int], column: int) -> tuple[float, str]:
            notes = self.values["note"][own, column].tolist()
            whole = [row for row, note in zip(own, notes, strict=True) if not (note or self.warnings[row])]
            if whole:
                return float(np.median(self.values["volume_ml"][whole, column])), ""
            return np.nan, "flagged" if "" in notes else TRUNCATED if TRUNCATED in notes else NOT_FOUND

        return {patient: [gathered(own, c) for c in range(len(self.names))] for patient, own in rows.items()}

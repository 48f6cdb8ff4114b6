"""`organs train`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from pathdist.organs.settings import PRESETS
from pathdist_jobs.answers import Answer, Outputs
from pathdist_jobs.configuration import choose_settings
from pathdist_jobs.options import StrPath
from pathdist_jobs.organs.cohort import fit_all, gather_cohort
from pathdist_jobs.organs.inputs import LAYOUT, named_classes
from pathdist_jobs.organs.page import plan_section
from pathdist_jobs.run import Run, job
from pathdist_storage.encoding.schema import Variable
from pathdist_storage.results.datasets import declared_dataset

if TYPE_CHECKING:
    import xarray as xr

VARIABLES = {"contoured": Variable(("image", "class"), "bool", "whether the model learnt the organ from it")}
HOLDS_PATCHES = "The model holds patches of its training scans: guard and share it as you would the scans."


@job
def train(
    run: Run,
    manifest: StrPath,
    model: StrPath,
    out: StrPath | None = None,
    *,
    classes: StrPath | None = None,
    method: str | None = None,
    preset: str = "default",
    config: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> "xr.Dataset":
    """Fit a model on the manifest's scans and masks, and save it to ``model``."""
    chosen = choose_settings(PRESETS, preset, config, settings, method)
    named = named_classes(run, classes)
    run.saves_to(model, overwrite=overwrite)
    run.writes_to(out)
    run.read(manifest, LAYOUT, required=["patient", "mask"])
    cases = run.admit(masks=True)

    cohort = gather_cohort(run, cases, named, chosen)
    ((training, fitted),) = fit_all(run, cohort, [(list(range(len(cohort.rows))), seed)], chosen)
    plan = training.planned.load("kind", "spacing", "partners", "edges")
    about = {
        "classes": [[value, *names] for value, names in cohort.classes.items()],
        "kind": plan["kind"],
        "spacing_mm": plan["spacing"].tolist(),
        "holds": "patches of the training scans",
    }
    run.save(fitted.load(), chosen, [cases[row] for row in cohort.rows], about=about)
    run.note(HOLDS_PATCHES)

    names = [names[0] for names in cohort.classes.values()]
    contoured = np.zeros((len(cases), len(names)), bool)
    contoured[cohort.rows] = cohort.holds
    outputs = Outputs(
        declared_dataset(VARIABLES, {"contoured": contoured}, **{"class": names}),
        sections=[plan_section(names, cohort.holds.sum(axis=0), plan)],
    )
    return run.finish(list(map(Answer, cases, cohort.surveyed)), outputs, settings=chosen, seed=seed)

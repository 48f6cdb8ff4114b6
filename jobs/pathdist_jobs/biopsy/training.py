"""`biopsy train`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pathdist_jobs.answers import Answer, Outputs
from pathdist_jobs.biopsy.applying import about_inputs
from pathdist_jobs.biopsy.cohort import Cohort, describe_labelled, fit_all, terms_to_learn
from pathdist_jobs.biopsy.inputs import LAYOUT, biopsy_settings, read_scales
from pathdist_jobs.biopsy.truth import TRUTH, read_truth
from pathdist_jobs.options import StrPath
from pathdist_jobs.report.content import Section
from pathdist_jobs.run import Run, job
from pathdist_storage.encoding.schema import Variable
from pathdist_storage.models.encoders import find_encoder
from pathdist_storage.results.datasets import declared_dataset

if TYPE_CHECKING:
    import xarray as xr

VARIABLES = TRUTH | {
    "learnt": Variable(("term",), "bool", "whether the model has the term"),
    "patients_with": Variable(("term",), "int32", "training patients with the term"),
    "patients_without": Variable(("term",), "int32", "training patients without the term"),
}


@job
def train(
    run: Run,
    manifest: StrPath,
    model: StrPath,
    out: StrPath | None = None,
    *,
    vocabulary: StrPath | None = None,
    method: str | None = None,
    regions: str | None = None,
    encoder: StrPath | Sequence[StrPath] | None = None,
    preset: str = "default",
    config: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> "xr.Dataset":
    """Fit a model on the manifest's ``labels`` or reports, and save it to ``model``."""
    chosen = biopsy_settings(preset, config, settings, method, regions, encoder)
    run.saves_to(model, overwrite=overwrite)
    run.writes_to(out)
    stated = read_scales(run.read(manifest, LAYOUT, required=["patient"]))
    truth = read_truth(run, vocabulary)
    encoders = [find_encoder(name) for name in chosen.encoders.names]
    cases = run.admit()

    described, scale = describe_labelled(run, cases, truth, stated, chosen, encoders)
    cohort = Cohort.of(cases, [described], truth, truth.terms)
    learnt = terms_to_learn(run, cohort, chosen.min_patients)
    (fitted,), _ = fit_all(run, cohort, described, chosen, [(seed, np.arange(len(cohort.rows)), learnt)])
    about = about_inputs(scale, encoders, [described[row] for row in cohort.rows]) | {
        "terms": [truth.terms[column] for column in learnt],
        "not_learnt": [term for column, term in enumerate(truth.terms) if column not in learnt],
        "prevalence": np.nanmean(cohort.targets[:, learnt], axis=0).tolist(),
    }
    trained_on = [cases[row] for row in cohort.rows]
    run.save(fitted.load("predictor") | {"vocabulary": truth.vocabulary}, chosen, trained_on, about=about)

    values = {
        "learnt": np.isin(range(len(truth.terms)), learnt),
        "patients_with": cohort.patients_with(1),
        "patients_without": cohort.patients_with(0),
    }
    rows = [
        [term, "yes" if known else "no", f"{positive:,}", f"{negative:,}"]
        for term, known, positive, negative in zip(truth.terms, *values.values(), strict=True)
    ]
    outputs = Outputs(
        declared_dataset(
            VARIABLES, values | {"truth": truth.targets(cases, truth.terms)}, term=list(truth.terms)
        ),
        sections=[Section("Terms", "", ["term", "learnt", "patients with", "patients without"], rows)],
    )
    answers = [Answer(case, result) for case, result in zip(cases, cohort.results, strict=True)]
    return run.finish(answers, outputs, settings=chosen, seed=seed)

"""Every learner at the paper's size, on one Dask worker, from made-up features of the default width."""

import time
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.common import arguments, print_table, scratch
from pathdist.biopsy import BiopsySettings
from pathdist.biopsy.estimators import make_estimator
from pathdist.miml.bags import Bags
from pathdist_jobs.biopsy._learn import fit_on_cluster
from pathdist_jobs.biopsy.stages.lessons import Asked, CohortFields, plan_lesson
from pathdist_jobs.biopsy.stages.training import CohortBags, Fit
from pathdist_jobs.runtime.cluster import Cluster
from pathdist_jobs.runtime.executor import Executor
from pathdist_jobs.runtime.options import RunOptions

BAGS, REGIONS, TERMS, FACTORS, FEATURES, TESTED = 6972, 12, 15, 40, 471, 500


def cohort(bags):
    """Regions mix a few factors; a term raises one factor in one region."""
    rng = np.random.default_rng(0)
    targets = rng.random((bags // 3 + 1, TERMS)).repeat(3, axis=0)[:bags] < 0.3
    factors = rng.standard_normal((len(targets), REGIONS, FACTORS), np.float32)
    rows, terms = np.nonzero(targets)
    factors[rows, rng.integers(REGIONS, size=len(rows)), terms] += 4
    mixing = rng.standard_normal((FACTORS, FEATURES), np.float32)
    return [each @ mixing + rng.standard_normal((REGIONS, FEATURES), np.float32) for each in factors], targets


def measure(method, bags, targets, store):
    regions, rows = Bags.of(bags[:BAGS]), np.arange(BAGS)
    data, estimator = CohortBags(bags=regions, fields=rows), make_estimator(BiopsySettings(method=method), 0)
    fields = CohortFields(
        means=Bags(regions.means(regions.instances), np.arange(BAGS + 1)),
        cells=np.zeros((BAGS, 2), int),
        quality=np.ones((BAGS, 5)),
        targets=targets[:BAGS] * 1.0,
        specimens=rows,
        patients=rows // 3,
        changes=[],
        copy_quality=np.empty((0, 5)),
        copied=rows[:0],
    )
    options = RunOptions(store=store, workers=1)
    with Cluster(options) as cluster:
        executor, started = Executor(options, cluster), time.perf_counter()
        [lesson] = executor.map(
            plan_lesson, [Asked(0, rows, np.arange(TERMS))], cohort=executor.share(fields, ())
        )
        [fitted] = fit_on_cluster(
            executor, data, executor.share(data, ()), [Fit(estimator, lesson)], with_folds=False
        )
        fitting = time.perf_counter() - started
        [peak_kb] = cluster.client.run(worker_peak_kb).values()
    predictor, started = fitted.load().predictor, time.perf_counter()
    probability = predictor.probabilities(bags[BAGS:])
    predicting = (time.perf_counter() - started) / TESTED
    return [method, fitting, 1000 * predicting, peak_kb / 1024, roc_auc_score(targets[BAGS:], probability)]


def worker_peak_kb():
    # getrusage would also count the parent's memory at the time of the fork.
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def main():
    methods = arguments(__doc__, methods="s-mimlgp,gp-miml,citation-knn,mimlsvm").methods.split(",")
    bags, targets = cohort(BAGS + TESTED)
    with scratch() as folder:
        rows = [measure(method, bags, targets, folder) for method in methods]
    print_table(["method", "fit, s", "predict, ms a bag", "worker's peak, MB", "macro AUC"], rows)


if __name__ == "__main__":
    main()

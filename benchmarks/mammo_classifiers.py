"""The ARVM, RVM and incremental SVM beside their peers, on 15 x 15 windows of INbreast. Use one thread.

fastrvm is timed too if it is installed.
"""

import importlib.util
import multiprocessing

import numpy as np
from sklearn.svm import SVC

from benchmarks.common import arguments, best_time, print_table, timed
from pathdist.classifiers import ARVM, RVM, IncrementalSVM
from pathdist.evaluation import patient_folds
from pathdist.mammo import Mammogram, Marks
from pathdist.mammo.examples import extract
from pathdist.mammo.marks import pixels_to_mm
from pathdist.mammo.settings import PRESETS
from pathdist.mammo.tissue import find_tissue
from pathdist_storage.encoding import codec
from pathdist_storage.readers.mammograms import decode_mammogram
from pathdist_storage.tables.table import read_table

PEER_LIMIT_S = 6


def windows(folder):
    """Return the paper's windows, with each calcification in five orientations; their labels and patients."""
    settings = PRESETS["paper"].changed({"examples.least_negatives": 80}).on_grid([0.11375])
    marked = read_table(folder / "marks.csv", required=["image"]).rows
    rows, labels, patients = [], [], []
    for number, case in enumerate(read_table(folder / "manifest.csv", required=["image"]).rows):
        pixels, info = decode_mammogram((folder / case["image"]).read_bytes(), float(case["spacing_mm"]))
        own = [
            [float(m[name] or 0) for name in ("x", "y", "radius")]
            for m in marked
            if m["image"] == case["image"]
        ]
        own = np.reshape(own, (-1, 3))
        marks = Marks(
            pixels_to_mm(own[:, :2], info.pixel_mm), own[:, 2] * info.pixel_mm[0], case["complete"] == "yes"
        )
        tissue = find_tissue(Mammogram(pixels, info.pixel_mm), settings.spacing_mm)
        examples, _ = extract(tissue, marks, settings, np.random.default_rng(number))
        specks = examples.rows[examples.positive].reshape(-1, 15, 15)
        turned = [specks[:, ::-1], *(np.rot90(specks, turns, (1, 2)) for turns in (1, 2, 3))]
        rows += [examples.rows, np.concatenate(turned).reshape(-1, 225)]
        labels += [*examples.positive, *[True] * (4 * len(specks))]
        patients += [case["patient"]] * (len(labels) - len(patients))
    return np.vstack(rows).astype(np.float64), np.array(labels), np.array(patients)


def seconds(function, *inputs):
    return timed(function, *inputs)[1]


def compare_errors(X, y, patients):
    published = PRESETS["paper"].arvm.model_dump()
    learners = {
        "SVC": SVC(),
        "ARVM": ARVM(random_state=0),
        "ARVM as published": ARVM(**published, random_state=0),
        "RVM": RVM(random_state=0),
    }
    table = []
    for name, learner in learners.items():
        wrong, bases, times = 0, [], []
        for train, test in patient_folds(patients, 5, rng=np.random.default_rng(0), strata=y):
            times.append(seconds(learner.fit, X[train], y[train]))
            wrong += (learner.predict(X[test]) != y[test]).sum()
            bases.append(learner.n_support_.sum() if name == "SVC" else learner.n_bases_)
        table.append([name, f"{wrong / len(y):.4f}", f"{min(bases)} to {max(bases)}", np.median(times)])
    print_table([f"{len(y)} windows, {y.sum()} positive", "error", "bases", "fit, CPU s"], table)


def fastrvm_seconds(X, y):
    """Time it in a child process, as on some samples it takes minutes."""
    import fastrvm

    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            return pool.apply_async(seconds, (fastrvm.RVC(fit_intercept=True, n_jobs=1).fit, X, y)).get(
                PEER_LIMIT_S
            )
        except multiprocessing.TimeoutError:
            return f"over {PEER_LIMIT_S}"


def compare_fits(X, y):
    samples = [(X[start : start + 1000], y[start : start + 1000]) for start in (0, 1000, 2000)]
    table = [
        [type(learner).__name__, *(seconds(learner.fit, *sample) for sample in samples)]
        for learner in (ARVM(random_state=0), RVM(random_state=0))
    ]
    if importlib.util.find_spec("fastrvm"):
        table.append(["fastrvm", *(fastrvm_seconds(*sample) for sample in samples)])
    print_table(["CPU s to fit 1,000 rows", "first sample", "second", "third"], table)


def compare_updates(X, y):
    IncrementalSVM().fit(X[:50], y[:50])
    exact, paper = (IncrementalSVM(exact=exact).fit(X[:5000], y[:5000]) for exact in (True, False))
    saved, batches = codec.to_bytes(exact), [slice(start, start + 10) for start in range(5000, 5100, 10)]
    retrain = SVC(gamma=exact.gamma_)
    retrain_s = best_time(lambda: retrain.fit(X[:5100], y[:5100]), 2)
    own = IncrementalSVM(gamma=exact.gamma_)
    times = {
        "SVC, retrained": (retrain_s, retrain),
        "IncrementalSVM, retrained": (best_time(lambda: own.fit(X[:5100], y[:5100]), 2), own),
        **{
            name: (np.mean([seconds(svm.partial_fit, X[rows], y[rows]) for rows in batches]), svm)
            for name, svm in (("exact update", exact), ("the paper's update", paper))
        },
    }
    reference = retrain.decision_function(X)
    table = [
        [name, 1000 * cost, retrain_s / cost, np.abs(svm.decision_function(X) - reference).max()]
        for name, (cost, svm) in times.items()
    ]
    cold = np.mean([seconds(codec.from_bytes(saved).partial_fit, X[rows], y[rows]) for rows in batches])
    table.append(["exact update, first after loading", 1000 * cold, retrain_s / cold, "-"])
    print_table(["10 windows added to 5,000", "CPU ms", "times faster than SVC", "largest difference"], table)


def main():
    given = arguments(__doc__, needs_data=True, part="errors,fits,updates")
    X, y, patients = windows(given.data / "mammo" / "inbreast")
    shuffled = np.random.default_rng(0).permutation(len(y))
    if "errors" in given.part:
        compare_errors(X, y, patients)
    if "fits" in given.part:
        compare_fits(X[shuffled], y[shuffled])
    if "updates" in given.part:
        compare_updates(X[shuffled], y[shuffled])


if __name__ == "__main__":
    main()

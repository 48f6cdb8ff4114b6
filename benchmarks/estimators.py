"""Each estimator from Python, beside its peer, on small and larger made-up inputs. Use one thread.

Nothing was tuned on these inputs. The score shows whether speed was bought with accuracy.
"""

import cv2
import numpy as np
from sklearn.base import clone
from sklearn.datasets import make_classification, make_friedman1
from sklearn.ensemble import RandomForestRegressor
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC

from benchmarks import peers
from benchmarks.biopsy_scale import cohort
from benchmarks.common import arguments, best_time, print_table, timed
from pathdist import miml
from pathdist.biopsy import FeatureSettings, normalized_cut, region_features
from pathdist.classifiers import ARVM, RVM, IncrementalSVM
from pathdist.organs import NeighbourhoodForest
from pathdist.simulate import BIOPSY_TERMS, simulate_biopsy

COLUMNS = ["fit, CPU s", "predict, CPU ms a row"]


def regions():
    rows = []
    for shape in ((384, 512), (1536, 2048)):
        rgb = simulate_biopsy(BIOPSY_TERMS[::2], shape=shape, rng=np.random.default_rng(73)).rgb
        labels, size = normalized_cut(rgb), f"{shape[1]} x {shape[0]}"
        stock = milliseconds(peers.stock_features, rgb, labels)
        pairs = {
            "normalized_cut": (milliseconds(normalized_cut, rgb), milliseconds(peers.stock_cut, rgb)),
            "region_features, the paper's 9": (
                milliseconds(region_features, rgb, labels, FeatureSettings(kind="paper")),
                stock,
            ),
            "region_features, all 471": (milliseconds(region_features, rgb, labels), stock),
        }
        rows += [[name, size, ours, theirs, theirs / ours] for name, (ours, theirs) in pairs.items()]
    print_table(["function", "image", "CPU ms", "scikit-image", "times as fast"], rows)


def milliseconds(function, *inputs):
    return 1000 * best_time(lambda: function(*inputs))


def compare(learners, inputs_of, sizes, score, columns):
    """``learners`` map a name to a function of the training data, which returns a function that predicts."""
    rows = []
    for size in sizes:
        X, y = inputs_of(size + size // 2)
        for name, fit in learners.items():
            if size == sizes[0]:
                fit(X[:size], y[:size])(X[:2])  # imports and compiles
            predict, fit_s = timed(fit, X[:size], y[:size])
            predicted, predict_s = timed(predict, X[size:])
            rows.append([name, size, fit_s, 1000 * predict_s / len(predicted), score(y[size:], predicted)])
    print_table([columns[0], columns[1], *COLUMNS, columns[2]], rows)


def fitting(estimator, method):
    return lambda X, y: getattr(clone(estimator).fit(X, y), method)


def bags():
    def pipeline(make, method):
        return lambda X, y: getattr(make(X).fit(X, y), method)

    def nearest_bags(X, y):
        model = KNeighborsRegressor(10, metric="precomputed").fit(peers.hausdorff(X, X), y)
        return lambda new: model.predict(peers.hausdorff(new, X))

    learners = {
        "SMIMLGP": fitting(miml.SMIMLGP(), "predict_proba"),
        "GPMIML": fitting(miml.GPMIML(), "predict_proba"),
        "peer: GaussianProcessClassifier": pipeline(peers.gaussian_processes, "predict_proba"),
        "CitationKNN": fitting(miml.CitationKNN(), "predict_proba"),
        "peer: cdist and KNeighborsRegressor": nearest_bags,
        "MIMLSVM": fitting(miml.MIMLSVM(), "predict_proba"),
        "peer: cdist and SVC": pipeline(peers.medoid_machines, "decision_function"),
        "BagOfFeaturesSVM": fitting(miml.BagOfFeaturesSVM(), "predict_proba"),
        "peer: KMeans and SVC": pipeline(peers.bag_of_features, "decision_function"),
    }
    compare(learners, cohort, (150, 900), roc_auc_score, ["learner", "bags", "macro AUC"])


def kernels():
    learners = {
        "ARVM": fitting(ARVM(random_state=0), "decision_function"),
        "RVM": fitting(RVM(random_state=0), "decision_function"),
        "IncrementalSVM": fitting(IncrementalSVM(), "decision_function"),
        "peer: SVC": fitting(SVC(), "decision_function"),
    }

    def inputs_of(rows):
        return make_classification(rows, 40, n_informative=10, n_redundant=20, random_state=73)

    compare(learners, inputs_of, (500, 10_000), roc_auc_score, ["classifier", "rows", "AUC"])


def forests():
    ours = NeighbourhoodForest(random_state=0)
    limits = {"max_features": ours.candidates, "max_depth": ours.depth, "min_samples_leaf": ours.leaf}
    theirs = RandomForestRegressor(ours.trees, **limits, random_state=0)

    def shared_leaves(X, y):
        forest = clone(theirs).fit(X, y)
        leaves = OneHotEncoder().fit(forest.apply(X))
        members = leaves.transform(forest.apply(X)).T.tocsr()

        def predict(new):
            shared = (leaves.transform(forest.apply(new)) @ members).tolil()
            pairs = zip(shared.rows, shared.data, strict=True)
            return [y[np.take(rows, np.argsort(counts)[-ours.neighbours :])].mean() for rows, counts in pairs]

        return predict

    learners = {
        "NeighbourhoodForest": fitting(ours, "predict"),
        "peer: RandomForestRegressor, neighbours by shared leaves": shared_leaves,
        "the same, with its own means and no neighbours": fitting(theirs, "predict"),
    }

    def inputs_of(rows):
        return make_friedman1(rows, 100, noise=1, random_state=73)

    compare(learners, inputs_of, (500, 10_000), r2_score, ["forest", "rows", "R2"])


if __name__ == "__main__":
    cv2.setNumThreads(1)
    for part in arguments(__doc__, part="regions,bags,kernels,forests").part.split(","):
        globals()[part]()

"""Every learner, with its defaults, on the standard multi-instance sets: random 3:1 splits."""

import numpy as np
from sklearn.metrics import label_ranking_average_precision_score, roc_auc_score

from benchmarks.common import arguments, print_table
from pathdist.miml import GPMIML, MIMLSVM, SMIMLGP, BagOfFeaturesSVM, CitationKNN

LEARNERS = {
    "s-mimlgp": SMIMLGP,
    "gp-miml": GPMIML,
    "citation-knn": CitationKNN,
    "mimlsvm": MIMLSVM,
    "bof-svm": BagOfFeaturesSVM,
}


def scores(truth, probability):
    defined = (truth.min(axis=0) == 0) & (truth.max(axis=0) == 1)
    ranking = label_ranking_average_precision_score(truth, probability) if truth.shape[1] > 1 else np.nan
    auc = roc_auc_score(truth[:, defined], probability[:, defined])
    return np.mean((probability > 0.5) != truth), auc, ranking


def main():
    options, rows = (
        arguments(__doc__, needs_data=True, sets="scene,reuters,birds,musk1,elephant", splits=5),
        [],
    )
    for name in options.sets.split(","):
        data = dict(np.load(options.data / "bags" / f"{name}.npz"))
        labels = data["labels"].astype(int)
        bags = [data["instances"][data["bag"] == bag] for bag in range(len(labels))]
        results = {method: [] for method in [*LEARNERS, "majority"]}
        for split in range(options.splits):
            train, test = np.split(np.random.default_rng(split).permutation(len(bags)), [3 * len(bags) // 4])
            for method, learner in LEARNERS.items():
                fitted = learner().fit([bags[row] for row in train], labels[train])
                results[method].append(
                    scores(labels[test], fitted.predict_proba([bags[row] for row in test]))
                )
            results["majority"].append(
                scores(labels[test], np.tile(labels[train].mean(axis=0), (len(test), 1)))
            )
        for method, each in results.items():
            loss, auc, ranking = np.mean(each, axis=0)
            spread = np.std(each, axis=0, ddof=1)[0]
            rows.append(
                [name, method, f"{loss:.4f} ± {spread:.4f}", auc, "" if np.isnan(ranking) else ranking]
            )
    print_table(["set", "learner", "Hamming loss ± sd", "macro AUC", "ranking precision"], rows)


if __name__ == "__main__":
    main()

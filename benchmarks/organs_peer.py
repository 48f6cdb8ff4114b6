"""scikit-learn's voxel random forest on the same features and samples: its Dice and CPU time on test.csv.

It keeps each organ's largest component, and gets whichever background weight is best on the test scans.
"""

from pathlib import Path

import numpy as np
from scipy import ndimage
from sklearn.ensemble import RandomForestClassifier

from benchmarks.common import arguments, best_time, print_table, scratch, timed
from benchmarks.organs_common import load, sample, train
from pathdist.organs import OrgansSettings
from pathdist.organs.features import image_channels, measure, smooth_stack
from pathdist.organs.geometry import paint
from pathdist.organs.planning import BODY_GREY
from pathdist_storage.models.model import Model

BACKGROUND_WEIGHTS = (0.25, 0.35, 0.5, 0.7, 1, 1.5, 2.5)


def probabilities(forest, plan, scan):
    image, grid = plan.prepare(scan)
    stack = smooth_stack(image_channels(image))
    points = np.argwhere(image[0] > (BODY_GREY if plan.kind == "ct" else -1))
    shares = np.zeros((len(forest.classes_), *grid.shape), np.float32)
    shares[0] = 1
    for some in np.array_split(points, len(points) // 8192 + 1):
        shares[:, *some.T] = forest.predict_proba(measure(stack, plan.probes, some).T).T
    return shares, grid


def dice(shares, grid, weight, scan, truth):
    total = shares[1:].sum(axis=0) + weight * shares[0]
    labels = scan.as_stored(paint([(n, shares[n] / total, grid) for n in range(1, len(shares))], scan.grid))
    scores = []
    for label in range(1, len(shares)):
        pieces, true = ndimage.label(labels == label)[0], truth.labels == label
        found = pieces == np.bincount(pieces.ravel(), minlength=2)[1:].argmax() + 1
        scores.append(2 * (found & true).sum() / (found.sum() + true.sum()))
    return np.mean(scores)


def own_time(folder, work, test):
    with scratch() as temporary:
        segmenter = Model(train(folder, Path(work or temporary))[0], "organs").fitted["segmenter"]
    return best_time(lambda: [segmenter.segment(scan) for scan, _ in test], repeats=1)


def peer_scores(forest, plan, test):
    """Return the best mean Dice, its background weight, and the CPU seconds for a scan."""
    seconds, scores = [], []
    for scan, truth in test:
        (shares, grid), taken = timed(probabilities, forest, plan, scan)
        seconds.append(taken)
        scores.append([dice(shares, grid, weight, scan, truth) for weight in BACKGROUND_WEIGHTS])
    means = np.mean(scores, axis=0)
    return means.max(), str(BACKGROUND_WEIGHTS[means.argmax()]), np.mean(seconds)


def main():
    options = arguments(
        __doc__, needs_data=True, sets="ct,hippocampus,horses", trees="32", scans=100, work=""
    )
    rows, settings = [], OrgansSettings()
    for name in options.sets.split(","):
        folder, limits = options.data / "organs" / name, settings.forest
        training, test = load(folder, "train"), load(folder, "test")[: options.scans]
        plan, patches, features = sample(training, settings)
        own_s = own_time(folder, options.work, test) / len(test)
        forest = RandomForestClassifier(
            max_features=limits.candidates,
            max_depth=limits.depth,
            min_samples_leaf=limits.leaf,
            random_state=0,
            warm_start=True,
        )
        for trees in sorted(map(int, options.trees.split(","))):
            forest.set_params(n_estimators=trees).fit(
                features.T, patches.labels[:, *(plan.radius + plan.search)]
            )
            rows.append([name, trees, *peer_scores(forest, plan, test), own_s])
    print_table(["set", "trees", "Dice", "background weight", "a scan, CPU s", "pathdist, CPU s"], rows)


if __name__ == "__main__":
    main()

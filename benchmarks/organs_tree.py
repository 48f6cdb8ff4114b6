"""One tree against scikit-learn's RandomForestRegressor: the same matrix, targets and limits."""

import numpy as np
from sklearn.ensemble import RandomForestRegressor
from sklearn.metrics import r2_score

from benchmarks.common import arguments, best_time, print_table, timed
from benchmarks.organs_common import load, sample
from pathdist.organs import OrgansSettings
from pathdist.organs.training import forest_data
from pathdist.organs.trees import grow_tree


def compare(folder):
    settings = OrgansSettings()
    plan, patches, features = sample(load(folder, "train"), settings)
    limits, data = settings.forest, forest_data(features, patches, plan, seed=0)
    prepare_s = best_time(lambda: forest_data(features, patches, plan, seed=0), repeats=1)
    tree_s = best_time(lambda: grow_tree(data, limits, np.random.default_rng(0)))
    rows, targets = np.asfortranarray(features.T, np.float32), data.embedding.coordinates
    peer = RandomForestRegressor(
        1,
        max_features=limits.candidates,
        max_depth=limits.depth,
        min_samples_leaf=limits.leaf,
        bootstrap=False,
        random_state=0,
    )
    _, peer_s = timed(peer.fit, rows, targets)
    tree = grow_tree(data, limits, np.random.default_rng(0))
    fitted = np.column_stack([tree.node_means(axis) for axis in targets.T])[tree.leaves(rows)[:, 0]]
    fits = [r2_score(targets, each, multioutput="variance_weighted") for each in (fitted, peer.predict(rows))]
    all_in_s = tree_s + prepare_s / limits.trees
    return [folder.name, tree_s, all_in_s, peer_s, peer_s / tree_s, peer_s / all_in_s, *fits]


def main():
    options = arguments(__doc__, needs_data=True, sets="ct,hippocampus")
    times = ["a tree, s", "with binning and embedding, s", "scikit-learn, s", "ratio", "ratio, all in"]
    rows = [compare(options.data / "organs" / name) for name in options.sets.split(",")]
    print_table(["set", *times, "R2", "scikit-learn's R2"], rows)


if __name__ == "__main__":
    main()

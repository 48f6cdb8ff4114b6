"""What the organ benchmarks share: the data sets in memory, and a trained model for each."""

import numpy as np

from benchmarks.common import pathdist
from pathdist import organs
from pathdist_storage.readers import scans
from pathdist_storage.tables.classes import read_classes
from pathdist_storage.tables.table import read_table


def load(folder, split):
    """Return the (scan, truth) of each row of ``split``.csv."""
    classes, cases = read_classes(folder / "classes.csv"), []
    for row in read_table(folder / f"{split}.csv", required=["image"]).rows:
        read = scans.read_scan([(folder / row["image"]).read_bytes()])
        mask = scans.read_mask((folder / row["mask"]).read_bytes(), read, classes)
        cases.append((read.scan, organs.Truth.of(mask, list(classes))))
    return cases


def train(folder, work, preset="default", manifest=None):
    """Train through the command line, and return the model's path and what the run cost."""
    model = work / f"{folder.name}-{preset}.model"
    options = ["--classes", folder / "classes.csv", "--preset", preset, "--store", work / "store"]
    manifest = manifest or folder / "train.csv"
    return model, pathdist("organs", "train", manifest, "--model", model, "--overwrite", *options)


def sample(cases, settings):
    """Return the plan, the patches and their (features, patches) features."""
    rng = np.random.default_rng(0)
    plan = organs.planning.make_plan([organs.planning.survey(*case) for case in cases], settings, rng)
    patches, features = zip(*(organs.patches.sample_patches(*case, plan, rng) for case in cases), strict=True)
    return plan, organs.patches.join_patches(patches), np.concatenate(features, axis=1)

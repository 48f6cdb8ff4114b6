"""Train on each set's train.csv and score on its test.csv, through the command line.

With ``--encoders NAME,NAME``, attention MIL from torchmil is trained on the same embeddings as a peer.
"""

import numpy as np

from benchmarks.common import arguments, pathdist, print_table, scratch
from pathdist_jobs.report.content import with_interval

METRICS = (
    "macro_auc",
    "macro_average_precision",
    "hamming_accuracy",
    "macro_f1",
    "calibration_error",
    "region_auc",
)
PEER_SEEDS, PEER_EPOCHS, PEER_BATCH = 3, 30, 32


def main():
    options = arguments(
        __doc__, needs_data=True, sets="ebhi,consep", presets="default,paper", encoders="", store=""
    )
    names, rows = [name for name in options.encoders.split(",") if name], []
    encoders = [word for name in names for word in ("--encoder", name)]
    with scratch() as folder:
        store = options.store or folder / "store"
        running = ["--store", store, "--workers", 1]
        for name in options.sets.split(","):
            data = options.data / "biopsy" / name
            classes = ["--classes", data / "classes.csv"] * (data / "classes.csv").exists()
            for preset in options.presets.split(","):
                model, out = folder / f"{name}-{preset}.model", folder / f"{name}-{preset}"
                pathdist(
                    "biopsy",
                    "train",
                    data / "train.csv",
                    "--model",
                    model,
                    "--preset",
                    preset,
                    *encoders,
                    *running,
                )
                scoring = ["biopsy", "evaluate", data / "test.csv", "--model", model, "--out", out]
                summary = pathdist(*scoring, *classes, *running).summary
                counts = summary["statuses"]["flagged"], summary["statuses"]["skipped"]
                rows.append([name, preset, *cells(summary["metrics"][str(model)]), *counts])
            rows.append([name, "majority", *cells(summary["metrics"]["majority"]), "", ""])
            if names:
                for label, auc in attention_peer(data, store, names).items():
                    rows.append([name, f"attention MIL on {label}", f"{auc:.3f}", *[""] * (len(METRICS) + 1)])
    print_table(["set", "model", *METRICS, "flagged", "skipped"], rows)


def cells(metrics):
    return [
        with_interval(*(np.nan if value is None else value for value in metrics[name].values()))
        if name in metrics
        else ""
        for name in METRICS
    ]


def attention_peer(data, store, names):
    """Return the macro AUC on the last encoder and on them all: the mean over seeds."""
    from sklearn.metrics import roc_auc_score

    train, targets, terms = embedded(data / "train.csv", store, names)
    test, truth, _ = embedded(data / "test.csv", store, names, terms)
    choices = {names[-1]: [-1], "all": range(len(names))}
    aucs = {}
    for label, blocks in choices.items():
        bags = [[np.hstack([bag[block] for block in blocks]) for bag in part] for part in (train, test)]
        scores = [attention_mil(*bags, targets, seed) for seed in range(PEER_SEEDS)]
        aucs[label] = np.mean([roc_auc_score(truth, each) for each in scores])
    return aucs


def embedded(manifest, store, names, terms=None):
    """Return each usable image's bag under each encoder, from the store, with its targets."""
    from benchmarks.biopsy_peers import stored_pieces
    from pathdist.biopsy import in_bag
    from pathdist_storage.store.handles import load_all

    cases, truth, described = stored_pieces(manifest, store, names)
    usable = [row for row, each in enumerate(described) if each.result.ok]
    blocks = map(load_all, zip(*(described[row].pieces[0] for row in usable), strict=True))
    bags = [
        [each.features[in_bag(own.tissue)] for each in encoded] for own, *encoded in zip(*blocks, strict=True)
    ]
    terms = terms or truth.terms
    return bags, truth.targets([cases[row] for row in usable], terms), terms


def attention_mil(train, test, targets, seed):
    """Ilse's gated attention, which torchmil gives one label: so one model for each term."""
    import torch
    from torchmil.models import ABMIL

    instances = np.vstack(train)
    centre, deviation = instances.mean(axis=0), instances.std(axis=0) + 1e-6

    def padded(bags):
        tensors = [torch.from_numpy((bag - centre) / deviation) for bag in bags]
        pad = torch.nn.utils.rnn.pad_sequence
        return pad(tensors, batch_first=True), pad([torch.ones(len(bag)) for bag in bags], batch_first=True)

    torch.manual_seed(seed)
    (features, mask), scores = padded(train), []
    for labels in torch.from_numpy(targets.T).float():
        model = ABMIL(in_shape=(features.shape[2],), att_dim=32, gated=True)
        optimiser = torch.optim.AdamW(model.parameters(), lr=3e-4, weight_decay=0.01)
        for _ in range(PEER_EPOCHS):
            for rows in torch.randperm(len(train)).split(PEER_BATCH):
                optimiser.zero_grad()
                sum(model.compute_loss(labels[rows], features[rows], mask[rows])[1].values()).backward()
                optimiser.step()
        with torch.no_grad():
            scores.append(model.eval()(*padded(test)).numpy())
    return np.column_stack(scores)


if __name__ == "__main__":
    main()

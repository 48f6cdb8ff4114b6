"""Attention MIL and max pooling for slides, on the very features that pathdist's learners get."""

import itertools

import numpy as np

WIDTH, BATCH, FOLDS, SEEDS = 64, 8, 4, 3
RATES, DECAYS, EPOCHS = (3e-4, 2e-3), (0.01, 1.0), (5, 15, 40)


def stored_pieces(manifest, store, encoders=(), scale=None):
    """Return the cases of a manifest, their terms, and the stored features of each."""
    from pathdist.biopsy import BiopsySettings
    from pathdist_jobs.biopsy._describe import Scale, describe_cases
    from pathdist_jobs.biopsy.inputs import LAYOUT
    from pathdist_jobs.biopsy.terms import read_terms
    from pathdist_jobs.runtime.cluster import Cluster
    from pathdist_jobs.runtime.executor import Executor
    from pathdist_jobs.runtime.options import RunOptions
    from pathdist_jobs.workflow.inputs import read_manifest, resolve_inputs
    from pathdist_jobs.workflow.record import RunRecord
    from pathdist_storage.models.encoders import find_encoder

    options = RunOptions(store=store, workers=1)
    with Cluster(options) as cluster:
        executor, record = Executor(options, cluster), RunRecord("biopsy", "benchmark")
        listed = read_manifest(executor, manifest, LAYOUT)
        known, cases = (
            read_terms(executor, record, listed, None),
            resolve_inputs(executor, record, listed).cases,
        )
        found = list(map(find_encoder, encoders))
        described, _ = describe_cases(executor, cases, {}, BiopsySettings(), found, scale and Scale(*scale))
    return cases, known, described


def slide_peers(train, labels, test, store, mpp, side):
    """Return each peer's probabilities for the ``test`` slides. Its settings are cross-validated."""
    import torch
    from sklearn.metrics import log_loss
    from sklearn.model_selection import StratifiedKFold

    from pathdist_jobs.biopsy.stages.features import load_bags

    def field_means(manifest):
        *_, described = stored_pieces(manifest, store, scale=(mpp, (side, side)))
        return [
            np.array([bag.mean(axis=0) for piece in case.pieces for bag in load_bags(piece)])
            for case in described
        ]

    torch.set_num_threads(1)
    slides, tested = field_means(train), field_means(test)
    centre, deviation = np.vstack(slides).mean(axis=0), np.vstack(slides).std(axis=0) + 1e-6

    def stacked(bags):
        # A field that was passed over as glass is made up for by repeating another.
        most = max(map(len, bags))
        return torch.from_numpy(
            np.array([np.resize((bag - centre) / deviation, (most, len(centre))) for bag in bags])
        )

    slides, tested, answers = stacked(slides), stacked(tested), {}
    for name in ("attention MIL", "max pooling"):
        losses = {}
        for rate, decay in itertools.product(RATES, DECAYS):
            held_out = np.empty((len(EPOCHS), len(labels)))
            for rows, others in StratifiedKFold(FOLDS).split(labels, labels):
                held_out[:, others] = _trained(
                    name, slides[rows], labels[rows], slides[others], rate, decay, 0
                )
            losses |= {(rate, decay, stop): log_loss(labels, own) for stop, own in enumerate(held_out)}
        rate, decay, stop = min(losses, key=losses.get)
        runs = [_trained(name, slides, labels, tested, rate, decay, seed)[stop] for seed in range(SEEDS)]
        answers[name] = np.mean(runs, axis=0)
    return answers


def _trained(name, slides, labels, tested, rate, decay, seed):
    """Return the probabilities of ``tested`` after each of `EPOCHS`. The attention is Ilse's, gated."""
    import torch
    from torch import nn

    torch.manual_seed(seed)
    embed = nn.Sequential(nn.Linear(slides.shape[2], WIDTH), nn.ReLU(), nn.Dropout(0.25))
    gates, attend, score = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH // 2, 1), nn.Linear(WIDTH, 1)
    layers = nn.ModuleList([embed, gates, attend, score])

    def logits(batch):
        fields = embed(batch)
        if name == "max pooling":
            return score(fields).amax(dim=(1, 2))
        first, second = gates(fields).chunk(2, dim=2)
        return (attend(first.tanh() * second.sigmoid()).softmax(dim=1) * score(fields)).sum(dim=(1, 2))

    optimiser, targets = (
        torch.optim.AdamW(layers.parameters(), rate, weight_decay=decay),
        torch.tensor(labels * 1.0),
    )
    answers = []
    for epoch in range(1, EPOCHS[-1] + 1):
        layers.train()
        for rows in torch.randperm(len(slides)).split(BATCH):
            optimiser.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(
                logits(slides[rows]), targets[rows].float()
            ).backward()
            optimiser.step()
        if epoch in EPOCHS:
            layers.eval()
            answers.append(logits(tested).sigmoid().detach().numpy())
    return answers

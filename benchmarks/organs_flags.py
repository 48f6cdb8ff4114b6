"""How often the head-and-neck model flags sound scans, wrongly oriented ones and other body parts."""

from pathlib import Path

import numpy as np

from benchmarks.common import arguments, print_table, scratch
from benchmarks.organs_common import load, train
from pathdist.organs import Scan
from pathdist.simulate import simulate_ct
from pathdist_storage.models.model import Model
from pathdist_storage.readers.scans import read_scan

PAROTID = 3


def cut_through_the_parotids(scan, truth):
    return Scan(scan.values[..., : int(np.argwhere(truth.labels == PAROTID)[:, 2].mean())], scan.affine)


def main():
    options = arguments(__doc__, needs_data=True, work="")
    folder, rng = options.data / "organs" / "ct", np.random.default_rng(0)
    with scratch() as temporary:
        segmenter = Model(train(folder, Path(options.work or temporary))[0], "organs").fitted["segmenter"]
    test = load(folder, "test")
    series = [options.data / "formats" / name / "dicom" for name in ("ibsi_lung", "dcmqi_liver")]
    groups = {
        "as they are": [scan for scan, _ in test],
        "cut off through the parotids": [cut_through_the_parotids(*case) for case in test],
        "upside down (head and foot swapped)": [Scan(s.values[..., ::-1], s.affine) for s, _ in test],
        "face down (turned 180 degrees)": [Scan(s.values[::-1, ::-1], s.affine) for s, _ in test],
        "real chest and liver CT": [read_scan([f.read_bytes() for f in s.iterdir()]).scan for s in series],
        "simulated abdomens": [Scan(ct.values, ct.affine) for ct in (simulate_ct(rng=rng) for _ in range(6))],
        "hippocampus MRI": [scan for scan, _ in load(folder.parent / "hippocampus", "test")[:6]],
    }
    rows = []
    for name, scans in groups.items():
        found = [segmenter.segment(scan) for scan in scans]
        layout = segmenter.forest.plan.layout
        by_tree = [
            layout.warnings(f.organs, s.grid, segmenter.names) for f, s in zip(found, scans, strict=True)
        ]
        counts = [sum(map(bool, doubts)) for doubts in ([f.doubts for f in found], by_tree)]
        agreed = [f.agreement for f in found]
        rows.append([name, len(scans), *counts, f"{min(agreed):.2f} to {max(agreed):.2f}"])
    limit = f"agreement (limit {segmenter.least_agreement:.2f})"
    print_table(["scans", "number", "flagged", "by the layout alone", limit], rows)


if __name__ == "__main__":
    main()

"""What workers run on scans: to segment them, and to compare them with their masks."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathdist import evaluation, organs
from pathdist.organs.settings import METHOD_VERSION
from pathdist_jobs.runner.stage import Stage
from pathdist_storage.encoding.schema import Record, Variable
from pathdist_storage.readers import pictures, scans, structures
from pathdist_storage.sources.source import Source
from pathdist_storage.store.handles import Result, Shared, load_all
from pathdist_storage.tables.classes import Classes

VERSION = (1, METHOD_VERSION, scans.VERSION, pictures.VERSION, structures.VERSION)
SCAN_LIMIT_S = 900
MM3_PER_ML = 1000


@dataclass(frozen=True)
class Input:
    """One scan, and in training and evaluation its mask."""

    source: Source
    series: str = ""
    mask: Source | None = None

    def read(self) -> scans.ReadScan:
        return scans.read_scan(self.source.read_all(), self.series)

    def read_with_mask(self, classes: Classes) -> tuple[scans.ReadScan, NDArray[Any]]:
        assert self.mask is not None
        read = self.read()
        return read, scans.read_mask(self.mask.read(), read, classes)


@functools.lru_cache(maxsize=1)
def _fitted(model: Result | Shared) -> Record:
    return model.load()


def segment_scan(item: tuple[Input, list[Result]], *, model: Result | Shared) -> Record:
    """Segment a scan. A large one first says only how many blocks it has, and comes back with their votes."""
    given, voted = item
    segmenter, values = (_fitted(model)[name] for name in ("segmenter", "values"))
    read, plan = given.read(), segmenter.forest.plan
    image, grid = plan.prepare(read.scan)
    if not voted and (blocks := len(organs.voting.blocks(grid.shape, plan))) > 1:
        return _NOT_YET | {"blocks": blocks}
    parts = [record["votes"] for record in load_all(voted)]
    votes = organs.voting.join_votes(parts) if voted else organs.voting.vote(segmenter.forest, image)
    found = segmenter.finish(read.scan, image, grid, votes)
    table = np.append(0, values).astype(np.uint8 if max(values) < 256 else np.uint16)
    native, upright, sizes = read.scan.grid, read.scan.upright(found.labels), found.organs.sizes
    planes = organs.planes.planes_through(found.organs, grid)
    greys = [
        np.dstack([organs.planes.on_plane(c, grid, plane, smooth=True) for c in image]) for plane in planes
    ]
    return {
        "blocks": 0,
        "mask": read.encode_mask(organs.planning.renumbered(found.labels, table)),
        "voxels": np.rint(sizes / native.voxel_size),
        "volume": sizes / MM3_PER_ML if read.scan.is_volume else np.full(len(sizes), np.nan),
        "truncated": found.organs.truncated,
        "agreement": found.agreement,
        "doubts": "; ".join(found.doubts),
        "planes": planes,
        "pictures": [pictures.encode_jpeg(grey if grey.shape[2] == 3 else grey[..., 0]) for grey in greys],
        "outlines": [organs.planes.on_plane(upright, native, plane, smooth=False) for plane in planes],
    }


MASKS = Stage(
    "organs-masks",
    VERSION,
    {
        "blocks": Variable((), "int32", "0, or how many blocks must vote before the rest can be computed"),
        "mask": Variable((), "bytes", "the label map on the scan's grid, as .nii.gz or PNG"),
        "voxels": Variable(("class",), "int64", "voxels or pixels of the organ"),
        "volume": Variable(("class",), "float64", "volume within the scan; NaN for a 2D image", "ml"),
        "truncated": Variable(("class",), "bool", "whether the organ reaches the scan's edge"),
        "agreement": Variable((), "float32", "how far the matched patches agree, from 0 to 1"),
        "doubts": Variable((), "str", "what is implausible, if anything"),
        "planes": Variable((), "object", "the grids of the axial, coronal and sagittal pictures"),
        "pictures": Variable((), "object", "the scan on each plane, in JPEG"),
        "outlines": Variable((), "object", "the organs' numbers on each plane"),
    },
    segment_scan,
    batch=8,
    limit_s=SCAN_LIMIT_S,
)
_NOT_YET: Record = {
    **{name: [] for name in MASKS.variables},
    **{"mask": b"", "agreement": np.nan, "doubts": ""},
}


@functools.lru_cache(maxsize=1)
def _working_image(given: Input, model: Result | Shared) -> NDArray[np.uint8]:
    return _fitted(model)["segmenter"].forest.plan.prepare(given.read().scan)[0]


def vote_on_block(item: tuple[Input, int], *, model: Result | Shared) -> Record:
    given, index = item
    forest, image = _fitted(model)["segmenter"].forest, _working_image(given, model)
    return {
        "votes": organs.voting.vote_block(
            forest, image, organs.voting.blocks(image.shape[1:], forest.plan)[index]
        )
    }


BLOCKS = Stage(
    "organs-blocks",
    VERSION,
    {"votes": Variable((), "object", "the votes within one block of a large scan")},
    vote_on_block,
    limit_s=SCAN_LIMIT_S,
)


def score_scan(
    item: tuple[Input, Result],
    *,
    pairs: list[tuple[int, int]],
    named: Classes,
    absent: str,
    tolerance_mm: float,
) -> Record:
    """``pairs`` give each scored class's value in the true mask, and in the predicted one."""
    given, segmented = item
    read, mask = given.read_with_mask(named)
    stored, scan = segmented.load("mask", "planes"), read.scan
    truth = organs.Truth.of(mask, [value for value, _ in pairs], absent=absent)
    labels, found = scan.upright(truth.labels), scan.upright(scans.read_mask(stored["mask"], read, {}))
    grid = scan.grid
    scores = np.full((len(pairs), len(evaluation.MASK_METRICS)), np.nan)
    voxels = np.full(len(pairs), np.nan)
    for column in np.flatnonzero(truth.contoured):
        inside = labels == column + 1
        voxels[column] = np.count_nonzero(inside)
        scores[column] = evaluation.score_mask(
            inside, found == pairs[column][1], grid.affine[:3, :3], tolerance_mm
        )
    return {
        "scores": scores,
        "true_volume": voxels * (grid.voxel_size / MM3_PER_ML if scan.is_volume else np.nan),
        "outlines": [organs.planes.on_plane(labels, grid, plane, smooth=False) for plane in stored["planes"]],
    }


SCORES = Stage(
    "organs-scores",
    VERSION,
    {
        "scores": Variable(("class", "metric"), "float64", "NaN for an organ that was not contoured"),
        "true_volume": Variable(("class",), "float64", "volume of the contoured organ", "ml"),
        "outlines": Variable((), "object", "the true organs' numbers on each plane"),
    },
    score_scan,
    batch=8,
    limit_s=SCAN_LIMIT_S,
)

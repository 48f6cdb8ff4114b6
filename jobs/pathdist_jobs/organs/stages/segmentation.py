"""Segmenting a scan, whole or block by block."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pathdist import organs
from pathdist.organs.settings import METHOD_VERSION
from pathdist_jobs.runtime.stage import stage
from pathdist_storage.encoding.schema import Array, Record, stored
from pathdist_storage.readers import pictures, scans, structures
from pathdist_storage.sources.large import inspect_if_large
from pathdist_storage.sources.source import Source
from pathdist_storage.store.handles import Result, Shared, load_all
from pathdist_storage.tables.classes import Classes

VERSION = (2, METHOD_VERSION, scans.VERSION, pictures.VERSION, structures.VERSION)
SCAN_LIMIT_S = 900
MM3_PER_ML = 1000


@dataclass(frozen=True)
class Input:
    """One scan, and in training and evaluation its mask."""

    source: Source
    series: str = ""
    mask: Source | None = None

    def read(self) -> scans.ReadScan:
        inspect_if_large(self.source, lambda _: scans.inspect_scan(self.source.files, self.series))
        return scans.read_scan(self.source.read_all(), self.series)

    def read_with_mask(self, classes: Classes) -> tuple[scans.ReadScan, NDArray[Any]]:
        assert self.mask is not None
        read = self.read()
        return read, scans.read_mask(self.mask.read(), read, classes)


class Trained(Record):
    segmenter: "organs.Segmenter" = stored("", "object", "the trained model")
    values: Array = stored("class", "int32", "the mask value of each organ")


AnyModel = Result[Trained] | Shared[dict[str, Any]]
"""One that this run has trained, or a saved one."""


@functools.lru_cache(maxsize=1)
def _trained(model: AnyModel) -> Trained:
    return model.load() if isinstance(model, Result) else Trained(**model.load())


@functools.lru_cache(maxsize=1)
def _working_image(given: Input, model: AnyModel) -> NDArray[np.uint8]:
    return _trained(model).segmenter.forest.plan.prepare(given.read().scan)[0]


class Block(NamedTuple):
    given: Input
    number: int


class BlockVotes(Record):
    votes: "organs.voting.Votes" = stored("", "object", "the votes within one block of a large scan")


@stage("organs-blocks", VERSION, limit_s=SCAN_LIMIT_S)
def vote_on_block(block: Block, *, model: AnyModel) -> BlockVotes:
    forest, image = _trained(model).segmenter.forest, _working_image(block.given, model)
    box = organs.voting.blocks(image.shape[1:], forest.plan)[block.number]
    return BlockVotes(votes=organs.voting.vote_block(forest, image, box))


class VotedScan(NamedTuple):
    given: Input
    blocks: Sequence[Result[BlockVotes]] = ()


class Segmented(Record):
    blocks: int = stored("", "int32", "0, or how many blocks must vote before the rest can be computed")
    mask: bytes = stored("", "bytes", "the label map on the scan's grid, as .nii.gz or PNG")
    voxels: Array = stored("class", "int64", "voxels or pixels of the organ")
    volume: Array = stored("class", "float64", "volume within the scan; NaN for a 2D image", "ml")
    truncated: Array = stored("class", "bool", "whether the organ reaches the scan's edge")
    agreement: float = stored("", "float32", "how far the matched patches agree, from 0 to 1")
    warnings: str = stored("", "str", "what is implausible, if anything", name="doubts")
    planes: list[Any] = stored("", "object", "the grids of the axial, coronal and sagittal pictures")
    pictures: list[bytes] = stored("", "object", "the scan on each plane, in JPEG")
    outlines: list[Array] = stored("", "object", "the organs' numbers on each plane")


@stage("organs-masks", VERSION, batch=8, limit_s=SCAN_LIMIT_S)
def segment_scan(item: VotedScan, *, model: AnyModel) -> Segmented:
    """A large scan first says only how many blocks it has, and comes back with their votes."""
    trained, read = _trained(model), item.given.read()
    forest = trained.segmenter.forest
    image, grid = forest.plan.prepare(read.scan)
    if not item.blocks and (blocks := len(organs.voting.blocks(grid.shape, forest.plan))) > 1:
        known = {"blocks": blocks, "mask": b"", "agreement": np.nan, "doubts": ""}
        return Segmented.read(lambda name: known.get(name, []))
    voted = [block.votes for block in load_all(item.blocks)]
    votes = organs.voting.join_votes(voted) if voted else organs.voting.vote(forest, image)
    found = trained.segmenter.finish(read.scan, image, grid, votes)
    table = np.append(0, trained.values).astype(np.uint8 if max(trained.values) < 256 else np.uint16)
    native, upright, sizes = read.scan.grid, read.scan.upright(found.labels), found.organs.sizes
    planes = organs.planes.planes_through(found.organs, grid)
    greys = [
        np.dstack([organs.planes.on_plane(c, grid, plane, smooth=True) for c in image]) for plane in planes
    ]
    warnings = "; ".join(found.doubts)
    return Segmented(
        blocks=0,
        mask=read.encode_mask(organs.planning.renumbered(found.labels, table), warnings),
        voxels=np.rint(sizes / native.voxel_size),
        volume=sizes / MM3_PER_ML if read.scan.is_volume else np.full(len(sizes), np.nan),
        truncated=found.organs.truncated,
        agreement=found.agreement,
        warnings=warnings,
        planes=planes,
        pictures=[pictures.encode_jpeg(grey if grey.shape[2] == 3 else grey[..., 0]) for grey in greys],
        outlines=[organs.planes.on_plane(upright, native, plane, smooth=False) for plane in planes],
    )

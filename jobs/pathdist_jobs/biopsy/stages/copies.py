"""How training fields' features move when the fields are stained, scanned and saved otherwise."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pathdist import biopsy
from pathdist.biopsy.settings import FeatureSettings, RegionSettings
from pathdist_jobs.biopsy.stages.features import (
    FEATURES_VERSION,
    FieldQuality,
    Fields,
    Piece,
    encode,
    load_bags,
)
from pathdist_jobs.runtime.stage import stage
from pathdist_storage.encoding.digests import random_stream
from pathdist_storage.encoding.schema import Array, stored
from pathdist_storage.models.encoders import Encoder


class Copied(NamedTuple):
    """The first ``wanted`` fields of a piece."""

    fields: Fields
    piece: Piece
    wanted: int


class Changes(FieldQuality):
    change: Array = stored("region feature", "float32", "a copy's features less its original's")
    regions: Array = stored("field", "int32", "how many of the regions are each field's")


@stage("biopsy-copies", (1, *FEATURES_VERSION), batch=32, limit_s=7200)
def copy_fields(
    item: Copied,
    *,
    regions: RegionSettings,
    features: FeatureSettings,
    encoders: Sequence[Encoder],
    encoding: dict[str, Any],
) -> Changes:
    cut = item.piece.features.load("field_box", "label_map", "tissue", "field")
    rng, originals = random_stream(0, item.fields.source.digest), load_bags(item.piece)[: item.wanted]
    rng = np.random.default_rng([rng.integers(2**32), *cut.field_box[0]])
    copies = [
        biopsy.variation.varied(rgb, rng) for rgb, *_ in item.fields.only(cut.field_box[: item.wanted]).read()
    ]
    pairs = list(zip(copies, cut.label_map, strict=False))
    own, quality = zip(
        *(biopsy.description.describe_copy(*pair, regions, features) for pair in pairs), strict=True
    )
    encoded = [[encode(*pair, encoder, **encoding) for pair in pairs] for encoder in encoders]
    moved = np.hstack([np.concatenate(block) for block in (own, *encoded)])
    change = moved[biopsy.in_bag(cut.tissue[: len(moved)])] - np.concatenate(originals)
    return Changes(change=change, regions=np.array(list(map(len, originals))), quality=np.array(quality))

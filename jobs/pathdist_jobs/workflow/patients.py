"""The groups that cases are split and resampled by."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet

from pathdist_storage.tables.manifest import Case


def patient_groups(cases: Sequence[Case]) -> NDArray[np.str_]:
    """Return the group to split each case by: its patient, joined with any who has an identical image.

    A group is named by the least digest of its images, so that splits do not depend on ids or row order.
    """
    first_image: dict[str, str] = {}
    group = linked_groups(
        (c.source.digest, first_image.setdefault(c.patient, c.source.digest)) for c in cases
    )
    return np.array([group[case.source.digest] for case in cases])


def linked_groups(links: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return, for each name in ``links``, the least name that a chain of them joins it to."""
    groups = DisjointSet()
    for one, other in links:
        groups.add(one)
        groups.add(other)
        groups.merge(one, other)
    return {name: least for group in groups.subsets() for least in [min(group)] for name in group}

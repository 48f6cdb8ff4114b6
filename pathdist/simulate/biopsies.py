"""Skin-like H&E fields with known regions."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from pathdist.settings import check_arguments
from pathdist.simulate.canvas import FIELD_SIDE, Canvas
from pathdist.simulate.findings import Findings, require_known
from pathdist.simulate.skin import paint_skin

Side = Annotated[int, Field(ge=8)]


@dataclass(frozen=True)
class SimulatedBiopsy:
    """A field that `simulate_biopsy` drew, or a slide that `simulate_slide` did.

    Attributes
    ----------
    rgb : (rows, columns, 3)
        The 8-bit image.
    mask : (rows, columns)
        i + 1 where it shows ``BIOPSY_TERMS[i]``, else 0.

    Examples
    --------
    >>> from pathdist.simulate import BIOPSY_TERMS
    >>> mask = simulate_biopsy(["acanthosis"], rng=np.random.default_rng(0)).mask
    >>> BIOPSY_TERMS[mask.max() - 1]
    'acanthosis'
    """

    rgb: NDArray[np.uint8]
    mask: NDArray[np.uint8]


@check_arguments
def simulate_biopsy(
    terms: Collection[str], *, shape: tuple[Side, Side] = (384, 512), rng: np.random.Generator
) -> SimulatedBiopsy:
    """Draw an H&E field of glass, keratin, epidermis and dermis.

    Parameters
    ----------
    terms
        Those of `BIOPSY_TERMS` that it shows. Opposites, such as acanthosis and a thin spinous layer, lie
        side by side.
    shape
        (rows, columns), each at least 8. A larger field is a sharper one: the shorter side is always
        about 0.77 mm, so the default has 2 microns per pixel.
    rng
        The source of all that varies.

    Returns
    -------
    SimulatedBiopsy
        The image and its mask.

    Examples
    --------
    >>> simulate_biopsy(["horn cyst"], shape=(96, 128), rng=np.random.default_rng(0)).rgb.shape
    (96, 128, 3)
    """
    require_known(terms, "simulate_biopsy")
    field = Canvas(shape, min(shape) / FIELD_SIDE, rng)
    paint_skin(field, Findings(field.x, field.whole, terms))
    return SimulatedBiopsy(field.photograph(), field.mask)

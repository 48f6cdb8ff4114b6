"""Whole slides of skin, with small foci in known places."""

from collections.abc import Collection, Sequence
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from pathdist.settings import check_arguments, require
from pathdist.simulate.biopsies import SimulatedBiopsy
from pathdist.simulate.canvas import FIELD_SIDE, Canvas
from pathdist.simulate.findings import Findings, Stretch, require_known
from pathdist.simulate.skin import paint_skin

_FIELD_WIDTH = 512
_STRIP_DEPTH = FIELD_SIDE + 64
_MARGIN = 128  # the most glass by which a strip is shifted, down and across
_TAPER = 160  # the length of a strip's rounded end, where no focus lies


@check_arguments
def simulate_slide(
    terms: Collection[str],
    *,
    foci: Sequence[str] = (),
    focus_share: Annotated[float, Field(ge=0.01, le=1)] = 0.04,
    strips: Annotated[int, Field(ge=1)] = 2,
    length: Annotated[int, Field(ge=1024)] = 4096,
    rng: np.random.Generator,
) -> SimulatedBiopsy:
    """Draw an H&E slide of strips of skin on glass, at 2 microns per pixel like a default `simulate_biopsy`.

    Parameters
    ----------
    terms
        Those of `BIOPSY_TERMS` that it shows all along the skin.
    foci
        The term of each focus, which lies at a random place. One may repeat, but not be among ``terms``.
    focus_share
        The share of the skin's length over which each focus is spread. Its mask covers less of the tissue,
        as no term fills the skin's depth.
    strips
        Strips of skin, one under another.
    length
        The length of each, in pixels: at least 1024.
    rng
        The source of all that varies.

    Returns
    -------
    SimulatedBiopsy
        The slide at full resolution, and its mask.

    Examples
    --------
    >>> from pathdist.simulate import BIOPSY_TERMS
    >>> slide = simulate_slide([], foci=["horn cyst"], strips=1, length=2048, rng=np.random.default_rng(0))
    >>> slide.rgb.shape, BIOPSY_TERMS[slide.mask.max() - 1]
    ((576, 2176, 3), 'horn cyst')
    """
    require_known(terms, "simulate_slide")
    require_known(foci, "simulate_slide", "foci")
    require(set(foci).isdisjoint(terms), "simulate_slide", "foci", "not be among the terms", foci)
    slide = Canvas((strips * (_STRIP_DEPTH + _MARGIN), length + _MARGIN), 1, rng)
    for number, own in enumerate(_place_foci(foci, focus_share, strips, length, rng)):
        strip = Canvas((_STRIP_DEPTH, length), 1, rng)
        paint_skin(strip, Findings(strip.x, strip.whole, terms, own), fields=round(length / _FIELD_WIDTH))
        top, left = rng.integers(_MARGIN, size=2).tolist()
        slide.paste(strip, _excised(strip), number * (_STRIP_DEPTH + _MARGIN) + top, left)
    return SimulatedBiopsy(slide.photograph(), slide.mask)


def _place_foci(
    foci: Sequence[str], share: float, strips: int, length: int, rng: np.random.Generator
) -> list[list[tuple[str, Stretch]]]:
    """Deal the foci out to the strips, so that none overlaps another."""
    width, placed = share * strips * length, []
    for strip in rng.permutation(strips):
        own = foci[strip::strips]
        spare = length - 2 * _TAPER - len(own) * width
        require(spare >= 0, "simulate_slide", "focus_share", f"let {len(own)} fit in a strip", share)
        lefts = _TAPER + np.sort(rng.uniform(0, spare, len(own))) + width * np.arange(len(own))
        placed.append([(term, Stretch(left, width)) for term, left in zip(own, lefts.tolist(), strict=True)])
    return placed


def _excised(strip: Canvas) -> NDArray[np.bool_]:
    """What the blade took: all above an uneven deep margin, which rises to the surface at both ends."""
    into_end = Stretch(_TAPER, strip.width - 2 * _TAPER).beyond(strip.x) / _TAPER
    deep_margin = strip.height - 24 + 6 * strip.wave(200) + 1.5 * strip.noise(5, 9)
    return strip.y < deep_margin * np.sqrt(1 - into_end**2)

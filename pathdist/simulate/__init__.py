"""Seeded images with known truth.

`BIOPSY_TERMS` and `CT_ORGANS` name what the masks number from 1.
"""

from pathdist._lazy import attach

__getattr__, __dir__, __all__ = attach(__name__, __file__)

"""Seeded images with known truth."""

from pathdist._lazy import attach

__getattr__, __dir__, __all__ = attach(__name__, __file__)

"""Regions and region features of H&E images: the bags that `pathdist.miml` learns from."""

from pathdist._lazy import attach

__getattr__, __dir__, __all__ = attach(__name__, __file__)

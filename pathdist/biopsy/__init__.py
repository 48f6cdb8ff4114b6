"""Regions, region features and report terms of H&E images."""

from pathdist._lazy import attach

__getattr__, __dir__, __all__ = attach(__name__, __file__)

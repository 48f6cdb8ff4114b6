"""Organ segmentation with neighbourhood approximation forests."""

from pathdist._lazy import attach

__getattr__, __dir__, __all__ = attach(__name__, __file__)

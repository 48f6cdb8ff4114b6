"""From the text of a pathology report to terms: present, negated or uncertain."""

from pathdist._lazy import attach

__getattr__, __dir__, __all__ = attach(__name__, __file__)

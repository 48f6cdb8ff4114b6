"""Patient-wise splits, the bootstrap and metrics.

`TERM_METRICS` and `MASK_METRICS` name the last axis of what `score_terms` and `score_mask` return.
"""

from pathdist._lazy import attach

__getattr__, __dir__, __all__ = attach(__name__, __file__)

"""From a report's text to its terms, in English and Chinese.

`SKIN_VOCABULARY`, the default, is the `Vocabulary` of 15 skin terms.
"""

from pathdist._lazy import attach

__getattr__, __dir__, __all__ = attach(__name__, __file__)

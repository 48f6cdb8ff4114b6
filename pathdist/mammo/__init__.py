"""Microcalcification clusters: grouping scored spots, and scoring them by free-response ROC.

Positions are (x, y) in mm from the image's top-left corner. The spots may come from any detector;
`pathdist_jobs.mammo` trains and applies pathdist's own.
"""

from pathdist._lazy import attach

__getattr__, __dir__, __all__ = attach(__name__, __file__)

"""Terms for H&E images, learnt from report text."""

import lazy_loader

from pathdist_jobs.runtime.environment import environment_kept

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = environment_kept(_load)

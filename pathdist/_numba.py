"""The one way kernels are compiled.

numba's cache watches only a kernel's own file, so a kernel may call only kernels and read only
constants of that file.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Shorts = NDArray[np.int16]
Ints = NDArray[np.int32]
Singles = NDArray[np.float32]
Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(**options: Any) -> Callable[[Function], Function]:
    """Compile with ``numba.njit``: cached, free of the GIL, and with NumPy's rules for division."""
    options = {"nogil": True, "error_model": "numpy", **options}

    def compile_lazily(function: Function) -> Any:
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # a read-only install with no writable home has nowhere to cache
            return numba.njit(**options)(function)

    return compile_lazily

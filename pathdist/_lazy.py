"""A subpackage's public names are those in its ``__init__.pyi``, each imported on first use."""

import pkgutil
import sys
from collections.abc import Callable
from typing import Any

import lazy_loader


def attach(package: str, file: str) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """The modules that a stub names are not public. They are there so that a driver loads no numba."""
    get, _, names = lazy_loader.attach_stub(package, file)
    modules = {module.name for module in pkgutil.iter_modules(sys.modules[package].__path__)}
    public = [name for name in names if name not in modules]
    return get, public.copy, public

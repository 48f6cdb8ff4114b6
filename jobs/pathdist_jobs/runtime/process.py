"""Setting up and vetting a worker process."""

import atexit
import ctypes
import functools
import gc
import os
import resource
import signal
import socket
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import threadpoolctl

from pathdist.errors import PathdistError

if TYPE_CHECKING:
    from pathdist_storage.store.store import Store

ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"
)
_PR_SET_PDEATHSIG = 1


def child_environment() -> dict[str, str]:
    """Return the variables for a Python process that imports what this one does, and uses one thread."""
    paths = (str(Path(path).absolute()) for path in sys.path if isinstance(path, str))
    return os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(paths)}


def identity() -> tuple[str, int]:
    return socket.gethostname(), os.getpid()


def dask_setup(worker: object = None) -> None:
    """Die with the parent, and leave no core dump, which would hold images. Dask calls this by name."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    gc.enable()
    atexit.register(gc.freeze)  # a last collection of the libraries' objects would only delay the exit
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


@functools.cache
def hold_to_one_thread() -> None:
    """Results are defined for one thread: a product's rounding varies with their number."""
    os.environ.update(ONE_THREAD)
    threadpoolctl.threadpool_limits(1)
    if "cv2" in sys.modules:
        sys.modules["cv2"].setNumThreads(1)


@functools.cache
def code_digest() -> str:
    """Return a digest of the installed source, as two builds can share a version number."""
    import pathdist
    import pathdist_jobs
    import pathdist_storage
    from pathdist_storage.encoding.digests import fingerprint

    folders = [Path(package.__path__[0]) for package in (pathdist, pathdist_storage, pathdist_jobs)]
    return fingerprint([file.read_bytes() for folder in folders for file in sorted(folder.rglob("*.py"))])


def worker_faults(code: str, store: "Store", key: str, inputs: Sequence[tuple[str, int]]) -> list[str]:
    """Say how this worker differs from the driver, which has just put ``key`` and sees ``inputs``' sizes."""
    from pathdist_storage.sources.locations import file_state

    if code != code_digest():
        return ["has a different pathdist; install the same build on every machine"]
    faults = []
    try:
        store.get(key)
    except PathdistError:
        faults.append(f"does not see the store {store.location}")
    for location, size in inputs:
        try:
            if file_state(location).size != size:
                return [*faults, f"sees a different file at {location}"]
        except (OSError, PathdistError):
            return [*faults, f"does not see the input {location}"]
    return faults

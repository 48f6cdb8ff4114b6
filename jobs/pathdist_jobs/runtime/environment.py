"""Putting back the environment variables that OpenCV, threadpoolctl and scikit-learn set as they load."""

import contextlib
import os
import threading


class _EnvironmentKept(contextlib.ContextDecorator):
    """The first thread to enter notes the values, and the last to leave restores them."""

    names = ("LD_LIBRARY_PATH", "KMP_DUPLICATE_LIB_OK", "KMP_INIT_AT_FORK")
    lock, inside = threading.Lock(), 0

    def __enter__(self) -> None:
        with self.lock:
            if not self.inside:
                self.before = {name: os.environ[name] for name in self.names if name in os.environ}
            self.inside += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.inside -= 1
            if not self.inside:
                for name in set(self.names) - self.before.keys():
                    os.environ.pop(name, None)
                os.environ.update(self.before)


environment_kept = _EnvironmentKept()

"""Keeping one broken TLS connection from taking a process's others with it.

With a recent OpenSSL, Python 3.13 leaves a broken pipe in the thread's error queue, and blames it on the next
connection that has nothing to read (https://github.com/python/cpython/issues/148594). A worker's death would
then cut the scheduler off from the driver and the other workers.
"""

import contextlib
import functools
import ssl


@functools.cache
def contain_errors() -> None:
    """Empty the queue whenever one of Dask's connections closes, as each does on an error."""
    from tornado.iostream import SSLIOStream

    context, close = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), SSLIOStream.close_fd

    def close_fd(stream: SSLIOStream) -> None:
        with contextlib.suppress(ssl.SSLError):
            context.set_ciphers("no such cipher")  # ssl has no call for it, but this failure does it
        close(stream)

    SSLIOStream.close_fd = close_fd  # type: ignore[method-assign, assignment]


def dask_setup(server: object) -> None:
    """Dask calls this by name, where `deploy/dask.yaml` has it preload this module."""
    contain_errors()

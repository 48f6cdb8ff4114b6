"""The options that every job takes: where and how it runs. None of them changes a result."""

import numbers
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from pathdist.errors import RefusedError

if TYPE_CHECKING:
    from distributed import Client

StrPath = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """Keyword arguments of every job; the command line has an option for each but ``client``.

    Parameters
    ----------
    store : path or s3:// URL
        Where intermediates are kept, so that nothing is computed twice.
    client : distributed.Client, optional
        A cluster of yours, used as it is. By default the job starts its own on this machine.
    workers : int, optional
        The most local workers. By default, one for each core and each 2 GB of memory.
    scheduler : str or path, optional
        The address or scheduler file of a Dask cluster to join.
    tls_ca, tls_cert, tls_key : path, optional
        That cluster's certificate authority, and this client's certificate and private key.
    columns : mapping of str to str, optional
        Your names for pathdist's columns, such as ``{"MRN": "patient"}``.
    retry_failed : bool
        Try again the files that could not be decoded before.
    accept_missing : bool
        Go on though many of the last run's images are gone.
    settle : float
        Seconds for which a new file must lie unchanged before it is read.
    time_limit : float, optional
        Seconds after which one image or learner counts as hung. By default, each stage's own.
    wait_for_workers : float
        Seconds with no worker after which the run fails.
    progress : bool
        Show progress on standard error.
    """

    store: StrPath = "pathdist-store"
    client: "Client | None" = None
    workers: int | None = None
    scheduler: StrPath | None = None
    tls_ca: StrPath | None = None
    tls_cert: StrPath | None = None
    tls_key: StrPath | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    retry_failed: bool = False
    accept_missing: bool = False
    settle: float = 2.0
    time_limit: float | None = None
    wait_for_workers: float = 600.0
    progress: bool = False

    def __post_init__(self) -> None:
        if self.workers is not None:
            check_number("workers", self.workers, least=1, whole=True)
        if self.time_limit is not None:
            check_number("time_limit", self.time_limit, least=0.001)
        check_number("settle", self.settle, least=0)
        check_number("wait_for_workers", self.wait_for_workers, least=0)
        if sum(choice is not None for choice in (self.client, self.workers, self.scheduler)) > 1:
            raise RefusedError("give only one of workers, scheduler and client")


def check_number(name: str, value: object, *, least: float, whole: bool = False) -> None:
    if not (isinstance(value, numbers.Integral if whole else numbers.Real) and float(value) >= least):
        raise RefusedError(f"{name} must be a {'whole ' * whole}number of at least {least:g}, got {value!r}")

"""The options that every job takes: where and how it runs. None of them changes a result."""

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
    """Keyword arguments of every job; the command line has an option for each but ``client``."""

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
        if self.workers is not None and self.workers < 1:
            raise RefusedError(f"workers must be at least 1, got {self.workers}")
        if sum(choice is not None for choice in (self.client, self.workers, self.scheduler)) > 1:
            raise RefusedError("give only one of workers, scheduler and client")

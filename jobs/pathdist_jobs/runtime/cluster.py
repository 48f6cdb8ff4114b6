"""The Dask cluster of a run: started or joined only when there is something to compute."""

import contextlib
import importlib
import ipaddress
import json
import logging
import os
import urllib.parse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pathdist.errors import RefusedError, RunFailedError
from pathdist_jobs.runtime import process, tls
from pathdist_jobs.runtime.local import LocalWorkers, default_workers
from pathdist_jobs.runtime.options import RunOptions
from pathdist_storage.store.store import Store

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger(__name__)


class Cluster(contextlib.ExitStack):
    """The user's client, a connection to their scheduler, or a local cluster on loopback."""

    def __init__(self, options: RunOptions) -> None:
        super().__init__()
        self._options = options
        self._client: Client | None = options.client
        self._local: LocalWorkers | None = None
        self._warned = False
        self.is_local = options.client is None and options.scheduler is None
        self._address = _scheduler_address(options) if options.scheduler else ""
        files = {
            "tls_ca_file": options.tls_ca,
            "tls_client_cert": options.tls_cert,
            "tls_client_key": options.tls_key,
        }
        self._keys = {name: os.fspath(file) for name, file in files.items() if file}

    @property
    def client(self) -> "Client":
        return self._client or self.staffed_for(1)

    def staffed_for(self, items: int) -> "Client":
        """Return the client, with no more local workers than there are items: each costs a start-up."""
        if self.is_local:
            self._local = self._local or self.enter_context(LocalWorkers(self._options.workers))
            self._local.ask_for(items)
            importlib.import_module("distributed")  # while the cluster's own process does the same
            self._address, self._keys = self._local.wait()
        self._client = self._client or self._connect()
        return self._client

    @property
    def threads(self) -> int:
        """How many tasks run at once. Asking starts no local cluster."""
        if not self.is_local:
            return max(1, self.live_threads())
        return self._options.workers or default_workers()

    def live_threads(self) -> int:
        with self.connection_errors():
            return sum(self.client.nthreads().values())

    @contextlib.contextmanager
    def connection_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError) or (self._client and self._client.status != "running"):
                raise self.lost() from error
            raise

    def lost(self) -> RunFailedError:
        return RunFailedError("the scheduler has gone; finished work is kept, so run the same command again")

    def check_workers(self, store: Store, key: str, inputs: Sequence[tuple[str, int]]) -> None:
        """Refuse a cluster whose workers lack this pathdist, the store or the inputs, saying which."""
        if self.is_local:
            return
        with self.connection_errors():
            workers = self.client.scheduler_info(n_workers=-1)["workers"]
            arguments = process.code_digest(), store, key, inputs
            answers = self.client.run(process.worker_faults, *arguments, on_error="return")
        faults = [
            f"worker {address} {fault}"
            for address, answer in sorted(answers.items())
            if not isinstance(answer, OSError)  # it has just left
            for fault in (answer if isinstance(answer, list) else [f"cannot run this pathdist: {answer!r}"])
        ]
        if faults:
            raise RefusedError("\n".join(faults))
        unfit = [name for name, about in workers.items() if about["nthreads"] > 1 or not about["nanny"]]
        if unfit and not self._warned:
            self._warned = True
            log.warning(
                f"{len(unfit)} workers, such as {unfit[0]}, have several threads or no nanny, "
                "so an image that hangs or crashes its reader can stall the run. Start them with "
                "'dask worker --nthreads 1 --nworkers N'."
            )

    def _connect(self) -> "Client":
        from distributed import Client, Security

        security: Any = None
        if self._address.startswith("tls://"):
            security = Security(require_encryption=True, **self._keys)
            if not (security.tls_ca_file and security.tls_client_cert):
                raise RefusedError(f"{self._address} needs --tls-ca, --tls-cert and --tls-key")
            tls.contain_errors()
        try:
            client = self.enter_context(Client(self._address, security=security, set_as_default=False))
        except OSError as error:
            cause = error.__cause__ or error
            raise RunFailedError(f"cannot join the scheduler at {self._address}: {cause}") from error
        if security and not self.is_local:
            with contextlib.suppress(Exception):  # a scheduler need not have pathdist
                client.run_on_scheduler(tls.contain_errors)
        return client


def _scheduler_address(options: RunOptions) -> str:
    """Return the address to join. Whoever can reach a scheduler can run code on it, hence TLS."""
    address = os.fspath(options.scheduler or "")
    if ":" not in address or Path(address).exists():
        try:
            address = json.loads(Path(address).read_bytes())["address"]
        except (OSError, ValueError, KeyError) as error:
            raise RefusedError(f"{address} is not an address or a readable scheduler file: {error}") from None
    if "://" not in address:
        address = f"{'tls' if options.tls_ca else 'tcp'}://{address}"
    if not address.startswith("tls://"):
        if not _is_loopback(urllib.parse.urlsplit(address).hostname or ""):
            raise RefusedError(
                f"{address} is not on this machine, so it needs mutual TLS: "
                "use a tls:// address with --tls-ca, --tls-cert and --tls-key"
            )
        if options.tls_ca or options.tls_cert:
            raise RefusedError(f"certificates were given, but {address} is not a tls:// address")
    return address


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"

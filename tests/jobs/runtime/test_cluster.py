"""Real `dask scheduler` and `dask worker` processes."""

import asyncio
import contextlib
import logging
import os
import shutil
import socket
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from pathdist.errors import RefusedError, RunFailedError
from pathdist_jobs.runtime import dispatch, tls
from tests.jobs.scripted import annotate, calls, write_notes
from tests.support import (
    ROOT,
    background,
    free_port,
    listening,
    scheduler_command,
    wait_until,
    worker_command,
    workers_of,
)

ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *filter(None, sys.path)])}
# As deploy/dask.yaml has it.
PRELOADS = {
    f"DASK_DISTRIBUTED__{server}__PRELOAD": repr([tls.__name__])
    for server in ("SCHEDULER", "WORKER", "NANNY")
}


class Site(contextlib.ExitStack):
    """A scheduler with mutual TLS on loopback, and workers to add to it."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.log, port = folder, folder / "cluster.log", free_port()
        self.address = f"tls://127.0.0.1:{port}"
        self.tls = certificates(folder / "tls")
        self.flags = [
            "--tls-ca-file",
            self.tls["tls_ca"],
            "--tls-cert",
            self.tls["tls_cert"],
            "--tls-key",
            self.tls["tls_key"],
        ]
        self.scheduler = self.start(scheduler_command("tls://127.0.0.1", port, *self.flags))
        self.options = {"scheduler": self.address, "store": folder / "store", "settle": 0, **self.tls}
        wait_until(lambda: ("127.0.0.1", port) in listening(self.scheduler))

    def start(self, command, **environment):
        return self.enter_context(
            background(command, self.log, env=ENVIRONMENT | PRELOADS | environment, cwd=self.folder)
        )

    def add_worker(self, *options, prefix=(), **environment):
        joined = self.log.read_text().count("Registered to")
        worker = self.start(
            [*prefix, *worker_command(self.address, "127.0.0.1", *self.flags, *options)], **environment
        )
        wait_until(lambda: self.log.read_text().count("Registered to") > joined)
        return worker


def certificates(folder):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    subprocess.run([ROOT / "deploy/make-certificates.sh", folder], check=True, capture_output=True)
    return {"tls_ca": folder / "ca.pem", "tls_cert": folder / "node.pem", "tls_key": folder / "node.key"}


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as site:
        yield site


@pytest.mark.parametrize("address", ["tcp://scheduler.invalid:8786", "scheduler.invalid:8786"])
def test_a_scheduler_off_loopback_without_tls_is_refused_before_any_connection(
    address, tmp_path, monkeypatch
):
    monkeypatch.setattr("distributed.Client", lambda *_, **__: pytest.fail("it connected"))
    with pytest.raises(RefusedError, match="needs mutual TLS"):
        annotate(write_notes(tmp_path, a="one"), scheduler=address, store=tmp_path / "store", settle=0)


def test_workers_may_join_and_leave_mid_run_and_their_logs_name_nobody(site, tmp_path):
    manifest = write_notes(tmp_path, lesion1="wait", lesion2="corrupt secret", lesion3="flaky secret")
    first = site.add_worker()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(annotate, manifest, **site.options)
        try:
            wait_until(lambda: "wait" in calls(tmp_path))
            os.killpg(first.pid, 9)
            site.add_worker()
        finally:
            (tmp_path / "go").touch()
        assert running.result()["status"].values.tolist()[:2] == ["ok", "failed"]
    log = site.log.read_text()
    assert "Remove worker" in log
    names = " ".join(str(path.relative_to(tmp_path)) for path in tmp_path.glob("store/**/*"))
    assert [word for word in ("lesion", "secret", "id-l", "archive") if word in log + names] == []


@pytest.mark.parametrize("replaced", [True, False])
def test_an_outcome_that_dies_with_its_worker_is_not_waited_for(site, tmp_path, monkeypatch, replaced):
    from distributed import Future

    manifest, fetch, workers = write_notes(tmp_path, a="one"), Future.result, [site.add_worker()]

    def fetch_too_late(future, timeout):
        if not workers:
            return fetch(future, timeout)
        os.killpg(workers.pop().pid, 9)
        wait_until(lambda: "Lost all workers" in site.log.read_text())
        try:
            return fetch(future, timeout=timeout and 0.1)
        finally:
            if replaced:
                site.add_worker()

    monkeypatch.setattr(Future, "result", fetch_too_late)
    if replaced:
        assert annotate(manifest, **site.options)["size"].item() == 3
    else:
        with pytest.raises(RunFailedError, match="no worker for 1 s"):
            annotate(manifest, wait_for_workers=1, **site.options)


def test_outcomes_that_never_come_stop_the_run(options, tmp_path, monkeypatch):
    monkeypatch.setattr("distributed.Future.result", Mock(side_effect=TimeoutError))
    monkeypatch.setattr(dispatch, "MAX_WORKER_DEATHS", 2)
    with pytest.raises(RunFailedError, match="workers keep dying"):
        annotate(write_notes(tmp_path, a="one"), **options)
    assert calls(tmp_path) == ["one", "one"]


def test_a_broken_connection_leaves_the_others_whole(tmp_path):
    """Only some builds of Python have the fault, such as conda-forge's 3.13."""
    from tornado.iostream import SSLIOStream, StreamClosedError

    files, server = certificates(tmp_path / "tls"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(files["tls_cert"], files["tls_key"])
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    client.load_verify_locations(files["tls_ca"])
    client.check_hostname = False

    async def connected():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            ours, theirs = socket.create_connection(listener.getsockname()), listener.accept()[0]
        stream = SSLIOStream(client.wrap_socket(ours, do_handshake_on_connect=False))
        accepted = asyncio.to_thread(server.wrap_socket, theirs, server_side=True)
        return await asyncio.gather(stream.wait_for_handshake(), accepted)

    async def break_one():
        (broken, its_peer), (whole, peer) = await connected(), await connected()
        peer.send(b"1")
        await whole.read_bytes(1)
        broken.write(b"unread, so that closing resets the connection")
        its_peer.close()
        with pytest.raises(StreamClosedError):
            while True:
                await broken.write(b".")
        waiting = whole.read_bytes(1)
        peer.send(b"2")
        return await waiting

    tls.contain_errors()
    assert asyncio.run(break_one()) == b"2"


def test_a_client_with_another_authoritys_certificate_is_turned_away(site, tmp_path):
    import dask.config

    stranger = certificates(tmp_path / "other") | {"tls_ca": site.tls["tls_ca"]}
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
        pytest.raises(RunFailedError, match="cannot join"),
    ):
        annotate(write_notes(tmp_path, a="one"), **site.options | stranger)


def test_a_run_gives_up_without_workers_and_fails_when_the_scheduler_dies(site, tmp_path):
    manifest = write_notes(tmp_path, a="wait")
    with pytest.raises(RunFailedError, match="no worker for 1 s"):
        annotate(manifest, wait_for_workers=1, **site.options)
    site.add_worker()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(annotate, manifest, **site.options)
        wait_until((tmp_path / "calls").exists)
        site.scheduler.kill()
        with pytest.raises(RunFailedError, match="the scheduler has gone"):
            running.result()


def test_a_worker_with_another_build_is_named_before_any_work(site, tmp_path):
    other = shutil.copytree(
        ROOT / "pathdist", tmp_path / "other/pathdist", ignore=shutil.ignore_patterns("__pycache__")
    )
    (other / "patch.py").touch()
    site.add_worker(PYTHONPATH=f"{other.parent}{os.pathsep}{ENVIRONMENT['PYTHONPATH']}")
    with pytest.raises(RefusedError, match=r"worker tls://127.0.0.1:\d+ has a different pathdist"):
        annotate(write_notes(tmp_path, a="one"), **site.options)
    assert calls(tmp_path) == []


def test_a_worker_without_the_mounts_is_named_before_any_work(site, tmp_path):
    manifest = write_notes(tmp_path, a="one")
    (tmp_path / "store").mkdir()
    hide = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs none archive && mount -t tmpfs none store && exec "$@"',
        "-",
    ]
    if (
        not shutil.which("unshare")
        or subprocess.run([*hide, "true"], cwd=tmp_path, capture_output=True).returncode
    ):
        pytest.skip("needs a mount namespace")
    site.add_worker(prefix=hide)
    with pytest.raises(
        RefusedError, match=r"(?s)worker tls.* does not see the store.* does not see the input .*a\.note"
    ):
        annotate(manifest, **site.options)


def test_workers_with_several_threads_work_with_a_warning(site, tmp_path, caplog):
    site.add_worker("--nthreads", "2")
    with caplog.at_level(logging.WARNING):
        assert annotate(write_notes(tmp_path, a="one"), **site.options)["size"].item() == 3
    assert caplog.text.count("have several threads or no nanny") == 1


@pytest.mark.parametrize("restarting", [False, True])
def test_a_local_worker_killed_while_it_starts_is_replaced(tmp_path, restarting):
    write_notes(tmp_path, a="unlucky" if restarting else "fortune")
    script = "from tests.jobs.scripted import annotate\n"
    script += "print(annotate('manifest.csv', workers=1, settle=0)['size'].item())"
    with background([sys.executable, "-c", script], tmp_path / "log", cwd=tmp_path, env=ENVIRONMENT) as run:
        first = set(wait_until(lambda: workers_of(run))) if restarting else set()
        wait_until(lambda: set(workers_of(run)) - first).pop().kill()
        assert run.wait(timeout=120) == 0
    assert (tmp_path / "log").read_text() == "7.0\n"


@pytest.mark.parametrize("protocol", ["tcp", "tls"])
def test_a_local_cluster_admits_no_client_but_its_job(client, protocol):
    from distributed import Client, Security

    address = client.scheduler.address.replace("tls", protocol)
    assert address.startswith(f"{protocol}://127.0.0.1:")
    stranger = Security.temporary() if protocol == "tls" else None
    if stranger:
        stranger.tls_ca_file = client.security.tls_ca_file
    with pytest.raises(OSError):
        Client(address, security=stranger, timeout=2, set_as_default=False)

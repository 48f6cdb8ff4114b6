"""Helpers that tests of several packages, and the fault benchmark, share."""

import contextlib
import csv
import os
import signal
import socket
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import psutil

ROOT = Path(__file__).parent.parent
PATHDIST = [sys.executable, "-m", "pathdist_jobs"]
DASK = [sys.executable, "-m", "dask"]


def rows_of(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def flip_bit(path, share=0.5):
    data = bytearray(path.read_bytes())
    data[int(share * (len(data) - 1))] ^= 4
    path.write_bytes(data)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


@contextlib.contextmanager
def background(command, log, **keywords):
    """Run a command in a session of its own, which is killed at the end."""
    with Path(log).open("ab") as file:
        process = subprocess.Popen(
            list(map(str, command)), stdout=file, stderr=file, start_new_session=True, **keywords
        )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def session_of(process):
    """Return the live processes of a `background` command, even after their parent has died."""
    members = []
    for member in psutil.process_iter():
        with contextlib.suppress(psutil.Error, ProcessLookupError):
            if os.getsid(member.pid) == process.pid and member.status() != psutil.STATUS_ZOMBIE:
                members.append(member)
    return members


def workers_of(process):
    workers = []
    for member in session_of(process):
        with contextlib.suppress(psutil.Error):
            if "--multiprocessing-fork" in member.cmdline():
                workers.append(member)
    return workers


def listening(process):
    """Return the (host, port) of every socket that a `background` command listens on."""
    addresses = set()
    for member in session_of(process):
        with contextlib.suppress(psutil.Error):
            addresses |= {tuple(c.laddr) for c in member.net_connections() if c.status == psutil.CONN_LISTEN}
    return addresses


def scheduler_command(host, port, *options):
    quiet = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    return [*DASK, "scheduler", "--host", host, "--port", port, *quiet, *options]


def worker_command(address, host, *options):
    quiet = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    return [*DASK, "worker", address, "--host", host, "--nthreads", "1", *quiet, *options]


@contextlib.contextmanager
def allocating_under(megabytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 2**20
    finally:
        tracemalloc.stop()

"""What the benchmarks share: timing, running the command line, and printing a table."""

import argparse
import contextlib
import json
import resource
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import psutil


def arguments(description, *, needs_data=False, **extra):
    """Parse ``--data DIR``, and an option for each keyword, whose value is its default."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=needs_data, help="the folder of public data sets")
    for name, default in extra.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=type(default), default=default)
    return parser.parse_args()


@contextlib.contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="pathdist-bench-") as folder:
        yield Path(folder)


def best_time(function, repeats=3):
    """Return the least CPU seconds of ``repeats`` calls, after one that compiles and warms caches."""
    function()
    times = []
    for _ in range(repeats):
        started = time.process_time()
        function()
        times.append(time.process_time() - started)
    return min(times)


def timed(function, *positional, clock=time.process_time, **keywords):
    """Call a function once, and return what it gave and the seconds that it took."""
    started = clock()
    return function(*positional, **keywords), clock() - started


@dataclass
class Measured:
    summary: dict
    wall_s: float
    cpu_s: float
    driver_mb: float
    worker_mb: float


def pathdist(*words, statuses=(0,), **keywords):
    """Run the command line with ``--json``, and measure it and its workers. Memory is peak resident."""
    command = [sys.executable, "-m", "pathdist_jobs", *map(str, words), "--json"]
    peaks, done = {}, threading.Event()

    def watch():
        while not done.wait(0.1):
            with contextlib.suppress(psutil.Error, OSError, IndexError):
                for each in [psutil.Process(process.pid), *psutil.Process(process.pid).children()]:
                    status = Path(f"/proc/{each.pid}/status").read_text()
                    peaks[each.pid] = int(status.split("VmHWM:")[1].split()[0]) / 1024

    cpu_before, started = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **keywords)
    threading.Thread(target=watch, daemon=True).start()
    output, messages = process.communicate()
    wall_s = time.perf_counter() - started
    done.set()
    if process.returncode not in statuses:
        raise SystemExit(f"{' '.join(command)} exited with {process.returncode}:\n{messages}")
    cpu_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_before
    driver_mb = peaks.pop(process.pid, 0)
    return Measured(json.loads(output or "{}"), wall_s, cpu_s, driver_mb, max(peaks.values(), default=0))


def print_table(columns, rows):
    """Print Markdown, with floats to three significant figures."""

    def cell(value):
        return (
            (f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}")
            if isinstance(value, float)
            else str(value)
        )

    print()
    for row in (columns, ["---"] * len(columns), *rows):
        print(f"| {' | '.join(map(cell, row))} |", flush=True)

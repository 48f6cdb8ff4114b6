"""One seeded fault trial: harm a real run at a random moment, run it again, and compare with a clean run."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import time
from collections import defaultdict

import numpy as np
import psutil

from pathdist_storage.models.model import Model
from pathdist_storage.store.store import Store
from tests import support

FAULTS = ("kill a worker", "kill the client", "kill the scheduler", "Ctrl-C")


class Trials:
    """Trains and annotates once without faults, and then as often as asked with one."""

    def __init__(self, cohort, folder):
        self.cohort, self.folder = cohort, folder
        self.model = folder / "clean-train/model"
        self.clean, self.seconds = {}, {}
        for verb in ("train", "annotate"):
            started = time.monotonic()
            self._finish(verb, folder / f"clean-{verb}")
            self.seconds[verb] = time.monotonic() - started
            self.clean[verb] = self._outcome(verb, folder / f"clean-{verb}")

    def run(self, verb, fault, seed):
        """Raise AssertionError if a promise is broken. Return whether the fault struck before the end."""
        rng = np.random.default_rng(seed)
        place = self.folder / f"trial-{seed}"
        place.mkdir()
        with contextlib.ExitStack() as stack:

            def start(command, log="cluster.log"):
                return stack.enter_context(support.background(command, place / log))

            where = ["--workers", "2"]
            if fault == "kill the scheduler":
                port = support.free_port()
                where = ["--scheduler", f"tcp://127.0.0.1:{port}"]
                scheduler = start(support.scheduler_command("127.0.0.1", port))
                start(support.worker_command(where[1], "127.0.0.1", "--nworkers", "2"))
                support.wait_until(lambda: (place / "cluster.log").read_text().count("Registered to") == 2)
            client = start([*self._command(verb, place), *where], "client.log")
            support.wait_until(lambda: (place / "store/_used").exists() or client.poll() is not None)
            time.sleep(rng.uniform(0, 0.7) * self.seconds[verb])
            exposed = {address for address in support.listening(client) if address[0] != "127.0.0.1"}
            hit = client.poll() is None
            with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
                if fault == "kill a worker":
                    workers = support.wait_until(
                        lambda: support.workers_of(client) or client.poll() is not None
                    )
                    hit = workers is not True and not workers[rng.integers(len(workers))].kill()
                elif fault == "Ctrl-C":
                    os.killpg(client.pid, signal.SIGINT)
                else:
                    (scheduler if fault == "kill the scheduler" else client).kill()
            status, said = client.wait(timeout=300), (place / "client.log").read_text()
            support.wait_until(lambda: not support.session_of(client), seconds=30)
        allowed = {"kill the client": -9, "kill the scheduler": 1, "Ctrl-C": 130}.get(fault, 0)
        assert status in (0, allowed), f"exit status {status}:\n{said}"
        assert fault == "kill the client" or "Traceback" not in said, said
        assert not exposed, exposed

        committed = defaultdict(set)
        for key, entries in Store.open(place / "store").contents().items():
            committed[key.partition("/")[0]].update(entry.item for entry in entries)
        for stage, counts in self._finish(verb, place)["stages"].items():
            assert counts["reused"] >= len(committed[stage]), f"{stage} repeated work that was committed"
        assert self._outcome(verb, place) == self.clean[verb]
        shutil.rmtree(place)
        return hit

    def _command(self, verb, place):
        options = ["--model", self.model, "--out", place / "out"]
        if verb == "train":
            options = ["--model", place / "model", "--overwrite", *self.cohort.training_options]
        return [
            *support.PATHDIST,
            self.cohort.task,
            verb,
            self.cohort.manifest,
            *options,
            "--store",
            place / "store",
        ]

    def _finish(self, verb, place):
        done = subprocess.run(
            [*self._command(verb, place), "--workers", "2", "--json"], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def _outcome(self, verb, place):
        if verb == "train":
            return Model(place / "model").digest
        out = place / "out"
        files = [
            out / "results.csv",
            out / "cases.csv",
            *out.glob("results.zarr/*/c/**/*"),
            *out.glob("masks/*"),
        ]
        return {file.relative_to(out): file.read_bytes() for file in files if file.is_file()}

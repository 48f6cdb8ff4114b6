import json
import subprocess
import sys

import pytest

from pathdist_jobs.runtime.cluster import Cluster
from pathdist_jobs.runtime.options import RunOptions


@pytest.fixture(scope="session")
def client():
    """One worker process for all the tests of a session, as starting one takes seconds."""
    with Cluster(RunOptions(workers=1)) as cluster:
        yield cluster.client


@pytest.fixture
def options(client, tmp_path):
    """Keywords for a job: the shared cluster, a new store, and no wait for new files."""
    return {"client": client, "store": tmp_path / "store", "settle": 0}


@pytest.fixture
def shell(tmp_path):
    """Run `pathdist` in the test's folder and check its exit status. With --json, see `.summary`."""

    def run(*words, status=0, **keywords):
        command = [sys.executable, "-m", "pathdist_jobs", *map(str, words)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600, **keywords)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        done.summary = json.loads(done.stdout) if "--json" in words and done.stdout else None
        return done

    return run

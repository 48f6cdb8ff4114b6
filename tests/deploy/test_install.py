"""The package as users install it, outside the checkout."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig

import pytest

from pathdist_jobs import tasks
from tests.support import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path):
    """Run a program of a new environment, in a folder that is not the checkout."""
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(program, *words, cwd=tmp_path):
        subprocess.run([tmp_path / "venv/bin" / program, *words], cwd=cwd, env=environment, check=True)

    return run


def test_the_demo_runs_from_a_wheel_built_as_the_dockerfile_builds_it(run, tmp_path):
    dockerfile, source = (ROOT / "deploy/Dockerfile").read_text(), tmp_path / "source"
    source.mkdir()
    for line in re.findall(r"^COPY (.*) (?!/)\S+$", dockerfile, re.MULTILINE):
        for name in line.split():
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    run(*shlex.split(re.search(r"^RUN (pip .*)", dockerfile, re.MULTILINE)[1]), "--quiet", cwd=source)
    shutil.rmtree(source)
    run("pathdist", "demo")
    assert {report.parts[-3] for report in tmp_path.glob("pathdist-demo/*/*/report.html")} == set(tasks())


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_the_demo_runs_from_a_git_url(run, tmp_path):
    # The dependencies are this environment's: the test above installs them afresh.
    (next(tmp_path.glob("venv/lib/*/site-packages")) / "dependencies.pth").write_text(
        sysconfig.get_path("purelib")
    )
    run("pip", "install", "--quiet", "--no-deps", "--ignore-installed", f"git+{ROOT.as_uri()}")
    run("pathdist", "demo", "--task", "biopsy")
    assert (tmp_path / "pathdist-demo/biopsy/results/report.html").exists()

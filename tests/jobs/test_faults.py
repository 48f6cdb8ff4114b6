"""Real faults in real runs of every task. `benchmarks/faults.py` runs many more trials."""

import shutil
import subprocess

import pytest

from pathdist_jobs import tasks
from tests.cohorts import Cohort
from tests.faults import FAULTS, Trials
from tests.support import rows_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=tasks())
def trials(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return Trials(Cohort.write(request.param, folder), folder)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_rerun_after_a_fault_equals_a_clean_run(trials, fault):
    seed = FAULTS.index(fault) + 5 * tasks().index(trials.cohort.task)
    trials.run(("train", "annotate")[seed % 2], fault, seed)


@pytest.mark.parametrize("full", ["store", "out"])
def test_a_full_disk_is_named_and_loses_nothing(trials, full, tmp_path, shell):
    disk = tmp_path / full
    disk.mkdir()
    if (
        not shutil.which("mount")
        or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "none", disk]).returncode
    ):
        pytest.skip("needs to mount a small file system")
    cohort = trials.cohort
    options = ["--model", trials.model, "--out", "out", "--store", "store", "--workers", 1]
    try:
        header, *lines = cohort.manifest.read_text().splitlines(keepends=True)
        few = cohort.manifest.with_name("few.csv")
        few.write_text(header + "".join(lines[:2]))
        shell(cohort.task, "annotate", few, *options)
        before = rows_of(tmp_path / "out/results.csv")
        (disk / ".ballast").write_bytes(bytes(shutil.disk_usage(disk).free - 3 * 4096))
        said = shell(cohort.task, "annotate", cohort.manifest, *options, status=1).stderr
        assert "No space left on device" in said and full in said
        assert rows_of(tmp_path / "out/results.csv") == before
        (disk / ".ballast").unlink()
        assert (
            shell(cohort.task, "annotate", cohort.manifest, *options, "--json").summary["cases"]["reused"]
            >= 2
        )
        assert rows_of(tmp_path / "out/results.csv") == rows_of(
            trials.folder / "clean-annotate/out/results.csv"
        )
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)

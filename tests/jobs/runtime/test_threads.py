"""A job is a guest in its caller's process, which may be a server or a notebook."""

import os
import subprocess
import sys

from tests.jobs.scripted import write_notes
from tests.release import fixture
from tests.support import ROOT

# A script with no __main__ guard. Each job waits on its worker until both are under way.
SCRIPT = """
import os, signal, sys, time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "8"
os.umask(0o002)
import dask.config, distributed, xarray
from tests.jobs.scripted import annotate

def state():
    umask = next(line for line in Path("/proc/self/status").read_text().splitlines() if "Umask" in line)
    signals = signal.getsignal(signal.SIGINT), signal.pthread_sigmask(signal.SIG_BLOCK, [])
    return umask, dict(os.environ), sys.modules["__main__"].__spec__, signals, repr(dask.config.config)

def run(name):
    return annotate(f"{name}/manifest.csv", f"{name}/out", workers=1, settle=0)["size"].item()

before, modules = state(), dict(sys.modules)
with ThreadPoolExecutor() as pool:
    running = [pool.submit(run, name) for name in "ab"]
    while not all(Path(name, "calls").exists() for name in "ab") and not any(job.done() for job in running):
        time.sleep(0.02)
    during = state()
    for name, job in zip("ab", running):
        Path(name, "go").touch()
        print(job.result())
assert before == during == state()
assert all(sys.modules[name] is module for name, module in modules.items())
assert None not in sys.modules.values()
"""


def test_jobs_in_two_threads_finish_and_change_nothing_of_their_process(tmp_path):
    for name, text in (("a", "wait"), ("b", "wait too")):
        (tmp_path / name).mkdir()
        write_notes(tmp_path / name, note=text)
    (tmp_path / "script.py").write_text(SCRIPT)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *filter(None, sys.path)])}
    done = subprocess.run(
        [sys.executable, "script.py"],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (done.stdout, done.stderr) == ("4.0\n8.0\n", "")
    written = [
        path for folder in ("a/out", "b/out", "pathdist-store") for path in (tmp_path / folder).rglob("*")
    ]
    assert written and [path for path in written if path.stat().st_mode & 0o007] == []


FIRST_IMPORTS = """
import os, pathlib, sys
from concurrent.futures import ThreadPoolExecutor

def run(task):
    from pathdist_jobs import biopsy, mammo

    jobs, model = {"biopsy": (biopsy, "paper"), "mammo": (mammo, "boosted")}[task]
    return jobs.annotate(f"{task}/archive.csv", f"{task}/models/{model}", workers=1, settle=0).sizes["image"]

sys.path.append(pathlib.Path("not a string"))
before = dict(os.environ)
print(*ThreadPoolExecutor().map(run, ["biopsy", "mammo"]), dict(os.environ.items() ^ before.items()))
"""


def test_two_threads_may_be_the_first_to_import_the_libraries_and_the_environment_stays(tmp_path):
    clean = {name: value for name, value in os.environ.items() if not name.startswith(("KMP_", "LD_LIB"))}
    command = [sys.executable, "-c", FIRST_IMPORTS]
    done = subprocess.run(command, cwd=fixture.unpack(tmp_path), env=clean, capture_output=True, text=True)
    assert done.stdout == "16 4 {}\n", done.stderr


def test_workers_import_from_the_working_folder_as_the_driver_does(tmp_path):
    command = [sys.executable, "-c", "import sys; from tests.jobs.scripted import annotate as run; "]
    command[-1] += "print(run(sys.argv[1], store=sys.argv[2], workers=1, settle=0)['size'].item())"
    command += [write_notes(tmp_path, a="one"), tmp_path / "store"]
    assert subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout == "3.0\n"

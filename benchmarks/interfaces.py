"""Every command, from the shell and from Python, on small and larger simulated inputs, beside its floor.

The shell's times include starting Python and a cluster; Python's are on a running cluster of two workers.
The floor is the time that two cores need just to decode the images. ``--part start`` times cold starts.
"""

import contextlib
import importlib
import os
import subprocess
import time

from benchmarks.common import arguments, best_time, pathdist, print_table, scratch
from pathdist_jobs import tasks
from pathdist_jobs.options import RunOptions
from pathdist_jobs.runner.cluster import Cluster
from pathdist_storage import images, mammograms, scans
from tests.cohorts import Cohort, as_options
from tests.support import PATHDIST

WORKERS = 2
LARGER_PATIENTS = {"biopsy": 150, "mammo": 20, "organs": 10}
DECODERS = {
    "biopsy": images.decode_rgb,
    "mammo": lambda data: mammograms.decode_mammogram(data, 0.1),
    "organs": lambda data: scans.read_scan([data]),
}


def steps(train, new, small):
    """Yield each step's name, verb, cohort and keywords. Small cohorts use quick settings."""
    training = train.training if small else train.training | {"settings": {}}
    marks = {"marks": new.training["marks"]} if "marks" in training else {}
    applying = {"model": "model", "out": "out"}
    yield "check", "check", new, {}
    if train.task == "biopsy":
        yield "labels", "labels", train, {"out": "labels"}
    yield "train", "train", train, {"model": "model", **training}
    yield "annotate", "annotate", new, applying
    yield "annotate, nothing changed", "annotate", new, applying
    if train.task == "biopsy":  # the other exports need DICOM input
        yield "annotate, adding --export", "annotate", new, applying | {"export": "geojson"}
    yield "evaluate --model", "evaluate", new, {"model": "model", "out": "scores", **marks}
    if train.task == "mammo":
        yield "update", "update", new, {"model": "model", "save": "updated", **marks}
    if small:
        yield "evaluate, 2 folds", "evaluate", train, {"out": "folds", **training}
        for method in importlib.import_module(f"pathdist_jobs.{train.task}.commands").METHODS[1:]:
            yield f"train --method {method}", "train", train, {"model": method, "method": method, **training}


def seconds(function, *positional, **keywords):
    started = time.perf_counter()
    function(*positional, **keywords)
    return time.perf_counter() - started


def shell_seconds(*words, **keywords):
    return seconds(subprocess.run, [*PATHDIST, *map(str, words)], check=True, capture_output=True, **keywords)


def time_steps(task, folder, client, small):
    patients = 8 if small else LARGER_PATIENTS[task]
    for name in ("data", "shell", "python"):
        (folder / name).mkdir(parents=True)
    train, new = (
        Cohort.write(task, folder / "data", name=name, patients=patients, seed=seed, small=small)
        for name, seed in (("train", 71), ("new", 72))
    )
    files = [(new.folder / row["image"]).read_bytes() for row in new.rows]
    floor = best_time(lambda: list(map(DECODERS[task], files))) / WORKERS
    times = {}
    for name, verb, cohort, keywords in steps(train, new, small):
        local = verb in ("check", "labels")
        words = [*as_options(keywords), *([] if local else ["--workers", WORKERS, "--settle", 0])]
        shell = pathdist(task, verb, cohort.manifest, *words, cwd=folder / "shell").wall_s
        with contextlib.chdir(folder / "python"):
            python = seconds(getattr(cohort.jobs, verb), cohort.manifest, **keywords, client=client, settle=0)
        times[f"{task} {name}"] = [shell, python]
    times[f"{task}: images; floor"] = [len(files), floor]
    forget = ["forget", new.manifest, "--patient", new.rows[0]["patient"], "--out", "out"]
    for words in (["status"], ["verify"], ["prune", "--yes"], forget) if task == "biopsy" else ():
        times[f"store {words[0]}"] = [pathdist("store", *words, cwd=folder / "shell").wall_s, ""]
    return times


def commands(folder, chosen):
    rows = []
    with Cluster(RunOptions(workers=WORKERS)) as cluster:
        for task in chosen:
            client = cluster.staffed_for(WORKERS)
            small, larger = (
                time_steps(task, folder / f"{task}-{size}", client, size) for size in (True, False)
            )
            rows += [[name, *times, *larger.get(name, ["", ""])] for name, times in small.items()]
    print_table(["seconds", "small: shell", "Python", "larger: shell", "Python"], rows)


def start(folder, chosen):
    """The demo and one image of each task, first with no compiled kernel and then with them cached."""
    rows = [["--help", "", min(shell_seconds("--help") for _ in range(3))]]

    def cold_and_cached(name, command):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / f"numba {name}")}
        rows.append([name, *(shell_seconds(*command(turn), env=environment, cwd=folder) for turn in "ab")])

    cold_and_cached("demo", lambda turn: ["demo", turn, *(f"--task={task}" for task in chosen)])
    for task in chosen:
        data = folder / "a" / task
        header, first, *_ = (data / "archive.csv").read_bytes().splitlines(keepends=True)
        (data / "one.csv").write_bytes(header + first)
        words = [task, "annotate", data / "one.csv", "--model", next(data.glob("*.model")), "--settle", 0]
        cold_and_cached(
            f"{task} annotate, one image",
            lambda turn, words=words: [*words, "--out", f"{words[0]}-{turn}", "--store", f"store-{turn}"],
        )
    print_table(["wall seconds", "first run, compiling", "later runs"], rows)


if __name__ == "__main__":
    options = arguments(__doc__, part="start,commands", task=",".join(tasks()))
    for part in options.part.split(","):
        with scratch() as folder:
            globals()[part](folder, options.task.split(","))

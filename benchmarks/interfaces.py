"""Every command, from the shell and from Python, on small and larger simulated inputs, beside its floor.

The shell's times include starting Python and a cluster; Python's are on a running cluster of two workers.
A floor is what no program could skip on two cores, such as decoding the images or reading their headers.
"""

import contextlib
import csv
import hashlib
import importlib
import io
import logging
import time
from pathlib import Path

import nibabel
import numpy as np
import pydicom

from benchmarks.common import arguments, best_time, pathdist, print_table, scratch, timed
from pathdist_jobs import tasks
from pathdist_jobs.runtime.cluster import Cluster
from pathdist_jobs.runtime.options import RunOptions
from pathdist_jobs.workflow import forgetting
from pathdist_storage.readers import mammograms, pictures, scans
from pathdist_storage.store import maintenance
from pathdist_storage.store.store import Store
from tests.cohorts import Cohort, as_options
from tests.volumes import dicom_mammogram, dicom_series, saved

WORKERS = 2
LARGER_PATIENTS = {"biopsy": 150, "mammo": 20, "organs": 8}
EXPORTS = {"biopsy": "geojson", "mammo": "dicom-sr", "organs": "dicom-seg"}
DECODERS = {
    "biopsy": pictures.decode_rgb,
    "mammo": lambda data: mammograms.decode_mammogram(data, 0.1),
    "organs": lambda data: scans.read_scan([data]),
}


def files_in(folder):
    return [file for file in Path(folder).rglob("*") if file.is_file()]


def as_exported(cohort):
    """Return a folder of the cohort's images as a hospital keeps them: DICOM, but for biopsies."""
    if cohort.task == "biopsy":
        return cohort.folder / cohort.manifest.stem
    for number, row in enumerate(cohort.rows):
        image, folder = cohort.folder / row["image"], cohort.folder / "dicom" / str(number)
        if cohort.task == "mammo":
            datasets = [dicom_mammogram(pictures.decode_grey(image.read_bytes()), float(row["spacing_mm"]))]
        else:
            volume = nibabel.load(image)
            datasets = dicom_series(np.asarray(volume.dataobj), volume.affine, patient=row["patient"])
        folder.mkdir(parents=True)
        for index, dataset in enumerate(datasets):
            (folder / f"{index}.dcm").write_bytes(saved(dataset))
    return cohort.folder / "dicom"


def floors(cohort, exported):
    """Return the functions that time each kind of floor."""
    files = [cohort.folder / row["image"] for row in cohort.rows]

    def each(function, paths):
        return lambda: best_time(lambda: list(map(function, paths())), 1) / WORKERS

    def decode_exported(file):
        return (
            pydicom.dcmread(file).pixel_array
            if file.suffix == ".dcm"
            else pictures.decode_rgb(file.read_bytes())
        )

    return {
        "decode": each(lambda file: DECODERS[cohort.task](file.read_bytes()), lambda: files),
        "decode the folder": each(decode_exported, lambda: files_in(exported)),
        "open": each(lambda file: file.open("rb").close(), lambda: files),
        "stat": each(Path.stat, lambda: files),
        "stat the folder": each(Path.stat, lambda: files_in(exported)),
        "parse": each(
            lambda file: list(csv.reader(io.StringIO(file.read_text("utf-8")))), lambda: [cohort.manifest]
        ),
        "copy the exports": each(
            lambda file: Path("copy").write_bytes(file.read_bytes()), lambda: files_in("folder/exports")
        ),
        "stat the store": each(Path.stat, lambda: files_in(RunOptions.store)),
        "hash the store": each(
            lambda file: hashlib.sha256(file.read_bytes()), lambda: files_in(RunOptions.store)
        ),
    }


def job_steps(train, new, exported, small):
    """Yield each step's name, verb, input, keywords and floor. Small cohorts use quick settings."""
    task = train.task
    training = (
        train.training
        if small
        else train.training | {"settings": {"evaluation.folds": 2, "evaluation.repeats": 1}}
    )
    marks = {"marks": new.training["marks"]} if "marks" in training else {}
    applying, on_folder = {"model": "model", "out": "out"}, {"model": "model", "out": "folder"}
    yield "check", "check", new.manifest, {}, "open"
    if task == "biopsy":
        yield "labels", "labels", train.manifest, {"out": "labels"}, "parse"
    yield "train", "train", train.manifest, {"model": "model", **training}, "decode"
    for method in importlib.import_module(f"pathdist_jobs.{task}.cli").METHODS[1:]:
        yield (
            f"train --method {method}",
            "train",
            train.manifest,
            {"model": method, "method": method, **training},
            "decode",
        )
    yield "evaluate, 2 folds", "evaluate", train.manifest, {"out": "folds", **training}, "decode"
    yield "annotate", "annotate", new.manifest, applying, "decode"
    yield "annotate, nothing changed", "annotate", new.manifest, applying, "stat"
    yield "evaluate --model", "evaluate", new.manifest, {"model": "model", "out": "scores", **marks}, "stat"
    if task == "mammo":
        for model in ("model", "svm"):
            keywords = {"model": model, "save": f"updated-{model}", **marks}
            yield f"update{', svm' * (model == 'svm')}", "update", new.manifest, keywords, "decode"
    if task != "biopsy":
        yield "annotate, DICOM folder", "annotate", exported, on_folder, "decode the folder"
        yield "annotate, DICOM folder, nothing changed", "annotate", exported, on_folder, "stat the folder"
    yield (
        f"annotate, adding --export {EXPORTS[task]}",
        "annotate",
        exported,
        on_folder | {"export": EXPORTS[task]},
        "copy the exports",
    )


def store_steps(cohort):
    """Yield each store command's words, the same in Python, and its floor."""
    patient = cohort.rows[0]["patient"]
    yield ["status"], maintenance.status, "stat the store"
    yield ["verify"], maintenance.verify, "hash the store"
    yield (
        ["prune", "--yes"],
        lambda store: maintenance.prune(store, keep_days=30, apply=True),
        "stat the store",
    )
    yield (
        ["forget", cohort.manifest, "--patient", patient, "--out", "out"],
        lambda _: forgetting.forget(cohort.manifest, patient, out=["out"]),
        "stat the store",
    )


def time_steps(task, folder, client, small):
    """Return each step's shell, Python and floor seconds."""
    patients = 8 if small else LARGER_PATIENTS[task]
    for name in ("data", "shell", "python"):
        (folder / name).mkdir(parents=True)
    train, new = (
        Cohort.write(task, folder / "data", name=name, patients=patients, seed=seed, small=small)
        for name, seed in (("train", 71), ("new", 72))
    )
    exported, times = as_exported(new), {}
    floor_of, running = floors(new, exported), {"client": client, "settle": 0}

    def add(name, words, floor, function, *positional, **keywords):
        shell = pathdist(*words, cwd=folder / "shell").wall_s
        with contextlib.chdir(folder / "python"):
            _, python = timed(function, *positional, clock=time.perf_counter, **keywords)
            times[name] = [shell, python, f"{floor_of[floor]():.4f} ({floor})"]

    for name, verb, given, keywords, floor in job_steps(train, new, exported, small):
        options = [] if verb in ("check", "labels") else ["--workers", WORKERS, "--settle", 0]
        words = [task, verb, given, *as_options(keywords), *options]
        add(f"{task} {name}", words, floor, getattr(new.jobs, verb), given, **keywords, **running)
    for words, function, floor in store_steps(new) if task == "biopsy" else ():
        add(
            f"store {words[0]}",
            ["store", *words],
            floor,
            function,
            Store.open(folder / "python" / RunOptions.store),
        )
    return times


def main():
    logging.disable(logging.WARNING)  # the jobs' notes
    rows, chosen = [], arguments(__doc__, task=",".join(tasks())).task.split(",")
    with scratch() as folder, Cluster(RunOptions(workers=WORKERS)) as cluster:
        for task in chosen:
            client = cluster.staffed_for(WORKERS)
            small, larger = (
                time_steps(task, folder / f"{task}-{size}", client, size) for size in (True, False)
            )
            rows += [[name, *times[:2], *larger[name]] for name, times in small.items()]
    print_table(["wall seconds", "small: shell", "Python", "larger: shell", "Python", "floor"], rows)


if __name__ == "__main__":
    main()

"""A hospital's archive through the command line: the biopsy paper's size, ten times that, and the scheduler.

``--part paper`` writes about 6 GB of images to the temporary folder, or keeps them in ``--keep``.
"""

import dataclasses
import time
from pathlib import Path

import cv2
import numpy as np
import psutil

from benchmarks.common import arguments, pathdist, print_table, scratch
from pathdist.reports import SKIN_VOCABULARY
from pathdist_storage.readers.pictures import decode_rgb, encode_jpeg
from pathdist_storage.tables.table import csv_bytes
from tests import support
from tests.jobs import scripted

COLUMNS = ["run", "wall (s)", "CPU (s)", "driver (MB)", "worker (MB)", "store (MB)"]


def write_archive(folder, data, count, size=None):
    """Write distinct JPEGs, each a real skin field shifted, flipped and tinted. Labels follow the field."""
    manifest = folder / f"{count}.csv"
    fields = [decode_rgb(file.read_bytes()) for file in sorted(data.glob("biopsy/skin/images/*.jpg"))]
    fields = [cv2.resize(field, size, interpolation=cv2.INTER_AREA) if size else field for field in fields]
    usual = np.random.default_rng(0).random((len(fields), len(SKIN_VOCABULARY.terms))) < 0.3
    rows = []
    for number in range(count):
        patient, rng = number // 3, np.random.default_rng(number)
        has = usual[patient % len(fields)] ^ (
            np.random.default_rng([1, patient]).random(usual.shape[1]) < 0.1
        )
        image = folder / f"{number // 1000:02d}/{number}.jpg"
        rows.append((image.relative_to(folder), patient, ";".join(np.compress(has, SKIN_VOCABULARY.terms))))
        if not image.exists():
            field = fields[patient % len(fields)]
            field = np.roll(field, rng.integers(field.shape[:2]), axis=(0, 1))
            field = cv2.subtract(
                cv2.flip(field, int(rng.integers(-1, 2))), (*rng.integers(12, size=3).tolist(), 0)
            )
            image.parent.mkdir(parents=True, exist_ok=True)
            image.write_bytes(encode_jpeg(field, 85))
    manifest.write_bytes(csv_bytes(("image", "patient", "labels"), rows))
    return manifest


def measured(name, store, *words):
    run = pathdist(*words, "--store", store)
    stored = sum(file.stat().st_size for file in store.rglob("*") if file.is_file()) / 2**20
    stages = ", ".join(
        f"{stage} {seconds:.1f} s" for stage, seconds in run.summary.get("timings", {}).items()
    )
    print(f"{name}: {stages}", flush=True)
    return [name, run.wall_s, run.cpu_s, run.driver_mb, run.worker_mb, stored]


def life_cycle(manifest, folder, name):
    store, train = folder / f"{name}-store", ["biopsy", "train", manifest, "--overwrite", "--model"]
    annotate = ["biopsy", "annotate", manifest, "--out", folder / f"{name}-out", "--model"]
    return [
        measured(f"{name}: train, empty store", store, *train, folder / "first"),
        measured(f"{name}: annotate, features stored", store, *annotate, folder / "first"),
        measured(f"{name}: annotate, nothing changed", store, *annotate, folder / "first"),
        measured(f"{name}: train again, another seed", store, *train, folder / "second", "--seed", 1),
        measured(f"{name}: annotate, new model", store, *annotate, folder / "second"),
    ]


def paper(options, images, folder):
    return COLUMNS, life_cycle(
        write_archive(images / "large", options.data, options.images), folder, f"{options.images:,}"
    )


def workers(options, images, folder):
    few, many = (write_archive(images / "large", options.data, count) for count in (90, options.images // 4))
    pathdist("biopsy", "train", few, "--model", folder / "model", "--store", folder / "training")
    annotate = ["biopsy", "annotate", many, "--model", folder / "model", "--out"]
    return COLUMNS, [
        measured(
            f"{options.images // 4:,}: annotate, {n} workers",
            folder / f"store{n}",
            *annotate,
            folder / f"out{n}",
            "--workers",
            n,
        )
        for n in (1, 2)
    ]


def tenfold(options, images, folder):
    counts = 300, options.images, 10 * options.images
    few, *manifests = (write_archive(images / "small", options.data, count, (96, 72)) for count in counts)
    pathdist("biopsy", "train", few, "--model", folder / "small.model", "--store", folder / "training")
    rows = []
    for count, manifest in zip(counts[1:], manifests, strict=True):
        annotate = [
            "biopsy",
            "annotate",
            manifest,
            "--model",
            folder / "small.model",
            "--out",
            folder / f"out{count}",
        ]
        for name in ("empty store", "nothing changed"):
            rows.append(measured(f"{count:,} small: annotate, {name}", folder / f"store{count}", *annotate))
    return COLUMNS, rows


def scheduler(options, images, folder):
    """What a task that does nothing costs the scheduler's process and the driver's."""
    port, tasks = support.free_port(), 1500
    address = f"tcp://127.0.0.1:{port}"
    with (
        support.background(support.scheduler_command("127.0.0.1", port), folder / "log") as process,
        support.background(support.worker_command(address, "127.0.0.1"), folder / "log"),
    ):
        scripted.MEASURE = dataclasses.replace(scripted.MEASURE, batch=1)
        for count in (10, tasks):
            (folder / f"tasks{count}").mkdir()
            notes = scripted.write_notes(
                folder / f"tasks{count}", **{f"n{n}": f"note {n}" for n in range(count)}
            )
            before = sum(psutil.Process(process.pid).cpu_times()[:2]), time.process_time()
            scripted.annotate(notes, scheduler=address, store=notes.with_name("store"), settle=0)
            after = sum(psutil.Process(process.pid).cpu_times()[:2]), time.process_time()
            costs = (1000 * np.subtract(after, before) / count).tolist()
    return ["CPU ms a task: scheduler", "driver"], [costs]


if __name__ == "__main__":
    options = arguments(
        __doc__, needs_data=True, part="paper,workers,tenfold,scheduler", images=6972, keep=""
    )
    with scratch() as folder:
        for part in options.part.split(","):
            print_table(*globals()[part](options, Path(options.keep or folder), folder))

"""Cold starts: the demo and one image of each task, with no kernel compiled yet and then with them cached."""

import os
import subprocess
import sys
import time

from benchmarks.common import arguments, print_table, scratch, timed
from pathdist_jobs import tasks
from tests.support import PATHDIST

FLOORS = {
    "floor: importing xarray and Zarr": "import xarray, zarr",
    "floor: that, and one empty task on a local Dask worker": (
        "import xarray, zarr, distributed\n"
        "with distributed.Client(n_workers=1, dashboard_address='127.0.0.1:0') as client:\n"
        "    client.submit(int).result()"
    ),
}


def seconds(*words, **keywords):
    options = {"check": True, "capture_output": True, "clock": time.perf_counter}
    return timed(subprocess.run, list(map(str, words)), **options, **keywords)[1]


def main():
    arguments(__doc__)
    commands = {name: [sys.executable, "-c", code] for name, code in FLOORS.items()} | {
        "--help": [*PATHDIST, "--help"]
    }
    rows = [[name, "", min(seconds(*words) for _ in range(3))] for name, words in commands.items()]
    with scratch() as folder:

        def cold_and_cached(name, command):
            environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / f"numba {name}")}
            rows.append(
                [name, *(seconds(*PATHDIST, *command(turn), env=environment, cwd=folder) for turn in "ab")]
            )

        cold_and_cached("demo", lambda turn: ["demo", turn])
        for task in tasks():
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
    main()

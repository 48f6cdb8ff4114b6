"""Run a suite of benchmarks, one after another: ``python -m benchmarks [--suite accuracy] --data DIR``."""

import subprocess
import sys
import time

from benchmarks.common import arguments

# Each suite's scripts that make their own inputs, then those that need the public data.
SUITES = {
    "speed": (
        [
            *("start", "interfaces", "estimators", "mammo_speed"),
            *("biopsy_speed", "biopsy_scale", "biopsy_slides", "biopsy_text", "biopsy_report"),
        ],
        ["mammo_classifiers", "organs_tree", "organs_peer --trees 2,20 --scans 3", "organs_scale", "archive"],
    ),
    "accuracy": (
        ["faults", "coverage"],
        [
            *(
                "biopsy_accuracy",
                "biopsy_specimens",
                "biopsy_bags",
                "biopsy_ncut",
                "mammo_accuracy",
                "organs_accuracy",
            ),
            *("organs_peer --sets horses", "organs_peer --sets ct,hippocampus --trees 20", "organs_flags"),
        ],
    ),
}

options, failed = arguments(__doc__, suite="speed"), []
simulated, real = SUITES[options.suite]
for script in simulated + (real if options.data else []):
    print(f"\n# {script}", flush=True)
    data, started = ["--data", options.data] if options.data else [], time.perf_counter()
    if subprocess.run([sys.executable, "-m", *f"benchmarks.{script}".split(), *data]).returncode:
        failed.append(script)
    print(f"\n{time.perf_counter() - started:.0f} s", flush=True)
if not options.data:
    print(f"\nLeft out, as they need the public data: {'; '.join(real)}")
sys.exit(f"These did not finish: {'; '.join(failed)}" if failed else 0)

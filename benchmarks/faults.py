"""Seeded trials that kill a worker, the client or the scheduler, or press Ctrl-C, at a random moment."""

from collections import Counter

from benchmarks.common import arguments, print_table, scratch
from pathdist_jobs import tasks
from tests.cohorts import Cohort
from tests.faults import FAULTS, Trials

KILLS = FAULTS[:3]
IN_TURN = (*KILLS, *KILLS, *KILLS, "Ctrl-C")
options = arguments(__doc__, trials=56, first=0)
counts = Counter()
with scratch() as folder:
    by_task = {}
    for seed in range(options.first, options.first + options.trials):
        task, fault = tasks()[seed % len(tasks())], IN_TURN[seed % len(IN_TURN)]
        verb = ("annotate", "train")[seed // len(tasks()) % 2]
        if task not in by_task:
            (folder / task).mkdir()
            by_task[task] = Trials(Cohort.write(task, folder / task), folder / task)
        try:
            counts.update([(fault, "passed"), *[(fault, "hit")] * by_task[task].run(verb, fault, seed)])
        except AssertionError as error:
            counts[fault, "failed"] += 1
            print(f"seed {seed}, {task} {verb}, {fault}: {error}", flush=True)
kinds = ("passed", "failed", "hit")
print_table(
    ["fault", "passed", "failed", "struck before the run ended"],
    [[f, *(counts[f, k] for k in kinds)] for f in FAULTS],
)
raise SystemExit(any(kind == "failed" for _, kind in counts))

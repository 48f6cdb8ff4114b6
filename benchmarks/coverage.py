"""How often each 95% interval that `evaluate` reports covers the truth, in simulated cohorts."""

from benchmarks.common import arguments, print_table
from tests import simulated_scores

TABLES = {
    simulated_scores.terms: {
        "20 patients": {"patients": 20},
        "100": {"patients": 100},
        "100, overconfident": {"patients": 100, "overconfidence": 2},
        "60, random labels": {"patients": 60, "signal": 0},
        "30, with 12 regions each": {"patients": 30, "images": 12},
    },
    simulated_scores.random_labels: {"30 patients": {"patients": 30}, "150": {"patients": 150}},
    simulated_scores.curves: {
        "8 patients": {"patients": 8},
        "35": {"patients": 35},
        "15, nearly all found": {"patients": 15, "separation": 3.5},
    },
    simulated_scores.masks: {
        "5 patients": {"patients": 5},
        "40": {"patients": 40},
        "15, none missed": {"patients": 15, "missed": 0},
        "25, whole scans missed": {"patients": 25, "missed": 0.1, "together": True},
    },
}

options = arguments(__doc__, trials=400, seed=1)
for trial, cohorts in TABLES.items():
    columns = [
        simulated_scores.coverage(trial, options.trials, options.seed, **cohort)
        for cohort in cohorts.values()
    ]
    rows = [
        [figure, *("{:.0%} ({:.2f})".format(*own[figure]) if figure in own else "–" for own in columns)]
        for figure in columns[0]
    ]
    print_table(["Figure", *cohorts], rows)

"""Cluster sensitivity on INbreast and mini-MIAS, through the command line."""

from benchmarks.common import arguments, pathdist, print_table, scratch

ONCE = ["--set", "evaluation.repeats=1"]
KERNEL_METHODS = ["--method", "arvm", "--method", "rvm", "--method", "svm"]
PAPER_ON_THE_SAME_FOLDS = [
    "evaluation.folds=5",
    "evaluation.paper_tables=false",
    "training.choose_kernel=false",
]
RUNS = {
    "default": [],
    "windows": [*KERNEL_METHODS, *ONCE],
    "paper": [
        "--preset",
        "paper",
        *KERNEL_METHODS,
        *(w for s in PAPER_ON_THE_SAME_FOLDS for w in ("--set", s)),
    ],
}
METRICS = [
    "sensitivity_at_0.5_fp",
    "sensitivity_at_1_fp",
    "sensitivity_at_2_fp",
    "crop_sensitivity_at_0.5_fp",
    "calcification_sensitivity_at_16_fp",
]


def spelt(figure):
    return "-" if figure["value"] is None else "{value:.2f} ({low:.2f} to {high:.2f})".format(**figure)


def evaluate(data, folder, words):
    truth = [data / "manifest.csv", "--marks", data / "marks.csv"]
    return pathdist("mammo", "evaluate", *truth, "--out", folder / "out", "--store", folder / "store", *words)


def film_model(data, folder):
    truth = [data / "mias/manifest.csv", "--marks", data / "mias/marks.csv"]
    pathdist("mammo", "train", *truth, "--model", folder / "model", "--store", folder / "store")
    return ["--model", folder / "model"]


def main():
    given = arguments(__doc__, needs_data=True, sets="inbreast,mias", runs=",".join([*RUNS, "transfer"]))
    rows = []
    for name in given.sets.split(","):
        for run in given.runs.split(","):
            if (name, run) == ("mias", "transfer"):
                continue
            with scratch() as folder:
                words = film_model(given.data / "mammo", folder) if run == "transfer" else RUNS[run]
                done = evaluate(given.data / "mammo" / name, folder, words)
            rows += [
                [name, run, method, *(spelt(figures[metric]) for metric in METRICS), done.cpu_s]
                for method, figures in done.summary["metrics"].items()
                if " - " not in method
            ]
    print_table(["set", "run", "method", *METRICS, "CPU s of the run"], rows)


if __name__ == "__main__":
    main()

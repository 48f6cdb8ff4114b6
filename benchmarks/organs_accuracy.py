"""Train on each set's train.csv and score its test.csv. A --work folder keeps the store between runs."""

from pathlib import Path

from benchmarks.common import arguments, pathdist, print_table, scratch
from benchmarks.organs_common import train


def main():
    options = arguments(
        __doc__, needs_data=True, sets="ct,hippocampus,horses", presets="default,paper", work=""
    )
    rows = []
    with scratch() as temporary:
        work = Path(options.work or temporary)
        for name in options.sets.split(","):
            for preset in options.presets.split(","):
                folder = options.data / "organs" / name
                model, _ = train(folder, work, preset)
                places = ["--out", work / f"{name}-{preset}", "--store", work / "store"]
                summary = pathdist(
                    "organs", "evaluate", folder / "test.csv", "--model", model, *places
                ).summary
                scores = summary["metrics"][str(model)]
                each = ", ".join(
                    f"{organ} {s['dice']['value']:.3f}" for organ, s in scores["classes"].items()
                )
                dice = "{value:.3f} ({low:.3f} to {high:.3f})".format(**scores["dice"])
                surface = [scores[metric]["value"] for metric in ("hausdorff_95_mm", "surface_dice")]
                flagged = f"{summary['statuses']['flagged']} of {summary['cases']['total']}"
                rows.append([name, preset, dice, *surface, flagged, each])
    print_table(["set", "preset", "Dice", "95% Hausdorff", "surface Dice", "flagged", "Dice by class"], rows)


if __name__ == "__main__":
    main()

"""Annotating a real slide, and generated pyramids of growing area, through the command line on one worker."""

import functools

import imagecodecs
import numpy as np
import xarray as xr

from benchmarks.common import arguments, pathdist, print_table, scratch
from pathdist.simulate import simulate_biopsy
from pathdist_jobs.biopsy.demo import write_cohort
from tests.biopsy_support import write_slide

TILE, MPP, PATTERN = 256, 0.5, (1536, 2048)


def write_pyramid(path, side, fields):
    """Repeat some simulated fields, with every other row of them left as glass."""

    @functools.cache
    def encoded(top, left, step):
        rows, columns = (start + step * np.arange(TILE) for start in (top, left))
        return imagecodecs.jpeg8_encode(sheet[np.ix_(rows % len(sheet), columns % sheet.shape[1])], level=80)

    sheet = np.hstack(fields)
    sheet = np.vstack([sheet, np.full_like(sheet, 244)])

    def pixels_at(top, left, step):
        return encoded(top % len(sheet), left % sheet.shape[1], step)

    return write_slide(path, (side, side), pixels_at, mpp=MPP, levels=(1, 4, 16), tile=TILE)


def main():
    options, rng = arguments(__doc__, sides="10000,50000"), np.random.default_rng(0)
    fields = [
        simulate_biopsy(terms, shape=PATTERN, rng=rng).rgb for terms in ([], ["lymphocytic infiltration"])
    ]
    with scratch() as folder:
        model, rows = folder / "model", []
        running = ["--store", folder / "store", "--workers", 1, "--settle", 0]
        pathdist(
            "biopsy", "train", write_cohort(folder, "train", patients=40, seed=1), "--model", model, *running
        )
        slides = [options.data / "formats/cmu-1-small-region.svs"] if options.data else []
        slides += [
            write_pyramid(folder / f"{side}.tif", int(side), fields) for side in options.sides.split(",")
        ]
        for slide in slides:
            out = folder / slide.stem
            run = pathdist("biopsy", "annotate", slide, "--model", model, "--out", out, *running)
            results = xr.open_zarr(out / "results.zarr", consolidated=False)
            planted, absent = (
                results.probability.sel(term=["lymphocytic infiltration", "horn cyst"]).values[0].tolist()
            )
            status = results.status.values[0]
            rows.append(
                [
                    slide.name,
                    status,
                    results.sizes["region"],
                    planted,
                    absent,
                    run.wall_s,
                    run.worker_mb,
                    run.driver_mb,
                ]
            )
    print_table(
        [
            "slide",
            "status",
            "regions",
            "p(lymphocytes)",
            "p(horn cyst)",
            "wall, s",
            "worker, MB",
            "driver, MB",
        ],
        rows,
    )


if __name__ == "__main__":
    main()

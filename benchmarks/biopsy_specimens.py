"""Small foci, one report for several images, and other laboratories, through the command line.

All is made from ebhi: training inputs from train.csv, and test inputs from test.csv. With ``--develop 1``, a
third of train.csv's patients stand in for test.csv, which is how settings are to be chosen. ``--peers 1``
needs PyTorch. ``--keep DIR`` keeps the inputs, the store and the results.
"""

import csv
import io
import shutil
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
import tifffile
import xarray as xr
from PIL import Image, ImageFilter
from sklearn.metrics import f1_score, roc_auc_score

from benchmarks.common import arguments, pathdist, print_table, scratch

CANCER, MPP, FIELD, SIDE, TISSUES = "adenocarcinoma", 1.2, 224, 10, 6
FOCI = {"1%": (1, 0), "4%": (2, 0), "4%, across fields": (2, FIELD // 2)}


def recompressed(rgb, quality):
    saved = io.BytesIO()
    Image.fromarray(rgb).save(saved, "JPEG", quality=quality)
    return np.asarray(Image.open(saved))


CHANGES = {
    "as they are": lambda rgb: rgb,
    "pale": lambda rgb: (255 * (rgb / 255) ** 0.6).astype(np.uint8),
    "blurred by 0.8 px, JPEG 70": lambda rgb: recompressed(cv2.GaussianBlur(rgb, (0, 0), 0.8), 70),
    "blurred by 1.5 px": lambda rgb: cv2.GaussianBlur(rgb, (0, 0), 1.5),
    "sharpened": lambda rgb: np.asarray(Image.fromarray(rgb).filter(ImageFilter.UnsharpMask(2, 150, 0))),
    "JPEG 40": lambda rgb: recompressed(rgb, 40),
    "blurred by 3 px": lambda rgb: cv2.GaussianBlur(rgb, (0, 0), 3),
}


class Trial:
    def __init__(self, options, folder):
        self.folder, self.data, self.options = folder, options.data / "biopsy", options
        self.train, self.test = (self.rows(name) for name in ("train.csv", "test.csv"))
        if options.develop:
            patients = np.random.default_rng(options.develop).permutation(
                sorted({r["patient"] for r in self.train})
            )
            held_out = set(patients[::3])
            self.test = [row for row in self.train if row["patient"] in held_out]
            self.train = [row for row in self.train if row["patient"] not in held_out]

    def rows(self, name):
        with (self.data / "ebhi" / name).open() as file:
            return [
                row | {"image": self.data / "ebhi" / row["image"], "mpp": MPP} for row in csv.DictReader(file)
            ]

    def manifest(self, name, rows):
        with (path := self.folder / f"{name}.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
        return path

    def run(self, *words):
        running = ["--store", self.folder / "store", "--workers", self.options.workers, "--settle", 0]
        return pathdist("biopsy", *words, *running)

    def model(self, name, rows, *words):
        self.run(
            "train",
            self.manifest(name, rows),
            "--model",
            self.folder / f"{name}.model",
            "--overwrite",
            *words,
        )
        return self.folder / f"{name}.model"

    def annotate(self, manifest, model):
        shutil.rmtree(out := self.folder / f"{model.stem} on {manifest.stem}", ignore_errors=True)
        self.run("annotate", manifest, "--model", model, "--out", out)
        return xr.open_zarr(out / "results.zarr").load()


def pixels(row):
    return np.asarray(Image.open(row["image"]).convert("RGB"))


def has(rows, term=CANCER):
    return np.array([term in row["labels"].split(";") for row in rows])


def by_patient(rows):
    """Return the cancer images of each patient who has any, and the images of each who has none."""
    own = defaultdict(list)
    for row in rows:
        own[row["patient"]].append(row)
    with_cancer = [[row for row in each if has([row])[0]] for each in own.values() if has(each).any()]
    return with_cancer, [each for each in own.values() if not has(each).any()]


def draw(items, count, rng):
    return [items[index] for index in rng.choice(len(items), count, replace=len(items) < count)]


def flagged(results):
    return f"{(results.status == 'flagged').mean().item():.0%}"


def changed_images(trial, model):
    table = []
    for number, (name, change) in enumerate(CHANGES.items()):
        (folder := trial.folder / f"changed-{number}").mkdir(exist_ok=True)
        rows = [row | {"image": folder / f"{row['image'].stem}.png"} for row in trial.test]
        for row, original in zip(rows, trial.test, strict=True):
            if not row["image"].exists():
                Image.fromarray(change(pixels(original))).save(row["image"], compress_level=1)
        results = trial.annotate(trial.manifest(folder.name, rows), model)
        truth = np.column_stack([has(rows, term) for term in results.term.values])
        scored, cancer = truth.any(axis=0), results.present.sel(term=CANCER).values[has(rows)]
        auc = roc_auc_score(truth[:, scored], results.probability.values[:, scored])
        f1 = f1_score(truth[:, scored], results.present.values[:, scored], average="macro")
        table.append([name, auc, f1, f"{cancer.mean():.0%}", flagged(results)])
    print_table(["test images", "macro AUC", "macro F1", "cancers called", "flagged"], table)


def other_laboratory(trial, model):
    with (manifest := trial.data / "glas/test.csv").open() as file:
        truth = has(list(csv.DictReader(file)))
    results = trial.annotate(manifest, model).sel(term=CANCER)
    found, cleared = results.present.values[truth].mean(), 1 - results.present.values[~truth].mean()
    row = [
        "glas",
        roc_auc_score(truth, results.probability),
        found,
        cleared,
        (found + cleared) / 2,
        flagged(results),
    ]
    print_table(["set", "AUC", "sensitivity", "specificity", "balanced accuracy", "flagged"], [row])


def mosaics(trial, name, source, foci, side=SIDE):
    """Write a slide for each (fields along the focus's side, pixels that it lies off the grid)."""
    (folder := trial.folder / name).mkdir(exist_ok=True)
    (with_cancer, without), rows = by_patient(source), []
    for number, (focus, offset) in enumerate(foci):
        rng, path = np.random.default_rng([number, *name.encode()]), folder / f"{number}.tif"
        rows.append({"image": path, "patient": f"{name}-{number}", "labels": CANCER if focus else ""})
        if path.exists():
            continue

        def square(images, fields, rng=rng):
            drawn = [pixels(row) for row in draw(images, fields**2, rng)]
            return np.vstack([np.hstack(drawn[first::fields]) for first in range(fields)])

        slide = square([row for own in draw(without, TISSUES, rng) for row in own], side)
        if focus:
            top, left = FIELD * rng.integers(side - focus + (not offset), size=2) + offset
            slide[top : top + focus * FIELD, left : left + focus * FIELD] = square(
                draw(with_cancer, 1, rng)[0], focus
            )
        scale = {"resolution": (1e4 / MPP,) * 2, "resolutionunit": "centimeter"}
        tifffile.imwrite(
            path, slide, tile=(256, 256), compression="jpeg", compressionargs={"level": 90}, **scale
        )
    return rows


def small_foci(trial, image_model):
    count = trial.options.slides
    foci = [(0, 0)] * count + [focus for focus in FOCI.values() for _ in range(count)]
    tested = mosaics(trial, "test-slides", trial.test, foci)
    taught = mosaics(
        trial, "train-slides", trial.train, [(number % 2 * (2 + number // 2 % 3), 0) for number in range(80)]
    )
    manifest, table = trial.manifest("test-slides", tested), []

    def scored(name, probability, called, *more):
        benign, *kinds = np.split(np.arange(len(foci)), 1 + len(FOCI))
        aucs = [roc_auc_score([0] * count + [1] * count, probability[[*benign, *own]]) for own in kinds]
        table.append(
            [
                name,
                *aucs,
                *(f"{called[own].mean():.0%}" for own in kinds),
                f"{1 - called[benign].mean():.0%}",
                *more,
            ]
        )

    on_the_grid = "--set", f"slides.mpp={MPP}", "--set", f"slides.field_pixels={FIELD}"
    models = {"images": image_model, "80 slides": trial.model("slides", taught, *on_the_grid)}
    if trial.options.off_grid:
        models["80 slides, in fields of the default size"] = trial.model("off-grid", taught)
    for name, model in models.items():
        results = trial.annotate(manifest, model).sel(term=CANCER)
        scored(f"trained on {name}", results.probability.values, results.present.values, flagged(results))
    if trial.options.peers:
        from benchmarks.biopsy_peers import slide_peers

        peers = slide_peers(
            trial.folder / "slides.csv", has(taught), manifest, trial.folder / "store", MPP, FIELD
        )
        for name, probability in peers.items():
            scored(f"{name}, on the 80 slides", probability, probability > 0.5, "")
    columns = [
        *(f"AUC, {name}" for name in FOCI),
        *(f"called, {name}" for name in FOCI),
        "benign cleared",
        "flagged",
    ]
    print_table(["model", *columns], table)


def four_images(trial, name, source, patients):
    """Every other patient has one image of cancer. No image is used twice, as it would link patients."""
    rng, (with_cancer, without) = np.random.default_rng(0), by_patient(source)
    # In order of their own patients, so that most of those stay within one of these.
    cancer = [row for own in with_cancer for row in own]
    cancer, benign = draw(cancer, len(cancer), rng), [row for own in without for row in own]
    rows = []
    for number in range(min(patients, 2 * len(cancer), 2 * len(benign) // 7)):
        images = [cancer.pop() if number % 2 and not place else benign.pop() for place in range(4)]
        report = "Invasive adenocarcinoma." if number % 2 else "No adenocarcinoma is seen."
        about = {"patient": f"{name}-{number}", "accession": f"S{number}", "report": report, "mpp": MPP}
        rows += [{"image": row["image"]} | about for row in images]
    return rows


def reports(trial):
    (vocabulary := trial.folder / "vocabulary.csv").write_text(f"term\n{CANCER}\n")
    model = trial.model("reports", four_images(trial, "train", trial.train, 112), "--vocabulary", vocabulary)
    images = trial.annotate(trial.manifest("test", trial.test), model).sel(term=CANCER)
    results = trial.annotate(trial.manifest("fours", four_images(trial, "test", trial.test, 100)), model).sel(
        term=CANCER
    )
    called = (results.patient_probability > results.threshold).values
    row = [
        roc_auc_score(has(trial.test), images.probability),
        len(called),
        called[1::2].mean(),
        1 - called[::2].mean(),
    ]
    print_table(["one report for four images: image AUC", "test patients", "found", "cleared"], [row])

    # Each patient's images of one diagnosis share a report, so every image does show its terms.
    terms = all_terms(trial.train)
    rows = [
        {key: row[key] for key in ("image", "patient", "mpp")}
        | {"report": " ".join(f"{terms[term]}." for term in row["labels"].split(";"))}
        for row in trial.train
    ]
    vocabulary.write_text("\n".join(["term", *terms.values()]))
    results = trial.annotate(
        trial.folder / "test.csv", trial.model("shared", rows, "--vocabulary", vocabulary)
    )
    named = {code: term for term, code in terms.items()}
    truth = np.column_stack([has(trial.test, named[code]) for code in results.term.values])
    scored = truth.any(axis=0)
    auc = roc_auc_score(truth[:, scored], results.probability.values[:, scored])
    f1 = f1_score(truth[:, scored], results.present.values[:, scored], average="macro")
    print_table(["reports that are true of every image: macro AUC", "macro F1"], [[auc, f1]])


def all_terms(rows):
    """Code words, as ebhi's terms hold one another and this is no test of reading reports."""
    terms = sorted({term for row in rows for term in row["labels"].split(";")})
    return {term: f"finding{chr(ord('a') + number)}" for number, term in enumerate(terms)}


def main():
    options = arguments(
        __doc__,
        needs_data=True,
        parts="changes,glas,reports,foci",
        slides=40,
        develop=0,
        peers=0,
        off_grid=1,
        workers=2,
        keep="",
    )
    with scratch() as folder:
        trial = Trial(options, Path(options.keep or folder))
        trial.folder.mkdir(exist_ok=True)
        model = trial.model("images", trial.train)
        parts = {"changes": changed_images, "glas": other_laboratory, "foci": small_foci}
        for part in options.parts.split(","):
            reports(trial) if part == "reports" else parts[part](trial, model)


if __name__ == "__main__":
    main()

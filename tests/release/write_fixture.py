"""Keep what a release writes, from simulated data, as an archive that later versions are tested on.

In a checkout of the release, with it installed: ``python write_fixture.py COMMIT.tar.xz``.
"""

import contextlib
import importlib
import io
import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import click
import numpy as np
from PIL import Image

BIOPSY = {"regions.max_regions": 4, "ensemble.landmarks": 12, "ensemble.learners": 3}
MAMMO = {"scan.spots_per_cm2": 2, "examples.simulated_clusters": 2, "arvm.max_bases": 3, "arvm.max_iter": 4}
ORGANS = {"patches.count": 300, "patches.features": 60, "patches.radius": 2, "forest.trees": 4}
ORGANS |= {"refine.rounds": 8, "refine.leaves": 7, "refine.voxels": 2000, "refine.features": 20}
PATIENTS = {"biopsy": 8, "mammo": 2, "organs": 3}
# The first model of a task is the one behind its store and its results folder.
MODELS = {
    "biopsy": {
        "s-mimlgp": BIOPSY,
        "paper": BIOPSY | {"features.kind": "paper", "ensemble.views": ["local"]},
        "routed": BIOPSY | {"features.kind": "paper", "single_label_terms": ["acanthosis"]},
        **{
            method: BIOPSY | {"method": method, "features.kind": "paper"}
            for method in ("gp-miml", "citation-knn", "mimlsvm")
        },
        "bof-svm": {"method": "bof-svm", "regions.max_regions": 1},
    },
    "mammo": {
        "boosted": MAMMO,
        "arvm": MAMMO | {"method": "arvm", "scan.dense": True, "scan.window_pixels": 5},
        "rvm": MAMMO | {"method": "rvm", "scan.window_pixels": 5},
        "svm": MAMMO | {"method": "svm", "scan.window_pixels": 5},
    },
    "organs": {"naf": ORGANS},
}


def pathdist(*words):
    subprocess.run([sys.executable, "-m", "pathdist_jobs", *words], check=True)


def make_alike(images):
    """Let only the top rows differ. Otherwise a bag-of-features model holds a 5 MB matrix."""
    common = np.array(Image.open(images[0]))
    for image in images:
        common[:16] = np.array(Image.open(image))[:16]
        Image.fromarray(common).save(image, quality=90, subsampling=0)


def stored_types(store):
    """Return the fields of each type that a store holds."""
    from pathdist_storage.parts import Part

    types = {}

    def note(tree):
        if "type" in tree:
            types[tree["type"]] = [name for name, _ in tree["state"]["dict"]]
        return tree

    for file in Path(store).rglob("*.zarr.zip"):
        part = Part(file.read_bytes())
        objects = [name for name, variable in part.schema.items() if variable.dtype == "object"]
        for _, arrays in map(part.packed, part.entries):
            for name in objects * bool(arrays):
                json.loads(np.load(io.BytesIO(arrays[name])).tobytes(), object_hook=note)
    return types


def write_task(task):
    """Write the task's inputs, models and answers, and a store and results that have forgotten a patient."""
    jobs, demo = (importlib.import_module(f"pathdist_jobs.{task}{name}") for name in ("", ".demo"))
    train = demo.write_cohort(Path("scratch"), "train", patients=PATIENTS[task], seed=1, small=True)
    archive = demo.write_cohort(Path(), "archive", patients=PATIENTS[task], seed=2, small=True)
    truth = {"marks": Path("scratch/train-marks.csv"), "classes": Path("classes.csv")}
    truth = {name: path for name, path in truth.items() if path.exists()}
    for name, settings in MODELS[task].items():
        model, answers, store = f"models/{name}", Path(f"answers/{name}"), "scratch/store"
        if name == "bof-svm":
            make_alike(sorted(Path("scratch/train").iterdir()))
        jobs.train(train, model, settings=demo.QUICK | settings, store=store, **truth)
        dataset = jobs.annotate(archive, model, "scratch/out", store=store)
        answers.mkdir(parents=True)
        values = {name: variable.values.tolist() for name, variable in dataset.variables.items()}
        (answers / "variables.json").write_text(json.dumps(values))
        if task == "organs":
            shutil.copytree("scratch/out/masks", answers / "masks")
    first, *_ = MODELS[task]
    export = {"export": "geojson"} if task == "biopsy" else {}
    for _ in range(2):
        jobs.annotate(archive, f"models/{first}", "results", store="store", **export)
    pathdist("store", "forget", archive, "--patient", "archive-000", "--out", "results", "--store", "store")
    Path("types.json").write_text(json.dumps(stored_types("scratch/store")))
    shutil.rmtree("scratch")


def interface(checkout):
    """Return the manual's examples, each command's options, and the settings."""
    from pathdist.settings import flatten
    from pathdist_jobs import cli

    with contextlib.suppress(SystemExit):
        sys.argv[1:] = ["--version"]
        cli.main()

    def commands(group, above):
        for name, command in group.commands.items():
            if isinstance(command, click.Group):
                yield from commands(command, f"{above}{name} ")
            else:
                yield above + name, [word for each in command.params for word in each.opts if word[0] == "-"]

    def examples(page):
        return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)

    pages = [checkout / "README.md", *sorted(checkout.glob("docs/*.md"))]
    presets = {task: importlib.import_module(f"pathdist.{task}.settings").PRESETS for task in MODELS}
    return {
        "examples": {page.stem: examples(page) for page in pages if examples(page)},
        "options": dict(commands(cli.pathdist, "")),
        "settings": {task: dict(flatten(own["paper"].model_dump())) for task, own in presets.items()},
    }


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    destination, checkout = Path(sys.argv[1]).absolute(), Path.cwd()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for task in MODELS:
            Path(task).mkdir()
            with contextlib.chdir(task):
                write_task(task)
        Path("interface.json").write_text(json.dumps(interface(checkout), indent=1))
        with tarfile.open(destination, "w:xz") as archive:
            archive.add(".", filter=anonymous)

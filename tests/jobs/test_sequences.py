"""Random nights of annotating, editing, renaming, deleting, pruning and forgetting."""

import random

import pytest
import xarray as xr

from pathdist_jobs.workflow.forgetting import forget
from pathdist_storage.store import maintenance
from pathdist_storage.store.store import Store
from pathdist_storage.tables.table import csv_bytes
from tests.jobs.scripted import annotate
from tests.jobs.test_forgetting import stored_texts
from tests.jobs.test_ownership import contents, plant
from tests.support import rows_of

PATIENTS = [f"patient-{letter}" for letter in "abcdef"]
STEPS = ["annotate"] * 4 + ["add", "edit", "edit", "rename", "delete", "prune", "forget"]


class Hospital:
    """Every file's name and text holds its patient's id, so that any byte of theirs can be found."""

    def __init__(self, folder, options, rng):
        self.folder, self.options, self.rng = folder, options, rng
        self.archive, self.manifest = folder / "archive", folder / "manifest.csv"
        self.outs = {self.manifest: folder / "by-manifest", self.archive: folder / "by-folder"}
        self.listed, self.forgotten, self.count = [], set(), 0
        for patient in PATIENTS * 2:
            self.add(patient)
        for input, out in self.outs.items():
            annotate(input, out, **options)
        self.foreign = plant(options["store"], ["notes.txt", "model/a #1.jpg"])
        for out in self.outs.values():
            self.foreign |= plant(out, ["mine.csv", "history/mine.txt"])

    def fresh_text(self, patient):
        self.count += 1
        return f"{patient}-{self.count}" + "x" * self.rng.randrange(9)

    def some_file(self):
        files = sorted(self.archive.glob("*/*"))
        return self.rng.choice([file for file in files if file.parent.name not in self.forgotten])

    def add(self, patient=None):
        patient = patient or self.some_file().parent.name
        file = self.archive / patient / f"{self.fresh_text(patient)}.note"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(self.fresh_text(patient))
        self.list_also(file)

    def list_also(self, file):
        self.listed.append(file)
        rows = [(str(each.relative_to(self.folder)), each.parent.name) for each in self.listed]
        self.manifest.write_bytes(csv_bytes(("image", "patient"), rows))

    def edit(self):
        file = self.some_file()
        file.write_text(self.fresh_text(file.parent.name))

    def rename(self):
        file = self.some_file()
        self.listed.remove(file)
        self.list_also(file.rename(file.with_name(f"{self.fresh_text(file.parent.name)}.note")))

    def delete(self):
        self.some_file().unlink()

    def prune(self):
        maintenance.prune(Store.open(self.options["store"]), keep_days=0, apply=True)

    def forget(self):
        patient = self.rng.choice(PATIENTS[:3])
        forget(self.manifest, patient, store=self.options["store"], out=list(self.outs.values()))
        self.forgotten.add(patient)

    def annotate(self):
        input = self.rng.choice(list(self.outs))
        elsewhere = (
            {"store": self.folder / f"store-{self.fresh_text('new')}"} if self.rng.random() < 0.2 else {}
        )
        annotate(input, self.outs[input], accept_missing=True, **self.options | elsewhere)
        files = self.listed if input == self.manifest else sorted(self.archive.glob("*/*"))
        wanted = [file for file in files if file.exists() and file.parent.name not in self.forgotten]
        rows = rows_of(self.outs[input] / "results.csv")
        assert [(row["image"].rpartition("/")[2], float(row["size"])) for row in rows] == [
            (file.name, len(file.read_text())) for file in wanted
        ]

    def check(self):
        assert contents(self.foreign) == self.foreign
        kept = stored_texts(self.options["store"])
        for out in self.outs.values():
            kept += [f"{file.relative_to(out)}{data}" for file, data in contents(out.rglob("*")).items()]
            kept += [
                str(xr.open_zarr(group).to_dict())
                for group in self.forgotten and out.glob("history/*/*.zarr")
            ]
        assert [patient for patient in self.forgotten if any(patient in text for text in kept)] == []


@pytest.mark.parametrize("seed", [0, 1, 2, *(pytest.param(s, marks=pytest.mark.slow) for s in range(3, 15))])
def test_results_are_fresh_the_forgotten_are_gone_and_the_users_files_stay(options, tmp_path, seed):
    rng = random.Random(seed)
    hospital = Hospital(tmp_path, options, rng)
    for step in [*rng.choices(STEPS, k=20), "forget", "annotate", "annotate"]:
        getattr(hospital, step)()
        hospital.check()

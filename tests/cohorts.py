"""A small simulated cohort for any task, so that one test can hold all of them to a promise."""

import importlib
import json
from dataclasses import dataclass
from pathlib import Path

from tests.support import rows_of


@dataclass
class Cohort:
    task: str
    folder: Path
    manifest: Path

    @classmethod
    def write(cls, task, folder, *, name="train", patients=8, seed=1, small=True):
        demo = importlib.import_module(f"pathdist_jobs.{task}.demo")
        return cls(task, folder, demo.write_cohort(folder, name, patients=patients, seed=seed, small=small))

    @property
    def jobs(self):
        return importlib.import_module(f"pathdist_jobs.{self.task}")

    @property
    def rows(self):
        return rows_of(self.manifest)

    @property
    def training(self):
        """The keywords that `train` needs for this cohort."""
        truth = {
            "marks": self.folder / f"{self.manifest.stem}-marks.csv",
            "classes": self.folder / "classes.csv",
        }
        quick = importlib.import_module(f"pathdist_jobs.{self.task}.demo").QUICK
        return {"settings": quick} | {name: path for name, path in truth.items() if path.exists()}

    @property
    def training_options(self):
        return as_options(self.training)


def as_options(keywords):
    """Spell a job's keywords for the command line."""
    words = [("--set", f"{key}={json.dumps(value)}") for key, value in keywords.get("settings", {}).items()]
    words += [(f"--{name}", value) for name, value in keywords.items() if name != "settings"]
    return [word for pair in words for word in pair]

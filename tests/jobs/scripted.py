"""A tiny task whose inputs are text files that say how they behave, and that counts its calls on disk."""

import ctypes
import os
import signal
import time
from pathlib import Path

import numpy as np

from pathdist.errors import CaseError, SkippedCase
from pathdist.settings import Settings
from pathdist_jobs.answers import Answer, CaseFile, Outputs, Sheet, file_stem
from pathdist_jobs.run import job
from pathdist_jobs.runner.stage import Stage
from pathdist_storage.encoding.schema import Variable
from pathdist_storage.results.datasets import declared_dataset
from pathdist_storage.store.handles import load_all
from pathdist_storage.tables.manifest import Layout
from pathdist_storage.tables.table import csv_bytes


def measure(source, *, calls):
    text = source.read().decode()
    with Path(calls).open("a") as log:
        print(text, file=log)
    first_time = Path(calls).read_text().splitlines().count(text) == 1
    match text.split()[0]:
        case "corrupt":
            raise CaseError("unreadable: it is corrupt")
        case "glass":
            raise SkippedCase("no tissue")
        case "flaky" if first_time:
            raise RuntimeError("a passing fault")
        case "unlucky" if first_time:
            os.kill(os.getpid(), signal.SIGKILL)
        case "huge":
            raise MemoryError
        case "greedy":
            os.kill(os.getpid(), signal.SIGKILL)
        case "crash":
            ctypes.string_at(0)
        case "hang":
            ctypes.PyDLL(None).sleep(600)  # holds the GIL, as a stuck decoder may
        case "wait":
            while not Path(calls).with_name("go").exists():
                time.sleep(0.02)
    return {"letters": np.frombuffer(text.encode(), np.uint8), "text": text}


def scale(measured, *, factor):
    return {"size": len(measured.load("letters")["letters"]) * factor}


MEASURE = Stage(
    "measure",
    1,
    {"letters": Variable(("letter",), "uint8", "the bytes"), "text": Variable((), "str", "the text")},
    measure,
    batch=16,
)
SCALE = Stage("scale", 1, {"size": Variable((), "float64", "length times the factor")}, scale, batch=64)


class NoSettings(Settings):
    pass


@job
def annotate(run, input, out=None, *, factor=1.0, model=None):
    run.writes_to(out)
    if model:
        run.saves_to(model, overwrite=False)
    run.read(input, Layout((".note",)))
    cases = run.admit()
    run.models["factor"] = str(factor)
    calls = os.fspath(Path(input).parent / "calls")
    results = run.map(SCALE, run.map(MEASURE, [case.source for case in cases], calls=calls), factor=factor)
    sizes = [record.get("size", np.nan) for record in load_all(results)]
    if model:
        run.save({"sizes": np.array(sizes)}, NoSettings(), cases, about={})
    answers = [
        Answer(c, r, decisions={"size": size}) for c, r, size in zip(cases, results, sizes, strict=True)
    ]
    answered = [answer for answer in answers if answer.result.ok]
    rows = [(a.case.image, a.case.patient, a.decisions["size"]) for a in answered]
    outputs = Outputs(
        declared_dataset({"size": Variable(("image",), "float64", "size")}, {"size": sizes}),
        sheets={"results.csv": Sheet(("image", "patient", "size"), rows)},
        files=[
            CaseFile(f"masks/{file_stem(a.case)}.txt", a.case, a.case.source.digest.encode())
            for a in answered
        ],
        margin=0.1,
    )
    return run.finish(answers, outputs, settings={})


def write_notes(folder, **texts):
    """Write ``archive/NAME.note`` for each keyword, and a manifest of all the notes there."""
    (folder / "archive").mkdir(exist_ok=True)
    for name, text in texts.items():
        (folder / "archive" / f"{name}.note").write_text(text)
    rows = [(f"archive/{note.name}", f"id-{note.stem[0]}") for note in sorted(folder.glob("archive/*.note"))]
    (folder / "manifest.csv").write_bytes(csv_bytes(("image", "patient"), rows))
    return folder / "manifest.csv"


def calls(folder):
    """Return the texts measured since this was last called."""
    log = folder / "calls"
    texts = sorted(log.read_text().splitlines()) if log.exists() else []
    log.unlink(missing_ok=True)
    return texts

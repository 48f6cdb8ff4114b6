"""A tiny task whose inputs are text files that say how they behave, and that counts its calls on disk."""

import ctypes
import os
import signal
import time
import warnings
from pathlib import Path

import numpy as np

from pathdist.errors import CaseError, SkippedCase, warn_unconverged
from pathdist.settings import Settings
from pathdist_jobs.runtime.stage import stage
from pathdist_jobs.workflow.answers import Answer, CaseFile, Outputs, Sheet, file_stem
from pathdist_jobs.workflow.checking import check_headers
from pathdist_jobs.workflow.inputs import read_manifest, resolve_inputs
from pathdist_jobs.workflow.publishing import publish
from pathdist_jobs.workflow.running import job
from pathdist_jobs.workflow.saving import Destination
from pathdist_storage.encoding.schema import Record, Variable, stored
from pathdist_storage.results.datasets import declared_dataset
from pathdist_storage.store.handles import load_any
from pathdist_storage.tables.manifest import Layout
from pathdist_storage.tables.table import csv_bytes


class Measured(Record):
    letters: np.ndarray = stored("letter", "uint8", "the bytes")
    text: str = stored("", "str", "the text")


class Scaled(Record):
    size: float = stored("", "float64", "length times the factor")


@stage("measure", 1, batch=16)
def measure(source, *, calls) -> Measured:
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
        case "slow":
            warn_unconverged("it did not converge")
            warnings.warn("the name of a patient", stacklevel=1)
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
    return Measured(letters=np.frombuffer(text.encode(), np.uint8), text=text)


@stage("scale", 1, batch=64)
def scale(measured, *, factor) -> Scaled:
    return Scaled(size=len(measured.load("letters").letters) * factor)


class NoSettings(Settings):
    pass


@job
def annotate(executor, record, input, out=None, *, factor=1.0, model=None, overwrite=False):
    destination = model and Destination(executor, record, model, overwrite)
    inputs = resolve_inputs(executor, record, read_manifest(executor, input, Layout((".note",))))
    record.models["factor"] = str(factor)
    cases, calls = inputs.cases, os.fspath(Path(input).parent / "calls")
    measured = executor.map(measure, [case.source for case in cases], calls=calls)
    results = executor.map(scale, measured, factor=factor)
    sizes = [scaled.size if scaled else np.nan for scaled in load_any(results)]
    if destination:
        destination.save({"sizes": np.array(sizes)}, NoSettings(), cases, {})
    flags = ["it is odd" * bool(each and "odd" in each.text) for each in load_any(measured, "text")]
    answers = [
        Answer(*each, {"size": size}) for *each, size in zip(cases, results, flags, sizes, strict=True)
    ]
    answered = [answer for answer in answers if answer.result.ok]
    rows = [(a.case.image, a.case.patient, a.decisions["size"]) for a in answered]
    patients = dict.fromkeys((a.case.patient,) for a in answered if a.case.patient)
    outputs = Outputs(
        declared_dataset({"size": Variable(("image",), "float64", "size")}, {"size": sizes}),
        sheets={
            "results.csv": Sheet(("image", "patient", "size"), rows),
            "patients.csv": Sheet(("patient",), patients),
        },
        files=[
            CaseFile(f"masks/{file_stem(a.case)}.txt", a.case, a.case.source.digest.encode())
            for a in answered
        ],
        margin=0.1,
    )
    return publish(executor, record, inputs, answers, outputs, {})


@job
def check(executor, record, input, out=None):
    return check_headers(executor, record, read_manifest(executor, input, Layout((".note",))), str)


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

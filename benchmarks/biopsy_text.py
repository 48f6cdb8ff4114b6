"""Terms from report text: agreement with TCGA's forms beside medspaCy, a draft vocabulary, and speed.

``--peer PYTHON`` names the interpreter of an environment that has medspaCy.
"""

import json
import subprocess
import time
from collections import Counter
from pathlib import Path

import numpy as np
import openpyxl

from benchmarks.common import arguments, best_time, pathdist, print_table, scratch, timed
from pathdist.reports import find_terms, reading
from pathdist.reports.text import spelling_key
from pathdist.simulate import BIOPSY_TERMS, simulate_report
from pathdist_jobs import biopsy
from pathdist_storage.tables.manifest import Layout, read_input
from pathdist_storage.tables.table import csv_bytes, read_table
from pathdist_storage.tables.vocabulary import NAMES, read_vocabulary

COLUMNS = ("image", "patient", "report")


def main():
    options = arguments(__doc__, rows=70_000, peer="")
    if options.data:
        folder = options.data / "reports"
        reports = read_table(folder / "tcga.csv", required=["report"]).rows
        vocabulary = read_vocabulary(folder / "vocabulary.csv")
        agreement(reports, vocabulary, options.peer)
        real_speed(folder, reports, vocabulary)
        draft(folder / "gastric.csv")
    if options.rows:
        simulated_speed(options)


def agreement(reports, vocabulary, peer):
    """The rules were written from every other hospital, in the order of their codes."""
    texts, sites = [row["report"] for row in reports], sorted({row["site"] for row in reports})
    tools = {"pathdist": timed(lambda: [present(text, vocabulary) for text in texts])}
    if peer:
        spellings = {term.name: [term.name, *term.spellings] for term in vocabulary.entries}
        script = Path(__file__).with_name("biopsy_text_peer.py")
        sent = json.dumps([spellings, texts])
        tools["medspaCy"] = json.loads(subprocess.check_output([peer, script], input=sent, text=True))
    figures = []
    for half, own in (("development", sites[::2]), ("held out", sites[1::2]), ("all", sites)):
        for tool, (calls, seconds) in tools.items():
            right = wrong = positives = 0
            for row, called in zip(reports, calls, strict=True):
                if row["site"] in own:
                    positive, negative = (
                        set(row[name].split(";")) - {""} for name in ("positive", "negative")
                    )
                    right += len(positive.intersection(called))
                    wrong += len(negative.intersection(called))
                    positives += len(positive)
            shares = share(right, right + wrong), share(right, positives)
            figures.append((f"{half} ({len(own)})", tool, *shares, 1e3 * seconds / len(texts)))
    print_table(("hospitals", "tool", "present agrees", "positives found", "CPU ms a report"), figures)


def present(text, vocabulary):
    return [finding.term for finding in find_terms(text, vocabulary) if finding.status == "present"]


def share(count, total):
    return f"{count / total:.1%} ({count}/{total})"


def real_speed(folder, reports, vocabulary):
    """Time the command twice, and then ever longer reports, made by joining real ones."""
    with scratch() as work:
        words = (
            "biopsy",
            "labels",
            folder / "tcga.csv",
            "--vocabulary",
            folder / "vocabulary.csv",
            "--workers",
            1,
        )
        runs = [pathdist(*words, "--out", work / "out", "--store", work / "store") for _ in range(2)]
    rows = [(run.summary["stages"]["biopsy-reports"]["computed"], run.cpu_s, run.wall_s) for run in runs]
    print_table(("reports read by `labels`", "CPU s", "wall s"), rows)
    figures = []
    for name in NAMES:
        built_in, times = read_vocabulary(name), []
        for _ in range(3):  # the first also compiles the vocabulary
            reading._read_sentence.cache_clear()
            times.append(timed(lambda v=built_in: [find_terms(row["report"], v) for row in reports])[1])
        figures.append((name, *(1e3 * seconds / len(reports) for seconds in (times[0], min(times[1:])))))
    print_table(("vocabulary", "CPU ms a report, first pass", "later pass"), figures)
    figures = []
    for count in (10, 100, 1000):
        text = "\n".join(row["report"] for row in reports[:: len(reports) // count][:count])
        reading._read_sentence.cache_clear()
        _, seconds = timed(find_terms, text, vocabulary)
        figures.append((len(text), seconds, 1e6 * seconds / len(text)))
    print_table(("characters in one report", "CPU s", "µs a character"), figures)


def draft(manifest):
    subtypes = Counter(row["subtype"] for row in read_table(manifest, required=["subtype"]).rows)
    with scratch() as work:
        terms = [
            spelling_key(row["term"]) for row in biopsy.vocabulary(manifest, work / "draft.csv")["terms"]
        ]
    rows = [
        (subtype, count, terms.index(spelling_key(subtype)) + 1 if spelling_key(subtype) in terms else "none")
        for subtype, count in subtypes.most_common(6)
    ]
    print_table(("subtype", "slides", "row of the draft"), rows)


def simulated_speed(options):
    rng = np.random.default_rng(0)
    texts = {
        f"simulated reports, {language}": [
            simulate_report([term for term in BIOPSY_TERMS if rng.random() < 0.4], language=language, rng=rng)
            for _ in range(options.rows)
        ]
        for language in ("en", "zh")
    }
    if options.data:
        captions = read_table(options.data / "biopsy/captions.csv", required=["text"]).rows
        texts["figure captions"] = [row["text"] for row in captions]
    find_terms("")
    figures = []
    for name, reports in texts.items():
        started = time.process_time()  # once only: a second pass would find every sentence cached
        for report in reports:
            find_terms(report)
        figures.append((f"terms in {name}", len(reports), time.process_time() - started))

    rows = [
        (f"{row}.jpg", f"{row // 10:06}", text) for row, text in enumerate(texts["simulated reports, zh"])
    ]
    with scratch() as folder:
        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet()
        for row in (COLUMNS, *rows):
            sheet.append(row)
        book.save(folder / "manifest.xlsx")
        (folder / "manifest.csv").write_bytes(csv_bytes(COLUMNS, rows))
        for image, *_ in rows:
            (folder / image).touch()
        for name in ("manifest.csv", "manifest.xlsx"):
            seconds = best_time(lambda name=name: read_input(folder / name, Layout((".jpg",))), repeats=1)
            figures.append((name, len(rows), seconds))
    print_table(("work", "rows", "CPU s", "µs a row"), [(*row, 1e6 * row[2] / row[1]) for row in figures])


if __name__ == "__main__":
    main()

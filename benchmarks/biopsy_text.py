"""Finding terms in 70,000 reports, and reading a manifest of that many rows."""

import time

import numpy as np
import openpyxl

from benchmarks.common import arguments, best_time, print_table, scratch
from pathdist.reports import find_terms
from pathdist.simulate import BIOPSY_TERMS, simulate_report
from pathdist_storage.tables.manifest import Layout, read_input
from pathdist_storage.tables.table import csv_bytes, read_table

COLUMNS = ("image", "patient", "report")


def main():
    options = arguments(__doc__, rows=70_000)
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

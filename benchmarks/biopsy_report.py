"""Writing a report page of 7,000 cases, and opening and searching it in Chromium."""

import shutil
import time

import numpy as np
from playwright.sync_api import sync_playwright

from benchmarks.common import arguments, best_time, print_table, scratch
from pathdist.simulate import BIOPSY_TERMS, simulate_biopsy
from pathdist_jobs.report.content import Picture, Shape, outline
from pathdist_jobs.report.page import render
from pathdist_jobs.workflow.answers import Answer, Outputs
from pathdist_jobs.workflow.report_data import page_data
from pathdist_storage.readers.pictures import encode_jpeg
from pathdist_storage.store.handles import Result
from pathdist_storage.tables.manifest import Case

SUMMARY = dict.fromkeys(("command", "started", "input", "notes", "seed"), "") | {
    "settings": {},
    "stages": {},
    "digests": {},
    "versions": {},
}
SEARCH = """() => {
    const started = performance.now();
    byId("search").value = "horn 69";
    filter();
    document.body.offsetHeight;
    return (performance.now() - started) / 1000;
}"""


def main():
    count = arguments(__doc__, cases=7000).cases
    rng = np.random.default_rng(0)
    biopsy = simulate_biopsy(BIOPSY_TERMS, rng=rng)
    shapes = [
        Shape(outline(biopsy.mask == value), term, filled=True) for value, term in enumerate(BIOPSY_TERMS, 1)
    ]
    picture = Picture(encode_jpeg(biopsy.rgb), *biopsy.mask.shape[::-1], shapes)
    answers = []
    for row in range(count):
        found = [term for term in BIOPSY_TERMS if rng.random() < 0.4]
        case, details = Case(f"images/{row}.jpg", (), f"P{row // 10}"), [f"{term} 0.90" for term in found]
        answers.append(
            Answer(case, Result("", "ok"), found=found, details=details, uncertainty=rng.random() ** 9)
        )

    def write():
        return render(page_data(SUMMARY, answers, Outputs(pictures=lambda _: [picture]), []))

    writing = best_time(write)
    with scratch() as folder, sync_playwright() as playwright:
        size = (folder / "report.html").write_bytes(write())
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)
        started = time.perf_counter()
        page.goto((folder / "report.html").as_uri())
        opening = time.perf_counter() - started
        row = (count, size / 1e6, writing, opening, page.evaluate(SEARCH))
    print_table(("cases", "MB", "writing, CPU s", "opening, s", "first search, s"), [row])


if __name__ == "__main__":
    main()

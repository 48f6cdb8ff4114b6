"""The examples of this manual and of the released one, run as they are written."""

import doctest
import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import openpyxl
import pytest

from pathdist_jobs import tasks
from pathdist_jobs.biopsy.demo import write_cohort
from tests.release import fixture
from tests.support import PATHDIST, ROOT, rows_of

pytestmark = pytest.mark.slow

# These pages' examples take the reader's own biopsies, and each other's outputs in this order.
ON_OWN_FILES = ["README", "manifests", "outputs", "formats", "reliability"]


def examples(page):
    return list(map(list, re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)))


TODAY = {page.stem: examples(page) for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
MANUALS = {"today": TODAY, "released": fixture.interface()["examples"]}


def editions(*pages):
    """Name the manuals to run these pages from: both only if their examples differ."""
    return list(MANUALS)[: 1 + any(TODAY[page] != MANUALS["released"][page] for page in pages)]


def run_examples(edition, page, folder):
    def blocks(wanted):
        found = [block for language, block in MANUALS[edition][page] if language == wanted]
        return [block for block in found if "pip install" not in block]  # test_install.py installs

    scripts = {("bash", "-e"): blocks("sh"), (sys.executable,): blocks("python")}
    assert any(scripts.values())
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for program, script in scripts.items():
        subprocess.run([*program, "-c", "".join(script)], cwd=folder, env=environment, check=True)


@pytest.mark.parametrize(("edition", "task"), [(each, task) for task in tasks() for each in editions(task)])
def test_a_tasks_page(edition, task, tmp_path):
    run_examples(edition, task, tmp_path)
    assert {row["status"] for row in rows_of(tmp_path / "demo" / task / "my-scores/cases.csv")} <= {
        "ok",
        "flagged",
    }


@pytest.mark.parametrize("edition", editions(*ON_OWN_FILES))
def test_the_pages_that_take_the_readers_own_files(edition, tmp_path):
    train = write_cohort(tmp_path, "train", patients=12, seed=1, small=True)
    archive = write_cohort(tmp_path, "archive", patients=2, seed=2, small=True)
    archive.write_bytes(archive.read_bytes().replace(b",archive-000,", b",00421,"))
    (tmp_path / "reports.csv").write_bytes(train.read_bytes())
    book = openpyxl.Workbook()
    for row in (["图像", "病理号", "镜下所见"], *(row.values() for row in rows_of(train))):
        book.active.append(list(row))
    book.save(tmp_path / "reports.xlsx")
    for page in ON_OWN_FILES:
        run_examples(edition, page, tmp_path)
    assert [row["image"] for row in rows_of(tmp_path / "results/cases.csv")] == [
        "archive-001-0.jpg",
        "archive-001-1.jpg",
    ]


@pytest.mark.parametrize("edition", MANUALS)
def test_no_page_with_examples_is_missed(edition):
    with_examples = {page for page, found in MANUALS[edition].items() if found}
    # test_deploy.py starts clusters as that page does.
    assert with_examples == {*tasks(), *ON_OWN_FILES, "clusters"}


@pytest.mark.parametrize("task", tasks())
def test_the_examples_in_the_jobs_docstrings(task, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subprocess.run([*PATHDIST, "demo", "--task", task], check=True, capture_output=True)
    jobs = importlib.import_module(f"pathdist_jobs.{task}")
    for name in jobs.__all__:
        example = doctest.DocTestParser().get_doctest(getattr(jobs, name).__doc__, {}, name, None, None)
        failed, attempted = doctest.DocTestRunner().run(example)
        assert attempted and not failed

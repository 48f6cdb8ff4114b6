import importlib
import inspect
import re

import pytest

from docs.generate import pages
from pathdist_jobs import tasks
from tests.support import ROOT

PAGES = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]


def test_the_reference_pages_match_the_declarations():
    stale = [path.name for path, text in pages().items() if path.read_text("utf-8") != text]
    assert stale == [], "run: python -m docs.generate"


def test_every_link_leads_to_a_page_and_a_heading():
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert broken == []


@pytest.mark.parametrize("task", tasks())
def test_each_job_documents_its_parameters_in_order(task):
    jobs = importlib.import_module(f"pathdist_jobs.{task}")
    for job in (getattr(jobs, name) for name in jobs.__all__):
        documented = ", ".join(re.findall(r"^(\w[\w, ]*) : ", job.__doc__, re.MULTILINE)).split(", ")
        assert documented == list(inspect.signature(job).parameters), job.__name__

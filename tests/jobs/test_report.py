"""The page, in headless Chromium."""

import shutil
from dataclasses import asdict

import numpy as np
import pytest

from pathdist_jobs.report import page as report
from pathdist_jobs.report.charts import lay_out
from pathdist_jobs.report.content import Chart, Curve, Picture, Section, Shape, circle, outline
from pathdist_jobs.workflow import report_data
from pathdist_jobs.workflow.answers import Answer, Outputs
from pathdist_jobs.workflow.changes import Change
from pathdist_storage.readers.pictures import encode_png
from pathdist_storage.store.handles import Result
from pathdist_storage.tables.manifest import Case

MARKUP = '</script><script>window.ran=1</script><img src=x onerror="window.ran=1"><!--'
SUMMARY = {
    "command": "biopsy annotate",
    "started": "2030-01-02T03:04:05+00:00",
    "input": MARKUP,
    "notes": [MARKUP],
    "seed": 0,
    "settings": {"regions": {"count": 15}},
    "digests": {"models": {MARKUP: "abc"}},
    "versions": {"pathdist": "1"},
    "stages": {"features": {"total": 7000}},
}
CASES = 7000
ODD = {
    5000: {"result": Result("", "failed", f"unreadable {MARKUP}")},
    5001: {"result": Result("", "skipped", "no tissue")},
    5002: {"flag": "unlike the training images", "found": ["cyst"]},
    5003: {"uncertainty": 0.9, "found": ["cyst"]},
    6999: {"found": [MARKUP, "cyst"], "details": [MARKUP]},
}


@pytest.fixture(scope="module")
def data():
    answers = [
        Answer(
            Case(f"images/{row}.jpg", (), MARKUP if row == 6999 else f"P{row // 10:04}"),
            **{"result": Result("", "ok")} | ODD.get(row, {"found": ["cyst"] * (row % 2)}),
        )
        for row in range(CASES)
    ]
    png = encode_png(np.full((6, 8), 200, np.uint8))

    def pictures(row):
        return [
            Picture(png, 8, 6, [Shape(circle(4, 3, 2), name, name) for name in answers[row].found], MARKUP)
        ]

    curve = Curve(MARKUP, [0, 0.5, 1], [0, 0.8, np.nan], [0, 0.7, np.nan], [0, 0.9, np.nan])
    rows = [[MARKUP, "1,200"], ["b", "–"], ["c", "30"]]
    section = Section(MARKUP, MARKUP, [MARKUP, "n"], rows, [Chart(MARKUP, MARKUP, "y", [curve])])
    changes = [("images/6000.jpg", Change("images/6000.jpg", "P0600", "cyst", 1, 0, "new model"))]
    return report_data.page_data(SUMMARY, answers, Outputs(sections=[section], pictures=pictures), changes)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser, data, tmp_path):
    """Open the report; afterwards check that it raised nothing, fetched nothing and ran no user's text."""
    (tmp_path / "report.html").write_bytes(report.render(data))
    page, troubles = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("console", lambda message: troubles.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or troubles.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    yield page
    assert page.evaluate("window.ran") is None
    assert not troubles
    page.close()


def titles(page):
    return [
        title.removeprefix("images/").removesuffix(".jpg")
        for title in page.locator("#cases h3").all_inner_texts()
    ]


def test_urgent_cases_come_first_and_only_a_page_is_drawn(page):
    assert titles(page)[:5] == ["5000", "6000", "5002", "5003", "0"]
    assert len(titles(page)) == 24
    page.click("#more")
    assert len(titles(page)) == 48
    for group, row in {
        "failed": 5000,
        "changed": 6000,
        "flagged": 5002,
        "uncertain": 5003,
        "skipped": 5001,
    }.items():
        page.click(f"#groups [name={group}]")
        assert titles(page) == [str(row)]
    assert "not a negative result" in page.inner_text("#cases")


def test_search_and_filter(page):
    page.fill("#search", "ｐ0500")
    assert sorted(titles(page)) == [str(row) for row in range(5000, 5010)]
    page.select_option("#finding", label="Answered, with no finding")
    assert titles(page) == ["5004", "5006", "5008"]


def test_users_text_is_shown_as_text_and_a_rare_finding_has_a_picture(page):
    page.select_option("#finding", label=f"{MARKUP} (1)")
    page.click("#cases article")
    assert page.inner_text("#viewed").count(MARKUP) == 4  # caption, patient, finding and detail
    assert page.locator("#viewed image").count() == 1
    assert page.inner_text("#section1 h2") == MARKUP
    assert page.locator("img").count() == 0


def test_overlays_switch_and_the_viewer_steps(page):
    page.fill("#search", "6999")
    assert page.locator("#cases path:visible").count() == 2
    page.hover("#cases .found >> text=cyst")
    assert page.locator("#cases path:visible").count() == 1
    page.uncheck("#layers [data-layer=cyst]")
    assert page.locator("#cases path:visible").count() == 1
    page.click("#layers >> text=None")
    assert page.locator("#cases path:visible").count() == 0
    page.fill("#search", "")
    page.press("#cases article >> nth=0", "Enter")
    page.keyboard.press("ArrowRight")
    assert "cyst: 1 → 0 (new model)" in page.inner_text("#viewed")


def test_tables_sort_and_curves_have_bands(page):
    page.click("#section1 th >> nth=1")
    assert page.locator("#section1 td:nth-child(2)").all_inner_texts() == ["30", "1,200", "–"]
    assert page.get_attribute(".chart polygon", "points") == "0.0,240.0 180.0,72.0 180.0,24.0 0.0,240.0"
    page.uncheck(".chart input")
    assert not page.is_visible(".chart polyline")


def test_a_page_made_from_its_own_data_is_the_same(data):
    rendered = report.render(data)
    assert report.render(report.embedded_data(rendered)) == rendered
    assert sum(bool(case["pictures"]) for case in data["cases"]) == report_data.PICTURED_CASES


def test_axes_end_at_round_numbers():
    plot = lay_out(asdict(Chart("", "", "", [Curve("", [0, 37], [-0.3, 1])])))
    assert [label for _, label in plot["x_ticks"]] == ["0", "10", "20", "30", "40"]
    assert [label for _, label in plot["y_ticks"]] == ["-0.5", "0", "0.5", "1"]


def test_bars_stand_side_by_side_with_whiskers():
    curves = [Curve("a", [0, 1], [0.5, np.nan], [0.25, 0], [1, np.nan]), Curve("b", [0], [1])]
    plot = lay_out(asdict(Chart("", "", "", curves, categories=["cut", "grid"])))
    assert plot["x_ticks"] == [("90.0", "cut"), ("270.0", "grid")]
    assert plot["bars"] == [
        ("M18.0 240.0V120.0H89.0V240.0Z", "M53.5 180.0V0.0"),
        ("M90.0 240.0V0.0H161.0V240.0Z", ""),
    ]


def test_an_outline_runs_along_pixel_edges():
    mask = np.zeros((9, 12), bool)
    assert outline(mask) == ""
    mask[2:6, 3:12] = True
    assert outline(mask) == "M12 2 12 6 3 6 3 2Z"

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

# Text that pokes out of its picture would be cut off.
CUT_OFF = """() => [...document.querySelectorAll('svg text')].filter(text => {
    const own = text.getBoundingClientRect(), frame = text.ownerSVGElement.getBoundingClientRect();
    return own.width && (own.left < frame.left - 4 || own.right > frame.right + 4
        || own.top < frame.top - 4 || own.bottom > frame.bottom + 4);
}).map(text => text.textContent)"""


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which(os.environ.get("FEDVAMBN_CHROMIUM", "chromium"))):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def opened(browser, tmp_path):
    """Whatever a test does, the page must ask for no other file and raise no error."""
    events, path = [], tmp_path / "report.html"
    page = browser.new_page(offline=True)
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))

    def open_(report, width=1200):
        report.save(path)
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(path.as_uri())
        return page

    yield open_
    page.close()
    assert events == [path.as_uri()]


def test_the_page_has_its_parts_and_keeps_text_as_text(opened, public_report, reported_model):
    page = opened(public_report)
    assert page.inner_text("h1") == page.title() == reported_model.study.name
    assert page.locator("script").count() == 0
    assert page.locator(".cards > .card").count() == len(reported_model.study.variables)
    assert page.evaluate(CUT_OFF) == []
    assert page.locator("nav a").all_inner_texts() == [
        *("Effects", "Network", "Follow-up", "Variables", "Reliability", "Privacy")
    ]
    page.click("nav >> text=Privacy")
    assert page.locator("#privacy h2").bounding_box()["y"] < 800
    assert "Epsilon 30," in page.inner_text("#privacy")


def test_pointing_at_a_node_shows_its_edges(opened, public_report):
    node = opened(public_report).locator(".node").first
    display = "node => getComputedStyle(node.querySelector('path')).display"
    assert node.evaluate(display) == "none"
    node.locator("circle").hover()
    assert node.evaluate(display) == "inline"


def test_a_site_report_fits_a_phone_and_keeps_its_warning_in_view(opened, site_report):
    page = opened(site_report, width=390)
    assert page.title().startswith("PATIENT DATA")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.evaluate(CUT_OFF) == []
    page.evaluate("scrollTo(0, 5000)")
    assert page.locator(".warning").bounding_box()["y"] == 0

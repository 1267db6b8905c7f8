"""A page as a reviewer opens it: alone, and on a phone."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.results.test_stored_results import STORED
from tests.support import chromium
from vllm_workbook.report.page import page_html

pytestmark = pytest.mark.browser
WIDTH, HEIGHT = 390, 844


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    (folder / "report.html").write_text(page_html(shutil.copytree(STORED / "run", folder / "run")), encoding="utf-8")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium())
        page = browser.new_page(viewport={"width": WIDTH, "height": HEIGHT})
        page.goto((folder / "report.html").as_uri())
        yield page


def test_the_cause_and_the_fix_are_on_the_first_screen(page):
    page.evaluate("scrollTo(0, 0)")
    for words in ("The cause:", "Where:", "The fix:"):
        expect(page.locator(".lead", has_text=words)).to_be_in_viewport(ratio=1)
    assert page.locator('.lead a[href^="https://github.com/vllm-project/vllm/"]').count() > 0


def test_nothing_runs_off_the_screen(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= WIDTH
    assert page.locator(".arms").evaluate("table => table.scrollWidth") <= WIDTH


def test_plots_are_whole_and_code_keeps_its_indentation(page):
    assert max(page.locator("main img").evaluate_all("all => all.map(each => each.width)")) <= WIDTH
    assert set(page.locator("pre").evaluate_all("all => all.map(each => getComputedStyle(each).whiteSpace)")) == {"pre"}


def test_a_link_to_a_log_opens_it(page):
    expect(page.locator("#log-3")).to_be_hidden()
    page.locator('.arms a[href="#log-3"]').click()
    expect(page.locator("#log-3")).to_be_in_viewport()


def test_no_link_points_at_what_is_not_there(page):
    targets = page.locator("a:visible").evaluate_all("all => all.map(each => each.getAttribute('href'))")
    local = [target for target in targets if not target.startswith("https://")]
    assert local and all(target.startswith("#") and page.locator(f'[id="{target[1:]}"]').count() for target in local)

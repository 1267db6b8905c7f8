"""Real JupyterLab in headless Chromium."""

import json
import os
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import build_of, chromium, eventually, workbook
from vllm_workbook.system.lifetime import dies_with_us

pytestmark = [pytest.mark.build, pytest.mark.browser]


@pytest.fixture
def lab(tmp_path):
    """Its address, with the token."""
    folders = {f"JUPYTER_{kind}_DIR": str(tmp_path / ".jupyter" / kind) for kind in ("CONFIG", "DATA", "RUNTIME")}
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--LabApp.news_url="]
    options += [
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    command = [sys.executable, "-m", "jupyterlab", *options]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | folders, preexec_fn=dies_with_us()) as server:
        try:
            file = tmp_path / ".jupyter/RUNTIME" / f"jpserver-{server.pid}.json"
            found = json.loads(eventually(lambda: file.exists() and file.read_text()))
            yield f"{found['url']}lab/tree/mine.ipynb?token={found['token']}"
        finally:
            server.terminate()


def test_a_notebook_opens_and_runs_and_its_slider_moves_and_its_picture_is_saved(tmp_path, lab):
    build_of("0.30.0")
    assert workbook("new", "mine", "--vllm", "0.30.0", cwd=tmp_path).returncode == 0
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium())
        page = browser.new_page(viewport={"width": 1300, "height": 5000})  # JupyterLab draws only what is in view
        page.set_default_timeout(120_000)
        page.goto(lab)
        page.get_by_text("| Idle").wait_for()
        page.get_by_role("menuitem", name="Run", exact=True).click()
        page.locator('.lm-Menu [data-command="runmenu:run-all"]').click()
        page.get_by_text("Stock is healthy, and it was seen").wait_for(timeout=600_000)

        handle, widget = page.locator(".noUi-handle"), page.locator(".widget-html-content")
        handle.click()
        # Async scheduling adds an empty last step, in which the final token arrives.
        for key, shown in [("Home", "at step 0"), ("ArrowRight", "at step 1"), ("End", "at step 9")]:
            handle.press(key)
            expect(widget).to_contain_text(shown, timeout=60_000)
        expect(widget.locator("td span")).to_have_text(["second"])

        page.keyboard.press("Control+s")
        eventually(lambda: "The block pool at step" in (tmp_path / "mine.ipynb").read_text())
        page.get_by_role("menuitem", name="Kernel", exact=True).click()
        page.locator('.lm-Menu [data-command="kernelmenu:shutdown"]').click()
        page.reload()
        expect(page.get_by_text("The block pool at step")).to_be_visible(timeout=60_000)
        expect(page.get_by_text("Error displaying widget")).to_have_count(0)

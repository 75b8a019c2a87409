"""A notebook in JupyterLab, in a real browser: the rendering and interaction that nbval skips."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).parents[2]
NOTEBOOK = "notebooks/03_d2n_gating.ipynb"  # it has a slider, before any training
LISTING_NOTEBOOK = "notebooks/05_tsne_plots.ipynb"  # it has lines of nearly 100 characters
BROWSER = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
TIMEOUT_SECONDS = 120  # allows for a heavily loaded machine
PLUGIN_SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none"},  # render off-screen cells too
    "apputils-extension/notification": {"fetchNews": "false"},
}
COUNT_RENDERED_LINES = "code => new Set([...code.getClientRects()].map(box => box.top)).size"

pytestmark = pytest.mark.skipif(not BROWSER, reason="needs chromium or google-chrome on the PATH")


@pytest.fixture
def server_url(tmp_path):
    """Starts JupyterLab on loopback as the README does, on a copy and without user settings."""
    for directory in ("notebooks", "docs"):
        shutil.copytree(ROOT / directory, tmp_path / directory)
    for plugin, values in PLUGIN_SETTINGS.items():
        path = tmp_path / "home" / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(values))
    prefixes = ("JUPYTER_CONFIG", "JUPYTER_DATA", "JUPYTER_RUNTIME", "JUPYTERLAB_SETTINGS")
    environment = os.environ | {f"{name}_DIR": str(tmp_path / "home") for name in prefixes}
    token = secrets.token_hex()
    environment |= {"JUPYTERLAB_WORKSPACES_DIR": str(tmp_path / "workspaces")}
    environment |= {"JUPYTER_TOKEN": token}
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"]
    options.append("--LabApp.extension_manager=readonly")
    arguments = re.search(r"^jupyter lab (.+)", (ROOT / "README.md").read_text(), re.M)[1].split()
    command = [sys.executable, "-m", "jupyterlab", *arguments, *options]
    with subprocess.Popen(command, cwd=tmp_path, env=environment) as server:
        try:
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while not any(tmp_path.glob("home/jpserver-*-open.html")):  # written after the JSON
                assert server.poll() is None, "JupyterLab exited during startup"
                assert time.monotonic() < deadline, "JupyterLab's startup timed out"
                time.sleep(0.1)
            (info_path,) = tmp_path.glob("home/jpserver-*.json")
            yield f"{json.loads(info_path.read_bytes())['url']}lab/tree/{{path}}?token={token}"
        finally:
            server.terminate()


@pytest.fixture
def page():
    expect.set_options(timeout=1000 * TIMEOUT_SECONDS)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER).new_page()  # 1280 px wide
        page.set_default_timeout(1000 * TIMEOUT_SECONDS)
        yield page


def test_equations_slider_solutions_links_and_listings_work(server_url, page):
    page.goto(server_url.format(path=NOTEBOOK))
    expect(page.locator("mjx-container[display]").first).to_be_visible()
    expect(page.locator(".jp-OutputArea img").first).to_be_visible()
    expect(page.get_by_text("| Idle")).to_be_visible()

    cell = page.locator(".jp-CodeCell", has_text="show_slider([")
    frame = cell.locator("img:visible")
    expect(frame).to_have_count(1)  # from the saved output, which is not trusted
    cell.locator(".jp-InputPrompt").click()
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.get_by_role("menuitem", name="Run All Above Selected Cell").click()
    cell.locator(".jp-InputPrompt").click()
    page.keyboard.press("Shift+Enter")
    slider = cell.locator("input[oninput]")
    expect(slider).to_be_enabled()
    initial_image = frame.get_attribute("src")
    slider.click(position={"x": 2, "y": 5})
    expect(frame).not_to_have_attribute("src", initial_image)
    assert not page.locator("[data-mime-type='application/vnd.jupyter.stderr']").all_inner_texts()
    assert not page.locator(".jp-RenderedMarkdown p", has_text="$").all_inner_texts()
    assert not page.locator("mjx-merror").count(), "an equation did not render"

    solution = page.locator(".jp-CodeCell", has_text="# Solution 1")
    expect(solution).not_to_contain_text("assert")
    solution.get_by_text("# Solution 1").click()
    expect(solution).to_contain_text("assert")

    page.get_by_role("link", name="4. Aligning the domains").click()
    expect(page.get_by_role("heading", name="4. Aligning the domains")).to_be_visible()

    page.get_by_role("link", name="Python 3.15").locator("visible=true").click()
    expect(page.get_by_role("tab", name="performance.md")).to_be_visible()

    page.goto(server_url.format(path=LISTING_NOTEBOOK))
    listing = page.locator(".jp-OutputArea pre code", has_text="def compute_probe_accuracy")
    expect(listing).to_be_visible()
    line_count = len(listing.text_content().splitlines())
    assert listing.evaluate(COUNT_RENDERED_LINES) == line_count, "a listing's lines wrap"

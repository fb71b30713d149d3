"""The tour, in JupyterLab as `workbench lab` starts it, in a real browser.

With WORKBENCH_SCREENSHOTS set to a folder, it leaves pictures there in both themes.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

import pytest

pytestmark = pytest.mark.heavy

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def is_listening(address):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urllib.parse.urlsplit(address).port)) == 0


@pytest.fixture(scope="module")
def lab(tmp_path_factory, pytestconfig):
    home = tmp_path_factory.mktemp("lab")
    (home / "work").mkdir()
    shutil.copy(pytestconfig.rootpath / "notebooks/tour.ipynb", home / "work")
    settings = home / "settings/@jupyterlab"
    for name, values in {
        "apputils-extension/themes": {"adaptive-theme": True},
        "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
        "notebook-extension/tracker": {"windowingMode": "none"},
    }.items():
        path = settings / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    places = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTERLAB_WORKSPACES_DIR", "IPYTHONDIR")
    environment = os.environ | {name: str(home / name) for name in places}
    environment["JUPYTERLAB_SETTINGS_DIR"] = str(settings.parent)
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
        "--expose-app-in-browser",
    ]
    command = [sys.executable, "-m", "workbench", "lab", home / "work", *options]
    server = subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)
    try:
        address = next(
            found for line in server.stderr if (found := re.search(r"http://127\S+token=\w+", line))
        )
        while not is_listening(address[0]):  # It prints its address first.
            assert server.poll() is None
        yield home / "work", address[0]
    finally:
        server.terminate()
        server.communicate(timeout=30)


@pytest.fixture(scope="module")
def page(lab):
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page = browser.new_page(viewport={"width": 1200, "height": 1500}, device_scale_factor=1.5)
        page.goto(lab[1])
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'"
        )
        page.evaluate("jupyterapp.shell.collapseLeft()")
        page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
        yield page
        browser.close()


def photograph(page, element, name):
    if folder := os.environ.get("WORKBENCH_SCREENSHOTS"):
        for theme in ("dark", "light"):
            page.emulate_media(color_scheme=theme)
            page.wait_for_selector(
                f"body[data-jp-theme-name='JupyterLab {theme.title()}']", state="attached"
            )
            page.wait_for_selector("#jupyterlab-splash", state="detached")
            element.screenshot(path=f"{folder}/{name}-{theme}.png")


def test_the_server_asks_for_its_token(lab):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError, match="403"):
        direct.open(lab[1].partition("/lab")[0] + "/api/contents")


def test_the_dashboard_follows_a_file_and_steers_the_workbench(lab, page):
    from playwright.sync_api import expect

    board, path = page.locator(".wb").last, lab[0] / "tour_ops.py"
    plot = board.locator("img.wb-plot")

    def open_tab(name):
        board.get_by_role("tab", name=name).click()

    def press(name):
        board.get_by_role("button", name=name, exact=True).first.click()

    def the_plot_changes_after(action):
        before = plot.get_attribute("src")
        action()
        expect(plot).not_to_have_attribute("src", before)
        page.wait_for_function("plot => plot.naturalWidth > 0", arg=plot.element_handle())

    expect(board).to_contain_text("3 ops")
    expect(page.locator("[data-mime-type='application/vnd.jupyter.error']")).to_have_count(0)
    board.get_by_placeholder("Search ops").fill("swi")
    expect(board.locator(".wb-side option")).to_have_count(1)
    expect(board).to_contain_text("A smooth ReLU")
    board.get_by_placeholder("Search ops").fill("")
    expect(board.locator(".wb-side option")).to_have_count(3)

    open_tab("Playground")
    expect(plot).to_be_visible()
    the_plot_changes_after(lambda: board.locator(".noUi-handle").first.press("PageUp"))
    good = path.read_text().replace(
        "return x * sigmoid(beta * x)", "return x * sigmoid(beta * x - 2)"
    )
    the_plot_changes_after(lambda: path.write_text(good))
    photograph(page, board, "playground")

    open_tab("Ops")
    expect(board).to_contain_text("+    return x * sigmoid(beta * x - 2)")
    press("Check")
    expect(board).to_contain_text("failed gradient")
    photograph(page, board, "ops")

    path.write_text(good.replace("x - 2)", "x - $1$ <b>"))
    expect(board).to_contain_text(re.compile(r"tour_ops.py:\d+: SyntaxError"))
    expect(board.locator(".wb-side option").last).to_contain_text("failed")
    press("Roll back")
    expect(board.locator(".wb-side option").last).to_contain_text("rolled")

    open_tab("Holders")
    press("Pin")
    expect(board.get_by_text("pinned", exact=True).first).to_be_visible()
    photograph(page, board, "holders")

    open_tab("Bridge")
    expect(board.get_by_text("x - $1$ <b>")).to_be_visible()
    press("Reset…")
    photograph(page, board, "bridge")
    press("Cancel")
    expect(board).to_contain_text("3 ops")
    press("Reset…")
    press("Yes, reset")
    expect(board).to_contain_text("0 ops · 0 holders · 0 sources")

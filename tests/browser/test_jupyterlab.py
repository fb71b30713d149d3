"""The tour and the dashboard, in JupyterLab as `workbench lab` starts it."""

import json
import os
import re
import shutil
import sys
import urllib.error
import urllib.request
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect

WRONG = """
import numpy as np, workbench as wb

@wb.op
def wrong_in_the_last_columns(x, *, gain: float = 1.0):
    y = np.array(gain * x, ndmin=1)
    y[..., 200:] += 1
    return y.reshape(x.shape)

wrong_in_the_last_columns.reference(lambda x, gain: gain * x)
wrong_in_the_last_columns.example(np.ones((64, 256), np.float32))

@wb.op
class counter:
    def execute(self, x):
        return x

holders = [counter.holder() for _ in range(3)]
"""
EDITS = [f"wb.op(lambda x: x + {k}, name='edited');" for k in range(3)]
SLOW = """
from workbench.checks import progress
progress.DELAY = 0
wb.check(wrong_in_the_last_columns)
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory, pytestconfig, serve):
    home = tmp_path_factory.mktemp("lab")
    (home / "work").mkdir()
    shutil.copy(pytestconfig.rootpath / "notebooks/tour.ipynb", home / "work")
    shutil.copy(pytestconfig.rootpath / "notebooks/cpp_and_graphs.ipynb", home / "work")
    debugging = nbformat.read(pytestconfig.rootpath / "notebooks/debugging.ipynb", 4)
    start = [each for each in debugging.cells if each.cell_type == "code"]
    debugging.cells = [*start[:3], start[4], start[6]]
    nbformat.write(debugging, home / "work/flash.ipynb")
    cells = list(map(nbformat.v4.new_code_cell, (WRONG, SLOW, *EDITS, "wb.dashboard()")))
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(
        nbformat.v4.new_notebook(cells=cells, metadata=kernel), home / "work/wrong.ipynb"
    )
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
    return home / "work", serve("workbench", "lab", home / "work", *options, env=environment)


@pytest.fixture(scope="module")
def page(lab, browser):
    page = browser.new_page(viewport={"width": 1200, "height": 1500}, device_scale_factor=1.5)
    page.goto(lab[1])
    wait_for(page, "tour.ipynb")
    page.evaluate("jupyterapp.shell.collapseLeft()")
    return page


def wait_for(page, name):
    shown = "window.jupyterapp?.shell.currentWidget"
    kernel = f"{shown}?.sessionContext?.session?.kernel"
    page.wait_for_function(f"{shown}?.context?.path == '{name}' && {kernel}?.status == 'idle'")


def open_notebook(page, name):
    page.evaluate(
        f"jupyterapp.commands.execute('docmanager:open', {{path: '{name}'}}).then(() => 0)"
    )
    wait_for(page, name)
    return page.locator("#" + page.evaluate("jupyterapp.shell.currentWidget.id"))


def run_all(page):
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")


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
    run_all(page)
    board, path = page.locator(".wb").last, lab[0] / "tour_ops.py"
    plot = board.locator("img.wb-plot")

    def open_tab(name):
        board.get_by_role("button", name=name, exact=True).click()

    def press(name):
        board.get_by_role("button", name=name, exact=True).first.click()

    def the_plot_changes_after(action):
        before = plot.get_attribute("src")
        action()
        expect(plot).not_to_have_attribute("src", before)
        page.wait_for_function("plot => plot.naturalWidth > 0", arg=plot.element_handle())

    expect(board).to_contain_text("4 ops")
    expect(page.locator("[data-mime-type='application/vnd.jupyter.error']")).to_have_count(0)
    board.get_by_placeholder("Search ops").fill("swi")
    expect(board.locator(".wb-side option")).to_have_count(1)
    expect(board).to_contain_text("A smooth ReLU")
    board.get_by_placeholder("Search ops").fill("")
    expect(board.locator(".wb-side option")).to_have_count(4)

    board.locator(".wb-side select").select_option(index=3)
    open_tab("Playground")
    expect(plot).to_be_visible()
    the_plot_changes_after(lambda: board.locator(".noUi-handle").first.press("PageUp"))
    good = path.read_text().replace(
        "return x * sigmoid(beta * x)", "return x * sigmoid(beta * x - 2)"
    )
    the_plot_changes_after(lambda: path.write_text(good))
    the_plot_changes_after(lambda: board.locator("select:visible").last.select_option("ones"))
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
    expect(board).to_contain_text("4 ops")
    press("Reset…")
    press("Yes, reset")
    expect(board).to_contain_text("0 ops · 0 holders · 0 sources")


@pytest.fixture(scope="module")
def wrong(page):
    notebook = open_notebook(page, "wrong.ipynb")
    run_all(page)
    expect(notebook.locator(".wb")).to_contain_text("3 ops")
    return notebook


def press(board, name):
    board.get_by_role("button", name=name, exact=True).first.click()


def test_a_double_click_acts_once(page, wrong):
    board = wrong.locator(".wb")
    board.locator(".wb-side select").select_option(index=1)
    board.get_by_role("button", name="Roll back").dblclick(delay=120)
    expect(board).to_contain_text("rolled back")
    press(board, "Holders")
    board.get_by_role("button", name="Close", exact=True).first.dblclick(delay=120)
    press(board, "Bridge")  # The kernel takes clicks in order.
    expect(board.get_by_text("Reset hooks")).to_be_visible()
    expect(board.locator(".wb-top")).to_contain_text("2 holders")
    press(board, "Ops")
    expect(board.locator(".wb-main").first).to_contain_text(re.compile(r"edited\W*revision 2"))


def test_a_number_field_keeps_what_is_typed(page, wrong):
    board = wrong.locator(".wb")
    board.locator(".wb-side select").select_option(index=2)
    press(board, "Playground")
    field, plot = board.locator("input[type=number]:visible"), board.locator("img.wb-plot")
    expect(field).to_have_value("1")
    for typed in ("0.001", "1.702"):
        before = plot.get_attribute("src")
        field.fill(typed)
        field.press("Enter")
        expect(plot).not_to_have_attribute("src", before)
        expect(field).to_have_value(typed)
    press(board, "Ops")


CROPPED = """root => [...root.querySelectorAll('svg, img, table, button')].filter(each => {
    let box = each.parentElement;
    while (getComputedStyle(box).overflowX == 'visible') box = box.parentElement;
    const scrolls = getComputedStyle(box).overflowX == 'auto';
    return !scrolls && each.getBoundingClientRect().right > box.getBoundingClientRect().right + 1;
}).map(each => each.outerHTML.slice(0, 80))"""


def test_nothing_is_cropped_in_a_narrow_window(page, wrong):
    board = wrong.locator(".wb")
    board.locator(".wb-side select").select_option(index=2)
    expect(board.locator(".wb-main").first).to_contain_text("gain")
    press(board, "Check")
    expect(board).to_contain_text("failed reference")
    page.set_viewport_size({"width": 600, "height": 2400})
    for name, shown in (("Ops", "Source"), ("Holders", "Pin"), ("Playground", "Inputs")):
        press(board, name)
        expect(board.get_by_text(shown, exact=True).first).to_be_visible()
        assert board.evaluate(CROPPED) == []
        photograph(page, board, f"narrow-{name}")
    assert wrong.locator(".jp-Cell-outputArea").nth(1).evaluate(CROPPED) == []
    page.set_viewport_size({"width": 1200, "height": 1500})


def test_a_failed_check_opens_in_the_debugger(wrong):
    board = wrong.locator(".wb").first
    press(board, "Ops")
    press(board, "Debug")
    expect(board.locator(".wb")).to_contain_text("Difference: 1 wrong")


def test_a_report_is_still_there_when_the_page_is_loaded_again(page, wrong):
    page.evaluate("jupyterapp.commands.execute('docmanager:save')")
    page.reload()
    page.wait_for_function("window.jupyterapp?.restored.then(() => true)")
    output = open_notebook(page, "wrong.ipynb").locator(".jp-Cell-outputArea").nth(1)
    expect(output).to_contain_text("failed reference")
    expect(output).not_to_contain_text("widget")


def test_cards_read_well_in_a_notebook_that_is_not_trusted(page):
    notebook = open_notebook(page, "cpp_and_graphs.ipynb")
    assert not page.evaluate("jupyterapp.shell.currentWidget.model.cells.get(2).trusted")
    for name, words in (("graph", "squared_error"), ("timings", "per call")):
        card = notebook.locator(".jp-RenderedHTML", has_text=words).first
        card.scroll_into_view_if_needed()
        expect(card.locator("td", has_text=re.compile("matmul|cpp")).first).to_be_visible()
        sizes = "each => [...each.querySelectorAll('div')].filter(d => /constantfloat|elements\\w/.test(d.firstChild?.data)).map(d => d.offsetHeight)"
        assert not any(card.evaluate(sizes))  # The words of a picture, run together.
        photograph(page, card, f"untrusted-{name}")


def test_the_debugger_goes_from_an_element_to_its_program_and_follows_an_edit(page):
    notebook = open_notebook(page, "flash.ipynb")
    for _ in range(4):
        page.evaluate("jupyterapp.commands.execute('notebook:run-cell-and-select-next')")
    view = notebook.locator(".wb")
    expect(view).to_contain_text("only programs from 1 on")
    difference = view.locator(".wb-layers").last
    size = difference.bounding_box()
    difference.click(position={"x": size["width"] / 2, "y": size["height"] * 0.8})
    expect(view).to_contain_text(re.compile(r"It was stored by program \(2, \d, 0\)"))
    expect(view.locator(".wb-values")).to_contain_text("It stores 1024 elements of 'Out'")
    view.locator("select").last.select_option(
        label="13: v = tl.load(V + head + keys * D + d, keys < n, 0)"
    )
    expect(view.locator(".wb-values")).to_contain_text("It loads 1024 elements of 'V'")
    photograph(page, view, "debugger-load")
    view.locator("select").last.select_option(label="18: shrink = tl.exp(top - new_top)")
    view.locator("input[type=number]").last.fill("2")
    view.locator("input[type=number]").last.press("Enter")
    expect(view.locator(".wb-values")).to_contain_text("start=64")
    photograph(page, view, "debugger")
    page.set_viewport_size({"width": 520, "height": 2400})
    assert view.evaluate(CROPPED) == []
    photograph(page, view, "debugger-narrow")
    page.evaluate("jupyterapp.shell.currentWidget.content.activeCellIndex = 4")
    page.evaluate("jupyterapp.commands.execute('notebook:run-cell')")
    expect(view).to_contain_text("The results are as expected")
    expect(view.locator(".wb-source")).to_contain_text("acc * shrink")
    expect(view.locator(".wb-values")).to_contain_text("start=64")

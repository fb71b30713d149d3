"""Ops, edits, cards and reports in a running marimo notebook."""

import os
import socket

from playwright.sync_api import expect

NOTEBOOK = """
import marimo

app = marimo.App()


@app.cell
def _():
    import numpy as np
    import workbench as wb
    return np, wb


@app.cell
def _():
    K = 2
    return (K,)


@app.cell
def _(K, np, wb):
    @wb.op
    def scale(x):
        return K * x

    scale.backward(lambda grad, out, x: 2 * grad)
    scale.example(np.ones(3))
    scale
    return (scale,)


@app.cell
def _(scale):
    f"results {[int(each(1)) for each in scale.revisions]}"
    return


@app.cell
def _(scale, wb):
    wb.check(scale)
    return


@app.cell
def _(scale, wb):
    wb.timeit(scale)
    return


@app.cell
def _(scale, wb):
    assert scale
    wb.dashboard()
    return
"""
SETTINGS = '[runtime]\nauto_instantiate = true\nwatcher_on_save = "autorun"\n'


def test_ops_follow_edits_and_show_their_cards(serve, browser, tmp_path):
    (path := tmp_path / "notebook.py").write_text(NOTEBOOK)
    (tmp_path / ".marimo.toml").write_text(SETTINGS)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    options = "--headless", "--watch", "--skip-update-check", "--host", "127.0.0.1", "--port", port
    environment = os.environ | {"HOME": str(tmp_path), "PYTHONUNBUFFERED": "1"}
    page = browser.new_page(viewport={"width": 1100, "height": 2600})
    page.route(lambda url: f":{port}/" not in url, lambda route: route.abort())
    page.goto(serve("marimo", "edit", *options, path, cwd=tmp_path, env=environment))

    def shows(*texts):
        for text in texts:
            expect(page.locator(".output-area", has_text=text).first).to_be_visible()

    shows("results [2]", "backward gives the true gradient", "per call", "dashboard")
    assert page.locator(".output-area", has_text="backward gives the true gradient").count() == 1
    path.write_text(path.read_text().replace("K = 2", "K = 3"))
    shows("results [2, 3]", "failed gradient")
    if folder := os.environ.get("WORKBENCH_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/marimo.png")
    path.write_text(path.read_text().replace("scale.backward(", "("))
    shows("results [2, 3, 3]", "no backward rule")

"""A real browser. With WORKBENCH_SCREENSHOTS set to a folder, the tests leave pictures there."""

import os
import re
import shutil
import socket
import subprocess
import sys
import urllib.parse

import pytest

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
def serve():
    """Starts `python -m ...`, and returns the address that it prints."""
    servers = []

    def start(*command, **options):
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        servers.append(
            server := subprocess.Popen([sys.executable, "-m", *command], **output, **options)
        )
        pattern = re.compile(r"http://(127|localhost)\S+token=[-\w]+")
        address = next(found[0] for line in server.stdout if (found := pattern.search(line)))
        while not is_listening(address):  # It prints its address first.
            assert server.poll() is None
        return address

    yield start
    for server in servers:
        server.terminate()
        server.communicate(timeout=30)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=int(os.environ.get("TT", 60_000)))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        yield browser
        browser.close()

"""Exit with a daemon thread in each function that loading, calling and resetting go through."""

import faulthandler
import os
import random
import signal
import sys
import threading
from pathlib import Path

import numpy as np
from _common import save_ops, scaled

import workbench as wb

ZERO = np.zeros(1)
PACKAGE = os.path.dirname(wb.__file__)


def work():
    source = wb.load(save_ops(0))
    holder = source.down.holder()
    graph = wb.trace(lambda x: holder(source.up(x)), ZERO)
    graph(ZERO)
    save_ops(1)
    wb.reload()
    holder([0.0]), graph(ZERO)
    source.up.vjp(ZERO)[1](np.ones(2))
    wb.reset()


def at_each_entry(action):
    """Do the work, and tell `action` which function is entered from which."""

    def profile(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(PACKAGE):
            action((frame.f_back.f_code.co_qualname, frame.f_code.co_qualname))

    sys.setprofile(profile)
    work()
    sys.setprofile(None)


def exit_at(place):
    arrived = threading.Event()

    def spin_there(entered):
        while entered == place:
            arrived.set()

    def run():
        at_each_entry(spin_there)
        Path("missed").touch()
        arrived.set()

    signal.alarm(60)
    os.dup2(os.open("stderr", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    threading.Thread(target=run, daemon=True).start()
    arrived.wait()
    sys.exit()


# This allocator aborts when it is used without the GIL. The usual one crashes only now and then.
if os.environ.get("PYTHONMALLOC") != "debug":
    os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONMALLOC": "debug"})
faulthandler.cancel_dump_traceback_later()  # A child would wait at exit for its thread.
work()  # From now on, there is nothing to import.
places = set()
at_each_entry(places.add)
reached = 0
for place in random.Random(0).sample(sorted(places), scaled(len(places))):
    Path("missed").unlink(missing_ok=True)
    if (child := os.fork()) == 0:
        exit_at(place)
    ending = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), Path("stderr").read_text()
    assert ending == (0, ""), (place, ending)
    reached += not Path("missed").exists()
assert reached > 0.8 * scaled(len(places))
print(f"exit: silent with a thread in each of {reached} places")

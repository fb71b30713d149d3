"""A reload reads tables that other threads write to, at any point where Python switches threads."""

import pytest

# In place of a thread, it writes between lines, and in each garbage collection. On Python 3.11 one
# can start inside a call that looks atomic, such as list(table.items()).
PROGRAM = """
    import gc, itertools, os, sys, threading
    from pathlib import Path

    source = wb.load(sys.argv[1])
    helper, names, counter, busy = sys.helper, [], itertools.count(), threading.Lock()
    place = {"module": helper, "class": helper.Table, "function": helper.scale}.get(sys.argv[2])
    sys.modules.update({f"filler{i}": os for i in range(3000)})

    def write(*_):
        if busy.acquire(blocking=False):
            if len(names) < 50:
                names.append(name := f"__extra{next(counter)}__")
                setattr(place, name, os) if place else sys.modules.update({name: os})
            else:
                while names:
                    delattr(place, names.pop()) if place else sys.modules.pop(names.pop())
            busy.release()
        return write

    path = Path(sys.argv[1], "a.py")
    path.write_text(path.read_text().replace("* 2", "* 3"))
    gc.callbacks.append(write)
    gc.set_threshold(100)
    sys.settrace(write)
    wb.reload()
    sys.settrace(None)
    gc.callbacks.remove(write)
    print(source.f(np.ones(1)))
"""
HELPER = """
    import sys
    class Table:
        k = 1
    def scale(x):
        return x * Table.k
    sys.helper = sys.modules[__name__]
"""


@pytest.mark.parametrize("table", ["modules", "module", "class", "function"])
def test_a_reload_goes_through_while_a_table_is_written_to(python, save, table):
    folder = save(_helper=HELPER, a="import _helper\n@wb.op\ndef f(x): return _helper.scale(x) * 2")
    assert python(PROGRAM, folder, table) == "[3.]"

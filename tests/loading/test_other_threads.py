"""Loading and looking go on beside other threads, wherever Python lets those run."""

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


def test_an_op_is_shown_while_something_else_is_parsed(python, save):
    folder = save(a="@wb.op\ndef f(x): return x\n" + "k = [1, 2, 3]\n" * 1000)
    program = """
        import ast, gc, inspect, sys

        op, turns = wb.load(sys.argv[1]).f, [1, 2, 3]

        def parse(*_):
            if inspect.currentframe().f_back.f_code is ast.parse.__code__ and turns:
                ast.parse(str(turns.pop()))

        gc.callbacks.append(parse)
        print(repr(op))
        gc.callbacks.remove(parse)
    """
    assert "a.py:3" in python(program, folder)

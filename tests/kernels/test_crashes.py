"""Kernels that fault or never return. Most run in a process of their own, which has to survive."""

import signal
import subprocess
import sys

import numpy as np
import pytest

import workbench as wb

SOURCE = """#include <cassert>
[[gnu::noinline]] int dive(int n) { volatile char pad[512]; pad[0] = n; return n < 0 ? 0 : dive(n + 1) + pad[0]; }
void kernel(BLOCK wb::In<double> x, wb::Out<double> y, int64_t how, int64_t zero) {
  if (how == 1) *(volatile double*)zero = 1;
  if (how == 2) y[0] = 7 / zero;
  assert(how != 3);
  if (how == 4) y[0] = dive(0);
  if (how == 5) for (int64_t i = 0; i <= y.size; ++i) y.data[i] = 1;
  if (how == 6) y.data[-1] = 1;
  if (how == 7) for (volatile int spin = 1; spin;) {}
  if (how == 8) for (volatile double v = 1;;) v = std::exp(-v);
  FIRST for (int64_t i = 0; i < y.size; ++i) y[i] = 2 * x[i];
}"""
PLAIN = SOURCE.replace("BLOCK", "").replace("FIRST", "")
BLOCKS = SOURCE.replace("BLOCK", "wb::Block block,").replace("FIRST", "if (block.index == 0)")
DEFINE = """
import os, sys, threading
op = wb.op(lambda x, *, how=0, zero=0: 2 * x, name="f")
op.infer(lambda x: x)
op.cpp({!r})
x = np.ones(4)
"""
FAULTS = """
os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # A failed assert prints.
def go():
    for how in (1, 2, 3, 4, 5, 1, 4):
        try:
            CALL
        except wb.CrashError as error:
            print(" ".join(str(error).split()))
    print(op(x))
"""


@pytest.mark.parametrize(
    ("source", "call", "start"),
    [
        (PLAIN, "op(x, how=how)", "go()"),
        (BLOCKS, "op(x, how=how)", "go()"),
        (PLAIN, "wb.trace(lambda a: op(op(a), how=how), x)(x)", "go()"),
        (PLAIN, "op(x, how=how)", "threading.Thread(target=go).start()"),
        (PLAIN, "op(x, how=how)", "op(x); import faulthandler; faulthandler.enable(); go()"),
    ],
    ids=["plain", "blocks", "graph", "thread", "faulthandler"],
)
def test_a_fault_is_an_error_with_its_cause_and_line(python, source, call, start):
    *errors, result = python(DEFINE.format(source) + FAULTS.replace("CALL", call) + start).split(
        "\n"
    )
    null, overflow = (
        ("null pointer", "source:4: if (how == 1)"),
        ("overflowed its stack", "source:2"),
    )
    divided, failed = ("by zero", "source:5"), ("assert failed", "source:6: assert(how != 3);")
    overrun = "byte 32 of output 'out', which is 32 bytes", "source:8"
    expected = [null, divided, failed, overflow, overrun, null, overflow]
    assert result == "[2. 2. 2. 2.]"
    for error, (cause, line) in zip(errors, expected, strict=True):
        assert error.startswith("[f] ") and cause in error and line in error


@pytest.fixture
def op(bench):
    op = bench.op(lambda x, *, how=0, zero=0: 2 * x, name="f")
    op.infer(lambda x: x)
    op.cpp(PLAIN)
    return op


@pytest.mark.parametrize("size", [0, 1, 3, 512, 513, 3_000_000])
def test_a_write_just_outside_an_output_names_it_on_every_call(op, size):
    for how, byte in [(5, 8 * size), (5, 8 * size), (6, -8)]:
        with pytest.raises(wb.CrashError, match=f"byte {byte} of output 'out'"):
            op(np.ones(size), how=how)
    assert (op(np.ones(size)) == 2).all()


def test_an_input_that_is_the_result_is_fenced_too(bench):
    op = bench.op(lambda x: x, name="f", mutates="x")
    op.infer(lambda x: x)
    op.cpp("void kernel(wb::Out<double> x) { for (int i = 0; i <= x.size; ++i) x.data[i] = 5; }")
    around = np.zeros(5)
    with pytest.raises(wb.CrashError, match="byte 32 of input 'x'"):
        op(around[:4])
    assert not around.any()


@pytest.mark.parametrize("enable", ["", "before", "after", "between"])
def test_a_fault_elsewhere_goes_to_the_handler_that_was_there(tmp_path, enable):
    on = "import faulthandler; faulthandler.enable()\n"
    steps = {"": "{0}", "before": on + "{0}", "after": "{0}" + on, "between": "{0}" + on + "{0}"}
    program = "import numpy as np, workbench as wb, ctypes" + DEFINE.format(PLAIN)
    program += (
        steps[enable].format("wb.op(lambda x: x, name='g')(1); op(x)\n") + "ctypes.string_at(0)"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, cwd=tmp_path, timeout=60
    )
    assert done.returncode == -signal.SIGSEGV
    assert done.stderr.count("Fatal Python error: Segmentation fault") == bool(enable)


def test_a_crash_after_faulthandler_was_switched_off_ends_the_process(tmp_path):
    program = "import numpy as np, workbench as wb, ctypes, faulthandler" + DEFINE.format(PLAIN)
    program += "op(x); faulthandler.enable()\n"
    program += (
        "for _ in range(200_000): op(x)\n"  # Its handlers are put back in front now and then.
    )
    program += "faulthandler.disable()\n"
    command = [sys.executable, "-c", program + "ctypes.string_at(8)"]
    assert subprocess.run(command, cwd=tmp_path, timeout=60).returncode == -signal.SIGSEGV


@pytest.mark.parametrize("source", [PLAIN, BLOCKS], ids=["plain", "blocks"])
def test_ctrl_c_stops_an_endless_kernel(python, source):
    marked = "#include <csignal>\n#include <unistd.h>\n" + source.replace(
        "  if (how == 7)",
        "  static int sent; if (how >= 7 && __atomic_exchange_n(&sent, how, 5) != how) kill(getpid(), SIGINT);\n  if (how == 7)",
    )
    program = """
for how in (7, 8):
    try:
        op(x, how=how)
    except KeyboardInterrupt:
        print(op(x).sum())
"""
    assert python(DEFINE.format(marked) + program) == "8.0\n8.0"


def test_a_program_that_handles_ctrl_c_itself_gets_its_result(python):
    source = """#include <csignal>
    #include <chrono>
    void kernel(wb::In<double> x, wb::Out<double> y, int64_t how, int64_t zero) {
      raise(SIGINT);
      const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(600);
      while (std::chrono::steady_clock::now() < end) y[0] = 5;
    }"""
    program = "signal.signal(signal.SIGINT, lambda *_: print('noted'))\nprint(op(x)[0])"
    assert python(DEFINE.format(source) + program) == "noted\n5.0"


def test_a_notebook_outlives_a_crash_and_an_endless_loop(kernel):
    source = "#include <unistd.h>\n" + PLAIN.replace(
        "  if (how == 7)", '  if (how == 7) (void)!write(zero, "", 1);\n  if (how == 7)'
    )
    kernel.quiet(DEFINE.format(source), "op(x);")
    assert "null pointer" in kernel.run("op(x, how=1)", fails="CrashError")
    cell = """
        reader, writer = os.pipe()
        threading.Thread(target=lambda: os.read(reader, 1) and print("running", flush=True)).start()
        op(x, how=7, zero=writer)
    """
    interrupt = lambda text: "running" in text[:9] and kernel.manager.interrupt_kernel()  # noqa: E731
    kernel.run(cell, fails="KeyboardInterrupt", on_output=interrupt)
    assert kernel.run("print(op(x).sum())") == "8.0"

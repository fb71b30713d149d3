"""All that the compiler and the linker read decides which binary runs."""

import platform
import subprocess
from pathlib import Path

import numpy as np
import pytest

import workbench as wb

X = np.ones(1)
KERNEL = "double gain();\nvoid kernel(wb::In<double> x, wb::Out<double> y) { y[0] = x[0] * %s; }"


@pytest.fixture
def op(bench):
    op = bench.op(lambda x: x, name="f")
    op.infer(lambda x: x)
    return op


def forced_header(folder, gain):
    (folder / "my gain.h").write_text(f"#define GAIN {gain}\n")
    return f"-include '{folder}/my gain.h'", "GAIN"


def second_source(folder, gain):
    (folder / "second.cc").write_text('#include "value.h"\ndouble gain() { return VALUE; }')
    (folder / "value.h").write_text(f"#define VALUE {gain}\n")
    return f"{folder}/second.cc", "gain()"


def static_library(folder, gain):
    (folder / "g.cc").write_text(f"double gain() {{ return {gain}; }}")
    subprocess.run("c++ -fPIC -c g.cc && ar rcs libg.a g.o", shell=True, check=True, cwd=folder)
    return f"-L{folder} -lg", "gain()"


@pytest.mark.parametrize("write", [forced_header, second_source, static_library])
def test_an_edit_is_followed_and_the_cache_serves_no_old_binary(op, folder, monkeypatch, write):
    flags, factor = write(folder, 2)
    monkeypatch.setenv("CXXFLAGS", flags)
    op.cpp(KERNEL % factor)
    assert op(X) == 2
    write(folder, 3)
    wb.reload()
    assert op(X) == 3
    with wb.Workbench() as other:
        write(folder, 4)
        fresh = other.op(lambda x: x, name="f")
        fresh.infer(lambda x: x)
        fresh.cpp(KERNEL % factor)
        assert fresh(X) == 4


def test_a_changed_shared_library_is_warned_of(op, folder, monkeypatch):
    def build(gain):
        (folder / "g.cc").write_text(f"double gain() {{ return {gain}; }}")
        subprocess.run("c++ -shared -fPIC g.cc -o libg.so", shell=True, check=True, cwd=folder)

    build(2)
    monkeypatch.setenv("CXXFLAGS", f"-L{folder} -lg -Wl,-rpath,{folder}")
    op.cpp(KERNEL % "gain()")
    op._bench._follower.stop()  # Or its thread might give the warning.
    build(3)
    with pytest.warns(UserWarning, match="libg.so has changed"):
        wb.reload()


def test_the_file_of_a_kernel_that_a_rollback_brings_back_is_followed(op, folder):
    (folder / "a.cc").write_text(KERNEL % 2)
    op.cpp(folder / "a.cc")
    assert op(X) == 2
    op.cpp(KERNEL % 3)
    assert op(X) == 3 and not wb.reload()
    op.rollback()
    (folder / "a.cc").write_text(KERNEL % 4)
    wb.reload()
    assert op(X) == 4


def test_arithmetic_rounds_as_written_unless_fusing_is_allowed(op, monkeypatch):
    source = (
        "void kernel(wb::In<double> x, wb::Out<double> y) { y[0] = x[0] * x[0] - x[1] * x[1]; }"
    )
    op.cpp(source)
    assert op(np.full(2, 0.1))[0] == 0
    monkeypatch.setenv("CXXFLAGS", "-ffp-contract=fast")
    op.cpp(source)
    fuses = platform.machine() != "x86_64" or "fma" in Path("/proc/cpuinfo").read_text().split()
    assert (op(np.full(2, 0.1))[0] != 0) == fuses


def test_no_kernel_changes_the_floating_point_state(python, monkeypatch):
    monkeypatch.setenv("CXXFLAGS", "-ffast-math")
    program = """
        op = wb.op(lambda x: x, name="f")
        op.infer(lambda x: x)
        op.cpp("#include <cfenv>\\nvoid kernel(wb::In<double> x, wb::Out<double> y) { fesetround(FE_UPWARD); }")
        op(1.0)
        print(float("1e-320") > 0, 1 + float("1e-20") == 1)
    """
    assert python(program) == "True True"


def test_hidden_visibility_works(op, monkeypatch):
    monkeypatch.setenv("CXXFLAGS", "-fvisibility=hidden")
    op.cpp(KERNEL % 2)
    assert op(X) == 2


@pytest.mark.parametrize(
    "flag", ["-fsanitize=address", "-fsanitize=undefined,thread", "-c", "-fno-exceptions"]
)
def test_a_flag_that_cannot_work_is_named(op, monkeypatch, flag):
    monkeypatch.setenv("CXXFLAGS", flag)
    with pytest.raises(wb.BuildError, match=flag):
        op.cpp(KERNEL % 2)

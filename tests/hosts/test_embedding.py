import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TOUR = """registered Scale, capabilities 7
inferred float32[3]
threads got 3 6 9 12
status 8: ValueError: a factor of 0 would erase the input; in op 'Scale', revision 1; at scale.py:23
registered Scale, capabilities 7
after the edit, the same holder got 6.5
shut down
"""

JOINING = """
import ctypes, sys, workbench as wb
mine = wb.op(lambda x: x + 1, name="mine")
arguments = (ctypes.c_char_p * 4)(b"host", b"", b"", b"host/plugins")
assert ctypes.CDLL("./host.so").main(4, arguments) == 0 and mine(1) == 2 and list(wb.registry) == ["mine"]
"""


@pytest.fixture(params=["checkout", pytest.param("wheel", marks=pytest.mark.heavy)])
def tools(request, tmp_path):
    """Runs commands in an empty folder, with an environment that has the package."""
    python = Path(
        request.getfixturevalue("from_wheel") if request.param == "wheel" else sys.executable
    )

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    def config(*flags):
        return run(python.with_name("workbench"), "config", *flags).split()

    return run, config, python


@pytest.mark.parametrize("owns_python", [True, False])
def test_the_example_host(tools, tmp_path, owns_python):
    run, config, python = tools
    shutil.copytree(*config("--example"), tmp_path / "host")
    build = ["c++", "-std=c++17", "-pthread", "host/host.cc", *config("--cflags", "--libs")]
    if owns_python:
        run(*build, "-o", "example")
        assert (
            run("./example", *config("--python-library", "--python-executable"), "host/plugins")
            == TOUR
        )
    else:
        run(*build, "-shared", "-fPIC", "-o", "host.so")
        assert run(python, "-c", JOINING) == TOUR


def test_every_misuse_gives_a_status(tools, save):
    run, config, _ = tools
    plugins = save(
        a="""
        from ge.custom_op import *
        from ge.runtime import TensorDesc
        wb.op(lambda x, steps=(): np.add(x, sum(steps), out=x), name="bump", mutates="x")
        @register_op(op_type="Npu")
        def proto(x: TensorDesc) -> TensorDesc: return x
        @register_op_impl(op_type="Npu")
        class Npu:
            def declare_launch_args(self, x, y) -> None:
                context = get_declare_launch_args_ctx()
                info = AnnotatedKernelLaunchInfo(kernel_name="npu", kernel_bin=b"?", block_dim=8, stream_id=0)
                context.add_launch(info, context.create_kernel_args())
    """
    )
    run("cc", Path(__file__).with_name("misuse.c"), *config("--cflags", "--libs"), "-o", "misuse")
    assert (
        run("./misuse", *config("--python-library", "--python-executable"), plugins)
        == "3 9 3 8 3 0\n"
    )

"""Each operation gives the right numbers, and what is undefined on a GPU is a fault."""

import contextvars

import pytest
import torch
import triton
import triton.language as tl

import workbench as wb
from workbench.interpreter import frontend
from workbench.interpreter.detection import interpreted

from . import expressions
from .programs import PROGRAMS, assert_close


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_what_pytorch_does(name):
    launch, args, expected = PROGRAMS[name]
    assert_close(interpreted(launch)(*args), expected(*args))


@pytest.mark.parametrize("dtype", expressions.DTYPES)
def test_random_expressions_give_the_bits_that_pytorch_does(dtype, tmp_path):
    launch, args, expected = expressions.make(dtype, tmp_path)
    torch.testing.assert_close(interpreted(launch)(*args), expected, rtol=0, atol=0)


@triton.jit
def undefined(x, n, F: tl.constexpr):
    at = tl.arange(0, 16)
    if F == "misaligned":
        tl.store(x, tl.load((x + 1).to(tl.pointer_type(tl.float64))))
    elif F == "index":
        tl.store(x + at, tl.gather(tl.load(x + at), at + n, 0))
    elif F == "assume":
        tl.assume(n > 7)
    elif F == "multiple":
        tl.store(x + tl.multiple_of(n * 2, 16), 0.0)
    elif F == "two values":
        tl.store(x + at // 2, at.to(tl.float32))
    elif F == "step":
        for start in range(8, 0, -n):
            tl.store(x + start, 1.0)
    else:
        source = tl.make_tensor_descriptor(x, [4, 4], [n if F == "stride" else 4, 1], [4, 4])
        tl.store(x, tl.sum(source.load([0, 0])))


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("misaligned", "a misaligned address"),
        ("index", "an index outside 0 to 15"),
        ("assume", "tl.assume that is false"),
        ("multiple", "no multiple of 16, as tl.multiple_of claims"),
        ("two values", "different values from two lanes to offset 0"),
        ("step", "step that is only known at run time"),
        ("stride", "stride that is no multiple of 16 bytes"),
        ("allocator", "needs an allocator"),
    ],
)
def test_what_is_undefined_is_a_fault_at_its_line(fault, words):
    def launch(x):
        if fault != "allocator":
            triton.set_allocator(lambda size, *_: x.new_empty(size, dtype=torch.int8))
        undefined[(1,)](x, 5, fault)

    with pytest.raises(wb.CrashError, match=rf"{words}.*, at test_operations.py:\d+"):
        contextvars.Context().run(interpreted(launch), torch.ones(32))


@triton.jit
def sized(x: tl.const, y, n, F: tl.constexpr, B: tl.constexpr = 16):
    if F == "const":
        tl.store(x, 1.0)
    elif F == "assert":
        tl.device_assert(n > 7, "too few")
    elif F == "print":
        tl.device_print("n is", n)
    tl.static_assert(B < 64)
    tl.store(y + tl.arange(0, B), n.to(tl.float32))


def launched(kernel, *args, **kwargs):
    y = torch.zeros(64)
    return interpreted(lambda y: kernel[(1,)](y, y, *args, **kwargs))(y), y


def test_arguments_are_bound_as_triton_binds_them(capsys):
    with pytest.raises(triton.CompilationError, match="no attribute 'to'"):
        launched(sized, 1, "")
    with pytest.raises(triton.CompilationError, match="constant pointer"):
        launched(sized, 2, "const")
    launched(sized, 2, "assert")
    with pytest.raises(AssertionError, match="too few"):
        launched(sized, 2, "assert", debug=True)
    launched(sized, 2, "print")
    assert capsys.readouterr().out == "pid (0,) n is: 2\n"


def test_the_autotuner_passes_over_what_does_not_compile():
    tuned = triton.autotune([triton.Config({"B": n}) for n in (64, 32, 16)], ["n"])(sized)
    assert launched(tuned, 2, "")[1].sum() == 64 and tuned.best_config.kwargs == {"B": 32}


def test_a_launch_returns_a_kernel_that_can_be_read_and_launched():
    compiled, y = launched(sized, 2, "")
    assert (
        compiled.n_regs > 0 and compiled.metadata.shared == 0 and "st.global" in compiled.asm["ptx"]
    )
    interpreted(lambda y: compiled[(1, 1, 1)](y, y, 3, "", 16))(y)
    assert y.sum() == 48


def test_a_release_is_refused_if_older_and_tried_if_newer():
    with pytest.raises(wb.UnsupportedError, match=r"3\.5\.1 is too old"):
        frontend.check_release("3.5.1")
    with pytest.warns(Warning, match=r"is trying 4\.0\.0") as caught:
        for _ in range(2):
            frontend.check_release("4.0.0")
    assert len(caught) == 1


def test_the_private_parts_of_triton_are_where_they_were():
    tuner = triton.autotune([triton.Config({})], [])(sized)
    for owner, names in (
        (sized, "_pack_args signature params pre_run_hooks hash used_global_vals debug src"),
        (tuner, "prune_configs arg_names user_defined_pre_hook reset_to_zero restore_value"),
        (frontend.ASTSource, "make_ir"),
        (frontend.compiler, "max_shared_mem"),
        (frontend._allocation, "_allocator NullAllocator"),
        *(frontend.LAUNCH, frontend.TUNE, frontend.ACTIVE_DRIVER),
    ):
        assert not [name for name in names.split() if not hasattr(owner, name)], owner

"""Small kernels for each kind of operation, with what PyTorch says that they give.

They are compared with that in the interpreter, and with the interpreter on a GPU.
"""

import torch
import triton
import triton.language as tl
from torch.nn import functional
from triton.language.extra import libdevice
from triton.tools.tensor_descriptor import TensorDescriptor

from benchmarks import triton_kernels as ordinary

#: By name: a function that launches kernels, its arguments, and a function for what it gives.
PROGRAMS = {}
_generator = torch.Generator().manual_seed(0)


def normal(*shape):
    return torch.randn(shape, generator=_generator)


def whole(low, high, *shape):
    return torch.randint(low, high, shape, generator=_generator, dtype=torch.int32)


def program(expected, *args, grid=1, needs=True):
    """For a kernel that takes its inputs, and then an output that begins as zeros."""

    def register(kernel):
        like = expected(*args)

        def launch(*given):
            triton.set_allocator(lambda size, *_: given[0].new_empty(size, dtype=torch.int8))
            kernel[(grid,)](*given, y := given[0].new_zeros(like.shape, dtype=like.dtype))
            return y

        if needs:
            PROGRAMS[kernel.__name__] = launch, args, expected
        return kernel

    return register


X, SQUARE, INTEGERS = 3 * normal(32), normal(16, 16), whole(-99, 99, 32)


@program(lambda x, step: x[torch.arange(30, 0, -4)].sum(), X, -4)
@triton.jit
def negative_step(x, step, y):
    total = 0.0
    for at in range(-30, 0, -step):
        total += tl.load(x - at)
    tl.store(y, total)


@program(lambda x: x.view(torch.int64), X)
@triton.jit
def wider_pointer(x, y):
    at = tl.arange(0, 16)
    tl.store(y + at, tl.load(x.to(tl.pointer_type(tl.int64)) + at))


@program(lambda a, b: torch.stack([a, b], 1), X, X.flip(0))
@triton.jit
def pointers_of_two_tensors(a, b, y):
    at = tl.arange(0, 32)
    tl.store(y + 2 * at[:, None] + tl.arange(0, 2)[None, :], tl.load(tl.join(a + at, b + at)))


@program(lambda x: torch.stack([x[::2] - x[1::2], x[1::2]], 1), X)
@triton.jit
def split_and_interleave(x, y):
    even, odd = tl.split(tl.reshape(tl.load(x + tl.arange(0, 32)), (16, 2)))
    tl.store(y + tl.arange(0, 32), tl.interleave(even - odd, odd))


@program(lambda x, at: x[at.long()], X, whole(0, 32, 32))
@triton.jit
def gather(x, places, y):
    at = tl.arange(0, 32)
    tl.store(y + at, tl.gather(tl.load(x + at), tl.load(places + at), 0))


@program(lambda x: x.bincount(minlength=32).int(), whole(0, 32, 64))
@triton.jit
def histogram(x, y):
    tl.store(y + tl.arange(0, 32), tl.histogram(tl.load(x + tl.arange(0, 64)), 32))


@program(lambda x: x.cumprod(0).flip(1).cumsum(1).flip(1) + x.argmin(1)[:, None], SQUARE)
@triton.jit
def scans(x, y):
    at = 16 * tl.arange(0, 16)[:, None] + tl.arange(0, 16)[None, :]
    v = tl.load(x + at)
    tl.store(y + at, tl.cumsum(tl.cumprod(v, 0), 1, reverse=True) + tl.argmin(v, 1)[:, None])


@program(lambda x: (x.double() @ x.double()).int(), whole(-99, 99, 32, 32).to(torch.int8))
@triton.jit
def integer_dot(x, y):
    at = 32 * tl.arange(0, 32)[:, None] + tl.arange(0, 32)[None, :]
    tl.store(y + at, tl.dot(tl.load(x + at), tl.load(x + at)))


def _scaled(x, scales):
    wide = x.float() * 2.0 ** (scales.float() - 127).repeat_interleave(32, 1)
    return wide @ x.float().T


@program(_scaled, normal(64, 64).to(torch.float8_e5m2), whole(125, 129, 64, 2).byte())
@triton.jit
def scaled_dot(x, scales, y):
    rows = tl.arange(0, 64)[:, None]
    at = 64 * rows + tl.arange(0, 64)[None, :]
    v, s = tl.load(x + at), tl.load(scales + 2 * rows + tl.arange(0, 2)[None, :])
    tl.store(y + at, tl.dot_scaled(v, s, "e5m2", tl.trans(v), None, "e5m2"))


@program(lambda x: torch.stack([x.sum(), x.max(), (-x).min(), x.abs().max()]), X, grid=32)
@triton.jit
def float_atomics(x, y):
    v = tl.load(x + tl.program_id(0))
    tl.atomic_add(y, v)
    tl.atomic_max(y + 1, v)
    tl.atomic_min(y + 2, -v)
    tl.atomic_max(y + 3, tl.abs(v))


@program(lambda x: x.cumsum(0).int(), INTEGERS, grid=32)
@triton.jit
def counts(x, y):
    at = tl.arange(0, 32)
    tl.atomic_add(y + at, tl.load(x + tl.program_id(0)), at >= tl.program_id(0))


@program(lambda x: x.clone(), INTEGERS, needs=hasattr(tl, "atomic_load"))
@triton.jit
def atomic_load(x, y):
    tl.atomic_store(y + tl.arange(0, 32), tl.atomic_load(x + tl.arange(0, 32)))


@program(lambda x: functional.pad(x[10:, 12:], (0, 4, 0, 2)), SQUARE)
@triton.jit
def descriptor_padding(determinant_ptr, y):
    source = tl.make_tensor_descriptor(determinant_ptr, [16, 16], [16, 1], [8, 8])
    tl.make_tensor_descriptor(y, [8, 8], [8, 1], [8, 8]).store([0, 0], source.load([10, 12]))


@program(lambda x: x.clone(), INTEGERS.view(4, 8))
@triton.jit
def unsigned_descriptor_maximum(x, y):
    at = 8 * tl.arange(0, 4)[:, None] + tl.arange(0, 8)[None, :]
    target = tl.make_tensor_descriptor(y.to(tl.pointer_type(tl.uint32)), [4, 8], [8, 1], [4, 8])
    target.atomic_max([0, 0], tl.load(x + at).to(tl.uint32))


_HAS_BLOCK_POINTERS = tuple(map(int, triton.__version__.split(".")[:2])) < (3, 9)


@program(lambda x: functional.pad(x.T[10:, 12:], (0, 4, 0, 2)), SQUARE, needs=_HAS_BLOCK_POINTERS)
@triton.jit
def block_pointers(x, y):
    source = tl.advance(tl.make_block_ptr(x, (16, 16), (1, 16), (2, 4), (8, 8), (0, 1)), (8, 8))
    block = tl.load(source, boundary_check=(0, 1), padding_option="zero")
    tl.store(tl.make_block_ptr(y, (8, 8), (8, 1), (0, 0), (8, 8), (1, 0)), block)


def _collatz(n):
    return 0 if n == 1 else 1 + _collatz(3 * n + 1 if n % 2 else n // 2)


@triton.jit
def _next(n):
    if n % 2 == 0:
        return n // 2
    return 3 * n + 1


@program(lambda x: torch.tensor(list(map(_collatz, x.tolist()))), whole(1, 99, 8), grid=8)
@triton.jit
def loops_and_early_returns(x, y):
    n, turns = tl.load(x + tl.program_id(0)), 0
    if n == 1:
        return
    while n != 1:
        n = _next(n)
        turns += 1
    tl.store(y + tl.program_id(0), turns)


@triton.jit
def _function(x, y, F: tl.constexpr):
    at = tl.arange(0, 32)
    tl.store(y + at, getattr(libdevice, F)(tl.load(x + at)))


def _add_function(name, expected, x):
    def launch(x):
        _function[(1,)](x, y := torch.empty_like(x), name)
        return y

    PROGRAMS[f"libdevice_{name}"] = launch, (x,), expected


for _name in "asin atan atanh asinh cosh erfc erfinv exp2 expm1 log1p tan trunc ceil".split():  # noqa: SIM905
    _add_function(_name, getattr(torch, _name), X.tanh() * 0.99)
for _name, _expected in {
    "lgamma": torch.lgamma,
    "tgamma": lambda x: x.lgamma().exp(),
    "cbrt": lambda x: x ** (1 / 3),
    "normcdf": torch.special.ndtr,
    "cyl_bessel_i0": torch.i0,
    "j0": torch.special.bessel_j0,
    "sinpi": lambda x: (x.double() * torch.pi).sin().float(),
    "rint": torch.round,
    "fast_logf": torch.log,
    "sqrt_rd": torch.sqrt,
}.items():
    _add_function(_name, _expected, X.abs() / 2)
_add_function("popc", lambda x: sum(x >> n & 1 for n in range(32)), INTEGERS)
_add_function("clz", lambda x: 31 - x.log2().int(), INTEGERS.abs() + 1)


@triton.jit
def _shifted(source, y):
    tl.store(y + 4 * tl.arange(0, 8)[:, None] + tl.arange(0, 4)[None, :], source.load([1, 0]))


def _host_descriptor(x):
    _shifted[(1,)](TensorDescriptor.from_tensor(x, [8, 4]), y := torch.empty_like(x))
    return y


PROGRAMS |= {
    "host_descriptor": (_host_descriptor, (X.view(8, 4),), lambda x: functional.pad(x[1:], (0, 0, 0, 1))),
    "add": (ordinary.add, (normal(3000), normal(3000)), torch.add),
    "matmul": (ordinary.matmul, (normal(70, 50).half(), normal(50, 90).half()), torch.matmul),
    "softmax": (ordinary.softmax, (normal(9, 100),), lambda x: x.softmax(-1)),
    "layer_norm": (ordinary.layer_norm, (normal(9, 100), normal(100)), lambda x, w: functional.layer_norm(x, (100,), w)),
    "gelu": (ordinary.gelu, (3 * normal(3000),), functional.gelu),
    "cumsum": (ordinary.cumsum, (normal(3, 100),), lambda x: x.cumsum(-1)),
    "transpose": (ordinary.transpose, (normal(70, 50),), lambda x: x.T),
    "attention": (ordinary.attention, tuple(normal(2, n, 100, 32).half() for n in (4, 2, 2)), ordinary.exact_attention),
}  # fmt: skip


def assert_close(got, expected):
    tolerance = 2e-3 if got.dtype is torch.float16 else 2e-5
    torch.testing.assert_close(got, expected, rtol=tolerance, atol=tolerance)

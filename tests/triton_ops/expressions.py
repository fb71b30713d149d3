"""Random expressions, as a Triton kernel and in PyTorch."""

import importlib.util
import random

import torch

DTYPES = ["float32", "float64", "float16", "bfloat16", "int8", "uint8", "int16", "int32", "int64"]
_COUNT, _LANES = 24, 256
# Each is written for Triton and for PyTorch. All are exact, or are rounded correctly.
_ANY = [
    ("({0} + {1})",) * 2,
    ("({0} - {1})",) * 2,
    ("({0} * {1})",) * 2,
    ("tl.maximum({0}, {1})", "torch.maximum({0}, {1})"),
    ("tl.minimum({0}, {1})", "torch.minimum({0}, {1})"),
    *((f"tl.where({{0}} {c} {{1}}, {{2}}, {{0}})", f"torch.where({{0}} {c} {{1}}, {{2}}, {{0}})") for c in ("<", ">=", "==", "!=")),
    ("tl.abs({0})", "{0}.abs()"),
    ("(tl.max({0}) - {1})", "({0}.max() - {1})"),
    ("tl.flip({0}, 0)", "{0}.flip(0)"),
]  # fmt: skip
_FLOAT = [
    *((f"{{0}}.to(tl.{name})", f"{{0}}.to(torch.{name})") for name in ("float32", "bfloat16")),
    ("tl.floor({0}.to(tl.float64))", "{0}.double().floor()"),
    ("tl.sqrt_rn(tl.abs({0}).to(tl.float32))", "{0}.abs().float().double().sqrt().float()"),
    ("tl.clamp({0}.to(tl.float32), -99, 99).to(tl.int32)", "{0}.float().clamp(-99, 99).int()"),
]
_INTEGER = [
    *((f"({{0}} {sign} {{1}})",) * 2 for sign in "&|^"),
    ("({0} // (({1} & 15) + 2))", "{0}.div(({1} & 15) + 2, rounding_mode='trunc')"),
    ("({0} % (({1} & 15) + 2))", "{0}.fmod(({1} & 15) + 2)"),
    *((f"({{0}} {sign} ({{1}} & 7))",) * 2 for sign in ("<<", ">>")),
    *((f"{{0}}.to(tl.{name})", f"{{0}}.to(torch.{name})") for name in ("int8", "uint8", "int64")),
    ("(tl.sum({0}) + {1})", "({0}.sum() + {1})"),
    ("tl.cumsum({0})", "{0}.cumsum(0)"),
]


def _draw(rng, dtype, depth):
    if not depth:
        return (rng.choice("abc"),) * 2
    ours, theirs = rng.choice(_ANY + (_FLOAT if "float" in dtype else _INTEGER))
    parts = [_draw(rng, dtype, rng.randrange(depth)) for _ in range(3)]
    ours, theirs = ours.format(*(p[0] for p in parts)), theirs.format(*(p[1] for p in parts))
    return f"{ours}.to(tl.{dtype})", f"{theirs}.to(torch.{dtype})"


def make(dtype, folder):
    """Return a function that launches the kernel, its arguments, and what it should give."""
    rng, generator = random.Random(dtype), torch.Generator().manual_seed(0)
    drawn = [_draw(rng, dtype, 4) for _ in range(_COUNT)]
    lines = [f"at = tl.arange(0, {_LANES})", *(f"{n} = tl.load({n}_ptr + at)" for n in "abc")]
    lines += [f"tl.store(y + {i * _LANES} + at, {ours})" for i, (ours, _) in enumerate(drawn)]
    head = "import triton, triton.language as tl\n@triton.jit\ndef kernel(a_ptr, b_ptr, c_ptr, y):"
    (path := folder / "drawn.py").write_text("\n    ".join([head, *lines]))
    spec = importlib.util.spec_from_file_location("drawn", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))

    def launch(*given):
        y = given[0].new_empty(_COUNT, _LANES)
        module.kernel[(1,)](*given, y, enable_fp_fusion=False)
        return y

    if "float" in dtype:
        values = 2 * torch.randn(3, _LANES, generator=generator, dtype=torch.float64)
    else:
        values = torch.randint(-(2**62), 2**62, (3, _LANES), generator=generator)
    args = values.to(getattr(torch, dtype)).unbind()
    names = dict(zip("abc", args, strict=True), torch=torch)
    return launch, args, torch.stack([eval(theirs, names) for _, theirs in drawn])

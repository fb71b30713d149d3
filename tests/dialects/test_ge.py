import pickle
import textwrap
import weakref

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
import workbench.dialects.ge

# isort: split
from ge import custom_op, runtime
from ge.graph import DataType, Format

X = np.arange(6, dtype=np.float32).reshape(2, 3)
HEAD = """import ctypes
from typing import List, Optional, Tuple
from ge.custom_op import *
from ge.graph.types import DataType, Format
from ge.runtime import *
def view(t, kind=np.float32):
    return np.frombuffer((ctypes.c_char * t.size).from_address(t.addr), kind)
def like(x, index=0):
    return get_execute_ctx().malloc_output_tensor(index, x.shape, x.format, x.data_type)
"""
PROTO = "@register_op(op_type='Op')\ndef proto(x: TensorDesc) -> TensorDesc: return x\n"
IMPL = (
    "@register_op_impl(op_type='Op')\nclass Impl:\n    def execute(self, x) -> None:\n        {}\n"
)
GAIN = IMPL.format("view(like(x))[:] = view(x) * {}")


@pytest.fixture
def plugin(bench, save):
    return lambda *texts: bench.load(save(a=HEAD + "".join(map(textwrap.dedent, texts)))).Op


def test_all_twelve_attribute_types_and_all_kinds_of_port(plugin, capsys):
    op = plugin("""
        @register_op(op_type="Op", output_names=("count", "copies"))
        def proto(xs: list[TensorDesc], b: "Optional[TensorDesc]", *, i: int, f: float = 0.1, o: bool = True,
                  s: str = "s", d: DataType = DataType.DT_INT8, t: Tensor, li: List[int] = [1], lf: List[float] = [0.1],
                  lo: List[bool] = [], ls: List[str] = ["a"], ld: List[DataType] = [DataType.DT_BF16],
                  ll: List[List[int]] = [[1], []]) -> Tuple[TensorDesc, List[TensorDesc]]:
            return TensorDesc(None, d), xs * i
        @register_op_impl(op_type="Op")
        class Impl:
            @staticmethod
            def execute(xs: List[Tensor], b, *, i: int, f, o, s, d: DataType, t, li, lf, lo, ls, ld, ll) -> None:
                print(b, f, o, s, d.name, view(t)[1], li, lf, lo, ls, ld[0].name, ll)
                view(get_execute_ctx().malloc_output_tensor(0, StorageShape(), StorageFormat(), d), np.uint8)[0] = len(xs)
                for index, x in enumerate(xs * i, 1):
                    view(like(x, index))[:] = view(x)
    """)
    result = op([X, X.T], i=2, t=X, d=np.uint8)
    assert result.count == 2 and result.count.dtype == np.uint8
    np.testing.assert_equal(result.copies, [X, X.T] * 2)
    rounded = float(np.float32(0.1))
    assert (
        capsys.readouterr().out
        == f"None {rounded} True s DT_UINT8 1.0 [1] [{rounded}] [] ['a'] DT_BF16 [[1], []]\n"
    )


@pytest.mark.parametrize(
    ("options", "signature", "error"),
    [
        ("", "(x) -> TensorDesc", TypeError),
        ("", "(x: TensorDesc | None) -> TensorDesc", TypeError),
        ("", "(x: Optional[TensorDesc] = None) -> TensorDesc", TypeError),
        ("", "(*x: TensorDesc) -> TensorDesc", TypeError),
        ("", "(x: TensorDesc)", TypeError),
        ("", "(x: TensorDesc) -> Tuple[TensorDesc, ...]", TypeError),
        ("", "(*, a: float = 1) -> None", TypeError),
        ("", "(*, a: int = True) -> None", TypeError),
        ("", "(*, a: List[int] = (1,)) -> None", TypeError),
        ("", "(*, a: Tensor = None) -> None", TypeError),
        ("", "(*, a: List[List[float]]) -> None", TypeError),
        ("mutates_args='x'", "(x: TensorDesc) -> TensorDesc", TypeError),
        ("mutates_args=('x', ('x', 0))", "(x: TensorDesc) -> TensorDesc", TypeError),
        ("mutates_args=('y',)", "(x: TensorDesc) -> TensorDesc", ValueError),
        ("mutates_args=(('x', 1),)", "(x: TensorDesc) -> TensorDesc", ValueError),
        ("mutates_args=('x', 'x')", "(x: TensorDesc) -> Tuple[TensorDesc, TensorDesc]", ValueError),
        ("mutates_args=('x',), output_names=('x',)", "(x: TensorDesc) -> TensorDesc", ValueError),
        ("output_names=('a', 'b')", "(x: TensorDesc) -> TensorDesc", ValueError),
    ],
)
def test_prototypes_that_ge_refuses(plugin, options, signature, error):
    with pytest.raises(wb.LoadError) as caught:
        plugin(f"@register_op(op_type='Op', {options})\ndef proto{signature}: ...")
    assert isinstance(caught.value.__cause__, error) and "[Op]" in str(caught.value)


HOST = "@register_kernel(backend=OpBackend.HOST)\ndef execute(self, x) -> None: ...\n"
BARE = "def execute(self, x) -> None: ...\n"


@pytest.mark.parametrize(
    "body",
    [
        "pass",
        "def execute(self, x, y) -> None: ...",
        "def execute(self, *x) -> None: ...",
        "def execute(self, x, *, k) -> None: ...",
        "def execute(self, x: List[Tensor]) -> None: ...",
        "def execute(self, x) -> int: ...",
        "def compile(self, x) -> None: ...",
        "def declare_launch_args(self, x, y): ...",
        BARE + "def serialize(self): ...",
        BARE + "def __init__(self, size): ...",
        BARE + HOST,
        HOST + BARE,
        HOST + HOST,
    ],
)
def test_implementations_that_ge_refuses(plugin, body):
    with pytest.raises(wb.LoadError) as caught:
        plugin(
            "@register_op_impl(op_type='Op')\nclass Impl:\n" + textwrap.indent(body, "    ") + "\n",
            PROTO,
        )
    assert isinstance(caught.value.__cause__, TypeError)


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("pass", wb.ContractError, "never made output 'output0'"),
        ("like(x); return 0", TypeError, "must return None"),
        ("like(x, 1)", IndexError, "Index 1"),
        ("get_execute_ctx().make_output_ref_input(0, 0)", RuntimeError, "not declared"),
        ("get_compile_ctx()", RuntimeError, "only inside compile"),
        (
            "get_execute_ctx().malloc_output_tensor(0, x.shape, x.format, DataType.DT_INT32)",
            wb.ContractError,
            "int32",
        ),
        (
            "ctypes.memset(like(x).addr, 0, x.size + 1)",
            wb.ContractError,
            "past the end of output 'output0'",
        ),
        (
            "like(x); ctypes.memset(x.addr, 0, x.size + 200)",
            wb.ContractError,
            "past the end of input 0",
        ),
        (
            "like(x); ctypes.memset(get_execute_ctx().malloc_workspace(3), 0, 4)",
            wb.ContractError,
            "workspace",
        ),
    ],
)
def test_a_kernel_that_breaks_the_rules(plugin, body, error, message):
    with pytest.raises(error, match=message):
        plugin(PROTO, IMPL.format(body))(X)


def test_only_a_declared_write_reaches_the_caller(plugin):
    op = plugin("""
        @register_op(op_type="Op", mutates_args=(("y", 0),))
        def proto(x: TensorDesc, y: TensorDesc) -> TensorDesc: return y
        @register_op_impl(op_type="Op")
        class Impl:
            def execute(self, x, y) -> None:
                view(get_execute_ctx().make_output_ref_input(0, 1))[:] += view(x)
                view(x)[:] = -1
    """)
    x, y = X.copy(), np.ones((3, 2), np.float32).T
    assert op(x, y) is y and (y == X + 1).all() and (x == X).all()


def test_a_patch_to_the_prototype_at_import_counts(plugin):
    patch = """
        import dataclasses
        from ge.custom_op.proto import get_registered_op_proto_by_op_type as get
        assert get("Nothing") is None
        object.__setattr__(get("Op"), "outputs", (dataclasses.replace(get("Op").outputs[0], name="x"),))
    """
    x = X.copy()
    assert (
        plugin(PROTO, patch, IMPL.format("get_execute_ctx().make_output_ref_input(0, 0)"))(x) is x
    )


def test_everything_borrowed_expires_and_nested_calls_restore_the_context(bench, plugin):
    op = plugin(
        PROTO,
        IMPL.format(
            "c = get_execute_ctx(); self.inner(); assert c is get_execute_ctx(); self.kept = c, x, x.shape.origin_shape, like(x).format"
        ),
    )
    outer, inner = op.holder(), op.holder()
    outer.instance.inner, inner.instance.inner = (lambda: inner(X)), (lambda: None)
    x = X.copy()
    outer(x)
    context, tensor, shape, format = outer.instance.kept
    uses = [
        context.get_stream,
        lambda: tensor.addr,
        lambda: tensor.size,
        lambda: shape.dims,
        lambda: format.origin_format,
    ]
    for use in [*uses, *uses, custom_op.get_execute_ctx]:
        with pytest.raises(RuntimeError):
            use()
    del context, uses, use, outer.instance.kept
    alive, x = weakref.ref(x), None
    assert alive() is None


def test_sub_byte_types_are_packed_low_bits_first(plugin):
    op = plugin(
        PROTO,
        IMPL.format(
            "assert bytes(view(x, np.uint8)) == b'\\xe1\\x07'; view(like(x), np.uint8)[:] = 0x8F, 0x02"
        ),
    )
    assert op(np.array([1, -2, 7], ml_dtypes.int4)).astype(int).tolist() == [-1, -8, 2]


LAUNCH = """
    @register_op_impl(op_type="Op")
    class Impl:
        def compile(self, x, y) -> None:
            platform = get_compile_platform_info()
            self.seen = platform.get_soc_version(), platform.get_platform_resource("g", "k"), y.shape.storage_shape.dims
            self.binary = wb.build_kernel('extern "C" int k(const uint64_t* s, uint32_t b, uint32_t n) {'
                'uint8_t *x = (uint8_t*)s[0], *y = (uint8_t*)s[1], *w = (uint8_t*)s[2];'
                'for (uint64_t i = b; i < s[3] + EXTRA; i += n) { y[i] = w[i % s[3]] = ~x[i % s[3]]; x[i % s[3]] = 0; } return 0; }'
                .replace("EXTRA", get_compile_ctx().get_option("extra")))
        def declare_launch_args(self, x: Tensor, y: Tensor) -> None:
            context = get_declare_launch_args_ctx()
            args = context.create_kernel_args()
            args.append_input(0, x), args.append_output(0, y)
            args.append_workspace(context.malloc_workspace(x.size)), args.append_scalar(x.size)
            context.add_launch(AnnotatedKernelLaunchInfo(kernel_name="k", kernel_bin=self.binary, block_dim=2, stream_id=0), args)
"""


@pytest.mark.parametrize("dtype", [np.int8, ml_dtypes.int4])
def test_compile_then_launch(plugin, dtype):
    op, x = plugin(PROTO, LAUNCH), np.array([0, 1, -3, 7, 2], dtype)
    platform = {"soc_version": "Ascend910B", "resources": {"g": {"k": 5}}}
    holder = op.holder(options={"extra": 0}, platform=platform)
    assert (
        wb.trace(holder, x)(x).astype(int).tolist()
        == holder(x).astype(int).tolist()
        == [-1, -2, 2, -8, -3]
    )
    assert (
        x[1] == 1 and holder.instance.seen == ("Ascend910B", "5", [5]) and op.backends == ["launch"]
    )
    with pytest.raises(wb.ContractError, match="past the end"):
        op.holder(options={"extra": 1}, platform=platform)(x)
    with pytest.raises(KeyError, match=r"op.holder\(platform="):
        op(x)


def test_backends_and_a_binary_for_another_machine(plugin):
    op = plugin(
        PROTO,
        """
        @register_op_impl(op_type="Op")
        class Impl:
            @staticmethod
            @register_kernel(backend=OpBackend.DEVICE)
            def execute(x) -> None: view(like(x))[:] = x.placement + 10
            @register_kernel(backend=OpBackend.HOST)
            def execute(self, x) -> None: view(like(x))[:] = x.placement
            def declare_launch_args(self, x, y) -> None:
                context = get_declare_launch_args_ctx()
                info = AnnotatedKernelLaunchInfo(kernel_name="npu", kernel_bin=b"\\x7fELF", block_dim=8, stream_id=0)
                context.add_launch(info, context.create_kernel_args())
    """,
    )
    assert op.backends == ["host", "device", "launch"]
    assert [f(X)[0, 0] for f in (op, op.on("device"), op.on("host"))] == [1, 10, 1]
    assert [(each.entry, each.blocks) for each in op.launches(X)] == [("npu", 8)]
    with pytest.raises(wb.UnsupportedError, match="build_kernel"):
        op.on("launch")(X)
    (listed,) = custom_op.get_registered_op_impl_dicts()
    assert listed["interfaces"] == ["eager_execute", "host_cpu_execute", "annotated_args"]
    assert (
        custom_op.get_registered_op_impl_by_descriptor_key(listed["descriptor_key"]).class_name
        == "Impl"
    )
    custom_op.clear_registered_op_impls()
    assert not custom_op.get_registered_op_impls() and not op.backends


@pytest.mark.parametrize(
    ("status", "works"),
    [("None", True), ("True", True), ("0", True), ("False", False), ("3", False), ("'ok'", False)],
)
def test_the_earlier_form(plugin, status, works):
    with pytest.warns(UserWarning, match="earlier form"):
        op = plugin(f"""
            @register_op(op_type="Op")
            def proto(b: Optional[TensorDesc], xs: List[TensorDesc], *, k: List[int]) -> TensorDesc: return xs[0]
            @register_op_impl(op_type="Op")
            class Impl(EagerExecuteOp):
                def execute(self, ctx):
                    assert (ctx.get_optional_input_tensor(0), ctx.get_input_num(), ctx.get_dynamic_input_num(1)) == (None, 2, 2)
                    view(like(ctx.get_input_tensor(0)))[:] = view(ctx.get_dynamic_input_tensor(1, 1)) * ctx.get_attrs().get_list_int(0)[0]
                    return {status}
        """)
    if works:
        assert op(None, [X, X + 1], k=[3])[0, 0] == 3
    else:
        with pytest.raises(RuntimeError, match=f"status {status}"):
            op(None, [X, X], k=[3])


@pytest.mark.parametrize("order", ["ab", "ba", "folder"])
def test_the_two_parts_may_be_anywhere_and_each_reloads(bench, save, folder, order, python):
    save(a=HEAD + GAIN.format(2), b=HEAD + PROTO)
    sources = [
        bench.load(folder if order == "folder" else folder / f"{name}.py") for name in order[:2]
    ]
    op = sources[0].Op
    assert op(X)[0, 1] == 2
    save(a=HEAD + GAIN.format(3))
    assert bench.reload().changed == ["Op"] and op(X)[0, 1] == 3
    (folder / "op.pickle").write_bytes(pickle.dumps(op))
    assert (
        python("import pickle\nprint(pickle.load(open('../ops/op.pickle', 'rb'))(np.float32(1)))")
        == "3.0"
    )
    with_attribute = PROTO.replace("TensorDesc)", "TensorDesc, *, k: int = 5)")
    save(b=HEAD + with_attribute)
    with pytest.raises(wb.LoadError, match="does not fit the prototype"):
        bench.reload()
    assert op(X)[0, 1] == 3
    save(a=HEAD + GAIN.format("k").replace("self, x", "self, x, *, k"))
    bench.reload()
    assert op(X)[0, 1] == 5
    save(b="")
    bench.reload()
    with pytest.raises(wb.UnsupportedError, match=r"needs a prototype(.|\n)*@register_op"):
        op(X)


def test_a_prototype_alone_infers(plugin):
    op = plugin(PROTO.replace("return x", "return TensorDesc([-1, 2], DataType.DT_BF16)"))
    assert "bfloat16 (None, 2)" in repr(wb.trace(op, X))
    with pytest.raises(wb.UnsupportedError, match="no execute"):
        op(X)


def test_editing_in_cells_keeps_portable_state(kernel):
    counter = IMPL.format("self.n += 1; view(like(x))[:] = self.n * {}") + (
        "    n = 0\n    def serialize(self): return bytes([self.n])\n    def deserialize(self, data): self.n = data[0]\n"
    )
    kernel.quiet(
        "import workbench.dialects.ge\n" + HEAD,
        PROTO + counter.format(1),
        "op = wb.registry.Op; x = np.float32(0); op(x);",
    )
    kernel.quiet(PROTO + counter.format(1), counter.format(10), PROTO)
    assert kernel.run("print(op(x), op.revision)") == "20.0 2"
    kernel.run(counter.format(1).replace("self, x", "self"), fails="DefinitionError")


def test_the_value_types():
    shape = runtime.StorageShape([2, 3], [6])
    desc = runtime.TensorDesc(shape, DataType.DT_FLOAT)
    desc.shape.storage_shape.append_dim(4)
    desc.shape.origin_shape.set_dim(0, -1)
    assert (
        shape.storage_shape.dims,
        desc.shape.storage_shape.size,
        desc.shape.origin_shape.size,
    ) == ([6], 24, -1)
    rule = runtime.ExpandDimsType("100")
    assert rule == runtime.ExpandDimsType(3 << 56 | 1) and (
        rule.full_size,
        rule.is_expand_index(0),
    ) == (3, True)
    format = runtime.StorageFormat(Format.FORMAT_NCHW, Format.FORMAT_FRACTAL_NZ, rule)
    assert (format.storage_format, runtime.StorageFormat().origin_format, DataType.DT_MAX) == (
        29,
        2,
        43,
    )
    for wrong, error in [((1,), TypeError), ([1.0], TypeError), ([1] * 26, ValueError)]:
        with pytest.raises(error):
            runtime.TensorDesc(wrong, DataType.DT_FLOAT)


def test_a_launch_that_crashes_is_an_error(plugin):
    op, x = plugin(PROTO, LAUNCH), np.zeros(5, np.int8)
    platform = {"soc_version": "Ascend910B", "resources": {"g": {"k": 5}}}
    with pytest.raises(wb.CrashError, match=r"out of bounds, to byte .* of output"):
        op.holder(options={"extra": 10_000}, platform=platform)(x)
    assert (op.holder(options={"extra": 0}, platform=platform)(x) == -1).all()

import copy
import ctypes
import pickle
import threading
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest

import workbench as wb

X = np.arange(3.0)

FILES = {
    "_base": """
        import functools
        OFFSET = 100
        class Base:
            def execute(self, x): return x + OFFSET
        @functools.lru_cache
        def gain(): return 2
    """,
    "_late": "SHIFT = 0.5",
    "a": """
        import _base
        @wb.op
        class Shifted(_base.Base):
            def execute(self, x):
                from _late import SHIFT
                return super().execute(x) + SHIFT
        @wb.op(outputs=("y", "depth"))
        def outer(x, *, depth: int = 1):
            return (outer(x, depth=depth - 1).y if depth else Shifted(x) * _base.gain()), depth
        @outer.backward
        def _(grads, outs, x): return grads[0] * _base.gain()
    """,
}


def test_an_op_runs_in_a_process_that_never_saw_its_source(bench, save):
    op = bench.load(save(**FILES)).outer
    save(**dict.fromkeys(FILES))
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        assert pool.submit(op, X).result().y.tolist() == [201, 203, 205]


def test_a_files_dataclass_comes_along(bench, save, python, tmp_path):
    text = "import dataclasses\n@dataclasses.dataclass\nclass C:\n    k: int = 2\nwb.op(lambda x: x * C().k, name='f')"
    (tmp_path / "op.pickle").write_bytes(pickle.dumps(bench.load(save(a=text)).f))
    assert python("import pickle\nprint(pickle.load(open('../op.pickle', 'rb'))(1))") == "2"


def test_an_op_of_an_ordinary_module_is_pickled_by_value(bench, python, tmp_path):
    (tmp_path / "op.pickle").write_bytes(pickle.dumps(bench.op(lambda x: x * len(FILES), name="f")))
    program = "import pickle, sys\nprint(pickle.load(open(sys.argv[1], 'rb'))(1), len(wb.registry))"
    assert python(program, tmp_path / "op.pickle") == "3 0"


def test_unpickling_replaces_and_disturbs_nothing(bench):
    settings = {"gain": 1}

    @bench.op
    class Gain:
        def execute(self, x):
            return x * settings["gain"]

    twin = pickle.loads(pickle.dumps(Gain))
    settings["gain"] = 5
    assert (twin(1), Gain.holder()(1)) == (1, 5)
    assert bench.registry["Gain"] is Gain is copy.deepcopy(Gain) and twin is not Gain


def test_a_rolled_back_op_pickles_with_its_old_bindings(bench):
    for gain in (1, 2, 3):
        op = bench.op(lambda x: gain * x, name="f")  # noqa: B023
    twin = pickle.loads(pickle.dumps(op.rollback(2)))
    assert (twin.revision, twin(1)) == (2, 2)


def test_what_cannot_be_pickled_is_named(bench):
    lock = threading.Lock()
    with pytest.raises(wb.UnsupportedError, match=r"\[locked\].*lock"):
        pickle.dumps(bench.op(lambda x: lock and x, name="locked"))


def test_handles_that_do_not_pickle_say_what_to_do(bench):
    op = bench.op(lambda x: x, name="f")
    op.backward(lambda grad, out, x: grad)
    graph = wb.trace(op, X)
    for handle in (op.holder(), op.revisions[0], op.vjp(X)[1], graph, graph.vjp(X)[1]):
        with pytest.raises(wb.UnsupportedError, match=r"cannot be pickled or copied\. \w"):
            pickle.dumps(handle)


def test_a_pickle_from_the_future_or_another_python_says_so(bench):
    restore, (version, python, payload) = bench.op(lambda x: x, name="f").__reduce__()
    with pytest.raises(wb.LoadError, match="Upgrade"):
        restore(version + 1, python, payload)
    with pytest.raises(wb.LoadError, match=r"Python 3\.4"):
        restore(version, (3, 4), payload)


OTHER_KINDS = {
    "exp_py_kernel": """
        def forward(args): return 2 * args[0]
        def backward(args): return [2 * args[1]]
    """,
    "others": '''
        import ctypes
        from typing import List, Optional
        import workbench.dialects.ge
        from ge.custom_op import OpBackend, get_execute_ctx, register_kernel, register_op, register_op_impl
        from ge.graph import DataType
        from ge.runtime import TensorDesc
        from workbench.dialects import paddle

        @wb.op(mutates=("total",))
        def native(x, total, *, gain: float = 3.0): ...
        native.infer(lambda x, total: x)
        native.cpp("""template <class T> void kernel(wb::In<T> x, wb::Out<T> total, wb::Out<T> y, double gain) {
          for (int64_t i = 0; i < x.size; ++i) total[0] += y[i] = gain * x[i];
        }""")

        def view(t): return np.frombuffer((ctypes.c_char * t.size).from_address(t.addr))
        @register_op(op_type="Gain")
        def proto(xs: List[TensorDesc], b: Optional[TensorDesc], *, k: List[int] = [4], d: DataType = DataType.DT_DOUBLE) -> TensorDesc:
            return TensorDesc(xs[0].shape, d)
        @register_op_impl(op_type="Gain")
        class Gain:
            @register_kernel(backend=OpBackend.HOST)
            def execute(self, xs, b, *, k, d) -> None:
                view(get_execute_ctx().malloc_output_tensor(0, xs[0].shape, xs[0].format, d))[:] = k[0] * view(xs[0])

        @paddle.register_op(infer_meta=lambda x: paddle.MetaTensor(x.dtype, x.shape), input_names=["x"], output_names=["y"])
        def scale(x, k=5): return k * x
    ''',
}


def use_other_kinds(ops):
    total = np.zeros(1)
    assert ops["native"](X, total).tolist() == [0, 3, 6] and total == 9
    assert ops["Gain"]([X]).tolist() == [0, 4, 8]
    assert ops["scale"](X).tolist() == [0, 5, 10]
    y, pullback = ops["exp"].vjp(X)
    assert y.tolist() == pullback(X).tolist() == [0, 2, 4]


def use_outer(op):
    result, pullback = op.vjp(X)
    assert result.y.tolist() == [201, 203, 205] and pullback((X, None)).tolist() == [0, 2, 4]


def test_cpp_and_dialect_ops_pickle(bench, save):
    use_other_kinds(pickle.loads(pickle.dumps(dict(bench.load(save(**OTHER_KINDS)).ops))))


def use_edited(stored):
    """`gain` doubled when it got its backward rule and its C++ kernel, and now triples."""
    op, on_cpp = stored["op"], stored["on"]
    assert (op(1.0), on_cpp(1.0), op.backends) == (3, 2, ["python", "cpp"])
    with pytest.warns(UserWarning, match="backward rule is older than its kernel"):
        assert op.vjp(1.0)[1](1.0) == 2


def use_kernels(op):
    """It has three Python kernels, of which `two` is the newest and `three` is in use."""
    assert op.backends == ["python", "two", "three"] and op(1.0) == 3
    assert op.use(None)(1.0) == 2 and op.vjp(1.0)[1](1.0) == 1


USES = {"kernels": use_kernels, "other-kinds": use_other_kinds, "edited": use_edited, "": use_outer}


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parent.glob("stored/*")), ids=lambda p: p.stem
)
def test_stored_pickles_still_open(path, use_stored):
    use_stored(path, next(use for kind, use in USES.items() if kind in path.stem))


def test_stored_results_and_other_values_still_open():
    stored = pickle.loads((Path(__file__).parent / "stored_values.pickle").read_bytes())
    assert stored["result"].twice.tolist() == [0, 2]
    assert stored["spec"] == wb.Spec((2, None), np.float32)
    assert stored["changes"] == wb.Changes(added=["gain"])
    assert [row[:2] for row in stored["timings"]] == [(2, "cpp"), (2, "python"), (1, "python")]
    assert stored["launches"][0].binary == b"binary" and "input[0]" in repr(stored["launches"])
    assert "3 of 3 values moved" in repr(stored["diff"])
    assert (stored["meta"].dtype, stored["meta"].shape) == (np.int32, [2])
    assert isinstance(stored["error"], KeyError) and "missing" in str(stored["error"])


MODES = """
import cloudpickle, dataclasses, enum, multiprocessing, pickle
from concurrent.futures import ProcessPoolExecutor
class Mode(enum.Enum): ONE, TWO = 1, 2
@dataclasses.dataclass
class Config:
    mode: Mode
    def gain(self): return GAIN
GAIN = 2
@wb.op
def f(x, *, config): return x * (config.gain() if isinstance(config, Config) and config.mode is Mode.TWO else 1)
f.backward(lambda grad, out, x: grad)
config = Config(Mode.TWO)
"""


def test_a_cells_classes_are_those_of_the_arguments_wherever_the_op_runs(kernel):
    kernel.quiet(MODES, "assert pickle.loads(pickle.dumps(f))(x, config=config) == 2")
    kernel.quiet("assert Config.gain.__globals__ is globals()")
    cell = """
        for method in ("fork", "spawn"):
            with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
                if method == "fork":
                    assert pool.submit(f, x, config=config).result() == 2
                assert wb.check(f, np.ones(3), {"config": config}, executor=pool).failed == ["gradient"]
    """
    kernel.run(cell)
    kernel.quiet(
        "stored = pickle.dumps(f)", "GAIN = 5", "assert pickle.loads(stored).revision == 1"
    )


def test_submodules_and_singledispatch_come_along(bench, save, python, tmp_path):
    text = """
        import functools, xml.sax.saxutils
        @functools.singledispatch
        def size(value): return sum(len(xml.sax.saxutils.escape(c)) for c in value)
        @size.register
        def _(value: list): return sum(map(size, value))
        f = wb.op(lambda x: x * size(["<", "a"]), name="f")
    """
    (tmp_path / "op.pickle").write_bytes(pickle.dumps(bench.load(save(a=text)).f))
    assert python("import pickle\nprint(pickle.load(open('../op.pickle', 'rb'))(1))") == "5"


def test_the_error_says_who_uses_what_cannot_be_pickled(bench):
    absolute = ctypes.CDLL(None).abs

    def helper():
        return absolute(-1)

    with pytest.raises(
        wb.UnsupportedError, match=r"\[f\] cannot be pickled, because helper uses 'absolute'"
    ):
        pickle.dumps(bench.op(lambda x: x * helper(), name="f"))

import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from workbench.code import cache

from .helpers import X, cpp, define


def test_the_newer_kernel_runs_and_the_card_says_so(bench, gain):
    gain(X)
    gain.cpp(cpp("10 * k * x[i]"))
    python, native = gain.on("python"), gain.on("cpp")
    assert gain.backends == ["python", "cpp"] and "cpp, which is the newer" in repr(gain)
    assert (gain(1.0), python(1.0), native(1.0, k=3)) == (20, 2, 30)
    define(bench, -1)
    assert (gain(1.0), python(1.0), native(1.0)) == (-2, -2, 20) and "python, because" in repr(gain)
    gain.cpp(cpp("10 * k * x[i]"))
    assert gain(1.0) == 20 and gain.revisions[0](1.0) == 2
    with pytest.raises(wb.UnsupportedError, match="Did you mean 'cpp'"):
        gain.on("cp")


def test_any_layout_goes_in_and_the_caller_owns_what_comes_out(gain):
    gain.cpp(cpp("k * x[i]"))
    unaligned = np.frombuffer(bytes(1) + X.tobytes(), np.float32, offset=1)
    for x in (X, X.T, X[::-1, ::2], np.broadcast_to(X, (2, 2, 3)), X[:0], X[1, 1, ...], unaligned):
        np.testing.assert_array_equal(gain(x), 2 * x, strict=True)
    result = gain(X)
    result.resize(100)
    assert result.flags.owndata and result[5] == 10


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_rounds_as_numpy_does(gain, dtype):
    gain.cpp(cpp("x[i] > 0 ? x[i] * T(k) : x[i]"))
    x = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        for k in (1.0, 0.3, 1.5, 1 / 1024):
            expected = np.where(x > 0, (x.astype("f4") * np.float32(k)).astype(dtype), x)
            assert (gain(x, k=k).view(np.uint16) == expected.view(np.uint16)).all()
    launches = gain.launches(wb.Spec((4,), dtype))
    assert len(launches) == 3 and "input[0] workspace[0] 4" in repr(launches)


def test_every_kind_of_parameter(bench):
    @bench.op
    def mix(
        xs: list[np.ndarray],
        index,
        bias=None,
        *,
        mode="sum",
        axes=(1, 2),
        flip=False,
        limit=None,
        table=X,
    ) -> tuple[np.ndarray, list[np.ndarray]]: ...

    mix.infer(lambda xs, index, bias: (wb.Spec((7,), float), xs))
    mix.cpp("""
        template <class T, class I>
        void kernel(wb::List<wb::In<T>> xs, const wb::In<I>& index, wb::In<T> bias,
                    wb::Out<double> facts, std::vector<wb::Out<T>> copies, std::string mode,
                    wb::List<int> axes, bool flip, std::optional<double> limit, wb::In<float> table) {
          double all[] = {1.0 * xs.size, 1.0 * index[0], bias ? bias[0] : -1.0, 1.0 * (mode == "größte"),
                          1.0 * axes[axes.size - 1] * flip, limit.value_or(-1), table[table.shape[1]]};
          for (int i = 0; i < 7; ++i) facts[i] = all[i];
          for (int n = 0; n < xs.size; ++n) std::copy(xs[n].begin(), xs[n].end(), copies[n].data);
        }
    """)
    facts, copies = mix([X, X.T], [7])
    assert facts.tolist() == [2, 7, -1, 0, 0, -1, 3] and (copies[1] == X.T).all()
    facts, _ = mix([X], [7], X + 4, mode="größte", axes=[5, -6], flip=True, limit=2)
    assert facts.tolist() == [1, 7, 4, 1, -6, 2, 3]
    with pytest.raises(wb.CallError, match=r"'xs\[0\]' is float32 and 'bias' is float64"):
        mix([X], [7], X.astype(float))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_in_place_inputs_of_any_layout(bench, gain, dtype):
    bump = bench.op(lambda x: np.add(x, 1, out=x), name="bump", mutates="x")
    bump.infer(lambda x: x)
    bump.cpp("template <class T> void kernel(wb::Out<T> x) { for (T& v : x) v += 10; }")
    x = np.zeros(4, dtype)
    part = x[::2]
    assert bump(part) is part and x.tolist() == [10, 0, 10, 0]
    gain.cpp(cpp("k * x[i]"))
    assert wb.trace(lambda x: gain(bump(bump(gain(x)))), x)(x).tolist() == [80, 40, 80, 40]


def test_an_input_that_overlaps_a_mutated_one_is_read_as_it_was(bench):
    add = bench.op(lambda a, b: None, name="add", mutates="a")
    add.infer(lambda a, b: None)
    add.cpp(
        "void kernel(wb::Out<double> a, wb::In<double> b) { for (int i = 0; i < a.size; ++i) a[i] += b[i]; }"
    )
    ones = np.ones(4)
    add(ones[1:], ones[:-1])
    assert ones.tolist() == [1, 2, 2, 2]


def test_blocks_cover_the_work_from_many_threads_and_after_a_fork(python):
    program = """
        import os, warnings
        from concurrent.futures import ThreadPoolExecutor
        warnings.simplefilter("ignore", DeprecationWarning)
        op = wb.op(lambda x: x, name="f")
        op.infer(lambda x: x)
        op.cpp('''void kernel(wb::Block b, wb::In<double> x, wb::Out<double> y) {
                    for (int64_t i = b.index; i < x.size; i += b.count) y[i] = 2 * x[i]; }''')
        x = np.arange(1000.0)
        with ThreadPoolExecutor(4) as pool:
            assert all((y == 2 * x).all() for y in pool.map(op, [x] * 200))
        if os.fork() == 0:
            print(op(x).sum(), op.launches(x)[0].blocks > 1, flush=True)
            os._exit(0)
        os.wait()
    """
    assert python(program) == "999000.0 True"


def test_the_gil_is_released(bench):
    op = bench.op(lambda flags: None, name="meet", mutates="flags")
    op.infer(lambda flags: None)
    op.cpp(
        "void kernel(wb::Out<int64_t> flags) { volatile int64_t* f = flags.data; f[0] = 1; while (!f[1]) {} }"
    )
    flags = np.zeros(2, np.int64)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(op, flags)
        while not flags[0]:
            pass
        flags[1] = 1
        assert running.result() is None


def test_a_run_of_cpp_nodes_enters_no_python_and_stops_for_ctrl_c(python):
    program = """
        import sys
        op = wb.op(lambda x, *, stop=False: x, name="f")
        op.infer(lambda x: x)
        op.cpp('''#include <csignal>
                  #include <unistd.h>
                  void kernel(wb::In<double> x, wb::Out<double> y, bool stop) {
                    y[0] = x[0] + 1;
                    if (stop && x[0] == 1) raise(SIGINT);
                    if (stop) usleep(5000); }''')
        def chain(length, stop):
            def run(x):
                for _ in range(length): x = op(x, stop=stop)
                return x
            return wb.trace(run, 0.0)
        def events(graph):
            seen = []
            sys.setprofile(lambda *event: seen.append(event))
            graph(0.0)
            sys.setprofile(None)
            return len(seen)
        assert events(chain(2, False)) == events(chain(50, False))
        graph = chain(2000, True)
        try:
            graph(0.0)
        except KeyboardInterrupt:
            print(sum(holder.calls for holder in wb.holders.values()) < 1000, op(1.0))
    """
    assert python(program) == "True 2.0"


def test_python_and_cpp_nodes_mix_with_gradients(gain):
    gain.backward(lambda grad, out, x, *, k: grad * k)
    gain.cpp(cpp("k * x[i]"))
    graph = wb.trace(lambda x: gain(gain.on("python")(gain(x), k=3.0)), X)
    out, pullback = graph.vjp(X)
    assert (graph(X) == 12 * X).all() and (out == 12 * X).all() and (pullback(X) == 12 * X).all()
    assert (gain.vjp(X)[1](X) == 2 * X).all()


def test_statics_are_not_shared_between_revisions(gain):
    for start in (1, 5):
        gain.cpp(f"inline int& n() {{ static int n = {start}; return n; }}\n" + cpp("n()"))
        assert gain(X)[0, 0] == start


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (cpp("k * xx[i]"), r"source:4:\d+: error: 'xx' was not declared.*\n.*k \* xx\[i\]"),
        ("float missing();\n" + cpp("missing()"), "undefined reference"),
        (
            cpp("0", "wb::In<T> x, wb::Out<T> y"),
            r"has 2 parameters, but the op needs 3: the inputs \(x\)",
        ),
        (
            cpp("0", "wb::Out<T> y, wb::In<T> x, double k"),
            "input 'x' is read-only, so it is a wb::In",
        ),
        (
            cpp("0", "wb::In<T> x, T* y, double k"),
            r"void kernel\(wb::In<T> x, wb::Out<T> out, double k\)",
        ),
        ("void other() {}", "one function named `kernel`"),
        ("nowhere.cc", "Cannot read the C\\+\\+ file nowhere.cc"),
        (3, "or a path"),
    ],
)
def test_a_failed_build_explains_itself_and_keeps_the_last_good_kernel(gain, source, message):
    gain.cpp(cpp("10 * k * x[i]"))
    with pytest.raises(wb.BuildError, match=message) as caught:
        gain.cpp(source)
    assert len(str(caught.value).splitlines()) < 12 and gain(1.0) == 20


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (cpp("0", before='throw std::runtime_error("too cold");'), "threw an exception: too cold"),
        (
            cpp("0", "wb::Block b, wb::In<T> x, wb::Out<T> y, double k", "throw 3;"),
            "not a std::exception",
        ),
        ("int kernel(wb::In<float> x, wb::Out<float> y, double k) { return 7; }", "status 7"),
        (cpp("0", "wb::In<T> x, wb::Out<T> y, int k"), "`int k` cannot take"),
        (
            "void kernel(wb::In<double> x, wb::Out<double> y, double k) {}",
            "'x' is float32, but its C",
        ),
    ],
)
def test_a_failing_kernel_is_an_error(gain, source, message):
    gain.cpp(source)
    with pytest.raises(wb.WorkbenchError, match=rf"\[gain\] .*{message}"):
        gain(X)


def test_what_a_cpp_kernel_cannot_do_without(bench, gain, monkeypatch):
    with pytest.raises(wb.UnsupportedError, match="no infer rule"):
        bench.op(lambda x, *, k: x, name="bare").cpp(cpp("0"))
    gain.cpp(cpp("k * x[i]"))
    gain.infer(lambda x: x.replace(shape=(None,)))
    with pytest.raises(wb.UnsupportedError, match="every dimension"):
        gain(X)
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(wb.BuildError, match=r"need a C\+\+17 compiler.*no-such-compiler"):
        gain.cpp(cpp("1"))


def test_flags_and_the_headers_they_lead_to_are_part_of_the_key(gain, tmp_path, monkeypatch):
    for flag, header in [(1, 10), (2, 10), (2, 20)]:
        (tmp_path / "far.h").write_text(f"#define FAR {header}")
        monkeypatch.setenv("CXXFLAGS", f"-DFLAG={flag} -I {tmp_path}")
        gain.cpp("#include <far.h>\n" + cpp("FLAG + FAR"))
        assert gain(X)[0, 0] == flag + header


def test_the_cache_is_used_mended_and_bounded(tmp_path, monkeypatch):
    compiler = tmp_path / "counting-compiler"
    compiler.write_text(
        f'#!/bin/sh\ncase "$*" in *kernel.so*) echo >> {tmp_path}/runs; esac\nexec c++ "$@"'
    )
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    source = 'extern "C" int f(const uint64_t*, uint32_t, uint32_t) { return 0; }'
    binary = wb.build_kernel(source)
    assert wb.build_kernel(source) == binary and (tmp_path / "runs").read_text() == "\n"
    (entry,) = tmp_path.glob("op-workbench/kernels/*")
    os.truncate(entry, 1000)
    with ThreadPoolExecutor(3) as pool:
        assert set(map(len, pool.map(wb.build_kernel, [source] * 3))) == {len(binary)}
    monkeypatch.setattr(cache, "MAX_BYTES", 2.5 * entry.stat().st_size)
    for status in "123":
        wb.build_kernel(source.replace("0;", f"{status};"))
    assert len(list(entry.parent.iterdir())) == 2 and not entry.exists()


def write_kernel(folder, gain):
    (folder / "gain.h").write_bytes(f"\ufeff#define GAIN {gain}\r\n".encode())
    (folder / "k.cc").write_text('#include "gain.h"\n' + cpp("GAIN * x[i]"))
    return folder / "k.cc"


def test_a_file_and_its_headers_are_watched(kernel, folder):
    kernel.quiet("f = wb.op(lambda x, *, k=1.0: x, name='f'); f.infer(lambda x: x); f.example(x)")
    kernel.quiet(f"f.cpp({str(write_kernel(folder, 2))!r})")
    write_kernel(folder, 3)
    assert kernel.run("print(f(x))") == "workbench: reloaded; changed f\n3.0"
    write_kernel(folder, "oops")
    assert "'oops' was not declared" in kernel.run("pass")
    assert kernel.run("print(f(x), 'failed reload' in repr(f))") == "3.0 True"
    kernel.run("wb.reload()", fails="BuildError")
    kernel.run("%%kernel f\n" + cpp("oops"), fails="BuildError")
    assert "cell:5:" in kernel.reply["evalue"]
    assert kernel.run("%%kernel f\n" + cpp("7")) == "Built the C++ kernel of f."
    write_kernel(folder, 4)
    assert kernel.run("print(f(x))") == "7.0"


def test_a_kernel_attached_in_a_file_reloads_with_it_and_pickles(bench, save, folder, python):
    write_kernel(folder, 2)
    op = bench.load(
        save(a="f = wb.op(lambda x, *, k=1.0: x, name='f')\nf.infer(lambda x: x)\nf.cpp('k.cc')")
    ).f
    write_kernel(folder, 3)
    assert bench.reload().changed == ["f"] and op(X)[0, 1] == 3
    assert "-#define GAIN 2\n+#define GAIN 3" in repr(op.diff())
    Path(folder / "op.pickle").write_bytes(pickle.dumps(op.on("cpp")))
    (folder / "gain.h").unlink()
    with pytest.raises(wb.LoadError, match=r"gain\.h"):
        bench.reload()
    assert python("import pickle\nprint(pickle.load(open('../ops/op.pickle', 'rb'))(1.0))") == "3.0"


def test_timeit_covers_backends_and_revisions(gain):
    with pytest.raises(wb.CallError, match="no example"):
        wb.timeit(gain)
    gain.cpp(cpp("k * x[i]"))
    gain.example(X)
    timings = wb.timeit(gain, attrs={"k": 3.0})
    assert [row[:2] for row in timings] == [(2, "cpp"), (2, "python"), (1, "python")]
    assert all(row.seconds > 0 for row in timings) and "relative" in repr(timings)


def test_a_header_of_source_text_is_followed(bench, gain, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("c.h").write_text("#define C 2")
    gain(X)
    gain.cpp('#include "c.h"\n' + cpp("C * x[i]"))
    assert gain(1.0) == 2
    monkeypatch.chdir("/")
    (tmp_path / "c.h").write_text("#define C 9")
    bench.reload()
    assert gain(1.0) == 9
    assert define(bench, -1)(1.0) == -2
    (tmp_path / "c.h").write_text("#define C 10")
    bench.reload()
    assert (gain(1.0), gain.on("cpp")(1.0)) == (-2, 10)
    (tmp_path / "c.h").write_text("#define C 10\nint unfinished")
    with pytest.raises(wb.BuildError, match="expected") as caught:
        bench.reload()
    assert "generated.cc" not in str(caught.value)


def test_outputs_in_another_order_and_a_forgotten_status_do_not_build(bench):
    op = bench.op(lambda x: (x + 1, x + 2), name="two", outputs=("p", "q"))
    op.infer(lambda x: (x, x))
    with pytest.raises(wb.BuildError, match="another order"):
        op.cpp("void kernel(wb::In<float> x, wb::Out<float> q, wb::Out<float> p) {}")
    with pytest.raises(wb.BuildError, match="return"):
        op.cpp("int kernel(wb::In<float> x, wb::Out<float> p, wb::Out<float> q) {}")


def test_a_value_that_its_parameter_cannot_hold_names_it(gain):
    gain.cpp(cpp("k * x[i]", "wb::Block, wb::In<T> x, wb::Out<T> y, T k"))
    with pytest.raises(wb.WorkbenchError, match="parameter `k` cannot hold"):
        gain(np.arange(3), k=2.5)

"""Instances, shapes, added kernels, caches and graphs, when the data behind them changes."""

import functools
import types

import numpy as np
import pytest

import workbench as wb

X = np.ones(())


def scope(text, **names):
    """The globals of a script."""
    namespace = {"np": np, "wb": wb, "functools": functools, "types": types, **names}
    exec(text, namespace)
    return types.SimpleNamespace(
        run=lambda code: exec(code, namespace), get=lambda code: eval(code, namespace)
    )


# How the data is made, how a kernel reads 2 from it, and how that becomes 3.
CHANGES = [
    ("K = 2", "K", "K = 3"),
    ("cfg = types.SimpleNamespace(k=2)", "cfg.k", "cfg.k = 3"),
    ("class Cfg: k = 2\ncfg = Cfg()", "cfg.k", "cfg.k = 3"),
    ("class Cfg: k = 2\ncfg = Cfg()", "cfg.k", "Cfg.k = 3"),
    ("class Cfg:\n __slots__ = 'k'\ncfg = Cfg(); cfg.k = 2", "cfg.k", "cfg.k = 3"),
    ("class Cfg:\n def get(self): return self.k\ncfg = Cfg(); cfg.k = 2", "cfg.get()", "cfg.k = 3"),
    ("cfg = types.SimpleNamespace(k=2)\ndef read(c): return c.k", "read(cfg)", "cfg.k = 3"),
    ("D = {'a': {'k': 2}}", "D['a']['k']", "D['a']['k'] = 3"),
    ("D = {}", "D.get('k', 2)", "D['k'] = 3"),
    ("L = [1, 1]", "sum(L)", "L.append(1)"),
    ("L = [0] * 99 + [2]", "max(L)", "L[5] = 3"),
    ("W = np.ones(2)", "int(W.sum())", "W *= 1.5"),
    ("W = np.ones(4)[::2]", "int(W.sum())", "W[0] = 2"),
    (
        "def make():\n k = 2\n def put(v):\n  nonlocal k; k = v\n return (lambda: k), put\nget, put = make()",
        "get()",
        "put(3)",
    ),
]
changes = pytest.mark.parametrize(("make", "read", "change"), CHANGES, ids=[c[2] for c in CHANGES])


@changes
def test_instances_shapes_and_caches_follow_with_no_revision(bench, make, read, change):
    script = scope(f"""{make}
@wb.op
class made:
    def __init__(self): self.k = {read}
    def execute(self, x): return x * self.k
sized = wb.op(lambda x: np.zeros({read}), name="sized")
sized.infer(lambda x: wb.Spec(({read},), x.dtype))
table = functools.partial(functools.cache(lambda n: n * {read}), 1)
cached = wb.op(lambda x: x * table(), name="cached")
holder = made.holder()
""")
    results = "made(1.0), holder(1.0), len(sized(1.0)), cached(1.0)"
    assert script.get(results) == (2, 2, 2, 2)
    script.run(change)
    assert script.get(results) == (3, 3, 3, 3)
    assert [op.revision for op in bench.registry.values()] == [1, 1, 1]


@changes
def test_an_added_kernel_gives_way_and_a_graph_is_traced_again(bench, make, read, change):
    script = scope(f"""{make}
f = wb.op(lambda x: x * {read}, name="f")
f.kernel("fixed")(lambda x: x * 2)
scale = wb.op(lambda x, *, k: x * k, name="scale")
graph = wb.trace(lambda x: scale(x, k={read}), 1.0)
{change}
""")
    assert script.get("f(1.0), graph(1.0), f.revision") == (3, 3, 1)
    assert script.get("f.use('fixed')(1.0)") == 2


def test_a_cpp_kernel_gets_the_new_shape(bench):
    script = scope("""
cfg = types.SimpleNamespace(n=2)
f = wb.op(lambda x: np.ones(cfg.n), name="f")
f.infer(lambda x: wb.Spec((cfg.n,), x.dtype))
f.cpp("void kernel(wb::In<double> x, wb::Out<double> y) { for (int i = 0; i < y.size; ++i) y[i] = 1; }")
""")
    assert len(script.get("f(1.0)")) == 2
    script.run("cfg.n = 3")
    assert len(script.get("f.on('cpp')(1.0)")) == 3


@pytest.mark.parametrize("size", [4, 100_000])
def test_a_training_loop_makes_no_revision_no_warning_and_no_new_instance(bench, size):
    script = scope(f"""
W = np.ones({size})
@wb.op
class layer:
    def __init__(self): self.w, self.steps = W, 0
    def infer(self, x): return wb.Spec(W.shape, x.dtype)
    def execute(self, x):
        self.steps += 1
        return x * self.w
f = wb.op(lambda x: x * W, name="f")
f.kernel("other")(lambda x: W * x)
mul = wb.op(lambda a, b: a * b, name="mul")
graph, holder = wb.trace(lambda x: mul(x, W), 1.0), layer.holder()
for step in range(5):
    W *= 2
    assert holder(1.0)[0] == f(1.0)[0] == graph(1.0)[0] == 2 ** (step + 1)
""")
    assert script.get("holder.instance.steps, layer.revision, f.revision") == (5, 1, 1)


def test_what_an_op_writes_itself_is_its_state(bench):
    script = scope("""
seen, stats, rng = {}, types.SimpleNamespace(calls=0, k=1), np.random.default_rng(0)
@wb.op
class f:
    def __init__(self): self.n, self.start = 0, (len(seen), vars(stats).copy(), rng.normal())
    def execute(self, x):
        self.n += 1
        seen[self.n] = x
        stats.calls += 1
        return x * self.n
""")
    assert script.get("[(rng.normal(), f(1.0))[1] for _ in range(4)]") == [1, 2, 3, 4]
    assert script.get("setattr(stats, 'k', 2) or f(1.0)") == 1


def test_state_moves_to_the_new_instance_and_a_pinned_holder_keeps_its_own(bench):
    script = scope("""
cfg = types.SimpleNamespace(k=2)
@wb.op
class f:
    def __init__(self): self.k, self.n = cfg.k, 0
    def execute(self, x):
        self.n += 1
        return x * self.n * self.k
    def serialize(self): return bytes([self.n])
    def deserialize(self, data): self.n = data[0]
pinned = f.holder().pin()
f(1.0); cfg.k = 10
""")
    assert script.get("f(1.0), pinned(1.0)") == (20, 2)


CLASS = """
@wb.op
class f:
    def __init__(self): self.k, self.n = W.mean(), 0
    def execute(self, x):
        self.n += 1
        return x * self.k + self.n
"""


def test_large_data_makes_a_new_instance_only_when_it_changes(kernel):
    kernel.quiet("W = np.ones(1_000_000)", CLASS, "assert f(x) == 2", CLASS, "assert f(x) == 3")
    kernel.quiet(
        "W *= 10",
        "assert f(x) == 11",
    )


def test_a_name_bound_earlier_in_the_cell_or_between_cells_is_followed(kernel):
    kernel.quiet("W = np.ones(2)", CLASS, "assert f(x) == 2", "W = W * 5\nassert f(x) == 6")
    kernel.quiet("get_ipython().events.register('post_execute', change := lambda: W.fill(7))")
    kernel.quiet("get_ipython().events.unregister('post_execute', change)\nassert f(x) == 8")


def test_a_cached_helper_follows_cells_and_old_revisions_keep_theirs(kernel):
    helper = "import functools\n@functools.lru_cache(4)\ndef gain(): return K"
    kernel.quiet("K = 1", helper, "gain();", "K = 2", "f = wb.op(lambda x: x * gain(), name='f')")
    kernel.quiet("assert f(x) == 2", "K = 3", "assert (f(x), f.revisions[0](x), f(x)) == (3, 2, 3)")
    kernel.quiet(helper, "assert f.revision == 2")


MEMO = """
def remember(function):
    results = {}
    def call(*args):
        if args not in results:
            results[args] = function(*args)
        return results[args]
    return call
"""


def test_a_wrapper_that_may_keep_results_and_is_not_known_warns_once(bench):
    script = scope(
        MEMO + "K = 2\n@remember\ndef gain(): return K\nf = wb.op(lambda x: x * gain(), name='f')"
    )
    assert script.get("f(1.0)") == 2
    script.run("K = 3")
    with pytest.warns(UserWarning, match="K has changed, but gain is inside a wrapper"):
        script.get("f(1.0)")
    script.run("K = 4; f(1.0)")


def test_wrappers_that_keep_nothing_do_not_warn(bench):
    script = scope("""
def twice(function): return functools.wraps(function)(lambda: 2 * function())
K, gain = 2, np.errstate(all="ignore")(twice(lambda: K))
f = wb.op(lambda x: x * gain() + np.vectorize(lambda v: K)(x), name="f")
f(1.0); K = 3
""")
    assert script.get("f(1.0)") == 9


@pytest.mark.parametrize(
    "call", ["wb.registry.g(x)", "wb.registry['g'](x)", "source.g(x)", "graph(x)"]
)
@pytest.mark.parametrize(
    "edit", ["wb.op(lambda x: 5 * x, name='g')", "g.kernel('other')(lambda x: 5 * x)"]
)
def test_an_added_kernel_warns_however_its_op_reaches_the_one_that_changed(bench, save, call, edit):
    source = bench.load(save(a="@wb.op\ndef g(x): return 2 * x"))
    script = scope(
        f"""
graph = wb.trace(lambda x: g(x), 1.0)
f = wb.op(lambda x: {call}, name="f")
f.kernel("fixed")(lambda x: 2 * x)
assert f(1.0) == 2
{edit}
""",
        source=source,
        g=source.g,
    )
    with pytest.warns(UserWarning, match="fixed kernel still runs"):
        script.get("f(1.0)")


@pytest.mark.parametrize(
    "kept",
    ["np.zeros_like(W)", "np.zeros(len(W))", "[W, cfg]", "W.T", "np.asarray(W)", "cfg.get('beta')"],
)
def test_an_instance_that_kept_nothing_of_a_change_keeps_its_state(bench, kept):
    script = scope(f"""
W, cfg = np.ones((2, 2)), dict(beta=0.9, step=0)
@wb.op
class f:
    def __init__(self): self.kept, self.n = {kept}, 0
    def execute(self, x):
        self.n += 1
        return x * self.n
for step in (1, 2, 3):
    assert f(1.0) == step
    W *= 2
    cfg["step"] += 1
""")
    assert script.get("f.revision") == 1


def test_a_holder_follows_its_own_arguments_and_no_others(bench):
    @bench.op
    class f:
        def __init__(self, config):
            self.k, self.n = config.k, 0

        def execute(self, x):
            self.n += 1
            return x * self.k + self.n

    configs = [types.SimpleNamespace(k=k) for k in (10, 20)]
    first, second = (f.holder(config=each) for each in configs)
    assert (first(1.0), second(1.0)) == (11, 21)
    configs[0].k = 30
    assert (first(1.0), second(1.0)) == (31, 22)


KEEPERS = [
    "helper = functools.cache(lambda: {read})\nop = wb.op(lambda x: helper() * x, name='op')",
    "@wb.op\nclass op:\n def __init__(self): self.k = {read}\n def execute(self, x): return self.k * x",
]


@pytest.mark.parametrize("keeper", KEEPERS)
@pytest.mark.parametrize(
    ("start", "read", "change"),
    [
        ("os.environ['WB_K'] = '2'", "int(os.environ['WB_K'])", "os.environ['WB_K'] = '3'"),
        ("os.environ['WB_K'] = '2'", "int(os.getenv('WB_K', 3))", "del os.environ['WB_K']"),
        ("path.write_text('2')", "int(path.read_text())", "path.write_text('3')"),
        ("path.write_text('2')", "int(np.loadtxt(path))", "path.write_text('3')"),
        ("W = np.full(2**21, 2.0)", "W.max()", "W += 1"),
        ("W = np.full((512, 1024), 2.0).T", "W.max()", "W[:, 77] = 3"),
        ("W = np.full(10**5, 2.0)", "W.max()", "W[12345] = 3"),
        ("Q = __import__('collections').deque([2])", "Q[-1]", "Q.append(3)"),
        (
            "inner = wb.op(lambda x: 2 * x, name='inner')",
            "inner(1)",
            "wb.op(lambda x: 3 * x, name='inner').revision",
        ),
    ],
)
def test_what_is_kept_follows_the_world(bench, tmp_path, monkeypatch, keeper, start, read, change):
    monkeypatch.setenv("WB_K", "")
    script = scope(f"import os\n{start}\n{keeper.format(read=read)}", path=tmp_path / "k")
    assert script.get("op(1)") == 2
    script.run(change)
    assert script.get("op(1), op.revision") == (3, 1)


def test_one_element_of_a_huge_array_is_noticed_in_the_next_cell(kernel):
    kernel.quiet("import functools\nW = np.full(2**21, 2.0)\n" + KEEPERS[0].format(read="W.max()"))
    assert kernel.run("print(op(1))") == "2.0"
    kernel.quiet("W[12345] = 3")
    assert kernel.run("print(op(1))") == "3.0"


def test_a_graph_and_a_holder_leave_an_outdated_kernel_at_once(bench):
    script = scope("""
W = np.full((), 2.0)
f = wb.op(lambda x: x * W, name="f")
f.infer(lambda x: x)
f.cpp("void kernel(wb::In<double> x, wb::Out<double> y) { y[0] = 2 * x[0]; }")
graph, holder = wb.trace(f, 1.0), f.holder()
""")
    for k, caller in enumerate(["graph", "holder"], 3):
        script.run(f"f.use('cpp'); {caller}(1.0); W[()] = {k}")
        assert script.get(f"{caller}(1.0)") == k

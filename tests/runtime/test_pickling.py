import copy
import pickle
import sys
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


def test_a_pickle_from_the_future_or_another_python_says_so(bench):
    restore, (version, python, payload) = bench.op(lambda x: x, name="f").__reduce__()
    with pytest.raises(wb.LoadError, match="Upgrade"):
        restore(version + 1, python, payload)
    with pytest.raises(wb.LoadError, match=r"Python 3\.4"):
        restore(version, (3, 4), payload)


@pytest.mark.parametrize(
    "stored", sorted(Path(__file__).parent.glob("stored/*")), ids=lambda p: p.stem
)
def test_stored_pickles_still_open(stored):
    """The files hold `outer` from FILES. They are never made again."""
    if not stored.stem.endswith(f"python3.{sys.version_info.minor}"):
        with pytest.raises(wb.LoadError, match="Open it with that version"):
            pickle.loads(stored.read_bytes())
        return
    result, pullback = pickle.loads(stored.read_bytes()).vjp(X)
    assert result.y.tolist() == [201, 203, 205] and pullback((X, None)).tolist() == [0, 2, 4]

import gc
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import workbench as wb

ONE = np.ones(())


def define_total(bench, gain=1, restore=pickle.loads):
    @bench.op
    class Total:
        def __init__(self, start=0):
            self.total = start
            self.adding = threading.Lock()  # Calls on one holder may run at the same time.

        def execute(self, x):
            with self.adding:
                self.total += int(x)
            return np.array(self.total * gain)

        def serialize(self):
            return pickle.dumps(self.total)

        def deserialize(self, data):
            self.total = restore(data)

    return Total


def test_holders_have_their_own_state(bench):
    op = define_total(bench)
    with op.holder(start=10) as holder:
        assert [op(ONE), holder(ONE), holder(ONE), op(ONE)] == [1, 11, 12, 2]
        assert (holder.id, holder.calls, holder.revision) == ("Total#1", 2, 1)
        assert isinstance(holder.instance, op.__wrapped__)
        assert bench.holders["Total#1"] is holder
    assert list(bench.holders) == ["Total#2"]
    with pytest.raises(wb.StaleError, match="Total#1 ended when it was closed"):
        holder(ONE)


def test_state_follows_an_edit_unless_pinned(bench):
    op = define_total(bench)
    follower, pinned = op.holder(), op.holder().pin()
    follower(ONE), pinned(ONE)
    before = follower.instance
    define_total(bench, gain=10)
    assert (follower.revision, follower(ONE), pinned.revision, pinned(ONE)) == (2, 20, 1, 2)
    assert follower.instance is not before
    assert pinned.unpin()(ONE) == 30


def test_a_failed_restore_warns_once_and_loses_nothing(bench):
    holder = define_total(bench).holder(start=5)
    define_total(bench, gain=10, restore=lambda data: 1 / 0)
    with pytest.warns(UserWarning, match="ZeroDivisionError.*stays on revision 1"):
        assert holder(ONE) == 6
    assert holder(ONE) == 7 and "failed to follow revision 2" in repr(holder)
    define_total(bench, gain=100)
    assert holder(ONE) == 800


def test_forty_edits_leave_one_holder_and_twenty_revisions(bench):
    for gain in range(40):
        op = define_total(bench, gain)
        op(ONE)
    assert len(bench.holders) == 1
    assert [revision.number for revision in op.revisions] == list(range(21, 41))


def test_a_holder_closes_when_collected_even_in_a_cycle(bench):
    holder = define_total(bench).holder()
    holder.instance.me = holder
    instance = weakref.ref(holder.instance)
    del holder
    gc.collect()
    assert instance() is None and not bench.holders


def test_a_failing_init_leaves_no_user(bench):
    op = define_total(bench)
    with pytest.raises(wb.CallError, match="begin"):
        op.holder(begin=1)
    bench.registry.unregister("Total")
    assert not bench.holders


def test_open_holders_block_unregistering(bench):
    op = define_total(bench)
    holder = op.holder()
    op(ONE)
    with pytest.raises(wb.InUseError, match="in use by Total#1\\."):
        bench.registry.unregister("Total")
    assert holder(ONE) == 1
    bench.registry.unregister("Total", force=True)
    for ended in (op, holder):
        with pytest.raises(wb.StaleError, match="unregistered"):
            ended(ONE)
    assert define_total(bench) is op and (op.revision, op(ONE)) == (2, 1)


def test_compile_runs_once_per_holder_and_signature(bench):
    compiled = []

    @bench.op
    class Planned:
        def compile(self, x):
            compiled.append(x)

        def execute(self, x):
            return x

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(Planned, [np.ones(n % 2) for n in range(40)]))
    Planned.holder()(np.ones(1))
    assert sorted(spec.shape for spec in compiled) == [(0,), (1,), (1,)]


def test_an_infer_method_may_read_the_holders_state(bench):
    @bench.op
    class Growing:
        length = 0

        def infer(self, x):
            return x.replace(shape=(self.length + 1,))

        def execute(self, x):
            self.length += 1
            return np.zeros(self.length)

    assert [len(Growing(ONE)) for _ in range(3)] == [1, 2, 3]


def test_no_call_is_lost_while_state_moves(bench):
    holder = define_total(bench).holder()
    with ThreadPoolExecutor(4) as pool:
        work = [pool.submit(lambda: [holder(ONE) for _ in range(500)]) for _ in range(4)]
        for gain in range(2, 30):
            define_total(bench, gain)
            holder(ONE)
        for job in work:
            job.result()
    assert holder.instance.total == holder.calls == 2028


@pytest.mark.parametrize("end", ["close", "unregister", "reset", "redefine"])
def test_ending_never_waits_for_a_call(bench, end):
    entered, release = threading.Event(), threading.Event()

    @bench.op
    def slow(x):
        entered.set()
        release.wait()
        return x + 1

    holder = slow.holder()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(holder, ONE)
        entered.wait()
        {
            "close": holder.close,
            "unregister": lambda: bench.registry.unregister("slow", force=True),
            "reset": bench.reset,
            "redefine": lambda: bench.op(lambda x: x, name="slow") and holder(ONE),
        }[end]()
        release.set()
        assert running.result() == 2

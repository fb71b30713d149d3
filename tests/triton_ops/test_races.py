"""Order between programs follows the GPU's memory model."""

import signal

import pytest
import torch
import triton
import triton.language as tl

import workbench as wb
from workbench.interpreter.detection import interpreted
from workbench.interpreter.hazards import Races
from workbench.interpreter.observers import Observer, observing


def races_of(kernel, programs, *constants, size=8):
    found, data, flag = [], torch.zeros(size), torch.zeros(1, dtype=torch.int32)
    with observing(Races(found)):
        interpreted(lambda data: kernel[(programs,)](data, flag, *constants))(data)
    return [each.message for each in found if each.is_fault], data


@triton.jit
def message(
    data, flag, SENDER: tl.constexpr, SEND: tl.constexpr, WAIT: tl.constexpr, SCOPE: tl.constexpr
):
    if tl.program_id(0) == SENDER:
        tl.store(data, 7.0)
        tl.atomic_xchg(flag, 1, sem=SEND, scope=SCOPE)
    else:
        while tl.atomic_add(flag, 0, sem=WAIT, scope=SCOPE) == 0:
            pass
        tl.store(data + 1, tl.load(data))


@pytest.mark.parametrize("sender", [0, 1])
@pytest.mark.parametrize(
    ("send", "wait", "scope", "is_ordered"),
    [
        (None, None, None, True),
        ("release", "acquire", "sys", True),
        ("relaxed", "acquire", "gpu", False),
        ("release", "relaxed", "gpu", False),
        ("acquire", "release", "gpu", False),
        ("release", "acquire", "cta", False),
    ],
)
def test_a_message_needs_a_release_and_an_acquire(sender, send, wait, scope, is_ordered):
    found, data = races_of(message, 2, sender, send, wait, scope)
    assert (not found) == is_ordered and data[1] == 7


@triton.jit
def locked(data, lock, F: tl.constexpr):
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    if F == "early":
        tl.atomic_xchg(lock, 0)
    tl.store(data, tl.load(data) + 1)
    if F == "plain":
        tl.store(lock, 0)
    elif F != "never":
        tl.atomic_xchg(lock, 0)


@pytest.mark.parametrize("fault", ["", "plain", "early"])
def test_a_lock_is_released_by_an_atomic_after_the_work(fault):
    found, data = races_of(locked, 5, fault)
    assert bool(found) == bool(fault) and data[0] == 5


def test_a_deadlock_is_a_fault():
    with pytest.raises(wb.CrashError, match=r"(?s)program 1, never leaves its loop.*atomic_cas"):
        races_of(locked, 2, "never")


@triton.jit
def barrier(data, counter, SEM: tl.constexpr):
    me, count = tl.program_id(0), tl.num_programs(0)
    tl.store(data + me, me)
    tl.atomic_add(counter, 1, sem=SEM)
    while tl.atomic_add(counter, 0, sem=SEM) < count:
        pass
    tl.store(data + count + me, tl.load(data + (me + 1) % count))


def test_programs_wait_for_each_other_if_the_gpu_holds_them_all():
    found, data = races_of(barrier, 4, None)
    assert not found and data[4:].tolist() == [1, 2, 3, 0]
    assert races_of(barrier, 4, "relaxed")[0]
    with pytest.raises(wb.CrashError, match="waits for a program that cannot start"):
        races_of(barrier, 5000, None, size=10_000)


@triton.jit
def last_one_sums(data, counter, SEM: tl.constexpr):
    tl.store(data + tl.program_id(0), 1.0)
    if tl.atomic_add(counter, 1, sem=SEM) == tl.num_programs(0) - 1:
        tl.store(data + 4, tl.sum(tl.load(data + tl.arange(0, 4))))


def test_the_last_program_may_read_what_all_have_released():
    assert not races_of(last_one_sums, 4, None)[0] and races_of(last_one_sums, 4, "relaxed")[0]


@triton.jit
def far_apart(data, flag, N: tl.constexpr):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(data + at % N, at.to(tl.float32))


def test_no_launch_is_too_large_for_its_races_to_be_found():
    (found,), _ = races_of(far_apart, 2**14 + 1, 2**24, size=2**24)
    assert "program 16384, writes 'data' at offset 0, which program 0 writes" in found


@triton.jit
def endless(data):
    while tl.load(data) >= 0:
        tl.store(data, 1 - tl.load(data))


def test_ctrl_c_stops_a_kernel():
    class Interrupting(Observer):
        def progress(self, execution):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.001)

    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), observing(Interrupting()):
            interpreted(endless[(1,)])(torch.zeros(1))
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)

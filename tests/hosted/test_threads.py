"""Beside PyTorch, a C++ kernel's blocks run on PyTorch's own threads."""

import os

# A block on the main thread waits until another thread has taken one, if there are cores for that.
SOURCE = """#include <atomic>
#include <csignal>
#include <unistd.h>
void kernel(wb::Block b, wb::In<int64_t> x, wb::Out<int64_t> y, int64_t how, int64_t call) {
  static std::atomic<int64_t> helped{-1};
  if (gettid() != getpid() || b.count == 4) {
    y[0] = gettid();
    helped = call;
    if (how == 1) *(volatile int*)x[0] = 1;
  }
  if (how == 2 && b.index == 0) kill(getpid(), SIGINT);
  while (helped != call || how == 2) continue;
}"""
PROGRAM = f"""
import itertools, os, warnings
import torch
warnings.simplefilter("ignore", DeprecationWarning)
torch.set_num_threads({len(os.sched_getaffinity(0))})

def tasks():
    return set(map(int, os.listdir("/proc/self/task")))

def in_a_child(*steps):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        [step() for step in steps]
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

def helper(how=0, calls=itertools.count()):
    return int(op(np.zeros(1, np.int64), how=how, call=next(calls))[0])

def theirs():
    torch.ones(10**6).exp()

op = wb.op(lambda x, *, how=0, call=0: x, name="f")
op.infer(lambda x: x)
op.cpp({SOURCE!r})

theirs()
team = tasks()
in_a_child(helper)  # The child inherits a team whose threads are gone.
assert helper() in team
for how, error in ((1, wb.CrashError), (2, KeyboardInterrupt)):
    try:
        helper(how)
    except error:
        print(helper() in team)
in_a_child(theirs, helper)
theirs(), helper()
"""


def test_they_are_shared_and_outlive_a_crash_ctrl_c_and_a_fork(python):
    assert python(PROGRAM) == "True\nTrue"

#include "core/guard.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <csetjmp>
#include <csignal>
#include <cstdlib>
#include <list>
#include <utility>

#include "core/float_modes.h"
#include "core/signals.h"
#include "core/sync.h"

namespace wb {

/// A thread that has made a call, or run a block of one.
struct GuardedThread {
  static constexpr size_t kStackBytes = 256 << 10;
  static constexpr int kMostFrames = 32;

  const pthread_t handle = pthread_self();
  uint32_t forks = 0;
  uint64_t last_id = 0;
  std::atomic<uint64_t> calling{0};  ///< The id of the guard that it made.
  std::atomic<uint64_t> running{0};  ///< The id of the guard whose kernel it is in.
  uint64_t interrupted = 0;          ///< What `calling` was at the last Ctrl-C.
  void* signal_stack = nullptr;

  // Shared with its own signal handlers.
  sigjmp_buf* volatile landing = nullptr;
  volatile KernelEntry entry = nullptr;
  volatile bool trapped = false;
  int signal = 0;
  const void* address = nullptr;
  bool stack_overflow = false;
  void* frames[kMostFrames];
  int frame_count = 0;
};

namespace {

using std::chrono::milliseconds;

constexpr int kFaultSignals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT};
constexpr int kStopSignal = SIGURG;
// A kernel that ends by itself within this time is spared the leaks of being stopped.
constexpr milliseconds kGrace{100};
// In a library it may hold a lock, such as malloc's, so it is stopped there only after these.
constexpr int kGentleTries = 200;
constexpr int kTries = 2000;

auto& guarded_threads = *new std::list<GuardedThread>;  // Guarded by the Lock.
pthread_key_t thread_key;  // A handler cannot use thread_local, whose first use allocates.
std::atomic<uint64_t> stopping{0};
std::atomic<bool> stop_anywhere{false}, disabled{false};
std::atomic<int64_t> armed_at{-1};
std::atomic<int> interrupt_pipe{-1};

const void* BinaryOf(const void* code) {
  Dl_info info{};
  return dladdr(code, &info) ? info.dli_fbase : nullptr;
}

const void* BinaryOf(KernelEntry entry) { return BinaryOf(reinterpret_cast<const void*>(entry)); }

GuardedThread* InKernel() {
  auto* thread = static_cast<GuardedThread*>(pthread_getspecific(thread_key));
  return thread && thread->landing ? thread : nullptr;
}

[[noreturn]] void Leave(GuardedThread& thread, int signal, const siginfo_t& info, void* context) {
  if (!thread.trapped) {  // Or else walking a damaged stack has just faulted too.
    const auto [instruction, stack] = RegistersOf(context);
    thread.trapped = true;
    thread.signal = signal;
    thread.address = info.si_addr;
    thread.stack_overflow =
        signal == SIGSEGV && std::abs(static_cast<char*>(info.si_addr) - stack) < (64 << 10);
    thread.frames[0] = instruction + 1;  // As the others, which are return addresses.
    thread.frame_count = 1;
    thread.frame_count += backtrace(thread.frames + 1, GuardedThread::kMostFrames - 1);
  }
  siglongjmp(*thread.landing, 1);
}

void OnKernelFault(int signal, siginfo_t* info, void* context) {
  const bool from_outside = info->si_code == SI_USER && info->si_pid != getpid();
  if (GuardedThread* thread = InKernel(); thread && !from_outside) {
    Leave(*thread, signal, *info, context);
  }
  PassOn(signal, info, context);
}

void OnStop(int signal, siginfo_t* info, void* context) {
  GuardedThread* thread = InKernel();
  if (!thread || thread->running != stopping) return PassOn(signal, info, context);
  if (thread->trapped) return;
  if (stop_anywhere || BinaryOf(RegistersOf(context).instruction) == BinaryOf(thread->entry)) {
    Leave(*thread, 0, *info, context);
  }
}

void OnInterrupt(int signal, siginfo_t* info, void* context) {
  const int error = errno;
  [[maybe_unused]] const auto written = write(interrupt_pipe, "", 1);
  errno = error;
  PassOn(signal, info, context);
}

template <class Visit>
void ForEachThread(Visit visit) {
  const Lock lock;
  for (GuardedThread& thread : guarded_threads) {
    if (thread.forks == ForkCount(lock)) visit(thread);
  }
}

void StopCall(uint64_t id) {
  for (int tries = 0; id && tries < kTries; ++tries) {
    bool going = false;
    ForEachThread([&](GuardedThread& thread) {
      going |= thread.calling == id;
      if (thread.running != id) return;
      stop_anywhere = tries >= kGentleTries;
      stopping = id;
      pthread_kill(thread.handle, kStopSignal);
    });
    if (!going) return;
    std::this_thread::sleep_for(milliseconds(1));
  }
}

void ServeInterrupts(int descriptor) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  for (char byte; read(descriptor, &byte, 1) == 1;) {
    struct Call {
      pthread_t thread;
      uint64_t id;
      bool again;
    };
    std::vector<Call> calls;
    ForEachThread([&](GuardedThread& thread) {
      if (const uint64_t id = thread.calling) {
        calls.push_back({thread.handle, id, std::exchange(thread.interrupted, id) == id});
      }
    });
    if (!calls.empty()) std::this_thread::sleep_for(kGrace);
    for (const Call& call : calls) {
      if (call.again || Guard::interrupts(call.thread)) StopCall(call.id);
    }
  }
}

[[gnu::cold, gnu::noinline]] void Arm(int64_t now) {
  if (!disabled) {
    const Lock lock;
    if (int ends[2]; interrupt_pipe < 0 && pipe(ends) == 0) {
      for (const int end : ends) fcntl(end, F_SETFD, FD_CLOEXEC);
      fcntl(ends[1], F_SETFL, O_NONBLOCK);
      std::thread(ServeInterrupts, ends[0]).detach();
      interrupt_pipe = ends[1];
    }
    for (const int signal : kFaultSignals) PutInFront(lock, signal, OnKernelFault);
    PutInFront(lock, kStopSignal, OnStop);
    if (HasHandler(SIGINT)) PutInFront(lock, SIGINT, OnInterrupt);
  }
  armed_at = now;
}

thread_local GuardedThread* this_thread = nullptr;

void ForgetThread(void* pointer) {
  auto* thread = static_cast<GuardedThread*>(pointer);
  if (stack_t now; thread->signal_stack && sigaltstack(nullptr, &now) == 0) {
    now.ss_flags = SS_DISABLE;
    if (now.ss_sp == thread->signal_stack) sigaltstack(&now, nullptr);
    munmap(thread->signal_stack, GuardedThread::kStackBytes);
  }
  this_thread = nullptr;
  const Lock lock;
  guarded_threads.remove_if([&](const GuardedThread& each) { return &each == thread; });
}

[[gnu::cold, gnu::noinline]] GuardedThread& AddThread() {
  [[maybe_unused]] static const int once = [] {
    pthread_key_create(&thread_key, ForgetThread);
    pthread_atfork(nullptr, nullptr, [] {  // The child has only this thread.
      close(interrupt_pipe.exchange(-1));
      if (this_thread) ++this_thread->forks;
      Guard::Rearm();
    });
    void* frame;
    return backtrace(&frame, 1);  // Its first use loads a library, which a handler must not.
  }();
  {
    static uint64_t count = 0;
    const Lock lock;
    this_thread = &guarded_threads.emplace_back();
    this_thread->forks = ForkCount(lock);
    this_thread->last_id = ++count << 40;
  }
  pthread_setspecific(thread_key, this_thread);
  // A handler needs a stack of its own once the kernel has used up the thread's.
  stack_t stack{};
  sigaltstack(nullptr, &stack);
  if ((stack.ss_flags & SS_DISABLE) || stack.ss_size < (32 << 10)) {
    stack = {};
    stack.ss_size = GuardedThread::kStackBytes;
    stack.ss_sp =
        mmap(nullptr, stack.ss_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (stack.ss_sp == MAP_FAILED) return *this_thread;
    sigaltstack(&stack, nullptr);
    this_thread->signal_stack = stack.ss_sp;
  }
  return *this_thread;
}

GuardedThread& ThisThread() { return this_thread ? *this_thread : AddThread(); }

[[noreturn, gnu::cold, gnu::noinline]] void ThrowTrap(GuardedThread& thread) {
  Trap trap{thread.signal, thread.address, thread.stack_overflow, {}};
  thread.landing = nullptr;
  thread.trapped = false;
  sigset_t blocked;  // By a handler in front of ours, which never returned either.
  sigemptyset(&blocked);
  for (const int signal : kFaultSignals) sigaddset(&blocked, signal);
  pthread_sigmask(SIG_UNBLOCK, &blocked, nullptr);
  const void* const binary = BinaryOf(thread.entry);
  for (int i = 0; i < thread.frame_count; ++i) {
    const char* const code = static_cast<const char*>(thread.frames[i]) - 1;
    if (BinaryOf(code) == binary) trap.offsets.push_back(code - static_cast<const char*>(binary));
  }
  throw trap;
}

}  // namespace

Guard::Guard()
    : thread_(ThisThread()),
      id_(++thread_.last_id),
      outer_(thread_.calling.load(std::memory_order_relaxed)) {
  // Nothing tells us when a handler is replaced, as IPython does for each cell.
  if (const int64_t now = CoarseMilliseconds(); now != armed_at.load(std::memory_order_relaxed))
    Arm(now);
  thread_.calling.store(id_, std::memory_order_relaxed);
}

Guard::~Guard() { thread_.calling.store(outer_, std::memory_order_relaxed); }

int Guard::Run(KernelEntry entry, const uint64_t* slots, uint32_t block, uint32_t count) const {
  struct Scope {
    GuardedThread& thread;
    sigjmp_buf* const landing = thread.landing;
    const uint64_t running = thread.running.load(std::memory_order_relaxed);
    ~Scope() {
      thread.landing = landing;
      thread.running.store(running, std::memory_order_relaxed);
    }
  } const scope{ThisThread()};
  const FloatModes modes;
  sigjmp_buf landing;
  if (sigsetjmp(landing, 0)) ThrowTrap(scope.thread);
  scope.thread.entry = entry;
  scope.thread.landing = &landing;
  scope.thread.running.store(id_, std::memory_order_relaxed);
  return entry(slots, block, count);
}

void Guard::Stop(pthread_t handle) {
  uint64_t id = 0;
  ForEachThread([&](GuardedThread& thread) {
    if (pthread_equal(thread.handle, handle)) id = thread.calling;
  });
  StopCall(id);
}

void Guard::Rearm() { armed_at = -1; }

void Guard::Disable() { disabled = true; }

}  // namespace wb

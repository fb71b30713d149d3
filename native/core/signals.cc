#include "core/signals.h"

#include <sys/ucontext.h>

#include <algorithm>
#include <atomic>

namespace wb {
namespace {

/// The handlers that ours has replaced, newest first. One that was installed over ours passes the
/// signal back to ours, which must then go on to the next.
struct Replaced {
  static constexpr int kMost = 4;
  struct sigaction actions[kMost];  // Zeroed, each is the default action.
  std::atomic<int> depth;
  std::atomic<pthread_t> passing;
  /// The instruction and address of the last fault, and how many in a row have had those.
  std::atomic<const void*> instruction, address;
  std::atomic<int> repeats;
} replaced[NSIG];

bool IsHandler(const struct sigaction& action) {
  return action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
}

/// A handler that has been switched off, as Python's faulthandler can be, returns and mends
/// nothing, so the fault comes again at once. Returns how many handlers have shown themselves to be
/// such.
int IdleHandlers(Replaced& before, const siginfo_t& info, void* context) {
  constexpr int kPatience = 100000;  // A live one, such as a collector's, may see a fault repeat.
  const void* instruction = RegistersOf(context).instruction;
  const bool same_place = before.instruction.exchange(instruction) == instruction;
  const bool same_address = before.address.exchange(info.si_addr) == info.si_addr;
  return (before.repeats = same_place && same_address ? before.repeats + 1 : 0) / kPatience;
}

}  // namespace

bool HasHandler(int signal) {
  struct sigaction now{};
  return sigaction(signal, nullptr, &now) == 0 && IsHandler(now);
}

void PutInFront(const Lock&, int signal, SignalHandler handler) {
  struct sigaction now{}, ours{};
  if (sigaction(signal, nullptr, &now) != 0 || now.sa_sigaction == handler) return;
  auto& actions = replaced[signal].actions;
  auto* const known = std::find_if(actions, std::end(actions) - 1, [&](const auto& action) {
    return action.sa_handler == now.sa_handler;
  });
  std::rotate(actions, known, known + 1);
  actions[0] = now;
  ours.sa_sigaction = handler;
  ours.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
  ours.sa_flags |= IsHandler(now) ? now.sa_flags & SA_RESTART : SA_RESTART;
  sigaction(signal, &ours, nullptr);
}

void PassOn(int signal, siginfo_t* info, void* context) {
  Replaced& before = replaced[signal];
  const bool is_fault = signal != SIGURG && signal != SIGINT;
  const int outer = pthread_equal(before.passing, pthread_self()) ? before.depth.load() : 0;
  const int depth = outer || !is_fault ? outer : IdleHandlers(before, *info, context);
  struct sigaction action{};
  if (depth < Replaced::kMost) action = before.actions[depth];
  if (IsHandler(action)) {
    before.passing = pthread_self();
    before.depth = depth + 1;
    action.sa_flags& SA_SIGINFO ? action.sa_sigaction(signal, info, context)
                                : action.sa_handler(signal);
    before.depth = outer;
  } else if (is_fault) {
    std::signal(signal, SIG_DFL);
    raise(signal);
  }
}

Registers RegistersOf(void* context) {
  const auto& machine = static_cast<ucontext_t*>(context)->uc_mcontext;
  const auto at = [](auto value) { return reinterpret_cast<char*>(value); };
#if defined(__APPLE__) && defined(__aarch64__)
  return {at(machine->__ss.__pc), at(machine->__ss.__sp)};
#elif defined(__APPLE__)
  return {at(machine->__ss.__rip), at(machine->__ss.__rsp)};
#elif defined(__aarch64__)
  return {at(machine.pc), at(machine.sp)};
#elif defined(__x86_64__)
  return {at(machine.gregs[REG_RIP]), at(machine.gregs[REG_RSP])};
#else
  return {};
#endif
}

}  // namespace wb

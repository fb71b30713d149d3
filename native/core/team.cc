#include "core/team.h"

#ifdef __linux__

#include <dlfcn.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <string>

#include "core/pool.h"

namespace wb {
namespace {

// GCC's ABI, which the other OpenMP runtimes have too. Only the main thread writes these.
void (*parallel)(void (*)(void*), void*, unsigned threads, unsigned flags);
int (*thread_number)();
int (*most_threads)();
int (*pause_all)(int kind);

template <class Function>
bool Find(Function& function, const char* name) {
  return (function = reinterpret_cast<Function>(dlsym(RTLD_DEFAULT, name)));
}

/// Such a process may have a team whose threads are gone, and GCC's runtime would wait for them.
bool IsForked() {
  constexpr unsigned kForkedWithoutExec = 0x40;
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line, '\0');
  unsigned flags = kForkedWithoutExec;
  std::sscanf(line.c_str() + (line.rfind(')') + 1), " %*c %*d %*d %*d %*d %*d %u", &flags);
  return flags & kForkedWithoutExec;
}

bool HasTeam() {
  static pid_t judged = 0;
  static bool is_forked = false, is_found = false;
  const pid_t process = getpid();
  if (syscall(SYS_gettid) != process) return false;  // Each other thread would get its own team.
  if (judged != process) judged = process, is_forked = IsForked();
  if (!is_forked && !is_found) {
    is_found = Find(parallel, "GOMP_parallel") && Find(thread_number, "omp_get_thread_num") &&
               Find(most_threads, "omp_get_max_threads") &&
               Find(pause_all, "omp_pause_resource_all");
    // We may be the first to start the team, and must not leave a child waiting for it.
    constexpr int kSoftly = 1;
    if (is_found) pthread_atfork([] { pause_all(kSoftly); }, nullptr, nullptr);
  }
  return is_found && !is_forked;
}

}  // namespace

bool RunOnOpenMpTeam(const std::function<void(uint32_t)>& work) {
  if (!HasTeam()) return false;
  // PyTorch takes one thread of each core that has two. A smaller team would waste cores.
  const uint32_t threads = most_threads();
  if (threads < 2 || 2 * threads < ThreadCount()) return false;
  using Work = std::function<void(uint32_t)>;
  const auto start = [](void* each) { (*static_cast<Work*>(each))(thread_number()); };
  parallel(start, const_cast<Work*>(&work), 0, 0);
  return true;
}

}  // namespace wb

#else

bool wb::RunOnOpenMpTeam(const std::function<void(uint32_t)>&) { return false; }

#endif

#include "core/pool.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <list>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "core/sync.h"
#include "core/team.h"

namespace wb {
namespace {

struct Job {
  const uint32_t count;
  const std::function<void(uint32_t)>& block;
  /// By thread, how many blocks of its share have been taken.
  std::vector<std::atomic<uint64_t>> taken = std::vector<std::atomic<uint64_t>>(ThreadCount());
  std::atomic<bool> failed{false};
  std::exception_ptr failure{};
  std::atomic<int> helpers{0};  ///< It changes under the pool's mutex.

  /// A thread does its own share first, so that it finds the same data in its cache each time.
  void Work(uint32_t thread, const std::function<void()>& between) {
    const uint64_t shares = taken.size();
    try {
      for (uint64_t turn = 0; turn < shares; ++turn) {
        const uint64_t share = (thread + turn) % shares;
        const uint64_t first = (count * share + shares - 1) / shares;
        const uint64_t end = (count * (share + 1) + shares - 1) / shares;
        for (uint64_t index; !failed && (index = first + taken[share]++) < end;) {
          block(static_cast<uint32_t>(index));
          if (between) between();
        }
      }
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  }
};

/// Never destroyed: its threads sleep through the process's exit.
class Pool {
 public:
  static Pool& Get() {
    static Pool* pool = nullptr;
    static uint32_t forks = 0;
    const Lock lock;
    // A forked child has none of the threads, and the mutex may have been held.
    if (std::exchange(forks, ForkCount(lock)) != ForkCount(lock) || !pool) pool = new Pool;
    return *pool;
  }

  void Run(Job& job, const std::function<void()>& between) {
    std::unique_lock lock(mutex_);
    for (; threads_ + 1 < ThreadCount(); ++threads_) {
      std::thread([this, thread = threads_ + 1] { Serve(thread); }).detach();
    }
    jobs_.push_back(&job);
    ++posts_;
    lock.unlock();
    posted_.notify_all();
    job.Work(0, between);
    lock.lock();
    jobs_.remove(&job);
    Spin(lock, [&] { return job.helpers == 0; });
    left_.wait(lock, [&] { return job.helpers == 0; });
  }

 private:
  /// Waking a thread takes as long as a small kernel does, so each stays awake for a moment.
  template <class Done>
  static void Spin(std::unique_lock<std::mutex>& lock, Done done) {
    const auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
    lock.unlock();
    while (!done() && std::chrono::steady_clock::now() < end) std::this_thread::yield();
    lock.lock();
  }

  void Serve(uint32_t thread) {
    for (std::unique_lock lock(mutex_);;) {
      if (jobs_.empty()) Spin(lock, [this, seen = posts_.load()] { return posts_ != seen; });
      posted_.wait(lock, [this] { return !jobs_.empty(); });
      Job* job = jobs_.front();
      ++job->helpers;
      lock.unlock();
      job->Work(thread, nullptr);
      lock.lock();
      jobs_.remove(job);
      if (--job->helpers == 0) left_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable posted_, left_;
  std::list<Job*> jobs_;
  std::atomic<uint32_t> posts_{0};
  uint32_t threads_ = 0;
};

uint32_t CountThreads() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::max(1u, std::thread::hardware_concurrency());
}

}  // namespace

uint32_t ThreadCount() {
  static const uint32_t count = CountThreads();
  return count;
}

void RunBlocks(uint32_t count, const std::function<void(uint32_t)>& block,
               const std::function<void()>& between) {
  Job job{count, block};
  const std::function<void()> nothing;
  if (!RunOnOpenMpTeam([&](uint32_t thread) { job.Work(thread, thread ? nothing : between); })) {
    Pool::Get().Run(job, between);
  }
  if (job.failure) std::rethrow_exception(job.failure);
}

}  // namespace wb

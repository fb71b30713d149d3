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

#include "core/sync.h"

namespace wb {
namespace {

struct Job {
  const uint32_t count;
  const std::function<void(uint32_t)>& block;
  std::atomic<uint64_t> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr failure{};
  std::atomic<int> helpers{0};  ///< It changes under the pool's mutex.

  void Work(const std::function<void()>& between) {
    try {
      for (uint64_t index; !failed && (index = next++) < count;) {
        block(static_cast<uint32_t>(index));
        if (between) between();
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
    for (; threads_ + 1 < ThreadCount(); ++threads_) std::thread([this] { Serve(); }).detach();
    jobs_.push_back(&job);
    ++posts_;
    lock.unlock();
    posted_.notify_all();
    job.Work(between);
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

  void Serve() {
    for (std::unique_lock lock(mutex_);;) {
      if (jobs_.empty()) Spin(lock, [this, seen = posts_.load()] { return posts_ != seen; });
      posted_.wait(lock, [this] { return !jobs_.empty(); });
      Job* job = jobs_.front();
      ++job->helpers;
      lock.unlock();
      job->Work(nullptr);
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
  Pool::Get().Run(job, between);
  if (job.failure) std::rethrow_exception(job.failure);
}

}  // namespace wb

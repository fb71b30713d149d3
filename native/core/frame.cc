#include "core/frame.h"

#include <pthread.h>

#include <algorithm>
#include <cstdint>

#include "core/error.h"

namespace wb {
namespace {

constexpr size_t kStackReserve = 256 * 1024;

}  // namespace

/// The addresses, at the far end of this thread's stack, in which no call may start.
struct Reserve {
  uintptr_t start = 0;
  size_t size = 0;
};

static Reserve FindReserve() {
  void* low = nullptr;
  size_t size = 0;
#ifdef __APPLE__
  size = pthread_get_stacksize_np(pthread_self());
  low = static_cast<char*>(pthread_get_stackaddr_np(pthread_self())) - size;
#else
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
    pthread_attr_getstack(&attributes, &low, &size);
    pthread_attr_destroy(&attributes);
  }
#endif
  return {reinterpret_cast<uintptr_t>(low), std::min(kStackReserve, size / 4)};
}

struct Frame::Stack {
  const Frame* top = nullptr;
  bool measured = false;
  Reserve reserve;
};

Frame::Stack& Frame::ThisThread() {
  thread_local Stack stack;
  return stack;
}

Frame::Frame(const void* owner, const std::string& op)
    : stack_(ThisThread()), outer_(stack_.top), owner_(owner) {
  // Python's recursion limit counts frames, not bytes, and users raise it.
  if (outer_) {
    if (!stack_.measured) stack_ = {outer_, true, FindReserve()};
    const auto here = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
    if (here - stack_.reserve.start < stack_.reserve.size) {
      Fail(Fault::kRecursion, op, "ops called each other until the stack was nearly full. ",
           "Look for a cycle of calls that never ends.");
    }
  }
  stack_.top = this;
}

Frame::~Frame() { stack_.top = outer_; }

bool Frame::InsideAny() { return ThisThread().top != nullptr; }

bool Frame::Inside(const void* owner) {
  for (const Frame* frame = ThisThread().top; frame; frame = frame->outer_) {
    if (frame->owner_ == owner) return true;
  }
  return false;
}

}  // namespace wb

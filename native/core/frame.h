#pragma once

#include <string>

namespace wb {

/// Marks this thread as running an op's code until the end of the scope.
class Frame {
 public:
  /// Throws Fault::kRecursion when the thread's stack is nearly spent.
  Frame(const void* owner, const std::string& op);
  ~Frame();
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;

  static bool InsideAny();
  static bool Inside(const void* owner);

 private:
  struct Stack;
  static Stack& ThisThread();

  Stack& stack_;
  const Frame* outer_;
  const void* owner_;
};

}  // namespace wb

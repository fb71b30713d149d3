#pragma once

#include <cstdint>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace wb {

enum class Fault {
  kDefinition,
  kCall,
  kContract,
  kUnsupported,
  kInUse,
  kStale,
  kRecursion,
  kKernel,     ///< Raised by the op's own code.
  kCrash,      ///< A native kernel faulted.
  kInterrupt,  ///< Ctrl-C or an exit request. The core never recovers from one.
};

class Error : public std::runtime_error {
 public:
  using Shapes = std::vector<std::vector<int64_t>>;

  Error(Fault fault, const std::string& message, Shapes shapes = {})
      : std::runtime_error(message), fault_(fault), shapes_(std::move(shapes)) {}
  Fault fault() const { return fault_; }
  /// For a gradient that does not fit its input: the shapes of the two.
  const Shapes& shapes() const { return shapes_; }

 private:
  Fault fault_;
  Shapes shapes_;
};

/// "[op] " followed by the parts.
template <class... Parts>
std::string Message(const std::string& op, const Parts&... parts) {
  std::ostringstream text;
  ((text << '[' << op << "] ") << ... << parts);
  return text.str();
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void Fail(Fault fault, const std::string& op,
                                                 const Parts&... parts) {
  throw Error(fault, Message(op, parts...));
}

template <class Strings>
std::string Join(const Strings& strings) {
  std::string text;
  for (const auto& item : strings) (text += text.empty() ? "" : ", ") += item;
  return text;
}

}  // namespace wb

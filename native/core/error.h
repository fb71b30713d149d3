#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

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
  kInterrupt,  ///< Ctrl-C or an exit request. The core never recovers from one.
};

class Error : public std::runtime_error {
 public:
  Error(Fault fault, const std::string& message) : std::runtime_error(message), fault_(fault) {}
  Fault fault() const { return fault_; }

 private:
  Fault fault_;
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

#pragma once

#include <future>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <thread>

#include "wb/host.h"

namespace wb::hosts {

struct Failure : std::runtime_error {
  Failure(wb_status status, const std::string& message)
      : std::runtime_error(message), status(status) {}
  wb_status status;
};

struct Config {
  std::string library, executable, package_path;
};

/// The process's Python: one that was running, or else one that this starts.
class Interpreter {
 public:
  explicit Interpreter(const Config& config);

  /// Makes workbench.frontends.host importable, and imports it.
  void Connect(const std::string& package_path);

  /// Calls that step of the module with the arguments' addresses, and throws its failure.
  void Call(const char* step, std::initializer_list<const void*> arguments) const;

  /// False once whoever owns a joined interpreter has finalized it.
  bool running() const;

  /// Finalizes it if it is ours.
  void Finish();

 private:
  void Start(const Config& config);

  struct Api;
  const Api* api_ = nullptr;
  void* dispatch_ = nullptr;
  /// Python has to be finalized on the thread that started it, which no host thread can promise.
  std::thread owner_;
  std::promise<void> finish_;
};

}  // namespace wb::hosts

// The C ABI. It keeps the bridge's state and the interpreter's life, and leaves each step's work
// to workbench.frontends.host, which goes through the same core as any other caller.

#include "wb/host.h"

#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <mutex>

#include "hosts/interpreter.h"

namespace wb::hosts {
namespace {

struct State {
  std::mutex mutex;  ///< Never held while Python runs.
  std::condition_variable idle;
  Config config;
  bool up = false;
  bool shut_down = false;
  int calls = 0;
  std::mutex starting;
  Interpreter* interpreter = nullptr;
  std::atomic<bool> connected{false};
};

// Never destroyed: a host may exit without shutting down.
State& state = *new State;
thread_local std::string last_error;
thread_local int depth = 0;

template <class Function>
wb_status Guarded(Function function) {
  try {
    function();
    last_error.clear();
    return WB_OK;
  } catch (const Failure& failure) {
    last_error = failure.what();
    return failure.status;
  } catch (const std::exception& error) {
    last_error = error.what();
    return WB_OP_FAILED;
  }
}

void Require(const void* pointer, const char* name) {
  if (!pointer)
    throw Failure(WB_INVALID_ARGUMENT, std::string("The argument `") + name + "` is null.");
}

[[noreturn]] void RefuseAfterShutdown() {
  throw Failure(WB_WRONG_STATE, "The bridge was shut down, which is final. Reset can be repeated.");
}

/// Keeps a shutdown waiting for a scope, unless there has been one.
struct Busy {
  Busy() {
    const std::lock_guard lock(state.mutex);
    admitted = !state.shut_down || depth > 0;
    ++state.calls, ++depth;
  }
  ~Busy() {
    const std::lock_guard lock(state.mutex);
    --depth;
    if (--state.calls == 0) state.idle.notify_all();
  }
  bool has_python() const { return admitted && state.connected && state.interpreter->running(); }

  bool admitted;
};

wb_status OpStep(const char* step,
                 std::initializer_list<std::pair<const void*, const char*>> required,
                 std::initializer_list<const void*> arguments) {
  return Guarded([&] {
    for (const auto& [pointer, name] : required) Require(pointer, name);
    const Busy busy;
    if (!busy.has_python()) RefuseAfterShutdown();
    state.interpreter->Call(step, arguments);
  });
}

template <class Take>
wb_status Producing(const char* step, const char* id, const wb_call* call, Take take, void* user) {
  const auto* taker = reinterpret_cast<const void*>(take);
  return OpStep(step, {{id, "id"}, {call, "call"}, {taker, "take"}}, {id, call, taker, user});
}

wb_status DestroyHolder(const char* id, int* existed) {
  return Guarded([&] {
    Require(id, "id");
    if (existed) *existed = 0;
    if (const Busy busy; busy.has_python())
      state.interpreter->Call("destroy_holder", {id, existed});
  });
}

constexpr wb_op_callbacks kCallbacks = {
    [](const char* op_type, const char* id) {
      return OpStep("create_holder", {{op_type, "op_type"}, {id, "id"}}, {op_type, id});
    },
    DestroyHolder,
    [](auto... arguments) { return Producing("infer", arguments...); },
    [](const char* id, const wb_call* call) {
      return OpStep("compile", {{id, "id"}, {call, "call"}}, {id, call});
    },
    [](auto... arguments) { return Producing("declare_launches", arguments...); },
    [](auto... arguments) { return Producing("execute", arguments...); },
};

wb_status SetConfig(const wb_config* config) {
  return Guarded([&] {
    Require(config, "config");
    const auto text = [](const char* value) { return value ? value : ""; };
    const std::lock_guard lock(state.mutex);
    if (state.shut_down) RefuseAfterShutdown();
    if (state.up)
      throw Failure(WB_WRONG_STATE, "The bridge is up. Reset it before configuring it.");
    state.config = {text(config->python_library), text(config->python_executable),
                    text(config->package_path)};
  });
}

wb_status RegisterOps(wb_registrar registrar, void* user) {
  return Guarded([&] {
    Require(reinterpret_cast<const void*>(registrar), "registrar");
    const Busy busy;
    if (!busy.admitted) RefuseAfterShutdown();
    std::unique_lock lock(state.mutex);
    const Config config = state.config;
    lock.unlock();
    {
      const std::lock_guard starting(state.starting);
      if (!state.interpreter) state.interpreter = new Interpreter(config);
    }
    if (!state.interpreter->running()) RefuseAfterShutdown();
    state.interpreter->Connect(config.package_path);
    state.connected = true;
    lock.lock();
    state.up = true;
    lock.unlock();
    // Python's own copy of the environment is from when it started.
    state.interpreter->Call(
        "register_ops", {reinterpret_cast<const void*>(registrar), user, &kCallbacks,
                         std::getenv("WORKBENCH_OP_PATH"), std::getenv("ASCEND_CUSTOM_OPP_PATH")});
  });
}

wb_status Reset() {
  return Guarded([] {
    const Busy busy;
    {
      const std::lock_guard lock(state.mutex);
      state.up = false;
    }
    if (busy.has_python()) state.interpreter->Call("reset", {});
  });
}

wb_status Shutdown() {
  return Guarded([] {
    if (depth > 0) throw Failure(WB_WRONG_STATE, "Shutdown cannot be called from a callback.");
    {
      std::unique_lock lock(state.mutex);
      if (state.shut_down) return;
      state.shut_down = true;
      state.idle.wait(lock, [] { return state.calls == 0; });
    }
    const bool has_python = state.connected && state.interpreter->running();
    const wb_status status = Guarded([&] {
      if (has_python) state.interpreter->Call("shutdown", {});
    });
    if (state.interpreter) state.interpreter->Finish();
    if (status != WB_OK) throw Failure(status, last_error);
  });
}

constexpr wb_bridge kBridge = {WB_ABI_VERSION, SetConfig, RegisterOps, Reset, Shutdown};

}  // namespace
}  // namespace wb::hosts

wb_status wb_get_bridge(uint32_t abi_version, const wb_bridge** bridge) {
  using namespace wb::hosts;
  return Guarded([&] {
    Require(bridge, "bridge");
    *bridge = abi_version == WB_ABI_VERSION ? &kBridge : nullptr;
    if (!*bridge) {
      throw Failure(WB_WRONG_VERSION, "ABI version " + std::to_string(abi_version) +
                                          " was asked for, but this library has version " +
                                          std::to_string(WB_ABI_VERSION) + ".");
    }
  });
}

const char* wb_last_error(void) { return wb::hosts::last_error.c_str(); }

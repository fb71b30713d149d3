#include "executor/machine.h"
#include "module/bindings.h"

namespace wb::module {
namespace {

using Numbers = std::vector<int64_t>;
/// A step's name, its lanes and its site, its output's and inputs' offsets, and its numbers.
using Written = std::tuple<std::string, int64_t, int64_t, std::array<int64_t, 5>, Numbers>;
using WrittenBuffer = std::tuple<uintptr_t, int64_t, int64_t, int64_t,
                                 std::vector<std::array<int64_t, 2>>, bool, bool, uintptr_t>;

const executor::Steps& AllSteps() {
  static const auto* const steps = [] {
    auto* steps = new executor::Steps;
    executor::AddElementwiseSteps(*steps);
    executor::AddShapeSteps(*steps);
    executor::AddMemorySteps(*steps);
    executor::AddControlSteps(*steps);
    return steps;
  }();
  return *steps;
}

executor::Code Assemble(const std::vector<Written>& written, int64_t start, int64_t bytes) {
  executor::Code code{{}, start, bytes};
  for (const auto& [name, lanes, site, at, numbers] : written) {
    code.instructions.push_back(
        {AllSteps().at(name), lanes, site, at[0], {at[1], at[2], at[3], at[4]}, numbers});
  }
  return code;
}

executor::Buffer ReadBuffer(const WrittenBuffer& written) {
  return std::apply([](auto... fields) { return executor::Buffer{fields...}; }, written);
}

/// `run` is an `interpreter.execution.Execution`. Returns the fault or None, the races, the work
/// and how many programs started.
py::tuple RunLaunch(const executor::Code& code, const py::object& run) {
  executor::Settings settings{};
  std::tie(settings.grid, settings.first, settings.last, settings.watched, settings.most_resident,
           settings.finds_races, settings.narrowest, settings.owner, settings.arguments) =
      run.attr("settings")
          .cast<std::tuple<std::array<int64_t, 3>, int64_t, int64_t, int64_t, int64_t, bool,
                           int64_t, int64_t, Numbers>>();
  const py::buffer_info counts = py::buffer(run.attr("counts")).request(true);
  settings.counts = static_cast<executor::Counts*>(counts.ptr);
  settings.tick = [&](int64_t work, int64_t started) {
    if (PyErr_CheckSignals() < 0) throw py::error_already_set();
    run.attr("tick")(work, started);
  };
  settings.call = [&](int64_t index, char* registers, int64_t program) {
    run.attr("call")(index, py::memoryview::from_memory(registers, code.register_bytes), program);
  };
  settings.find = [&](uintptr_t address) -> std::optional<executor::Buffer> {
    const py::object found = run.attr("find")(address);
    if (found.is_none()) return std::nullopt;
    return ReadBuffer(found.cast<WrittenBuffer>());
  };
  std::vector<executor::Buffer> buffers;
  for (const py::handle each : run.attr("buffers")) {
    buffers.push_back(ReadBuffer(each.cast<WrittenBuffer>()));
  }
  executor::Machine machine(code, std::move(settings), std::move(buffers));
  py::object fault = py::none();
  try {
    machine.Run();
  } catch (const executor::Fault& f) {
    fault = py::make_tuple(static_cast<int>(f.kind), f.site, f.program, f.buffer, f.offset);
  }
  py::list races;
  for (const executor::Race& r : machine.races.found) {
    races.append(py::make_tuple(r.site, r.program, static_cast<int>(r.access), r.other_site,
                                r.other_program, static_cast<int>(r.other_access), r.buffer,
                                r.offset, r.is_harmless));
  }
  return py::make_tuple(fault, races, machine.work, machine.started());
}

}  // namespace

void BindExecutor(py::module_& m) {
  py::class_<executor::Code>(m, "KernelCode").def(py::init(&Assemble)).def("execute", RunLaunch);
  m.def("has_step", [](const std::string& name) { return AllSteps().count(name) > 0; });
}

}  // namespace wb::module

#include "core/plan.h"

#include <cstring>

#include "bridge/arrays.h"
#include "bridge/attributes.h"
#include "bridge/caller.h"
#include "module/bindings.h"

namespace wb::module {
namespace {

using namespace bridge;

/// `number` is a workbench.graphs.values.Number, which the graph keeps alive.
std::function<Plan::Scalar(const Call&)> Beside(py::handle number) {
  return [number](const Call& call) {
    const Gil gil;
    py::list dtypes;
    for (const Tensor& input : call.inputs.values) {
      if (input.dtype) dtypes.append(FromDType(*input.dtype));
    }
    const Tensor tensor = OwningTensor(CallMethod(number, "beside", dtypes));
    Plan::Scalar scalar{tensor.dtype, {}};
    std::memcpy(scalar.bytes, tensor.data, tensor.dtype->size);
    return scalar;
  };
}

/// The plan borrows all that it uses from `bindings`, which whoever runs it must keep.
Plan Make(const py::list& bindings, size_t given, std::vector<int> results) {
  std::vector<Plan::Node> nodes;
  for (const py::handle binding : bindings) {
    Plan::Node& node = nodes.emplace_back();
    node.holder = binding.attr("holder").cast<Holder*>();
    node.revision = binding.attr("program").attr("native").cast<const RevisionHandle&>().revision;
    node.backend = FindBackend(*node.revision, binding.attr("backend"));
    node.inputs =
        FromLists<Plan::Operand>(binding.attr("inputs"), [](py::handle value, auto& operand) {
          if (py::isinstance<py::int_>(value)) {
            operand.value = value.cast<int>();
          } else {
            operand.number = Beside(value);
          }
        });
    node.outputs = FromLists<int>(
        binding.attr("outputs"), [](py::handle value, int& output) { output = value.cast<int>(); });
    for (const py::handle value : binding.attr("attributes")) {
      ToAttribute(value, node.attributes.emplace_back());
    }
  }
  return Plan(std::move(nodes), given, std::move(results));
}

py::object Execute(const Plan& plan, const py::list& given, const py::object& observer,
                   py::list position) {
  PythonCaller caller;
  Plan::Run run{{}, caller};
  for (const py::handle array : given) {
    run.given.push_back(OwningTensor(py::reinterpret_borrow<py::object>(array)));
  }
  if (!observer.is_none()) {
    run.observer = [&](size_t node, const Adapter& adapter, const Call& call,
                       const Ports<Tensor>& outputs) {
      CallMethod(observer, "__call__", node, Object(adapter.state()), Owners(call.inputs),
                 AttributeValues(call), Owners(outputs));
    };
  }
  std::optional<std::vector<Tensor>> results;
  try {
    results = plan.Execute(run);
  } catch (const std::exception&) {
    position.append(run.position);
    throw;
  }
  if (!results) return py::none();
  py::list arrays;
  for (Tensor& result : *results) {
    const bool is_given = std::any_of(given.begin(), given.end(), [&](py::handle array) {
      return array.is(Object(result.owner));
    });
    if (result.dtype && !is_given) MakeExclusive(result);
    arrays.append(result.dtype ? Object(result.owner) : py::handle(Py_None));
  }
  return std::move(arrays);
}

}  // namespace

void BindPlan(py::module_& m) {
  py::class_<Plan>(m, "Plan")
      .def(py::init([](const py::list& bindings, size_t given, std::vector<int> results) {
        return new Plan(Make(bindings, given, std::move(results)));
      }))
      .def_property_readonly("pending", &Plan::pending)
      .def("execute", Execute);
}

}  // namespace wb::module

#include "core/holder.h"

#include "bridge/arrays.h"
#include "bridge/attributes.h"
#include "bridge/caller.h"
#include "bridge/program.h"
#include "module/bindings.h"

namespace wb::module {
namespace {

using namespace bridge;

// Only threads with the GIL change a holder that Python owns, so the collector's passes agree.
int VisitHolder(const Holder& holder, visitproc visit, void* arg) {
  Py_VISIT(Object(holder.arguments()).ptr());
  if (const auto adapter = holder.Peek()) Py_VISIT(Object(adapter->state()).ptr());
  return 0;
}

std::unique_ptr<Holder> Open(std::shared_ptr<Entry> entry, std::string id, py::object arguments,
                             const RevisionHandle* pinned) {
  return std::make_unique<Holder>(std::move(entry), std::move(id), Own(std::move(arguments)),
                                  pinned ? pinned->revision : nullptr);
}

py::object InstanceOf(const Adapter* adapter) {
  return adapter ? py::reinterpret_borrow<py::object>(Object(adapter->state())) : py::none();
}

enum class Purpose { kGradient, kCheck, kExposedCheck };

/// A call that also gives all that a backward pass needs.
template <Purpose kPurpose>
py::tuple Record(Holder& holder, const py::tuple& args, const py::dict& kwargs,
                 py::handle backend) {
  const Holder::Use use = holder.Acquire();
  if (use->revision()->hosted) {
    Fail(Fault::kUnsupported, use->revision()->op(),
         "is no longer written in NumPy. Call it as it is.");
  }
  if (kPurpose == Purpose::kGradient) use->revision()->Require(kBackward);
  const Binder& binder = BinderOf(*use->revision());
  Call call;
  Ports<Tensor> outputs;
  BindCall(binder, args, kwargs, call);
  call.backend = ResolveBackend(*use->revision(), backend);
  call.exposed = kPurpose == Purpose::kExposedCheck;
  PythonCaller caller;
  use->Execute(call, outputs, caller);
  caller.Resume();
  for (Tensor& output : outputs.values) caller.Share(output);
  holder.CountCall();
  return py::make_tuple(binder.Pack(outputs), Object(use->state()), Owners(call.inputs),
                        AttributeValues(call), Owners(outputs));
}

/// Takes a step that needs no data: "infer", "compile", "declare", or "all" that a call would take.
/// Gives the inferred specs and the declaration, or None if the holder has left `expected`.
py::object Prepare(Holder& holder, const std::string& step, const RevisionHandle& expected,
                   py::handle inputs, const py::tuple& attributes, py::handle backend) {
  const Holder::Use use = holder.Acquire();
  const Revision& revision = *use->revision();
  if (&revision != expected.revision.get()) return py::none();
  Call call;
  const Ports<Spec> specs = ToSpecs(inputs);
  call.inputs.counts = specs.counts;
  for (const Spec& spec : specs.values)
    static_cast<Spec&>(call.inputs.values.emplace_back()) = spec;
  for (const py::handle value : attributes) ToAttribute(value, call.attributes.emplace_back());
  call.backend = ResolveBackend(revision, backend);

  py::object outputs = py::none(), declaration = py::none();
  if (step == "infer" || revision.Can(kInfer)) outputs = Specs(*use->Infer(call));
  if (step == "compile" || (step == "all" && revision.Can(kCompile))) use->Compile(call);
  if (step == "declare" || (step == "all" && revision.Launches(call.backend))) {
    const std::shared_ptr<const Launches> launches = use->Declare(call);
    if (step == "all") launches->RequireRunnable(revision.op());
    declaration = py::reinterpret_borrow<py::object>(Object(launches->origin));
  }
  return py::make_tuple(outputs, declaration);
}

}  // namespace

void BindHolder(py::module_& m) {
  py::class_<Rehearsal>(m, "Rehearsal").def(py::init()).def("clear", &Rehearsal::Clear);
  m.def("swap_rehearsal", Rehearsal::Swap, py::return_value_policy::reference);
  m.def("rehearsal", Rehearsal::Current, py::return_value_policy::reference);
  py::class_<Holder>(m, "Holder", Traversed<Holder, VisitHolder>())
      .def(py::init(&Open))
      .def_readwrite("disposable", &Holder::disposable)
      .def_property_readonly("id", &Holder::id)
      .def_property_readonly("closed", &Holder::closed)
      .def_property_readonly("pinned", &Holder::pinned)
      .def_property_readonly("arguments", [](const Holder& h) { return Object(h.arguments()); })
      .def_property_readonly("calls", &Holder::calls)
      .def("follow", [](Holder& holder) { return InstanceOf(&*holder.Acquire()); })
      .def("peek", [](const Holder& holder) { return InstanceOf(holder.Peek().get()); })
      .def("record", Record<Purpose::kGradient>)
      .def("observe", Record<Purpose::kCheck>)
      .def("expose", Record<Purpose::kExposedCheck>)
      .def("prepare", Prepare)
      .def("acquire",
           [](Holder& holder, Registry& registry, const RevisionHandle& current) {
             holder.Keep(registry.Acquire(current.revision->descriptor, holder.id()));
           })
      .def("pin", &Holder::Pin)
      .def("pin_in_place", &Holder::PinInPlace)
      .def_property_readonly("failed", &Holder::failed)
      .def("unpin", &Holder::Unpin)
      .def("close", &Holder::Close);
}

}  // namespace wb::module

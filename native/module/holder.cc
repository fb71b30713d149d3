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
  if (kPurpose == Purpose::kGradient) use->revision()->Require(kBackward);
  const Binder& binder = BinderOf(*use->revision());
  Call call;
  Ports<Tensor> outputs;
  BindCall(binder, args, kwargs, call);
  call.backend = FindBackend(*use->revision(), backend);
  call.exposed = kPurpose == Purpose::kExposedCheck;
  PythonCaller caller;
  use->Execute(call, outputs, caller);
  caller.Resume();
  for (Tensor& output : outputs.values) caller.Share(output);
  holder.CountCall();
  return py::make_tuple(binder.Pack(outputs), Object(use->state()), Owners(call.inputs),
                        AttributeValues(call), Owners(outputs));
}

enum class Stage { kInfer, kCompile, kAll };

/// Does all, up to `stage`, for a signature that can be done without data. None if it is not
/// `expected` by now.
py::object Prepare(Holder& holder, const RevisionHandle& expected, py::handle inputs,
                   const py::tuple& attributes, py::handle backend, Stage stage) {
  const Holder::Use use = holder.Acquire();
  const Revision& revision = *use->revision();
  if (&revision != expected.revision.get()) return py::none();
  Call call;
  const Ports<Spec> specs = ToSpecs(inputs);
  call.inputs.counts = specs.counts;
  for (const Spec& spec : specs.values)
    static_cast<Spec&>(call.inputs.values.emplace_back()) = spec;
  for (const py::handle value : attributes) ToAttribute(value, call.attributes.emplace_back());

  const Adapter::Specs inferred = revision.Can(kInfer) ? use->Infer(call) : nullptr;
  if (stage == Stage::kInfer) return Specs(*use->Infer(call));
  if (stage == Stage::kCompile || revision.Can(kCompile)) use->Compile(call);
  call.backend = FindBackend(revision, backend);
  if (stage == Stage::kAll && revision.Launches(call.backend)) use->Declare(call);
  return inferred ? py::object(Specs(*inferred)) : py::none();
}

}  // namespace

void BindHolder(py::module_& m) {
  py::class_<Holder>(m, "Holder", Traversed<Holder, VisitHolder>())
      .def(py::init(&Open))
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
      .def("infer",
           [](Holder& h, const RevisionHandle& r, py::handle inputs, py::tuple attributes) {
             return Prepare(h, r, inputs, attributes, {}, Stage::kInfer);
           })
      .def("compile",
           [](Holder& h, const RevisionHandle& r, py::handle inputs, py::tuple attributes) {
             return Prepare(h, r, inputs, attributes, {}, Stage::kCompile);
           })
      .def("prepare",
           [](Holder& h, const RevisionHandle& r, py::handle inputs, py::tuple attributes,
              py::handle backend) {
             return Prepare(h, r, inputs, attributes, backend, Stage::kAll);
           })
      .def("acquire",
           [](Holder& holder, Registry& registry, const RevisionHandle& current) {
             holder.Keep(registry.Acquire(current.revision->descriptor, holder.id()));
           })
      .def("pin", &Holder::Pin)
      .def("unpin", &Holder::Unpin)
      .def("close", &Holder::Close);
}

}  // namespace wb::module

#include "bridge/program.h"

#include <pybind11/stl.h>
#include <structmember.h>

#include "bridge/arrays.h"
#include "bridge/attributes.h"
#include "bridge/caller.h"
#include "bridge/probes.h"

namespace wb::bridge {
namespace {

struct Context {
  std::string op;
  Ref weak_program;
  const Binder* binder;
  const Revision* revision = nullptr;
  py::handle probes{};  ///< The program's.

  py::object Program() const {
    py::object program = Vectorcall(Object(weak_program), nullptr, 0);
    if (program.is_none()) Fail(Fault::kStale, op, "this revision is gone. Call the op again.");
    return program;
  }

  /// Calls that method of the program if any data that is watched for it has changed.
  void IfChanged(const char* method) const {
    const py::object program = Program();
    if (AnyProbeFails(probes)) {
      CallMethod(program, method);
    }
  }

  /// For code that a review has just come before. What it changes is its own state.
  template <class Function>
  auto Reviewed(Function function) const {
    struct Afterwards {
      const Context& context;
      ~Afterwards() noexcept(false) {
        try {
          if (context.revision->watched) context.IfChanged("note_own_changes");
        } catch (const Error&) {
          if (!std::uncaught_exceptions()) throw;
        }
      }
    } afterwards{*this};
    return Annotating(function);
  }

  template <class Function>
  auto RunReviewed(Function function) const {
    const Gil gil;
    return Reviewed(function);
  }

  /// Runs the op's code with the GIL. Its exception gains a note that names the op.
  template <class Function>
  auto Run(Function function) const {
    const Gil gil;
    return Annotating(function);
  }

  template <class Function>
  auto Annotating(Function function) const {
    try {
      return function();
    } catch (const PythonError& error) {
      try {
        CallMethod(Program(), "annotate", error.value());
      } catch (const Error&) {
        // Out of stack, most likely. The user's exception matters more than its note.
      }
      throw;
    }
  }
};

void Execute(const Context& context, const Ref& state, const Call& call, Ports<Tensor>& outputs) {
  PyObject* instance = Object(state).ptr();
  // `functions` is one of the instance's __slots__. Looking it up by name would be a tenth of a
  // call.
  static const Py_ssize_t offset = [&] {
    const py::object slot = py::type::handle_of(instance).attr("functions");
    return reinterpret_cast<PyMemberDescrObject*>(slot.ptr())->d_member->offset;
  }();
  PyObject* functions = *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(instance) + offset);
  auto kernel = py::reinterpret_borrow<py::object>(PyList_GET_ITEM(functions, call.backend));
  if (kernel.is_none()) kernel = CallMethod(instance, "bind", call.backend);
  context.binder->Execute(kernel, call, outputs);
}

Ports<Tensor> Backward(const Ref& state, const Call& call, const Ports<Tensor>& outputs,
                       const Ports<Tensor>& output_gradients) {
  Ports<Tensor> gradients =
      ToTensors(CallMethod(Object(state), "backward", Views(output_gradients), Views(outputs),
                           Views(call.inputs), AttributeValues(call)));
  for (Tensor& gradient : gradients.values) {
    if (gradient.dtype) MakeExclusive(gradient);
  }
  return gradients;
}

/// Reads a workbench.kernels.launches.Declaration.
void Declare(const Ref& state, const Call& call, Launches& launches) {
  const py::object declared =
      CallMethod(Object(state), "declare", Specs(call.inputs), Specs(launches.outputs),
                 AttributeValues(call), call.backend);
  launches.origin = Own(declared);
  launches.workspaces = declared.attr("workspaces").cast<std::vector<size_t>>();
  launches.guarded = declared.attr("guarded").cast<bool>();
  launches.aliases = declared.attr("aliases").cast<std::vector<int>>();
  for (const py::handle each : declared.attr("launches")) {
    Launch& launch = launches.launches.emplace_back();
    launch.name = each.attr("entry").cast<std::string>();
    launch.entry = reinterpret_cast<Launch::Entry>(CallMethod(each, "_address").cast<uintptr_t>());
    launch.locate = [each](const std::vector<uint64_t>& offsets) {  // `origin` keeps it alive.
      const Gil gil;
      return CallMethod(each, "_locate", offsets).cast<std::string>();
    };
    launch.blocks = each.attr("blocks").cast<uint32_t>();
    for (const auto& [kind, value] :
         each.attr("slots").cast<std::vector<std::pair<int, uint64_t>>>()) {
      launch.slots.push_back({static_cast<Launch::Slot::Kind>(kind), value});
    }
  }
}

/// Unlike `Views`, it takes memory that Python does not own too, and copies that.
py::list Readable(const Ports<Tensor>& ports) {
  Ports<Tensor> shared;
  shared.counts = ports.counts;
  for (const Tensor& tensor : ports.values) {
    PythonCaller().Share(shared.values.emplace_back() = tensor.Borrowed());
  }
  return Views(shared);
}

/// The revision that holds these also owns `c`.
Callbacks MakeCallbacks(const Context* c) {
  Callbacks callbacks;
  callbacks.create = [c](const Ref& arguments) {
    return c->RunReviewed(
        [&] { return Own(CallMethod(c->Program(), "create", Object(arguments))); });
  };
  callbacks.infer = [c](const Ref& state, const Call& call) {
    return c->RunReviewed([&] {
      return ToSpecs(CallMethod(Object(state), "infer", Specs(call.inputs), AttributeValues(call)));
    });
  };
  callbacks.compile = [c](const Ref& state, const Call& call) {
    c->RunReviewed(
        [&] { CallMethod(Object(state), "compile", Specs(call.inputs), AttributeValues(call)); });
  };
  callbacks.execute = [c](const Ref& state, const Call& call, Ports<Tensor>& outputs) {
    // Whoever made NumPy arrays of the inputs has the GIL.
    c->Reviewed([&] { Execute(*c, state, call, outputs); });
  };
  callbacks.backward = [c](const auto&... args) {
    return c->RunReviewed([&] { return Backward(args...); });
  };
  callbacks.declare_launches = [c](auto&&... args) { c->RunReviewed([&] { Declare(args...); }); };
  callbacks.serialize = [c](const Ref& state) {
    return c->Run([&] { return CallMethod(Object(state), "serialize").cast<std::string>(); });
  };
  callbacks.deserialize = [c](const Ref& state, const std::string& data) {
    c->Run([&] { CallMethod(Object(state), "deserialize", py::bytes(data)); });
  };
  callbacks.review = [c] {
    const Gil gil;
    c->IfChanged("review");
  };
  callbacks.outdated = [c](const Ref& state) {
    return c->RunReviewed([&] { return CallMethod(Object(state), "is_outdated").cast<bool>(); });
  };
  callbacks.begin_call = [](const Ref& state, const Call& call) {
    const Gil gil;
    return Own(
        CallMethod(Object(state), "begin_call", Readable(call.inputs), AttributeValues(call)));
  };
  callbacks.end_call = [](const Ref& begun, const Ports<Tensor>* outputs) {
    const Gil gil;
    CallMethod(Object(begun), "__call__", outputs ? py::object(Readable(*outputs)) : py::none());
  };
  callbacks.locate = [c](Capability capability) {
    const Gil gil;
    return CallMethod(c->Program(), "locate", CapabilityNames(capability)[0]).cast<std::string>();
  };
  callbacks.warn = [c](const std::string& message) {
    const Gil gil;
    CallMethod(c->Program(), "warn", message);
  };
  callbacks.pause = Pause;
  return callbacks;
}

}  // namespace

RevisionPtr MakeRevision(py::handle program) {
  const auto& binder = program.attr("binder").cast<const Binder&>();
  const auto context =
      std::make_shared<Context>(Context{binder.schema().op, Own(py::weakref(program)), &binder});
  auto revision = std::make_shared<Revision>();
  context->revision = revision.get();
  context->probes = py::object(program.attr("probes"));
  revision->descriptor = {context->op, program.attr("key").cast<std::string>(), 0};
  const py::object capabilities = program.attr("capabilities");
  for (uint32_t bit = 1; bit; bit <<= 1) {
    for (const std::string& name : CapabilityNames(bit)) {
      if (capabilities.contains(name)) revision->descriptor.capabilities |= bit;
    }
  }
  revision->number = program.attr("number").cast<int>();
  revision->schema = binder.schema();
  revision->callbacks = MakeCallbacks(context.get());
  revision->backends.clear();
  for (const py::handle name : program.attr("backends")) {
    const py::object kernel = program.attr("definition").attr("kernels")[name];
    revision->backends.push_back({name.cast<std::string>(), kernel.attr("launches").cast<bool>()});
  }
  revision->infer_reads = 0;
  for (const py::handle index : program.attr("infer_reads")) {
    revision->infer_reads |= AttributeMask{1} << std::min(index.cast<int>(), 63);
  }
  revision->infer_reads_state = program.attr("infer_reads_state").cast<bool>();
  revision->stateless = !program.attr("definition").attr("is_class").cast<bool>();
  revision->hosted = !program.attr("definition").attr("hosting").is_none();
  revision->context = context;
  revision->Validate();
  return revision;
}

const Binder& BinderOf(const Revision& revision) {
  return *static_cast<const Context*>(revision.context.get())->binder;
}

}  // namespace wb::bridge

// A place in a host's graph that calls an op, and the table through which the host runs it.

#include <cstring>
#include <map>
#include <numeric>

#include "bridge/arrays.h"
#include "bridge/attributes.h"
#include "bridge/caller.h"
#include "core/holder.h"
#include "hosts/calls.h"
#include "module/bindings.h"

namespace wb::module {
namespace {

using namespace bridge;

/// What a site's call means for one revision.
struct Binding {
  Ref owner;  ///< The Python object that the rest is borrowed from.
  Holder* holder;
  RevisionPtr revision;
  int backend;
  SmallVector<uint32_t, 6> counts;
  std::vector<Attribute> attributes;
};

class Site {
 public:
  /// `node` is a workbench.exports.onnx.nodes.Node. The host expects outputs of those dtypes.
  Site(py::object node, const py::list& dtypes) : node_(Own(std::move(node))) {
    for (const py::handle dtype : dtypes) outputs_.push_back(ToDType(dtype));
  }

  /// It takes the GIL only for Python code.
  void Run(const hosts::Array* inputs, size_t count, hosts::Allocate allocate, void* host) {
    std::shared_ptr<const Binding> binding;
    {
      const Lock lock;
      binding = binding_;
    }
    std::optional<Holder::Use> use = TryAcquire(binding.get());
    while (!use) {
      const Gil gil;
      binding = Rebind();
      if (Holder::Use next = binding->holder->Acquire(); next->revision() == binding->revision) {
        use.emplace(std::move(next));
      }
    }
    const int backend = binding->revision->Resolve(binding->backend);
    if (binding->revision->Launches(backend)) {
      Caller native;
      return Execute(*binding, backend, **use, native, inputs, count, allocate, host);
    }
    const Gil gil;
    PythonCaller python;
    Execute(*binding, backend, **use, python, inputs, count, allocate, host);
  }

  /// Hands the exception being handled to Python, which raises it again once the host returns.
  std::string Report() const {
    const Gil gil;
    RaiseCurrent();
    try {
      PythonError::Throw();
    } catch (const PythonError& error) {
      return CallMethod(Object(node_), "keep", error.value()).cast<std::string>();
    }
  }

 private:
  static std::optional<Holder::Use> TryAcquire(const Binding* binding) {
    if (!binding || binding->holder->entry().pending) return std::nullopt;
    return binding->holder->AcquireIfOn(binding->revision);
  }

  std::shared_ptr<const Binding> Rebind() {
    const py::object bound = CallMethod(Object(node_), "bind");
    auto binding = std::make_shared<Binding>();
    binding->owner = Own(bound);
    binding->holder = bound.attr("holder").cast<Holder*>();
    binding->revision = bound.attr("program").attr("native").cast<const RevisionHandle&>().revision;
    binding->backend = FindBackend(*binding->revision, bound.attr("backend"));
    for (const py::handle count : bound.attr("counts"))
      binding->counts.push_back(count.cast<uint32_t>());
    for (const py::handle value : bound.attr("attributes")) {
      ToAttribute(value, binding->attributes.emplace_back());
    }
    std::shared_ptr<const Binding> old = binding;
    const Lock lock;
    binding_.swap(old);
    return binding;
  }

  void Execute(const Binding& binding, int backend, Adapter& adapter, Caller& caller,
               const hosts::Array* inputs, size_t count, hosts::Allocate allocate,
               void* host) const {
    Call call;
    call.backend = backend;
    call.inputs.counts.assign(binding.counts.begin(), binding.counts.size());
    // Any more are there only to put nodes in order.
    count =
        std::min(count, std::accumulate(binding.counts.begin(), binding.counts.end(), size_t{0}));
    for (const hosts::Array* input = inputs; input != inputs + count; ++input) {
      Tensor& tensor = call.inputs.values.emplace_back();
      tensor.dtype = DType::Intern(input->dtype, input->item_size);
      tensor.shape.assign(input->shape, input->rank);
      tensor.data = input->data;
      caller.Share(tensor);  // A copy for Python, which may keep it after the host has freed it.
    }
    for (const Attribute& attribute : binding.attributes) {
      call.attributes.push_back(attribute.Borrowed());
    }
    Ports<Tensor> outputs;
    adapter.Execute(call, outputs, caller);
    binding.holder->CountCall();
    Check(binding.revision->op(), outputs);
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const Tensor& output = outputs.values[i];
      void* data = allocate(host, i, output.shape.begin(), output.shape.size());
      if (!data || !output.bytes()) continue;
      const Tensor dense = output.contiguous ? output.Borrowed() : caller.Gather(output);
      std::memcpy(data, dense.data, output.bytes());
    }
  }

  void Check(const std::string& op, const Ports<Tensor>& outputs) const {
    if (outputs.values.size() < outputs_.size()) {
      Fail(Fault::kContract, op, "gave ", outputs.values.size(), " arrays, but its node has ",
           outputs_.size(), " outputs. Export the model again.");
    }
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (outputs.values[i].dtype != outputs_[i]) {
        Fail(Fault::kContract, op, "gave ", outputs.values[i].dtype->name, " for output ", i,
             ", which the session has as ", outputs_[i]->name,
             ". Export the model again, or mend its value_info, and make a new session.");
      }
    }
  }

  const Ref node_;
  std::vector<const DType*> outputs_;
  std::shared_ptr<const Binding> binding_;
};

using SitePtr = std::shared_ptr<Site>;

/// Those that a host may open. Guarded by the Lock.
auto& offered = *new std::map<int64_t, SitePtr>;

void* Open(int64_t number) {
  const Lock lock;
  const auto found = offered.find(number);
  return found == offered.end() ? nullptr : new SitePtr(found->second);
}

const char* Run(void* opened, const hosts::Array* inputs, size_t count, hosts::Allocate allocate,
                void* host) {
  thread_local std::string message;
  Site& site = **static_cast<SitePtr*>(opened);
  try {
    site.Run(inputs, count, allocate, host);
    return nullptr;
  } catch (const std::exception& error) {
    try {
      message = site.Report();
    } catch (const std::exception&) {
      message = error.what();
    }
  }
  return message.c_str();
}

constexpr hosts::Calls kCalls{Open, [](void* site) { delete static_cast<SitePtr*>(site); }, Run};

}  // namespace

void BindSite(py::module_& m) {
  m.attr("host_calls") = py::capsule(&kCalls, hosts::kCallsCapsule);
  m.def("offer_site", [](int64_t number, py::object node, const py::list& dtypes) {
    auto site = std::make_shared<Site>(std::move(node), dtypes);
    const Lock lock;
    offered[number].swap(site);
  });
  m.def("withdraw_site", [](int64_t number) {
    decltype(offered.extract(number)) withdrawn;
    const Lock lock;
    withdrawn = offered.extract(number);
  });
}

}  // namespace wb::module

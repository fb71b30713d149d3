#include "bridge/binder.h"

#include "bridge/arrays.h"
#include "bridge/attributes.h"
#include "bridge/numpy_api.h"
#include "bridge/views.h"

namespace wb::bridge {
namespace {

// The values of inspect.Parameter.kind.
enum Passing { kPositionalOnly, kEither, kStarred, kKeywordOnly };

Port ToPort(py::handle port) {
  return {port.attr("name").cast<std::string>(), static_cast<Arity>(port.attr("arity").cast<int>()),
          port.attr("mutated").cast<bool>()};
}

/// Adds a plain array to the last port, owning it: its container may change or go.
bool AddOwned(PyObject* array, Ports<Tensor>& ports) {
  Tensor& tensor = ports.Add();
  if (!ToTensor(array, tensor)) return false;
  tensor.owner = Own(py::reinterpret_borrow<py::object>(array));
  return true;
}

bool IsWritable(const Tensor& tensor) { return PyArray_ISWRITEABLE(AsArray(Object(tensor.owner))); }

bool SameStrides(const Tensor& a, const Tensor& b) {
  PyArrayObject *x = AsArray(Object(a.owner)), *y = AsArray(Object(b.owner));
  return PyArray_NDIM(x) == PyArray_NDIM(y) &&
         PyArray_CompareLists(PyArray_STRIDES(x), PyArray_STRIDES(y), PyArray_NDIM(x));
}

bool AddAllOwned(PyObject* arrays, Ports<Tensor>& ports) {
  if (!PyList_CheckExact(arrays) && !PyTuple_CheckExact(arrays)) return false;
  for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(arrays); ++i) {
    if (!AddOwned(PySequence_Fast_GET_ITEM(arrays, i), ports)) return false;
  }
  return true;
}

}  // namespace

Binder::Binder(py::object schema) {
  const auto keep = [&](const py::object& object) -> py::handle {
    owner_.append(object);
    return object;
  };
  python_schema_ = keep(schema);
  schema_.op = schema.attr("name").cast<std::string>();
  arranges_ = py::hasattr(schema, "arrange");
  py::list keywords;
  for (const py::handle declared : schema.attr("parameters")) {
    const auto passing = static_cast<Passing>(declared.attr("passing").cast<int>());
    Parameter parameter{};
    parameter.position = parameters_.size();
    parameter.name = keep(declared.attr("name"));
    if (declared.attr("has_default").cast<bool>()) {
      parameter.fallback = keep(declared.attr("default"));
    }
    parameter.is_input = py::hasattr(declared, "arity");
    parameter.by_keyword = passing == kEither || passing == kKeywordOnly;
    parameter.starred = passing == kStarred;
    if (parameter.is_input) {
      parameter.index = schema_.inputs.size();
      const Port& port = schema_.inputs.emplace_back(ToPort(declared));
      parameter.arity = port.arity;
      mutates_ |= parameter.mutated = port.mutated;
    } else {
      parameter.index = schema_.attributes.size();
      parameter.exact_types = keep(declared.attr("type").attr("exact"));
      schema_.attributes.push_back(parameter.name.cast<std::string>());
    }
    parameters_.push_back(parameter);
    (parameter.is_input ? inputs_ : attributes_).push_back(parameter);
    positional_ += passing <= kEither;
    starred_ |= parameter.starred;
    if (passing == kKeywordOnly) keywords.append(parameter.name);
  }
  if (!keywords.empty()) keywords_ = keep(py::tuple(keywords));
  for (const py::handle output : schema.attr("outputs")) schema_.outputs.push_back(ToPort(output));
  if (const py::object make = schema.attr("make_tuple"); !make.is_none()) make_tuple_ = keep(make);
  lone_output_ =
      !make_tuple_ && schema_.outputs.size() == 1 && schema_.outputs[0].arity != Arity::kDynamic;
}

const Binder::Parameter* Binder::Find(PyObject* name) const {
  for (const Parameter* parameter = parameters_.end(); parameter-- != parameters_.begin();) {
    if (parameter->name.ptr() == name) return parameter;
  }
  for (const Parameter& parameter : parameters_) {  // A name built at run time is not interned.
    if (PyUnicode_Compare(parameter.name.ptr(), name) == 0) return &parameter;
  }
  return nullptr;
}

bool Binder::InDeclaredOrder(const Arguments& arguments) const {
  const size_t keywords = arguments.keywords ? PyTuple_GET_SIZE(arguments.keywords) : 0;
  if (starred_ || arguments.positional != positional_ ||
      positional_ + keywords != parameters_.size())
    return false;
  for (size_t k = 0; k < keywords; ++k) {
    if (PyTuple_GET_ITEM(arguments.keywords, k) != parameters_[positional_ + k].name.ptr())
      return false;
  }
  return true;
}

[[gnu::noinline]] bool Binder::Match(const Arguments& arguments, Values& values,
                                     py::object& starred) const {
  const size_t given = std::min(arguments.positional, positional_);
  const size_t count = parameters_.size();
  PyObject** slots = values.Extend(count);
  for (size_t i = 0; i < count; ++i) slots[i] = i < given ? arguments.values[i] : nullptr;
  if (starred_) {
    py::tuple rest(arguments.positional - given);
    for (size_t i = 0; i < rest.size(); ++i) rest[i] = py::handle(arguments.values[given + i]);
    starred = std::move(rest);
    slots[positional_] = starred.ptr();
  } else if (arguments.positional > given) {
    return false;
  }
  const Py_ssize_t keywords = arguments.keywords ? PyTuple_GET_SIZE(arguments.keywords) : 0;
  for (Py_ssize_t k = 0; k < keywords; ++k) {
    const Parameter* found = Find(PyTuple_GET_ITEM(arguments.keywords, k));
    if (!found || !found->by_keyword || slots[found->position]) return false;
    slots[found->position] = arguments.values[arguments.positional + k];
  }
  for (size_t i = given; i < count; ++i) {
    if (!slots[i] && !(slots[i] = parameters_[i].fallback.ptr())) return false;
  }
  return true;
}

void Binder::Refuse(const Arguments& arguments) const {
  CallMethod(python_schema_, "refuse_call", arguments.positional,
             arguments.keywords ? py::handle(arguments.keywords) : py::tuple());
  Fail(Fault::kCall, schema_.op, "the arguments do not fit the signature.");
}

bool Binder::BindPlainInputs(PyObject* const* values, Ports<Tensor>& inputs) const {
  for (const Parameter& input : inputs_) {
    PyObject* value = values[input.position];
    if (input.arity == Arity::kOne || (input.arity == Arity::kOptional && value != Py_None)) {
      if (!ToTensor(value, inputs.AddPort())) return false;
    } else {
      inputs.StartPort();
      if (input.arity == Arity::kDynamic && !AddAllOwned(value, inputs)) return false;
    }
    if (input.mutated &&
        !std::all_of(inputs.values.end() - inputs.counts.back(), inputs.values.end(), IsWritable)) {
      return false;
    }
  }
  return true;
}

void Binder::BindAttribute(const Parameter& parameter, py::handle value,
                           Attribute& attribute) const {
  PyObject* types = parameter.exact_types.ptr();
  bool ready = value.is(parameter.fallback) || (types == Py_None && !PyArray_Check(value.ptr()));
  for (Py_ssize_t i = 0; !ready && types != Py_None && i < PyTuple_GET_SIZE(types); ++i) {
    ready = PyTuple_GET_ITEM(types, i) == reinterpret_cast<PyObject*>(Py_TYPE(value.ptr()));
  }
  if (ready) return ToAttribute(value, attribute);
  py::object converted = CallMethod(python_schema_, "convert_attribute", parameter.index, value);
  ToAttribute(converted, attribute);
  attribute.origin = Own(std::move(converted));
}

void Binder::Bind(const Arguments& arguments, Call& call) const {
  arranges_ ? Arrange(arguments, call) : BindAsDeclared(arguments, call);
}

[[gnu::cold]] void Binder::Arrange(const Arguments& arguments, Call& call) const {
  const py::tuple values = Vectorcall(python_schema_.attr("arrange"), arguments.values,
                                      arguments.positional, arguments.keywords);
  BindAsDeclared({PySequence_Fast_ITEMS(values.ptr()), positional_, keywords_.ptr()}, call);
  const auto keep = [](Ref& ref) { ref = Own(py::reinterpret_borrow<py::object>(Object(ref))); };
  for (Tensor& input : call.inputs.values) keep(input.owner);
  for (Attribute& attribute : call.attributes) keep(attribute.origin);
}

void Binder::BindAsDeclared(const Arguments& arguments, Call& call) const {
  Values matched;
  py::object starred;
  PyObject* const* values = arguments.values;
  if (!InDeclaredOrder(arguments)) {
    if (!Match(arguments, matched, starred)) Refuse(arguments);
    values = matched.begin();
  }
  if (!BindPlainInputs(values, call.inputs)) {
    py::list inputs;
    for (const Parameter& input : inputs_) inputs.append(py::handle(values[input.position]));
    call.inputs = ToTensors(CallMethod(python_schema_, "convert_inputs", inputs));
  }
  for (const Parameter& attribute : attributes_) {
    BindAttribute(attribute, values[attribute.position], call.attributes.emplace_back());
  }
}

py::object Binder::Invoke(py::handle kernel, const Call& call) const {
  LentViews views;
  SmallVector<py::object, 2> lists;  // They go first, so that the views can be reused.
  Values values;
  PyObject** const first = values.Extend(1 + parameters_.size() + call.inputs.values.size()) + 1;
  PyObject** next = first;  // The place before it is for a bound method's `self`.
  const Tensor* input = call.inputs.values.begin();
  for (const Parameter& parameter : parameters_) {
    if (!parameter.is_input) {
      *next++ = Object(call.attributes[parameter.index].origin).ptr();
      continue;
    }
    const Tensor* const end = input + call.inputs.counts[parameter.index];
    const bool writable = parameter.mutated || call.exposed;
    if (parameter.arity != Arity::kDynamic ||
        (input == end && parameter.fallback.ptr() == Py_None)) {
      *next++ = input == end ? Py_None : views.Lend(*input++, writable);
    } else if (parameter.starred) {
      while (input != end) *next++ = views.Lend(*input++, writable);
    } else {
      py::list list;
      while (input != end) list.append(py::handle(views.Lend(*input++, writable)));
      *next++ = list.ptr();
      lists.push_back(std::move(list));
    }
  }
  const size_t positional = next - first - (keywords_ ? PyTuple_GET_SIZE(keywords_.ptr()) : 0);
  return Vectorcall(kernel, first, positional | PY_VECTORCALL_ARGUMENTS_OFFSET, keywords_.ptr());
}

void Binder::Unpack(py::object result, Ports<Tensor>& outputs) const {
  if (lone_output_ && PyArray_CheckExact(result.ptr())) {
    Tensor& output = outputs.AddPort();
    if (ToTensor(result, output)) {
      output.owner = Own(std::move(result));
      return;
    }
    outputs = {};
  }
  UnpackSeveral(result, outputs);
}

[[gnu::noinline]] void Binder::UnpackSeveral(py::handle result, Ports<Tensor>& outputs) const {
  const size_t count = schema_.outputs.size();
  PyObject* const* values = &result.ptr();
  bool plain = count == 1;
  if (make_tuple_) {
    plain = PyTuple_Check(result.ptr()) && static_cast<size_t>(Py_SIZE(result.ptr())) == count;
    if (plain) values = PySequence_Fast_ITEMS(result.ptr());
  }
  for (size_t i = 0; plain && i < count; ++i) {
    const Arity arity = schema_.outputs[i].arity;
    outputs.StartPort();
    if (arity == Arity::kOptional && values[i] == Py_None) continue;
    plain =
        arity == Arity::kDynamic ? AddAllOwned(values[i], outputs) : AddOwned(values[i], outputs);
  }
  if (!plain) outputs = ToTensors(CallMethod(python_schema_, "convert_result", result));
}

py::handle Binder::MutatedInput(const Call& call, const Tensor& output) const {
  const Tensor* input = call.inputs.values.begin();
  for (size_t port = 0; port < schema_.inputs.size(); ++port) {
    for (uint32_t i = 0; i < call.inputs.counts[port]; ++i, ++input) {
      if (schema_.inputs[port].mutated && input->data == output.data && input->Admits(output) &&
          SameStrides(*input, output)) {
        return Object(input->owner);
      }
    }
  }
  return {};
}

void Binder::Execute(py::handle kernel, const Call& call, Ports<Tensor>& outputs) const {
  // By the end of this line our own references to the views and the result are gone,
  // so that reference counts tell who else holds an output.
  Unpack(Invoke(kernel, call), outputs);
  for (Tensor& output : outputs.values) {
    if (const py::handle input = mutates_ ? MutatedInput(call, output) : py::handle()) {
      output.owner = Own(py::reinterpret_borrow<py::object>(input));
    } else if (!call.exposed) {
      MakeExclusive(output);
    }
  }
}

py::object Binder::Pack(Ports<Tensor>& outputs) const {
  Tensor* output = outputs.values.begin();
  const auto take = [&] {
    if (!Object(output->owner)) GiveToPython(*output);
    Ref& owner = output++->owner;
    if (!owner.Disown()) Object(owner).inc_ref();
    return py::reinterpret_steal<py::object>(Object(owner));
  };
  const auto next = [&](size_t port) -> py::object {
    if (schema_.outputs[port].arity != Arity::kDynamic) {
      return outputs.counts[port] ? take() : py::none();
    }
    py::list list;
    for (uint32_t i = 0; i < outputs.counts[port]; ++i) list.append(take());
    return std::move(list);
  };
  if (!make_tuple_) return schema_.outputs.empty() ? py::none() : next(0);
  py::tuple values(schema_.outputs.size());
  for (size_t port = 0; port < schema_.outputs.size(); ++port) values[port] = next(port);
  return Vectorcall(make_tuple_, &values.ptr(), 1);
}

}  // namespace wb::bridge

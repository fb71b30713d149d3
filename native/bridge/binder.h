#pragma once

#include <vector>

#include "bridge/python.h"
#include "core/schema.h"

namespace wb::bridge {

/// Arguments as the vectorcall protocol passes them.
struct Arguments {
  PyObject* const* values;
  size_t positional;
  PyObject* keywords;  ///< A tuple of names for the values after the positional ones, or null.
};

/// Translates between one op's Python signature and the core's Call. It takes plain arrays and
/// exact attribute types itself, and has the Python Schema convert or refuse everything else.
class Binder {
 public:
  explicit Binder(py::object schema);

  const Schema& schema() const { return schema_; }

  /// The call borrows from `arguments`.
  void Bind(const Arguments& arguments, Call& call) const;

  /// Calls a kernel that has this signature. The outputs share memory with nothing
  /// but the mutated inputs that they are.
  void Execute(py::handle kernel, const Call& call, Ports<Tensor>& outputs) const;

  /// The outputs as a caller gets them: None, an array, a list, or a tuple of those.
  /// From then on the result owns the arrays.
  py::object Pack(Ports<Tensor>& outputs) const;

  /// The one reference that it owns; all its other handles are borrowed from that.
  py::handle owner() const { return owner_; }

 private:
  struct Parameter {
    py::handle name;
    py::handle fallback;     ///< The default, or null.
    py::handle exact_types;  ///< Attributes: a tuple of types that need no check, or None for all.
    uint32_t position;       ///< Among all parameters.
    uint32_t index;          ///< Among the inputs, or among the attributes.
    Arity arity;
    bool mutated;
    bool is_input;
    bool by_keyword;
    bool starred;
  };
  using Values = SmallVector<PyObject*, 12>;

  const Parameter* Find(PyObject* name) const;
  void BindAsDeclared(const Arguments& arguments, Call& call) const;
  void Arrange(const Arguments& arguments, Call& call) const;
  bool InDeclaredOrder(const Arguments& arguments) const;
  bool Match(const Arguments& arguments, Values& values, py::object& starred) const;
  [[noreturn]] void Refuse(const Arguments& arguments) const;
  bool BindPlainInputs(PyObject* const* values, Ports<Tensor>& inputs) const;
  void BindAttribute(const Parameter& parameter, py::handle value, Attribute& attribute) const;
  py::object Invoke(py::handle kernel, const Call& call) const;
  void Unpack(py::object result, Ports<Tensor>& outputs) const;
  void UnpackSeveral(py::handle result, Ports<Tensor>& outputs) const;
  py::handle MutatedInput(const Call& call, const Tensor& output) const;

  py::list owner_;
  py::handle python_schema_;
  py::handle make_tuple_;  ///< Null if the result is not a tuple.
  py::handle keywords_;    ///< The keyword-only names, or null.
  Schema schema_;
  SmallVector<Parameter, 4> parameters_;
  SmallVector<Parameter, 4> inputs_;      ///< Copies of the parameters that are inputs.
  SmallVector<Parameter, 4> attributes_;  ///< And of the others.
  size_t positional_ = 0;                 ///< How many parameters come before a star.
  bool starred_ = false;
  bool mutates_ = false;
  bool arranges_ = false;
  bool lone_output_ = false;
};

}  // namespace wb::bridge

#include "bridge/attributes.h"

#include <cstring>

#include "bridge/arrays.h"
#include "bridge/numpy_api.h"

namespace wb::bridge {
namespace {

using Type = Attribute::Type;

// Past these a value is opaque: comparing it would cost more than running the rule again.
constexpr int kMaxDepth = 8;
constexpr Py_ssize_t kMaxBytes = 64 * 1024;

Type Describe(PyObject* value, Attribute& attribute, int depth);

Type DescribeItems(PyObject* sequence, Attribute& attribute, int depth) {
  const py::object items = Checked(PySequence_Tuple(sequence));
  for (const py::handle value : items) {
    Attribute& item = attribute.items.emplace_back();
    item.type = Describe(value.ptr(), item, depth + 1);
    if (item.type == Type::kOpaque) return Type::kOpaque;
  }
  return PyList_CheckExact(sequence) ? Type::kList : Type::kTuple;
}

Type DescribeArray(py::handle array, Attribute& attribute, Type type) {
  Tensor tensor;
  if (!ToTensor(array, tensor) || PyArray_NBYTES(AsArray(array)) > kMaxBytes) return Type::kOpaque;
  attribute.text = Checked(PyArray_ToString(AsArray(array), NPY_CORDER)).cast<std::string>();
  attribute.items.push_back({Type::kDType, 0, tensor.dtype->name, {}, {}});
  for (const int64_t dim : tensor.shape) {
    attribute.items.push_back({Type::kInt, static_cast<uint64_t>(dim), {}, {}, {}});
  }
  return type;
}

Type Describe(PyObject* value, Attribute& attribute, int depth) {
  if (PyFloat_CheckExact(value)) {
    const double number = PyFloat_AS_DOUBLE(value);
    std::memcpy(&attribute.bits, &number, sizeof number);
    return Type::kFloat;
  }
  if (PyLong_CheckExact(value)) {
    int overflow = 0;
    attribute.bits = static_cast<uint64_t>(PyLong_AsLongLongAndOverflow(value, &overflow));
    return overflow ? Type::kOpaque : Type::kInt;
  }
  if (PyBool_Check(value)) {
    attribute.bits = value == Py_True;
    return Type::kBool;
  }
  if (value == Py_None) return Type::kNone;
  if (PyUnicode_CheckExact(value)) {
    Py_ssize_t size = 0;
    const char* text = PyUnicode_AsUTF8AndSize(value, &size);
    if (!text) PyErr_Clear();  // A lone surrogate.
    if (!text || size > kMaxBytes) return Type::kOpaque;
    attribute.text.assign(text, size);
    return Type::kString;
  }
  if (PyList_CheckExact(value) || PyTuple_CheckExact(value)) {
    const bool small = depth < kMaxDepth && Py_SIZE(value) * 8 <= kMaxBytes;
    return small ? DescribeItems(value, attribute, depth) : Type::kOpaque;
  }
  if (PyArray_IsScalar(value, Generic)) {
    return DescribeArray(Checked(PyArray_FromScalar(value, nullptr)), attribute, Type::kScalar);
  }
  py::object dtype;
  if (PyArray_DescrCheck(value)) {
    dtype = py::reinterpret_borrow<py::object>(value);
  } else if (PyType_Check(value) &&
             PyType_IsSubtype(reinterpret_cast<PyTypeObject*>(value), &PyGenericArrType_Type)) {
    attribute.bits = reinterpret_cast<uintptr_t>(value);  // np.float32 is not np.dtype("float32").
    dtype = py::reinterpret_steal<py::object>(
        reinterpret_cast<PyObject*>(PyArray_DescrFromTypeObject(value)));
    PyErr_Clear();  // An abstract type, such as np.floating, has no dtype.
  } else {
    return DescribeArray(value, attribute, Type::kArray);
  }
  const DType* known = dtype ? ToDType(dtype) : nullptr;
  if (known) attribute.text = known->name;
  return known ? Type::kDType : Type::kOpaque;
}

}  // namespace

void ToAttribute(py::handle value, Attribute& attribute) {
  attribute.type = Describe(value.ptr(), attribute, 0);
  attribute.origin = Borrow(value);
}

py::tuple AttributeValues(const Call& call) {
  py::tuple values(call.attributes.size());
  for (size_t i = 0; i < call.attributes.size(); ++i) values[i] = Object(call.attributes[i].origin);
  return values;
}

}  // namespace wb::bridge

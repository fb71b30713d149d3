#define WB_DEFINES_NUMPY_API
#include "bridge/arrays.h"

#include <cstring>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "bridge/numpy_api.h"
#include "core/memory.h"

namespace wb::bridge {
namespace {

static_assert(sizeof(npy_intp) == sizeof(int64_t), "shapes are shared with NumPy as they are");

// Guarded by the GIL, and never freed: dtypes live as long as the process.
const DType* builtin_dtypes[NPY_NTYPES_LEGACY];
auto& extension_dtypes = *new std::unordered_map<PyTypeObject*, const DType*>;
auto& descriptors = *new std::vector<PyObject*>;

[[gnu::noinline]] const DType* LookUp(py::handle dtype) {
  const auto* descr = reinterpret_cast<PyArray_Descr*>(dtype.ptr());
  const DType** known = nullptr;
  if (descr->type_num >= 0 && PyTypeNum_ISNUMBER(descr->type_num)) {
    known = &builtin_dtypes[descr->type_num];
  } else if (extension_dtypes.count(descr->typeobj) ||
             dtype.attr("type").attr("__module__").cast<std::string>() == "ml_dtypes") {
    known = &extension_dtypes[descr->typeobj];
  }
  if (known && !*known) {
    *known = DType::Intern(dtype.attr("name").cast<std::string>(), PyDataType_ELSIZE(descr));
  }
  return known ? *known : nullptr;
}

template <class T, class Convert>
py::list ToLists(const Ports<T>& ports, Convert convert) {
  py::list lists;
  const T* value = ports.values.begin();
  for (const uint32_t count : ports.counts) {
    py::list port;
    for (uint32_t i = 0; i < count; ++i) port.append(convert(*value++));
    lists.append(port);
  }
  return lists;
}

bool IsExclusive(PyObject* object) {
  if (!PyArray_ISWRITEABLE(AsArray(object))) return false;
  for (; object && PyArray_Check(object) && Py_REFCNT(object) == 1;
       object = PyArray_BASE(AsArray(object))) {
    if (reinterpret_cast<PyArrayObject_fields*>(object)->weakreflist) return false;
    if (PyArray_CHKFLAGS(AsArray(object), NPY_ARRAY_OWNDATA)) return true;
  }
  return false;
}

[[gnu::noinline]] void ReplaceByCopy(Tensor& tensor) {
  PyArrayObject* array = AsArray(Object(tensor.owner));
  tensor = OwningTensor(Checked(PyArray_NewCopy(array, NPY_KEEPORDER)));
}

py::tuple SpecPair(const Spec& spec) {
  py::tuple shape(spec.shape.size());
  for (size_t i = 0; i < spec.shape.size(); ++i) {
    shape[i] = spec.shape[i] == kUnknown ? py::object(py::none()) : py::int_(spec.shape[i]);
  }
  return py::make_tuple(shape, FromDType(*spec.dtype));
}

void* AllocateZeros(void*, size_t count, size_t size) {
  void* data = AllocateBytes(count * size);
  return data ? std::memset(data, 0, count * size) : nullptr;
}

/// Tells NumPy how to free, and resize, memory from Tensor::Allocate.
PyObject* CoreMemoryHandler() {
  static PyDataMem_Handler handler{
      "workbench",
      1,
      {nullptr, [](void*, size_t size) { return AllocateBytes(size); }, AllocateZeros,
       [](void*, void* data, size_t size) { return ReallocateBytes(data, size); },
       [](void*, void* data, size_t) { Tensor::Free(data); }}};
  static PyObject* const capsule = PyCapsule_New(&handler, "mem_handler", nullptr);
  return capsule;
}

}  // namespace

void ImportNumpy() {
  if (_import_array() < 0) throw py::error_already_set();
}

void AllocateArraysInCore() { Checked(PyDataMem_SetHandler(CoreMemoryHandler())); }

const DType* ToDType(py::handle dtype) {
  const auto* descr = reinterpret_cast<PyArray_Descr*>(dtype.ptr());
  if (!PyArray_ISNBO(descr->byteorder)) return nullptr;
  const auto number = static_cast<unsigned>(descr->type_num);
  const DType* known = number < NPY_NTYPES_LEGACY ? builtin_dtypes[number] : nullptr;
  return known ? known : LookUp(dtype);
}

py::handle FromDType(const DType& dtype) {
  if (dtype.index < descriptors.size() && descriptors[dtype.index]) return descriptors[dtype.index];
  py::object found =
      CallMethod(py::module_::import("workbench.schema.dtypes"), "as_dtype", dtype.name);
  if (descriptors.size() <= dtype.index) descriptors.resize(dtype.index + 1);
  return descriptors[dtype.index] = found.release().ptr();
}

bool ToTensor(py::handle object, Tensor& tensor) {
  if (!PyArray_CheckExact(object.ptr())) return false;
  PyArrayObject* array = AsArray(object);
  tensor.dtype = ToDType(reinterpret_cast<PyObject*>(PyArray_DESCR(array)));
  if (!tensor.dtype) return false;
  tensor.data = PyArray_DATA(array);
  tensor.contiguous = PyArray_CHKFLAGS(array, NPY_ARRAY_CARRAY_RO);
  tensor.shape.assign(PyArray_DIMS(array), PyArray_NDIM(array));
  tensor.owner = Borrow(object);
  return true;
}

Tensor OwningTensor(py::object array) {
  Tensor tensor;
  if (!ToTensor(array, tensor)) throw py::type_error("expected a plain numeric array");
  tensor.owner = Own(std::move(array));
  return tensor;
}

void GiveToPython(Tensor& tensor) {
  if (!tensor.owner.owned() || !tensor.owner.As(Tensor::Free)) tensor = tensor.Copy();
  auto* descr = reinterpret_cast<PyArray_Descr*>(FromDType(*tensor.dtype).inc_ref().ptr());
  py::object array =
      Checked(PyArray_NewFromDescr(&PyArray_Type, descr, static_cast<int>(tensor.shape.size()),
                                   reinterpret_cast<const npy_intp*>(tensor.shape.begin()), nullptr,
                                   tensor.data, NPY_ARRAY_CARRAY, nullptr));
  tensor.owner.Disown();
  reinterpret_cast<PyArrayObject_fields*>(array.ptr())->mem_handler =
      Py_NewRef(CoreMemoryHandler());
  PyArray_ENABLEFLAGS(AsArray(array), NPY_ARRAY_OWNDATA);
  tensor.owner = Own(std::move(array));
}

py::object View(const Tensor& tensor, bool writable) {
  py::object view = Checked(PyArray_View(AsArray(Object(tensor.owner)), nullptr, &PyArray_Type));
  if (!writable) PyArray_CLEARFLAGS(AsArray(view), NPY_ARRAY_WRITEABLE);
  return view;
}

void MakeExclusive(Tensor& tensor) {
  if (!IsExclusive(Object(tensor.owner).ptr())) ReplaceByCopy(tensor);
}

Ports<Tensor> ToTensors(py::handle ports) {
  return FromLists<Tensor>(ports, [](py::handle array, Tensor& tensor) {
    if (!array.is_none()) tensor = OwningTensor(py::reinterpret_borrow<py::object>(array));
  });
}

py::list Views(const Ports<Tensor>& ports) {
  return ToLists(ports, [](const Tensor& tensor) -> py::object {
    return tensor.dtype ? View(tensor, false) : py::none();
  });
}

py::list Owners(const Ports<Tensor>& ports) {
  return ToLists(ports, [](const Tensor& tensor) {
    return tensor.dtype ? Object(tensor.owner) : py::handle(Py_None);
  });
}

Ports<Spec> ToSpecs(py::handle ports) {
  return FromLists<Spec>(ports, [](py::handle value, Spec& spec) {
    const auto [shape, dtype] = value.cast<std::pair<py::tuple, py::object>>();
    for (const py::handle dim : shape) {
      spec.shape.push_back(dim.is_none() ? kUnknown : dim.cast<int64_t>());
    }
    spec.dtype = PyArray_DescrCheck(dtype.ptr()) ? ToDType(dtype) : nullptr;
    if (!spec.dtype) throw py::type_error("expected a numeric dtype");
  });
}

py::list Specs(const Ports<Tensor>& ports) { return ToLists(ports, SpecPair); }
py::list Specs(const Ports<Spec>& ports) { return ToLists(ports, SpecPair); }

int RelabelDlpack(py::capsule capsule) {
  // The leading fields of the protocol's two structures.
  struct Plain {
    void* data;
    int32_t device_type, device_id, ndim;
    uint8_t code;
  };
  struct Versioned {
    uint32_t major, minor;
    void *context, *deleter;
    uint64_t flags;
    Plain tensor;
  };
  constexpr uint8_t kUnsigned = 1, kBfloat = 4, kFirstFloat8 = 7, kLastFloat8 = 14;

  const std::string_view name = capsule.name() ? capsule.name() : "";
  Plain* tensor = nullptr;
  if (name == "dltensor") tensor = capsule.get_pointer<Plain>();
  if (name == "dltensor_versioned" && capsule.get_pointer<Versioned>()->major == 1) {
    tensor = &capsule.get_pointer<Versioned>()->tensor;
  }
  const bool foreign = tensor && (tensor->code == kBfloat ||
                                  (tensor->code >= kFirstFloat8 && tensor->code <= kLastFloat8));
  return foreign ? std::exchange(tensor->code, kUnsigned) : -1;
}

}  // namespace wb::bridge

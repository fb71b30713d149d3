#pragma once

#include "bridge/python.h"
#include "core/tensor.h"

namespace wb::bridge {

void ImportNumpy();

/// For the rest of the current `contextvars` context, NumPy's memory is under Scrutiny too.
void AllocateArraysInCore();

/// Null unless it is a boolean or numeric np.dtype in this machine's byte order.
const DType* ToDType(py::handle dtype);
py::handle FromDType(const DType& dtype);

/// Describes a plain ndarray of such a dtype in a new `tensor`, which borrows it. Else false.
bool ToTensor(py::handle array, Tensor& tensor);

/// The same for a new tensor that owns the array. Throws if it is not plain.
Tensor OwningTensor(py::object array);

/// Makes a NumPy array the tensor's owner. It takes the core's memory over, and copies any other.
void GiveToPython(Tensor& tensor);

/// A new array on the tensor's memory, which it keeps alive.
py::object View(const Tensor& tensor, bool writable);

/// Replaces the tensor's array by a copy, unless it is writable and nothing else can reach it.
void MakeExclusive(Tensor& tensor);

/// Python sees Ports as a list with a list for each port.
template <class T, class Convert>
Ports<T> FromLists(py::handle lists, Convert convert) {
  Ports<T> ports;
  for (const py::handle port : lists) {
    ports.StartPort();
    for (const py::handle value : port) convert(value, ports.Add());
  }
  return ports;
}

/// Here the values are arrays, or None.
Ports<Tensor> ToTensors(py::handle ports);
py::list Views(const Ports<Tensor>& ports);
py::list Owners(const Ports<Tensor>& ports);

/// Here they are (shape, dtype) pairs.
Ports<Spec> ToSpecs(py::handle ports);
py::list Specs(const Ports<Tensor>& ports);
py::list Specs(const Ports<Spec>& ports);

/// Relabels an unused DLPack capsule of a type that NumPy refuses as unsigned integers.
/// Returns the type code that it had, or -1 if it was left alone.
int RelabelDlpack(py::capsule capsule);

}  // namespace wb::bridge

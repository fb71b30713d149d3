#include "core/tensor.h"

#include <map>
#include <ostream>

#include "core/sync.h"

namespace wb {

const DType* DType::Intern(const std::string& name, size_t size) {
  const Lock lock;
  static auto& known = *new std::map<std::string, DType>;
  return &known.try_emplace(name, DType{name, size, known.size()}).first->second;
}

std::ostream& operator<<(std::ostream& out, const Spec& spec) {
  out << spec.dtype->name << " (";
  for (size_t i = 0; i < spec.shape.size(); ++i) {
    out << (i ? ", " : "") << (spec.shape[i] == kUnknown ? "None" : std::to_string(spec.shape[i]));
  }
  return out << (spec.shape.size() == 1 ? ",)" : ")");
}

}  // namespace wb

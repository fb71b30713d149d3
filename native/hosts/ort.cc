// ONNX Runtime's custom-op library. It has one operator, of any inputs and outputs: a session is
// made from a copy of its model in which each of our nodes only names the site that serves it.

#include <iterator>
#include <mutex>
#include <utility>

#include "core/small_vector.h"
#include "hosts/calls.h"
#include "hosts/ort_api.h"

namespace wb::ort {
namespace {

const Api* api = nullptr;
const hosts::Calls* calls = nullptr;

struct Element {
  const char* name;
  size_t size;
};

// By ONNX's number for the type.
constexpr Element kElements[] = {
    {},
    {"float32", 4},
    {"uint8", 1},
    {"int8", 1},
    {"uint16", 2},
    {"int16", 2},
    {"int32", 4},
    {"int64", 8},
    {},
    {"bool", 1},
    {"float16", 2},
    {"float64", 8},
    {"uint32", 4},
    {"uint64", 8},
    {},
    {},
    {"bfloat16", 2},
    {"float8_e4m3fn", 1},
    {"float8_e4m3fnuz", 1},
    {"float8_e5m2", 1},
    {"float8_e5m2fnuz", 1},
};

Status* Failure(const char* message) { return CreateStatus(api, kFailed, message); }

/// Its dimensions go at the end of `dims`, which may yet move, so `array.shape` is left unset.
Status* Read(void* context, size_t index, hosts::Array& array, SmallVector<int64_t, 24>& dims) {
  void *value = nullptr, *info = nullptr;
  int type = 0;
  Status* status = KernelContext_GetInput(api, context, index, &value);
  if (!status) status = GetTensorTypeAndShape(api, value, &info);
  if (!status) status = GetTensorElementType(api, info, &type);
  if (!status) status = GetDimensionsCount(api, info, &array.rank);
  if (!status) status = GetDimensions(api, info, dims.Extend(array.rank), array.rank);
  if (info) ReleaseTensorTypeAndShapeInfo(api, info);
  if (status) return status;
  if (static_cast<size_t>(type) >= std::size(kElements) || !kElements[type].name) {
    return Failure("Ops take tensors of booleans and real numbers, of a byte or more each.");
  }
  array.dtype = kElements[type].name;
  array.item_size = kElements[type].size;
  return GetTensorMutableData(api, value, &array.data);
}

struct Outputs {
  void* context;
  Status* status = nullptr;
};

void* Allocate(void* host, size_t index, const int64_t* shape, size_t rank) {
  auto& [context, status] = *static_cast<Outputs*>(host);
  void *value = nullptr, *data = nullptr;
  if (!status) status = KernelContext_GetOutput(api, context, index, shape, rank, &value);
  if (!status && value) status = GetTensorMutableData(api, value, &data);
  return data;
}

Status* Compute(void* site, void* context) {
  size_t count = 0;
  if (Status* status = KernelContext_GetInputCount(api, context, &count)) return status;
  SmallVector<hosts::Array, 8> inputs;
  SmallVector<int64_t, 24> dims;
  for (size_t i = 0; i < count; ++i) {
    if (Status* status = Read(context, i, inputs.emplace_back(), dims)) return status;
  }
  const int64_t* shape = dims.begin();
  for (hosts::Array& input : inputs) input.shape = std::exchange(shape, shape + input.rank);
  Outputs outputs{context};
  const char* message = calls->run(site, inputs.begin(), count, Allocate, &outputs);
  return outputs.status ? outputs.status : message ? Failure(message) : nullptr;
}

Status* Create(const Operator*, const Api*, const void* info, void** site) {
  int64_t number = 0;
  if (Status* status = KernelInfoGetAttribute_int64(api, info, "site", &number)) return status;
  *site = calls ? calls->open(number) : nullptr;
  return *site ? nullptr : Failure("Make this session with wb.onnx_session.");
}

constexpr Operator Describe() {
  Operator op{};
  op.version = kVersion;
  op.name = [](const Operator*) { return "Call"; };
  op.provider = [](const Operator*) -> const char* { return nullptr; };
  op.input_count = op.output_count = [](const Operator*) -> size_t { return 1; };
  op.input_kind = op.output_kind = [](const Operator*, size_t) { return kVariadic; };
  op.input_type = op.output_type = op.input_memory = [](const Operator*, size_t) { return 0; };
  op.fewest_inputs = op.inputs_alike = op.outputs_alike = [](const Operator*) { return 0; };
  op.fewest_outputs = op.first_opset = op.last_opset = [](const Operator*) { return 1; };
  op.create = Create;
  op.compute = Compute;
  op.destroy = [](void* site) { calls->close(site); };
  return op;
}

constexpr Operator kCall = Describe();

}  // namespace

extern "C" [[gnu::visibility("default")]] void wb_ort_connect(const hosts::Calls* table) {
  calls = table;
}

extern "C" [[gnu::visibility("default")]] Status* RegisterCustomOps(void* options,
                                                                    const ApiBase* base) {
  static std::mutex mutex;
  static void* domain = nullptr;  // Sessions use it for as long as the process lasts.
  const std::lock_guard lock(mutex);
  if (!domain) {
    api = base->api_for(kVersion);
    if (!api)
      return CreateStatus(base->api_for(1), kFailed, "ONNX Runtime 1.17 or later is needed.");
    if (Status* status = CreateCustomOpDomain(api, "workbench", &domain)) return status;
    if (Status* status = CustomOpDomain_Add(api, domain, &kCall)) return status;
  }
  return AddCustomOpDomain(api, options, domain);
}

}  // namespace wb::ort

// The little of ONNX Runtime's C ABI that is used here. Its wheels have no headers, and its tables
// only ever grow at the end. A test compares these positions with the real header.

#pragma once

#include <cstddef>
#include <cstdint>

namespace wb::ort {

constexpr uint32_t kVersion = 17;
constexpr int kFailed = 1, kVariadic = 2;

struct Status;
struct Api;

/// A function at a position in the `Api`.
template <size_t kPosition, class Result, class... Args>
struct Entry {
  static constexpr size_t position = kPosition;
  Result operator()(const Api* api, Args... args) const {
    return reinterpret_cast<Result (*const*)(Args...)>(api)[kPosition](args...);
  }
};

struct Operator;

constexpr Entry<0, Status*, int, const char*> CreateStatus;
constexpr Entry<26, Status*, const char*, void**> CreateCustomOpDomain;
constexpr Entry<27, Status*, void*, const Operator*> CustomOpDomain_Add;
constexpr Entry<28, Status*, void*, void*> AddCustomOpDomain;
constexpr Entry<51, Status*, void*, void**> GetTensorMutableData;
constexpr Entry<60, Status*, const void*, int*> GetTensorElementType;
constexpr Entry<61, Status*, const void*, size_t*> GetDimensionsCount;
constexpr Entry<62, Status*, const void*, int64_t*, size_t> GetDimensions;
constexpr Entry<65, Status*, const void*, void**> GetTensorTypeAndShape;
constexpr Entry<86, Status*, const void*, const char*, int64_t*> KernelInfoGetAttribute_int64;
constexpr Entry<88, Status*, const void*, size_t*> KernelContext_GetInputCount;
constexpr Entry<90, Status*, const void*, size_t, void**> KernelContext_GetInput;
constexpr Entry<91, Status*, void*, size_t, const int64_t*, size_t, void**> KernelContext_GetOutput;
constexpr Entry<99, void, void*> ReleaseTensorTypeAndShapeInfo;

struct ApiBase {
  const Api* (*api_for)(uint32_t version);
};

/// What ONNX Runtime asks of a custom op. It does not call those that are left untyped.
struct Operator {
  uint32_t version;
  void* unused_create;
  const char* (*name)(const Operator*);
  const char* (*provider)(const Operator*);
  int (*input_type)(const Operator*, size_t);
  size_t (*input_count)(const Operator*);
  int (*output_type)(const Operator*, size_t);
  size_t (*output_count)(const Operator*);
  void* unused_compute;
  void (*destroy)(void* kernel);
  int (*input_kind)(const Operator*, size_t);
  int (*output_kind)(const Operator*, size_t);
  int (*input_memory)(const Operator*, size_t);
  int (*fewest_inputs)(const Operator*);
  int (*inputs_alike)(const Operator*);
  int (*fewest_outputs)(const Operator*);
  int (*outputs_alike)(const Operator*);
  Status* (*create)(const Operator*, const Api*, const void* info, void** kernel);
  Status* (*compute)(void* kernel, void* context);
  void* unused_infer;
  int (*first_opset)(const Operator*);
  int (*last_opset)(const Operator*);
};

}  // namespace wb::ort

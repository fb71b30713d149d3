// Compiles only if our declarations of ONNX Runtime's C ABI agree with its own header.

#include <onnxruntime_c_api.h>

#include "hosts/ort_api.h"

#define ENTRY(name) static_assert(offsetof(OrtApi, name) == wb::ort::name.position * sizeof(void*))
#define FIELD(ours, theirs) \
  static_assert(offsetof(wb::ort::Operator, ours) == offsetof(OrtCustomOp, theirs))

ENTRY(CreateStatus);
ENTRY(CreateCustomOpDomain);
ENTRY(CustomOpDomain_Add);
ENTRY(AddCustomOpDomain);
ENTRY(GetTensorMutableData);
ENTRY(GetTensorElementType);
ENTRY(GetDimensionsCount);
ENTRY(GetDimensions);
ENTRY(GetTensorTypeAndShape);
ENTRY(KernelInfoGetAttribute_int64);
ENTRY(KernelContext_GetInputCount);
ENTRY(KernelContext_GetInput);
ENTRY(KernelContext_GetOutput);
ENTRY(ReleaseTensorTypeAndShapeInfo);

FIELD(version, version);
FIELD(name, GetName);
FIELD(provider, GetExecutionProviderType);
FIELD(input_type, GetInputType);
FIELD(input_count, GetInputTypeCount);
FIELD(output_type, GetOutputType);
FIELD(output_count, GetOutputTypeCount);
FIELD(destroy, KernelDestroy);
FIELD(input_kind, GetInputCharacteristic);
FIELD(output_kind, GetOutputCharacteristic);
FIELD(input_memory, GetInputMemoryType);
FIELD(fewest_inputs, GetVariadicInputMinArity);
FIELD(inputs_alike, GetVariadicInputHomogeneity);
FIELD(fewest_outputs, GetVariadicOutputMinArity);
FIELD(outputs_alike, GetVariadicOutputHomogeneity);
FIELD(create, CreateKernelV2);
FIELD(compute, KernelComputeV2);
FIELD(unused_infer, InferOutputShapeFn);
FIELD(first_opset, GetStartVersion);
FIELD(last_opset, GetEndVersion);

static_assert(offsetof(OrtApiBase, GetApi) == offsetof(wb::ort::ApiBase, api_for));
static_assert(wb::ort::kFailed == ORT_FAIL && wb::ort::kVariadic == INPUT_OUTPUT_VARIADIC);

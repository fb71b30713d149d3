"""`ge.custom_op`."""

from workbench.dialects.ge.compiling import (
    CompilePlatformInfo,
    OpCompileContext,
    get_compile_ctx,
    get_compile_platform_info,
)
from workbench.dialects.ge.custom_op.impl import (
    BaseCustomOp,
    EagerExecuteOp,
    OpBackend,
    register_kernel,
)
from workbench.dialects.ge.declaring import (
    AnnotatedArgsContext,
    AnnotatedKernelArgs,
    AnnotatedKernelLaunchInfo,
    WorkspaceAddr,
    get_declare_launch_args_ctx,
)
from workbench.dialects.ge.executing import (
    EagerOpExecutionContext,
    HostCpuOpExecutionContext,
    get_execute_ctx,
)
from workbench.dialects.ge.registration import (
    clear_registered_op_impls,
    get_registered_op_impl_by_descriptor_key,
    get_registered_op_impl_dicts,
    get_registered_op_impls,
    register_op,
    register_op_impl,
)

__all__ = [
    "AnnotatedArgsContext",
    "AnnotatedKernelArgs",
    "AnnotatedKernelLaunchInfo",
    "BaseCustomOp",
    "CompilePlatformInfo",
    "EagerExecuteOp",
    "EagerOpExecutionContext",
    "HostCpuOpExecutionContext",
    "OpBackend",
    "OpCompileContext",
    "WorkspaceAddr",
    "clear_registered_op_impls",
    "get_compile_ctx",
    "get_compile_platform_info",
    "get_declare_launch_args_ctx",
    "get_execute_ctx",
    "get_registered_op_impl_by_descriptor_key",
    "get_registered_op_impl_dicts",
    "get_registered_op_impls",
    "register_kernel",
    "register_op",
    "register_op_impl",
]

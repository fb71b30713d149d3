"""The contexts of `compile`: its options, and the platform that it is for."""

import platform
from collections.abc import Mapping
from typing import Any

from workbench import _native, errors
from workbench.dialects.ge.contexts import Context, running
from workbench.dialects.ge.runtime import Scope


def this_machine() -> dict[str, Any]:
    version, cores = f"CPU-{platform.machine()}", _native.thread_count()
    return {
        "soc_version": version,
        "ai_core_num": cores,
        "core_num": {},
        "resources": {"version": {"SoC_version": version}, "SoCInfo": {"ai_core_cnt": str(cores)}},
    }


def _look_up(table: Mapping[str, Any], key: str, what: str, argument: str) -> Any:
    if key not in table:
        raise errors.NotFoundError(
            f"There is no {what} {key!r}. Supply it with op.holder({argument}=...)."
        )
    return table[key]


class CompilePlatformInfo(Context):
    def __init__(self, scope: Scope, values: Mapping[str, Any]) -> None:
        self._scope, self._values = scope, values

    def _get(self, key: str) -> Any:
        self._live()
        return self._values[key]

    def get_soc_version(self) -> str:
        return str(self._get("soc_version"))

    def get_ai_core_num(self) -> int:
        return int(self._get("ai_core_num"))

    def get_core_num(self, core_type: str | None = None) -> int:
        usual = dict.fromkeys(("AiCore", "VectorCore"), self.get_ai_core_num())
        return int(
            _look_up(usual | self._get("core_num"), core_type or "AiCore", "core type", "platform")
        )

    def get_platform_resource_group(self, group: str) -> dict[str, str]:
        found = _look_up(self._get("resources"), group, "resource group", "platform")
        return {key: str(value) for key, value in found.items()}

    def get_platform_resource(self, group: str, key: str) -> str:
        return str(_look_up(self.get_platform_resource_group(group), key, "resource", "platform"))


class OpCompileContext(Context):
    def __init__(self, scope: Scope, options: Mapping[str, Any], values: Mapping[str, Any]) -> None:
        self._scope, self._options = scope, options
        self._platform = CompilePlatformInfo(scope, values)

    def get_option(self, key: str) -> str:
        self._live()
        return str(_look_up(self._options, key, "compile option", "options"))


def get_compile_ctx() -> OpCompileContext:
    """The context of the `compile` that is running."""
    return running(OpCompileContext, "get_compile_ctx", "compile")


def get_compile_platform_info() -> CompilePlatformInfo:
    """The platform that the running `compile` is for."""
    return running(OpCompileContext, "get_compile_platform_info", "compile")._platform

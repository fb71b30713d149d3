"""Where the dialects plug into the loader. Each is imported only when a source needs it."""

import importlib
from types import ModuleType

#: Importing the value makes the key importable.
_PROVIDERS = {"ge": "workbench.dialects.ge"}
#: The value's `after_running` is given each module whose file's name ends with the key.
_READERS = {"_py_kernel.py": "workbench.dialects.oneflow"}


def provide(name: str) -> None:
    if provider := _PROVIDERS.get(name.partition(".")[0]):
        importlib.import_module(provider)


def after_running(path: str, module: ModuleType, defined: set[str]) -> None:
    for suffix, reader in _READERS.items():
        if path.endswith(suffix):
            # It runs as the module's last line, so what it defines is the module's.
            scope = {"read": importlib.import_module(reader).after_running, "it": (module, defined)}
            exec("read(*it)", vars(module), scope)

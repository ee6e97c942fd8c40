"""Imports the SDK's low-level server without its clients and its high-level server, which Keepline never uses."""

import functools
import importlib.util
import sys
from types import ModuleType


def defer_sdk_front_pages() -> None:
    """The two packages' `__init__` only gather names. Each is run when one of those is first asked for."""
    for name in ("mcp", "mcp.server"):
        if name not in sys.modules and (spec := importlib.util.find_spec(name)):
            package = sys.modules[name] = importlib.util.module_from_spec(spec)
            vars(package)["__getattr__"] = functools.partial(_run_init, package)
    vars(sys.modules["mcp"])["server"] = sys.modules["mcp.server"]


def _run_init(package: ModuleType, attribute: str) -> object:
    if attribute.startswith("__") or importlib.util.find_spec(f"{package.__name__}.{attribute}"):
        raise AttributeError(attribute)  # `from package import module` goes on to import it
    del vars(package)["__getattr__"]
    assert package.__spec__ and package.__spec__.loader
    package.__spec__.loader.exec_module(package)
    return getattr(package, attribute)

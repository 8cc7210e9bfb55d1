"""A linker for programs that span a host and its accelerators or microcontrollers."""

from fitlink import compiled as compiled  # First, so that the compiled modules can be found.

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink import containers as containers
    from fitlink import executorch as executorch
    from fitlink import pack as pack
    from fitlink import plan as plan
    from fitlink import tflite as tflite
    from fitlink import tvm as tvm
    from fitlink import visa as visa
    from fitlink.api.linking import Linked, link
    from fitlink.api.measuring import link_at, measure, read_section, symbol_map
    from fitlink.api.sizing import format_size, size
    from fitlink.api.stack_bounds import measure_stack
    from fitlink.diagnostics import ArgumentError, Diagnostic, LinkError
    from fitlink.jitlink.loading import Loaded, jit
    from fitlink.pack import Module, Target, build, embed, load, save
    from fitlink.plan import Buffer, Memory, Placement, Plan, Stack, load_plan, place
    from fitlink.version import __version__

__all__ = [
    "ArgumentError",
    "Buffer",
    "Diagnostic",
    "LinkError",
    "Linked",
    "Loaded",
    "Memory",
    "Module",
    "Placement",
    "Plan",
    "Stack",
    "Target",
    "__version__",
    "build",
    "embed",
    "format_size",
    "jit",
    "link",
    "link_at",
    "load",
    "load_plan",
    "measure",
    "measure_stack",
    "place",
    "read_section",
    "save",
    "size",
    "symbol_map",
]

# Each name's module is imported on first use, so that a plain link pays for none of the others.
_HOMES = {
    "__version__": "fitlink.version",
    **dict.fromkeys(("ArgumentError", "Diagnostic", "LinkError"), "fitlink.diagnostics"),
    **dict.fromkeys(("Linked", "link"), "fitlink.api.linking"),
    **dict.fromkeys(("link_at", "measure", "read_section", "symbol_map"), "fitlink.api.measuring"),
    **dict.fromkeys(("Loaded", "jit"), "fitlink.jitlink.loading"),
    **dict.fromkeys(("format_size", "size"), "fitlink.api.sizing"),
    "measure_stack": "fitlink.api.stack_bounds",
    **dict.fromkeys(("Module", "Target", "build", "embed", "load", "save"), "fitlink.pack"),
    **dict.fromkeys(
        ("Buffer", "Memory", "Placement", "Plan", "Stack", "load_plan", "place"), "fitlink.plan"
    ),
}
_MODULES = ("containers", "executorch", "pack", "plan", "tflite", "tvm", "visa")


def __getattr__(name: str) -> object:
    if name in _MODULES:
        return __import__(f"fitlink.{name}", fromlist=["__name__"])
    if name not in _HOMES:
        raise AttributeError(f"module 'fitlink' has no attribute {name!r}")
    found = globals()[name] = getattr(__import__(_HOMES[name], fromlist=[name]), name)
    return found


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]

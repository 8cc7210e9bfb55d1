"""A linker for programs that span a host and its accelerators or microcontrollers."""

from fitlink.diagnostics import Diagnostic, LinkError
from fitlink.version import VERSION as __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.api import Linked, link
    from fitlink.stacks import measure_stack

__all__ = ["Diagnostic", "LinkError", "Linked", "__version__", "link", "measure_stack"]

# Each name's module is imported on first use, so that a plain link pays for none of the others.
_HOMES = {
    **dict.fromkeys(("Linked", "link"), "fitlink.api"),
    "measure_stack": "fitlink.stacks",
    **dict.fromkeys(("Module", "Target", "build", "embed", "load", "save"), "fitlink.pack"),
    **dict.fromkeys(
        ("Buffer", "Memory", "Placement", "Plan", "Stack", "load_plan", "place"), "fitlink.plan"
    ),
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'fitlink' has no attribute {name!r}")
    return getattr(__import__(_HOMES[name], fromlist=[name]), name)

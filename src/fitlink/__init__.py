"""A linker for programs that span a host and its accelerators or microcontrollers."""

from fitlink.diagnostics import Diagnostic, LinkError
from fitlink.version import VERSION as __version__

__all__ = ["Diagnostic", "LinkError", "__version__"]

# Each name's module is imported on first use, so that a plain link pays for none of the others.
_HOMES: dict[str, str] = {}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'fitlink' has no attribute {name!r}")
    return getattr(__import__(_HOMES[name], fromlist=[name]), name)

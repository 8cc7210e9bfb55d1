"""The entry points of the installed commands. Importing is most of a small job, so they hasten it.

A wheel's bundle lists a plain link's modules, each after those that it needs. Loading them all at
once spares the searching and locking of an import. A checkout has no bundle, and imports as usual.
"""

import builtins
import gc
import sys
from _frozen_importlib import ModuleSpec

import cython

from fitlink.compiled import IMPORTER, ROOT
from fitlink.native.host.system import exit_now, prepare_heaps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

LIBRARY = __file__
PLAIN_LINK = "plain-link"  # The part of the bundle that holds the list.
YOUNG_OBJECTS = 50_000  # Enough that the imports start no search for cycles.
MODULES = cython.declare(dict, sys.modules)
IMPORT = builtins.__import__


def main() -> None:
    """The command `ld.fitlink`."""
    _link(sys.argv[1:])


def fitlink_main() -> None:
    """The command `fitlink`."""
    if sys.argv[1:2] == ["link"]:
        _link(sys.argv[2:])
    gc.set_threshold(YOUNG_OBJECTS)
    prepare_heaps()
    from fitlink.cli import main

    exit_now(main.main())


@cython.cfunc
def _link(arguments: list[str]) -> None:
    gc.disable()
    prepare_heaps()
    if rows := IMPORTER.unpack(PLAIN_LINK):
        _load_all(rows)
    from fitlink.cli import ld

    ld.main(arguments)


@cython.cfunc
def _load_all(rows: "list[tuple[str, str, CodeType | None]]") -> None:
    """Each row has a module's name, source and code. One without code is compiled."""
    # A package may run after its modules, so all exist before any runs.
    for name, source, code in sorted(rows):
        spec = ModuleSpec(name, None, origin=ROOT + source if code else LIBRARY)
        # Each import of the module asks for this, and an AttributeError is slow to make.
        spec._initializing = False  # type: ignore[attr-defined]
        module = sys.modules[name] = type(sys)(name) if code else IMPORTER.create_module(spec)
        module.__spec__, module.__file__ = spec, spec.origin
        if source.endswith("/__init__.py"):
            module.__path__ = spec.submodule_search_locations = [ROOT + source.rpartition("/")[0]]
        parent, _, child = name.rpartition(".")
        setattr(sys.modules[parent], child, module)
    builtins.__import__ = _import_loaded  # type: ignore[assignment]
    for name, _, code in rows:
        if code:
            exec(code, vars(sys.modules[name]))
        else:
            IMPORTER.exec_module(sys.modules[name])
    builtins.__import__ = IMPORT


def _import_loaded(
    name: str, globals: "Any" = None, locals: "Any" = None, fromlist: "Any" = None, level: int = 0
) -> object:
    """`__import__`, made quick for the hundreds of imports of what `_load_all` has already run."""
    if fromlist is not None and name.startswith("fitlink.") and (module := MODULES.get(name)):
        return module
    return IMPORT(name, globals, locals, fromlist, level)

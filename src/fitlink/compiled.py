"""The one shared library that holds every compiled module. Importing it lets Python find them.

A library for each would take longer to load than a small program takes to link.
"""

import sys
from _frozen_importlib import ModuleSpec

import cython
from cython.cimports.fitlink.compiled import (
    PyModule_ExecDef,
    PyModule_FromDefAndSpec,
    fitlink_definition,
    fitlink_modules,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

POSITIONS = {name: position for position, name in enumerate(fitlink_modules.decode().split())}


@cython.cclass
class LibraryImporter:
    """Python's own loader looks a module up by its last name, which two of ours may share."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in POSITIONS:
            return None
        return ModuleSpec(name, self, origin=__file__)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> "ModuleType":
        definition = fitlink_definition(POSITIONS[spec.name])
        return PyModule_FromDefAndSpec(definition, spec)  # type: ignore[return-value]

    def exec_module(self, module: "ModuleType") -> None:
        PyModule_ExecDef(module, fitlink_definition(POSITIONS[module.__name__]))


IMPORTER = LibraryImporter()
sys.meta_path.insert(0, IMPORTER)

"""The one shared library that holds every compiled module. Importing it lets Python find them.

A library for each would take longer to load than a small program takes to link. For the same
reason, a wheel holds the bytecode of all other modules, and the tables of the stack's data files,
in one file, which `tools/bundle.py` writes. A checkout has no such bundle, and reads them as usual.
"""

import _imp
import sys
from _frozen_importlib import ModuleSpec
from _frozen_importlib_external import SourceFileLoader
from marshal import loads

import cython
from cython.cimports.fitlink.compiled import (
    PyModule_ExecDef,
    PyModule_FromDefAndSpec,
    fitlink_definition,
    fitlink_modules,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, ModuleType
    from typing import Any

POSITIONS = {name: position for position, name in enumerate(fitlink_modules.decode().split())}
ROOT = __file__[: __file__.rindex("fitlink")]
BUNDLE = f"{ROOT}fitlink/startup.{sys.implementation.cache_tag}.bin"
SYSTEM = "fitlink.native.host.system"

_extensions: "dict[str, ModuleType]" = {}


@cython.final
@cython.cclass
class Importer:
    """Python's own loader looks a compiled module up by its last name, which two may share."""

    bundle: memoryview | None
    # For each folder, a line for each part in it: its name, and how far from the end it starts.
    index: dict[str, str]

    def __init__(self) -> None:
        # An ordinary import would first load its packages, which are in the bundle.
        system = sys.modules[SYSTEM] = self.create_module(ModuleSpec(SYSTEM, None, origin=__file__))
        self.exec_module(system)
        self.bundle = _map_bundle(system)
        self.index = {} if self.bundle is None else loads(self.bundle)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name in POSITIONS:
            return ModuleSpec(name, self, origin=__file__)  # type: ignore[arg-type]
        if name.startswith("fitlink"):
            stem = name.replace(".", "/")
            for source in (f"{stem}.py", f"{stem}/__init__.py"):
                if self.place_of(source):
                    return _bundled_spec(name, source)
        return None

    def create_module(self, spec: ModuleSpec) -> "ModuleType":
        definition = fitlink_definition(POSITIONS[spec.name])
        return PyModule_FromDefAndSpec(definition, spec)  # type: ignore[return-value]

    def exec_module(self, module: "ModuleType") -> None:
        PyModule_ExecDef(module, fitlink_definition(POSITIONS[module.__name__]))

    def unpack(self, part: str) -> "Any":
        """Return a part of the bundle, or None if there is no such part or no bundle."""
        place = self.place_of(part)
        return None if self.bundle is None or not place else loads(self.bundle[-place:])

    @cython.cfunc
    def place_of(self, part: str) -> int:
        folder, _, name = part.rpartition("/")
        rest = self.index.get(folder, "").partition(f"\n{name} ")[2]
        return int(rest.partition("\n")[0] or 0)


class BundleLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> "CodeType":
        code: CodeType = IMPORTER.unpack(self.path.removeprefix(ROOT))
        _imp._fix_co_filename(code, self.path)  # type: ignore[attr-defined]
        return code


@cython.cfunc
def _bundled_spec(name: str, source: str) -> ModuleSpec:
    path = ROOT + source
    spec = ModuleSpec(name, BundleLoader(name, path), origin=path)
    spec.has_location, spec.cached = True, BUNDLE
    if path.endswith("/__init__.py"):
        spec.submodule_search_locations = [path.rpartition("/")[0]]
    return spec


def import_extension(name: str) -> "ModuleType":
    """Import another package's extension module. One that lies beside us needs no search."""
    if name not in _extensions:
        module = None if name in sys.modules else _load_beside(name)
        _extensions[name] = module or __import__(name, fromlist=["__name__"])
    return _extensions[name]


@cython.cfunc
def _load_beside(name: str) -> "ModuleType | None":
    path = ROOT + name.replace(".", "/") + _imp.extension_suffixes()[0]
    try:
        module = _imp.create_dynamic(ModuleSpec(name, None, origin=path))
    except ImportError:
        return None
    _imp.exec_dynamic(module)
    return module


@cython.cfunc
def _map_bundle(system: "ModuleType") -> "memoryview | None":
    try:
        with open(BUNDLE, "rb", buffering=0) as file:
            bundle: memoryview | None = system.map_for_good(file.fileno(), file.seek(0, 2))
    except FileNotFoundError:
        return None
    return bundle


IMPORTER = Importer()
sys.meta_path.insert(0, IMPORTER)

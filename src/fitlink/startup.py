"""Loading the modules of a plain link all at once, since importing is most of a small link.

A wheel holds their bytecode in one file, in an order in which each needs only those before it. That
spares a search of the file system for each. What only some links need follows, and is
unpacked when it is imported. A checkout has no such file, and imports as usual.
"""

import gc
import posix
import sys
from _frozen_importlib import ModuleSpec
from _frozen_importlib_external import SourceFileLoader
from marshal import loads

import cython
from cython.cimports.cpython.buffer import PyBUF_READ
from cython.cimports.cpython.memoryview import PyMemoryView_FromMemory
from cython.cimports.posix.mman import MAP_FAILED, MAP_POPULATE, MAP_PRIVATE, PROT_READ, mmap

from fitlink.compiled import IMPORTER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, ModuleType

LIBRARY = __file__
ROOT = LIBRARY[: LIBRARY.rindex("fitlink/")]
BUNDLE = f"{ROOT}fitlink/startup.{sys.implementation.cache_tag}.bin"


def main() -> None:
    """The command `ld.fitlink`."""
    gc.disable()
    if (bundle := _map_bundle()) is not None:
        at_once, later = loads(bundle)
        sys.meta_path.insert(0, BundleImporter(bundle, later))
        _load_all(at_once)
    from fitlink.cli import ld

    ld.main()


@cython.cfunc
def _map_bundle() -> "memoryview | None":
    try:
        descriptor = posix.open(BUNDLE, posix.O_RDONLY)
    except FileNotFoundError:
        return None
    size = posix.fstat(descriptor).st_size
    start = mmap(cython.NULL, size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, descriptor, 0)
    posix.close(descriptor)
    if start == MAP_FAILED:
        return None
    bundle: memoryview = PyMemoryView_FromMemory(
        cython.cast(cython.p_char, start), size, PyBUF_READ
    )
    return bundle


@cython.cfunc
def _load_all(rows: "list[tuple[str, str, CodeType | None]]") -> None:
    """Import modules, with none of the searching and locking. One without code is compiled."""
    # A package may run after its modules, so all exist before any runs.
    for name, relative, code in sorted(rows):
        spec = _spec(name, relative) if code else ModuleSpec(name, None, origin=LIBRARY)
        module = sys.modules[name] = type(sys)(name) if code else IMPORTER.create_module(spec)
        module.__spec__, module.__file__ = spec, spec.origin
        if spec.submodule_search_locations:
            module.__path__ = spec.submodule_search_locations
        parent, _, child = name.rpartition(".")
        setattr(sys.modules[parent], child, module)
    for name, _, code in rows:
        if code:
            exec(code, vars(sys.modules[name]))
        else:
            IMPORTER.exec_module(sys.modules[name])


@cython.cfunc
def _spec(name: str, relative: str) -> ModuleSpec:
    path = ROOT + relative
    spec = ModuleSpec(name, SourceFileLoader(name, path), origin=path)
    if path.endswith("/__init__.py"):
        spec.submodule_search_locations = [path.rpartition("/")[0]]
    return spec


@cython.final
@cython.cclass
class BundleImporter:
    """Finds and loads the rest of the bundle."""

    bundle: memoryview
    places: dict[str, tuple[str, int]]  # Each module's file, and how far from the end its code is.

    def __init__(self, bundle: memoryview, places: dict[str, tuple[str, int]]) -> None:
        self.bundle, self.places = bundle, places

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self.places:
            return None
        spec = _spec(name, self.places[name][0])
        spec.loader = self  # type: ignore[assignment]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """The usual kind will do."""

    def exec_module(self, module: "ModuleType") -> None:
        module.__file__ = ROOT + self.places[module.__name__][0]
        exec(loads(self.bundle[-self.places[module.__name__][1] :]), vars(module))

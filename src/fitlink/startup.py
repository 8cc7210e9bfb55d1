"""Loading the modules of a plain link all at once, since importing is most of a small link.

A wheel holds their bytecode in one file, in an order in which each needs only those before it. That
spares some ninety searches of the file system. A checkout has no such file, and imports as usual.
"""

import _imp
import gc
import marshal
import sys
from _frozen_importlib import ModuleSpec
from _frozen_importlib_external import SourceFileLoader

ROOT = __file__.removesuffix("fitlink/startup.py")
BUNDLE = f"{ROOT}fitlink/startup.{sys.implementation.cache_tag}.bin"


def main() -> None:
    """The command `ld.fitlink`."""
    gc.disable()
    _load_bundle()
    from fitlink.cli import ld

    ld.main()


def _load_bundle() -> None:
    try:
        with open(BUNDLE, "rb", buffering=0) as file:
            rows = marshal.loads(file.read())
    except FileNotFoundError:
        return
    for name, relative, code in rows:
        path = ROOT + relative
        spec = ModuleSpec(name, SourceFileLoader(name, path) if code else None, origin=path)
        module = sys.modules[name] = type(sys)(name) if code else _imp.create_dynamic(spec)
        module.__spec__, module.__file__ = spec, path
        if path.endswith("/__init__.py"):
            module.__path__ = spec.submodule_search_locations = [path.rpartition("/")[0]]
        parent, _, child = name.rpartition(".")
        setattr(sys.modules[parent], child, module)
        if code:
            exec(code, vars(module))
        else:
            _imp.exec_dynamic(module)


def write_bundle() -> None:
    """Called while a wheel is built, in a process that has imported nothing else of fitlink."""
    loaded = set(sys.modules)
    for name in ("fitlink.cli.ld", "fitlink.driver", "fitlink.native.faults"):
        __import__(name)
    rows = []
    for name, module in list(sys.modules.items()):  # In the order that their imports ended.
        if name.startswith("fitlink.") and name not in loaded and module.__file__:
            relative, code = module.__file__.removeprefix(ROOT), None
            if relative.endswith(".py"):
                with open(module.__file__, "rb") as source:
                    code = compile(source.read(), relative, "exec", optimize=2)
            rows.append((name, relative, code))
    with open(BUNDLE, "wb") as file:
        marshal.dump(rows, file)

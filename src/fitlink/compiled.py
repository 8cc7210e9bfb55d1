"""The one shared library that holds every compiled module. Importing it lets Python find them.

A library for each would take longer to load than a small program takes to link.
"""

import sys
from _frozen_importlib import ModuleSpec
from _frozen_importlib_external import ExtensionFileLoader

import cython
from cython.cimports.fitlink.compiled import fitlink_modules

MODULES = frozenset(fitlink_modules.decode().split())


@cython.cclass
class Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in MODULES:
            return None
        return ModuleSpec(name, ExtensionFileLoader(name, __file__), origin=__file__)


sys.meta_path.insert(0, Finder())

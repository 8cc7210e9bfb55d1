"""The life of loaded code, from its constructors to its destructors, and the names that it offers.

This module is compiled so that no other thread runs between finding a name and holding its module.
A lock would do the same, but not after `fork`. Where Python has no GIL, a critical section on
`_providers` stands in for it.
"""

from __future__ import annotations

import cython

from fitlink.jitlink import process

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypeAlias

    from fitlink.jitlink.debuggers import DebugFile
    from fitlink.jitlink.linking import MemoryImage
    from fitlink.jitlink.symbols import Addresses

    Searched: TypeAlias = list["Module | int"]

# The open modules that offer each name, in the order that they were loaded.
_providers: dict[str, dict[Module, bool]] = {}
_in_memory: set[Module] = set()  # gdb's list points into these.


@cython.final
@cython.cclass
class Module:
    """Its memory stays while it is open, and while a module that took a name from it stays."""

    is_open = cython.declare(bool, visibility="readonly")
    public: Addresses = cython.declare(dict, visibility="readonly")
    hidden: Addresses = cython.declare(dict, visibility="readonly")
    image: MemoryImage | None
    debug_file: DebugFile | None
    has_frames: cython.bint
    users: cython.Py_ssize_t
    needed: dict[Module, bool]

    def __init__(self) -> None:
        self.is_open, self.users, self.needed = True, 1, {}
        self.public, self.hidden = {}, {}

    def find(self, name: bytes, symbols: Addresses, modules: Searched | None) -> int | None:
        """Look up a name that this module needs. A number in `modules` is a library's handle."""
        text = name.decode("utf-8", "surrogateescape")
        if text in symbols:
            return symbols[text]
        with cython.critical_section(_providers):
            address = self.search(name, text, modules)
        return address if address is not None else process.find_in_process(name) or None

    @cython.cfunc
    def search(self, name: bytes, text: str, modules: Searched | None) -> int | None:
        for each in reversed(_providers.get(text, ())) if modules is None else modules:
            if isinstance(each, Module):
                other: Module = each
                offered = other.public.get(text)
                is_new: cython.bint = other not in self.needed
                if offered is not None and other.is_open:
                    other.users += is_new
                    self.needed[other] = True
                    return offered
            elif address := process.find_in_library(each, name):
                return address
        return None

    def start(self, image: MemoryImage) -> None:
        self.image = image
        _in_memory.add(self)
        _bind_and_protect(image)
        if image.eh_frame:
            process.register_frames(image.eh_frame)
            self.has_frames = True
        if image.elf_file or image.functions:
            from fitlink.jitlink.debuggers import DebugFile, add_to_perf_map

            self.debug_file = DebugFile(image.elf_file) if image.elf_file else None
            if image.functions:
                add_to_perf_map(image.functions)
        # As at the exit of a program, these run after what the constructors register.
        for destructor in image.destructors:
            process.add_destructor(destructor, image.dso_handle)
        for constructor in image.constructors:
            process.construct(constructor)
        self.public, self.hidden = image.definitions.public, image.definitions.hidden
        with cython.critical_section(_providers):
            self.offer_names()

    @cython.cfunc
    def offer_names(self) -> None:
        for name in self.public:
            _providers.setdefault(name, {})[self] = True

    def close(self) -> None:
        with cython.critical_section(_providers):
            if not self.is_open:
                return
            self.is_open = False
            for name in self.public:
                offers: dict[Module, bool] = _providers[name]
                del offers[self]
                if not offers:
                    del _providers[name]
        self.public.clear()
        self.hidden.clear()
        released = [self]
        while released:
            module: Module = released.pop()
            with cython.critical_section(_providers):
                module.users -= 1
                users = module.users
            if not users:
                module.unload()
                released += module.needed
                module.needed.clear()

    @cython.cfunc
    def unload(self) -> None:
        image, self.image = self.image, None
        if image is None:
            return
        if image.dso_handle:
            process.run_destructors(image.dso_handle)
        is_debugged = self.debug_file is not None and self.debug_file.withdraw()
        self.debug_file = None
        if self.has_frames:
            process.deregister_frames(image.eh_frame)
        # perf's map cannot say that an address has a new owner, and gdb would not put a
        # breakpoint back into new code at an old address.
        if image.functions or is_debugged:
            image.pages.retire()
        image.pages.release()
        _in_memory.remove(self)


@cython.cfunc
def _bind_and_protect(image: MemoryImage) -> None:
    """An IFUNC's resolver is code of the image, and may call through the other slots."""
    pages, definitions = image.pages, image.definitions
    pages.make_executable(pages.start, image.end_of_code)
    for slot, address, _ in definitions.slots:
        pages.write_pointer(slot, address)
    for slot, address, is_resolver in definitions.slots:
        if is_resolver:
            pages.write_pointer(slot, process.resolve_ifunc(address))
    for name in definitions.ifuncs:
        table = definitions.public if name in definitions.public else definitions.hidden
        table[name] = process.resolve_ifunc(table[name])
    pages.make_constant(image.end_of_code, image.end_of_constants)

"""The symbols that loaded code takes from outside, and those that it offers."""

from __future__ import annotations

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, SymbolRef, address_of, entries_of, name_of
from cython.cimports.fitlink.native.types import u64
from cython.cimports.fitlink.targets.relocate import Relocator, target_address

from fitlink.model.handles import add_section, find_symbol

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeAlias

    from fitlink.passes.inputs.resolve import Resolver
    from fitlink.targets.base import Stub

    Addresses: TypeAlias = dict[str, int]  # Cython would take that to hold C's int.

DSO_HANDLE = b"__dso_handle"
# Each module has its own of these, which the link defines.
OWN_NAMES = (DSO_HANDLE, b"_GLOBAL_OFFSET_TABLE_")
OWN_PREFIXES = (b"__start_", b"__stop_", b"__init_array_", b"__fini_array_")


def supply_atexit(resolver: Resolver, stub: Stub | None) -> None:
    """glibc has `atexit` only in an archive, since it must pass on its caller's `__dso_handle`."""
    graph = resolver.graph
    symbol = find_symbol(graph, b"atexit")
    if symbol is None or symbol.defined or stub is None:
        return
    names = {"handle": DSO_HANDLE, "symbol": b"__cxa_atexit"}
    for name in names.values():
        resolver.require(name)
    code = add_section(graph, b".text", elf.SHT_PROGBITS, elf.SHF_ALLOC | elf.SHF_EXECINSTR, 16)
    code.contents = stub.code
    code.relocations = [
        (at, kind, graph.lookup(names[what]), addend) for at, kind, what, addend in stub.relocations
    ]
    symbol.define(code.id, 0)


def bind_imports(graph: Graph, find: Callable[[bytes], int | None]) -> None:
    """Define the undefined symbols that `find` knows. Scanning relocations reports the others."""
    for i in range(graph.globals.count):
        symbol = graph.symbols + graph.globals.data[i]
        if symbol.state != kinds.UNDEFINED:
            continue
        name: bytes = name_of(symbol)
        if name in OWN_NAMES or name.startswith(OWN_PREFIXES):
            continue
        address = find(name)
        if address is None and symbol.flags & kinds.REQUIRED:
            continue
        symbol.state, symbol.section, symbol.value = kinds.DEFINED, kinds.ABSOLUTE, address or 0
        symbol.type, symbol.file, symbol.index = elf.STT_NOTYPE, 0, 0
        symbol.flags |= kinds.OUT_OF_REACH


@cython.final
@cython.cclass
class Definitions:
    """The addresses of a linked image's symbols."""

    public: Addresses = cython.declare(dict, visibility="readonly")
    hidden: Addresses = cython.declare(dict, visibility="readonly")
    ifuncs = cython.declare(list[str], visibility="readonly")  # Their addresses are resolvers'.
    # For each slot of the PLT: its address, its symbol's, and whether that is a resolver.
    slots: list[tuple[int, int, bool]] = cython.declare(list, visibility="readonly")

    def __init__(self, relocator: Relocator) -> None:
        graph = relocator.graph
        self.public, self.hidden, self.ifuncs, self.slots = {}, {}, [], []
        first_slot: u64 = graph.sections[relocator.got_plt].address + relocator.slots_header_size
        for number in range(graph.symbol_count):
            symbol = graph.symbols + number
            is_ifunc = bool(symbol.type == elf.STT_GNU_IFUNC)
            if symbol.flags & kinds.NEEDS_PLT:
                slot: u64 = first_slot + entries_of(graph, symbol).plt * cython.sizeof(u64)
                self.slots.append((slot, address_of(graph, symbol), is_ifunc))
            if symbol.binding == elf.STB_LOCAL or not _is_loaded(graph, symbol):
                continue
            name = name_of(symbol).decode("utf-8", "surrogateescape")
            is_hidden = symbol.other & elf.STV_MASK in (elf.STV_HIDDEN, elf.STV_INTERNAL)
            table = self.hidden if is_hidden else self.public
            table[name] = target_address(relocator, symbol, 0)
            if is_ifunc and not symbol.flags & kinds.ADDRESS_IS_PLT:
                self.ifuncs.append(name)


def list_functions(graph: Graph) -> list[tuple[int, int, bytes]]:
    """The address, size and name of each, local ones too."""
    functions = []
    for number in range(graph.symbol_count):
        symbol = graph.symbols + number
        if symbol.type in (elf.STT_FUNC, elf.STT_GNU_IFUNC) and _is_loaded(graph, symbol):
            functions.append((address_of(graph, symbol), symbol.size, name_of(symbol)))
    return functions


@cython.cfunc
@cython.exceptval(check=False)
def _is_loaded(graph: Graph, symbol: SymbolRef) -> cython.bint:
    """Whether an object defines it, as a number or as a place in memory."""
    if symbol.state != kinds.DEFINED or not symbol.file:
        return False
    section = graph.sections + symbol.section
    is_kept: cython.bint = section.state & kinds.LIVE or section.pieces != cython.NULL
    return symbol.section == kinds.ABSOLUTE or (is_kept and section.flags & elf.SHF_ALLOC != 0)

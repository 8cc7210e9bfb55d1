"""One entry of a symbol table, for .symtab and .dynsym alike."""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import ElfSymbol, ElfSymbolRef
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import SymbolRef, address_in, address_of
from cython.cimports.fitlink.native.types import (
    Bytes,
    Index,
    Indices,
    u8,
    u16,
    u32,
    u64,
    write16,
    write32,
)
from cython.cimports.fitlink.targets.engine import Engine, plt_address

from fitlink.model.statements import OutputSection


class EntryWriter:
    def __init__(self, engine: Engine, outputs: list[OutputSection]) -> None:
        self.engine = engine
        self.graph = engine.graph
        self.size = 8 + 2 * engine.word_size
        # A symbol in a section that was left out is given to the loaded one before it.
        self.indexes = cython.cast(
            Indices, self.graph.arena.allocate((len(outputs) + 1) * cython.sizeof(Index))
        )
        loaded = [
            section.index
            for section in outputs
            if section.index and section.allocated and not section.flags & elf.SHF_TLS
        ]
        self.indexes[0] = nearest = loaded[0] if loaded else 0
        for section in outputs:
            self.indexes[section.number] = section.index or nearest
            if section.index and section.allocated and not section.flags & elf.SHF_TLS:
                nearest = section.index

    def write(self, row: Bytes, symbol: SymbolRef, name: u32, dynamic: cython.bint) -> Index:
        """Return the section's index if it is too large for the entry, or else 0."""
        section = self.graph.sections + symbol.section
        index: Index = self.indexes[section.output] if symbol.section > kinds.ABSOLUTE else 0
        value = address_of(self.graph, symbol)
        size: u64 = symbol.size if symbol.section else 0
        kind: u8 = symbol.type
        if section.pieces and not section.state & kinds.ABSORBED:
            size = address_in(self.graph, symbol.section, symbol.value + size) - value
        if symbol.flags & kinds.ADDRESS_IS_PLT and (dynamic or not symbol.section):
            value, kind, size = plt_address(self.engine, symbol), elf.STT_FUNC, 0
            index = (
                self.indexes[self.graph.sections[self.engine.plt].output] if symbol.section else 0
            )
        elif kind == elf.STT_TLS and symbol.section:
            value -= self.engine.module_start

        binding: u8 = elf.STB_LOCAL if is_local(symbol) else symbol.binding
        if symbol.state < kinds.DEFINED:
            binding = elf.STB_GLOBAL if symbol.flags & kinds.REQUIRED else elf.STB_WEAK
        if symbol.state == kinds.IMPORTED and symbol.section:
            binding = self.graph.objects[symbol.file].view.symbols[symbol.index].info >> 4
        short: u16 = index if index < elf.SHN_LORESERVE else elf.SHN_XINDEX
        if symbol.section and not index:
            short = elf.SHN_ABS
        other: u8 = symbol.other & ~elf.STV_MASK if binding == elf.STB_LOCAL else symbol.other
        if self.engine.word_size == 8:
            cython.cast(ElfSymbolRef, row)[0] = ElfSymbol(
                name, binding << 4 | kind, other, short, value, size
            )
        else:
            write32(row, name)
            write32(row + 4, value)
            write32(row + 8, size)
            row[12], row[13] = binding << 4 | kind, other
            write16(row + 14, short)
        return index if short == elf.SHN_XINDEX else 0


def is_local(symbol: SymbolRef) -> cython.bint:
    """Whether a symbol is local in the output, as a hidden one becomes."""
    hidden: cython.bint = symbol.other & elf.STV_MASK in (elf.STV_HIDDEN, elf.STV_INTERNAL)
    return symbol.binding == elf.STB_LOCAL or (
        symbol.state == kinds.DEFINED and (hidden or symbol.flags & kinds.LOCALIZED != 0)
    )

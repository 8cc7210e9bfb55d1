"""One entry of a symbol table, for .symtab and .dynsym alike."""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import ElfSymbol, ElfSymbolRef
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import SymbolRef, address_in, address_of
from cython.cimports.fitlink.model.statements import OutputSection
from cython.cimports.fitlink.native.bytes import write16, write32
from cython.cimports.fitlink.native.types import Bytes, Index, Indices, Words, u8, u16, u32, u64
from cython.cimports.fitlink.targets.relocate import Relocator, plt_address


class EntryWriter:
    def __init__(
        self, relocator: Relocator, outputs: list[OutputSection], extra: Index = 0
    ) -> None:
        """The `extra` sections of a relocatable output follow `outputs`, in number and in index."""
        self.relocator = relocator
        self.graph = relocator.graph
        self.relocatable = relocator.relocatable
        self.size = 8 + 2 * relocator.word_size
        self.positions: Indices = cython.NULL
        first_extra: Index = len(outputs) + 1
        room: u64 = first_extra + extra
        self.indexes = cython.cast(Indices, self.graph.arena.allocate(room * cython.sizeof(Index)))
        self.addresses = cython.cast(Words, self.graph.arena.allocate(room * cython.sizeof(u64)))

        # A symbol in a section that was left out is given to the loaded one before it.
        section: OutputSection
        nearest: Index
        loaded = [section.index for section in outputs if _can_adopt(section)]
        self.indexes[0] = nearest = loaded[0] if loaded else 0
        self.last_index = 0
        for section in outputs:
            self.indexes[section.number] = section.index or nearest
            if section.index:
                self.addresses[section.index] = section.address
                self.last_index += 1
            if _can_adopt(section):
                nearest = section.index
        for number in range(first_extra, first_extra + extra):
            self.last_index += 1
            self.indexes[number] = self.last_index

    def index_for(self, section: Index) -> Index:
        """The index of the header of an input section's output, or 0 if it has none."""
        output = self.graph.sections[section].output
        return self.indexes[output] if output else 0

    def is_local(self, symbol: SymbolRef) -> cython.bint:
        """Whether a symbol is local in the output, as a hidden one becomes in a final link."""
        if symbol.binding == elf.STB_LOCAL:
            return True
        if self.relocatable or symbol.state != kinds.DEFINED:
            return False
        hidden: cython.bint = symbol.other & elf.STV_MASK in (elf.STV_HIDDEN, elf.STV_INTERNAL)
        return hidden or symbol.flags & kinds.LOCALIZED != 0

    def write(self, row: Bytes, symbol: SymbolRef, name: u32, dynamic: cython.bint) -> Index:
        """Return the section's index if it is too large for the entry, or else 0."""
        section = self.graph.sections + symbol.section
        index: Index = self.indexes[section.output] if symbol.section > kinds.ABSOLUTE else 0
        special: u16 = elf.SHN_ABS if symbol.section else elf.SHN_UNDEF
        value = address_of(self.graph, symbol)
        size: u64 = symbol.size if symbol.section else 0
        kind: u8 = symbol.type
        if section.pieces and not section.state & kinds.ABSORBED:
            size = address_in(self.graph, symbol.section, symbol.value + size) - value
        if symbol.state == kinds.COMMON:
            common = self.graph.objects[symbol.file].view.symbols + symbol.index
            special, size, kind = common.section, symbol.size, common.info & 15
        elif self.relocatable:
            value -= self.addresses[index]
        elif symbol.flags & kinds.ADDRESS_IS_PLT and (dynamic or not symbol.section):
            value, kind, size = plt_address(self.relocator, symbol), elf.STT_FUNC, 0
            index = (
                self.indexes[self.graph.sections[self.relocator.plt].output]
                if symbol.section
                else 0
            )
        elif kind == elf.STT_TLS and symbol.section:
            value -= self.relocator.module_start
        if kind == elf.STT_SECTION:  # An input's section is only a label within the output's.
            kind = elf.STT_NOTYPE

        binding: u8 = elf.STB_LOCAL if self.is_local(symbol) else symbol.binding
        if symbol.state < kinds.COMMON:
            binding = elf.STB_GLOBAL if symbol.flags & kinds.REQUIRED else elf.STB_WEAK
        if symbol.state == kinds.IMPORTED and symbol.section:
            binding = self.graph.objects[symbol.file].view.symbols[symbol.index].info >> 4
        other: u8 = symbol.other & ~elf.STV_MASK if binding == elf.STB_LOCAL else symbol.other
        entry = ElfSymbol(name, binding << 4 | kind, other, special, value, size)
        return self.store(row, entry, index)

    def store(self, row: Bytes, entry: ElfSymbol, index: Index) -> Index:
        """Write an entry, in the section `index` unless that is 0. Return as `write` does."""
        if index:
            entry.section = index if index < elf.SHN_LORESERVE else elf.SHN_XINDEX
        if self.relocator.word_size == 8:
            cython.cast(ElfSymbolRef, row)[0] = entry
        else:
            write32(row, entry.name)
            write32(row + 4, entry.value)
            write32(row + 8, entry.size)
            row[12], row[13] = entry.info, entry.other
            write16(row + 14, entry.section)
        return index if index >= elf.SHN_LORESERVE else 0


@cython.cfunc
def _can_adopt(section: OutputSection) -> bool:
    return section.index != 0 and section.flags & (elf.SHF_ALLOC | elf.SHF_TLS) == elf.SHF_ALLOC

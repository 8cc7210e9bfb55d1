"""The three sections of the full symbol table, as streams over the same runs of symbols."""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import ElfSymbol
from cython.cimports.fitlink.model.streams import Stream
from cython.cimports.fitlink.native.bits import prefetch
from cython.cimports.fitlink.native.bytes import copy_bytes, write32
from cython.cimports.fitlink.native.memory import Vector, push, push_index
from cython.cimports.fitlink.native.types import Bytes, Index, u64
from cython.cimports.fitlink.synthetic.symbol_entries import EntryWriter
from cython.cimports.fitlink.synthetic.symtab_streams import RunRef, RunVector

PART_SIZE = cython.declare(u64, 256 << 10)
LOOK_AHEAD = cython.declare(Index, 8)


class SymbolStream(Stream):
    def __init__(self, entries: EntryWriter) -> None:
        self.graph, self.entries = entries.graph, entries
        self.runs: RunRef = cython.NULL
        self.firsts: Vector

    def divide(self, runs: RunVector) -> u64:
        """Group the runs into parts, and return the size of them all."""
        arena = self.graph.arena
        self.runs = runs.data
        push_index(arena, cython.address(self.firsts), 0)
        start: u64 = 0
        end: u64 = 0
        for i in range(runs.count):
            end += self.size_of(self.runs + i)
            if end - start >= PART_SIZE or i + 1 == runs.count:
                added = push(arena, cython.address(self.ends), cython.sizeof(u64))
                self.ends.data[added] = end
                push_index(arena, cython.address(self.firsts), i + 1)
                start = end
        return end

    def render(self, part: Index, target: Bytes) -> cython.int:
        for i in range(self.firsts.data[part], self.firsts.data[part + 1]):
            self.write(self.runs + i, target)
            target += self.size_of(self.runs + i)
        return 0

    def size_of(self, run: RunRef) -> u64:
        return 0

    def write(self, run: RunRef, target: Bytes) -> cython.void:
        pass


class SymtabStream(SymbolStream):
    """.symtab"""

    def size_of(self, run: RunRef) -> u64:
        return run.count * self.entries.size

    def write(self, run: RunRef, target: Bytes) -> cython.void:
        symbols, name = self.graph.symbols, run.first_name
        for i in range(run.count):
            if run.ids and i + 2 * LOOK_AHEAD < run.count:
                prefetch(symbols + run.ids[i + 2 * LOOK_AHEAD])
                section = self.graph.sections + symbols[run.ids[i + LOOK_AHEAD]].section
                prefetch(section)
                prefetch(cython.address(section.output))
            self.write_row(run, i, name, target + i * self.entries.size)
            name += symbols[run.ids[i]].name_size + 1 if run.ids else 0

    def write_row(self, run: RunRef, position: Index, name: u64, row: Bytes) -> Index:
        """Return the section's index if it is too large for the row, or else 0."""
        if run.ids:
            return self.entries.write(row, self.graph.symbols + run.ids[position], name, False)
        entry = ElfSymbol(0, elf.STT_SECTION if position else 0, 0, 0, 0, 0)
        entry.value = 0 if self.entries.relocatable else self.entries.addresses[position]
        return self.entries.store(row, entry, position)


class ShndxStream(SymtabStream):
    """.symtab_shndx"""

    def size_of(self, run: RunRef) -> u64:
        return 4 * cython.cast(u64, run.count)

    def write(self, run: RunRef, target: Bytes) -> cython.void:
        unused = cython.declare(ElfSymbol)
        row = cython.cast(Bytes, cython.address(unused))
        for i in range(run.count):
            write32(target + 4 * cython.cast(u64, i), self.write_row(run, i, 0, row))


class StrtabStream(SymbolStream):
    """.strtab"""

    def size_of(self, run: RunRef) -> u64:
        return run.names_size

    def write(self, run: RunRef, target: Bytes) -> cython.void:
        symbols = self.graph.symbols
        target[0] = 0
        if not run.ids:
            return
        for i in range(run.count):
            if i + 2 * LOOK_AHEAD < run.count:
                prefetch(symbols + run.ids[i + 2 * LOOK_AHEAD])
                ahead = symbols + run.ids[i + LOOK_AHEAD]
                prefetch(ahead.name)
                prefetch(ahead.name + ahead.name_size)
            symbol = symbols + run.ids[i]
            copy_bytes(target, symbol.name, symbol.name_size)
            target[symbol.name_size] = 0
            target += symbol.name_size + 1

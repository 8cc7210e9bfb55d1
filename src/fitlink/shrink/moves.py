"""Where each byte of an edited section went, and making symbols and relocations follow."""

import cython
from cython.cimports.fitlink.elf.view import Rela, RelaRef
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, symbol_of
from cython.cimports.fitlink.native.memory import Vector, push_index
from cython.cimports.fitlink.native.types import Index, Indices, i64, u64
from cython.cimports.fitlink.shrink.moves import Map, MapRef, is_ahead
from cython.cimports.fitlink.targets.relocate import Relocator

from fitlink.targets.base import Target


class Moves:
    """The sections and symbols that are added after this is made already have new offsets."""

    def __init__(self, target: Target, branch_bias: i64) -> None:
        self.graph: Graph = target.graph
        self.relocator: Relocator = target.relocator
        self.branch_bias: i64 = branch_bias
        self.section_count: Index = self.graph.section_count
        self.symbol_count: Index = self.graph.symbol_count
        size = self.section_count * cython.sizeof(Map)
        self.maps: MapRef = cython.cast(MapRef, self.graph.arena.allocate(size))
        # The edited sections lie end to end at made-up addresses. This has the new offset of each
        # halfword there, and of each section's end.
        self.offsets: Vector
        push_index(self.graph.arena, cython.address(self.offsets), 0)

    def add_section(self, section: Index, size: i64) -> Indices:
        """Return its part of the offsets, for the caller to fill in at once."""
        first: Index = self.offsets.count
        self.graph.arena.grow(cython.address(self.offsets), cython.sizeof(Index), size // 2 + 1)
        self.offsets.count += size // 2 + 1
        self.maps[section] = Map(size, 2 * first)
        return self.offsets.data + first

    def has_moved(self, section: Index) -> cython.bint:
        return section < self.section_count and self.maps[section].base != 0

    def made_up_address(self, section: Index, offset: i64) -> u64:
        return self.maps[section].base + max(0, min(offset, self.maps[section].size))

    def new_address(self, address: u64) -> u64:
        """The new offset for a made-up address. An odd one stays odd, for Thumb's sake."""
        return self.offsets.data[min(address >> 1, self.offsets.count - 1)] + (address & 1)

    def new_offset(self, section: Index, offset: i64) -> i64:
        if not self.has_moved(section) or offset < 0:
            return offset
        beyond: i64 = max(0, offset - self.maps[section].size)
        return self.new_address(self.made_up_address(section, offset)) + beyond

    def apply(self) -> None:
        graph = self.graph
        for number in range(kinds.FIRST_SECTION, graph.section_count):
            if graph.sections[number].state & kinds.LIVE:
                self.correct_addends(number)
        for number in range(self.symbol_count):
            symbol = graph.symbols + number
            if self.has_moved(symbol.section):
                start: i64 = symbol.value & ~1
                end = self.new_offset(symbol.section, start + symbol.size)
                symbol.size = end - self.new_offset(symbol.section, start)
                symbol.value = self.new_offset(symbol.section, symbol.value)

    def correct_addends(self, number: Index) -> cython.int:
        graph, table = self.graph, self.relocator.table
        section = graph.sections + number
        is_copied: cython.bint = False  # An input's own rows may be read-only.
        for i in range(section.relocation_count):
            row = section.relocations + i
            if not row.addend or row.type >= table.public_count:
                continue
            symbol_id: Index = symbol_of(graph, section, row)
            symbol = graph.symbols + symbol_id
            if symbol_id >= self.symbol_count or not self.has_moved(symbol.section):
                continue
            bias = self.branch_bias if is_ahead(table.rows + row.type) else 0
            place = self.new_offset(symbol.section, symbol.value + row.addend + bias)
            addend: i64 = place - self.new_offset(symbol.section, symbol.value) - bias
            if addend != row.addend and not is_copied:
                size = section.relocation_count * cython.sizeof(Rela)
                section.relocations = cython.cast(
                    RelaRef, graph.arena.copy(section.relocations, size)
                )
                is_copied = True
            if is_copied:
                section.relocations[i].addend = addend
        return 0

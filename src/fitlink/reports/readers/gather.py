"""Copying a link's input sections and symbols into a report's tables."""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, SectionRef, address_in, address_of
from cython.cimports.fitlink.model.members import Members
from cython.cimports.fitlink.native.bits import align_up, bit
from cython.cimports.fitlink.native.bytes import starts_with, text_length, text_to_bytes
from cython.cimports.fitlink.native.types import Index, Indices, Span, u8, u64
from cython.cimports.fitlink.reports import item_kinds
from cython.cimports.fitlink.reports.rows import NO_SECTION, RowTable, symbol_kind


@cython.final
@cython.cclass
class Gatherer:
    graph: Graph
    inputs = cython.declare(RowTable, visibility="readonly")
    next_merged: Indices  # For each section, the next one that was merged into the same holder.
    last_merged: Indices  # For each holder, the last section merged into it so far.

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.inputs = RowTable(graph)
        size: u64 = graph.section_count * cython.sizeof(Index)
        self.next_merged = cython.cast(Indices, self.inputs.arena.allocate(size))
        self.last_merged = cython.cast(Indices, self.inputs.arena.allocate(size))

    def note_merges(self, members: Members) -> None:
        """Call this for all the rules of an output section, before adding any."""
        for i in range(members.ids.count):
            number = members.ids.data[i]
            section = self.graph.sections + number
            if _is_merged(section) and section.pieces.holder != number:
                holder = section.pieces.holder
                self.next_merged[self.last_merged[holder] or holder] = number
                self.last_merged[holder] = number

    def add_inputs(self, members: Members, output: Index) -> None:
        for i in range(members.ids.count):
            number = members.ids.data[i]
            section = self.graph.sections + number
            if not _is_merged(section):
                if section.size or not section.state & kinds.SYNTHETIC:
                    self.add(section, output, section.address, section.size)
            elif section.pieces.holder == number:
                self.add_merged(number, output)

    @cython.cfunc
    def add_merged(self, number: Index, output: Index) -> cython.int:
        """A string that several files have counts for the one whose copy was kept."""
        holder = self.graph.sections + number
        done: u64 = 0
        while number:
            section = self.graph.sections + number
            start: u64 = holder.size
            for i in range(section.pieces.count):
                piece = section.pieces.rows + i
                is_next: cython.bint = done <= piece.output <= align_up(done, bit(holder.alignment))
                if is_next and piece.output < holder.size:  # A piece that was dropped is past it.
                    start = min(start, piece.output)
                    done = piece.output + piece[1].input - piece.input
            number = self.next_merged[number]
            start = min(start, done)
            self.add(
                section, output, holder.address + start, (done if number else holder.size) - start
            )
        return 0

    @cython.cfunc
    def add(self, section: SectionRef, output: Index, address: u64, size: u64) -> cython.int:
        kind: u8 = item_kinds.UNNAMED
        if not section.file:
            kind = item_kinds.VENEER if _holds_veneers(section) else item_kinds.TABLE
        name = Span(section.name, text_length(section.name))
        row = self.inputs.add(output, address, size, name, kind)
        row.owner, row.input = section.file, section - self.graph.sections
        return 0

    def symbols(self, code_bit: u64) -> RowTable:
        """The symbols that inputs and the linker define in the output sections, and buffers."""
        graph = self.graph
        found = RowTable(graph)
        for number in range(1, graph.symbol_count):
            symbol = graph.symbols + number
            section = graph.sections + symbol.section
            if symbol.section == kinds.ABSOLUTE and symbol.type == elf.STT_OBJECT and symbol.size:
                name = Span(symbol.name, symbol.name_size)
                found.add(NO_SECTION, symbol.value, symbol.size, name, item_kinds.VARIABLE)
            scripted: cython.bint = symbol.flags & kinds.SCRIPTED != 0 and not section.file
            if not section.output or not section.state & kinds.LIVE or scripted:
                continue
            if not symbol.name_size or starts_with(symbol.name, b".L"):
                continue
            address = address_of(graph, symbol)
            size: u64 = symbol.size
            if section.pieces and not section.state & kinds.ABSORBED:
                size = address_in(graph, symbol.section, symbol.value + size) - address
            kind: u8 = symbol_kind(symbol.type, size)
            if kind == item_kinds.LABEL and symbol.binding == elf.STB_LOCAL:
                continue
            if kind == item_kinds.FUNCTION:
                address &= ~code_bit
            row = found.add(
                section.output - 1, address, size, Span(symbol.name, symbol.name_size), kind
            )
            hidden: cython.bint = symbol.other & elf.STV_MASK == elf.STV_HIDDEN
            row.binding = elf.STB_LOCAL if hidden else symbol.binding
            row.owner, row.mapped = symbol.file, symbol.binding != elf.STB_LOCAL
            row.input = number
        found.sort()
        return found

    def discarded(self) -> RowTable:
        """The input sections that garbage collection or /DISCARD/ dropped."""
        found = RowTable(self.graph)
        for number in range(kinds.FIRST_SECTION, self.graph.section_count):
            section = self.graph.sections + number
            if section.file and not section.state & kinds.LIVE:
                name = Span(section.name, text_length(section.name))
                found.add(0, 0, section.size, name, item_kinds.UNNAMED).owner = section.file
        return found


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_merged(section: SectionRef) -> cython.bint:
    return (
        section.state & kinds.ABSORBED != 0
        and section.flags & elf.SHF_MERGE != 0
        and section.pieces != cython.NULL
    )


@cython.cfunc
def _holds_veneers(section: SectionRef) -> cython.bint:
    return section.flags & elf.SHF_EXECINSTR != 0 and b"plt" not in text_to_bytes(section.name)

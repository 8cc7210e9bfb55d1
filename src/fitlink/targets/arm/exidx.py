"""The unwinder's index, .ARM.exidx (EHABI, "The index table").

An entry is a function's address and how to unwind it, and it covers all the code up to the next
entry. So code that has no entries needs one that says it cannot be unwound, as does the end, and
an entry that only repeats the one before it can go. `passes/layout/link_order` sorts them.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import Rela, RelaRef, damaged
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, Section, SectionRef, symbol_of
from cython.cimports.fitlink.model.members import Members
from cython.cimports.fitlink.native.bytes import compare_bytes, copy_bytes, read32, write32
from cython.cimports.fitlink.native.memory import Vector, push_index
from cython.cimports.fitlink.native.types import Index, Indices, Words, u32, u64

from fitlink.model.handles import add_local
from fitlink.model.statements import OutputSection

SHT_ARM_EXIDX = PT_ARM_EXIDX = 0x7000_0001
INDEX_TYPE = cython.declare(u32, SHT_ARM_EXIDX)  # The same, for compiled loops.
PREL31 = cython.declare(Index, 42)
ENTRY_SIZE = cython.declare(Index, 8)
# An entry's second word is this, or unwinding instructions with bit 31 set, or a table's address.
CANNOT_UNWIND = cython.declare(u32, 1)
UNIQUE = cython.declare(u32, 0)


@cython.final
@cython.cclass
class UnwindIndex:
    graph: Graph
    merging: cython.bint
    order: Vector  # Of the code, when the index was last edited.
    originals: Words  # By id, the address of a copy of each edited section's row.
    last: Index  # The section of the latest entry,
    action: u32  # and that entry's second word if another entry could have the same.

    def __init__(self, graph: Graph, merging: cython.bint) -> None:
        self.graph = graph
        self.merging = merging

    def edit(self, outputs: list[OutputSection]) -> bool:
        """Fit the entries to the order that the code is in, and return whether that was new."""
        if not any([section.has_link_order for section in outputs]):
            return False
        order = self.code_in_order(outputs)
        size: u64 = order.count * cython.sizeof(Index)
        if order.count == self.order.count and not compare_bytes(order.data, self.order.data, size):
            return False
        if not self.originals:  # Only inputs have tables, so no later section needs a place.
            size = self.graph.section_count * cython.sizeof(u64)
            self.originals = cython.cast(Words, self.graph.arena.allocate(size))
        self.order = order
        self.last, self.action = 0, UNIQUE
        for i in range(order.count):
            code = order.data[i]
            table = self.table_of(code)
            if table:
                self.rewrite(table)
            elif self.graph.sections[code].size:
                self.close()
        self.close()
        return True

    @cython.cfunc
    def code_in_order(self, outputs: list[OutputSection]) -> Vector:
        order = Vector(cython.NULL, 0, 0)
        members: Members
        for _, position in sorted([(each.address, i) for i, each in enumerate(outputs)]):
            if not outputs[position].allocated:
                continue
            for rule in outputs[position].rules:
                members = rule.members
                for i in range(members.ids.count):
                    number = members.ids.data[i]
                    section = self.graph.sections + number
                    is_code: cython.bint = section.flags & elf.SHF_EXECINSTR or section.dependents
                    if is_code and not section.state & kinds.SYNTHETIC:
                        push_index(self.graph.arena, cython.address(order), number)
        return order

    @cython.cfunc
    def table_of(self, code: Index) -> Index:
        number = self.graph.sections[code].dependents
        while number:
            section = self.graph.sections + number
            if section.type == INDEX_TYPE and section.state & kinds.LIVE and section.data:
                return number
            number = section.sibling
        return 0

    @cython.cfunc
    def original(self, number: Index) -> SectionRef:
        if not self.originals[number]:
            copy = self.graph.arena.copy(self.graph.sections + number, cython.sizeof(Section))
            self.originals[number] = cython.cast(u64, copy)
        return cython.cast(SectionRef, self.originals[number])

    @cython.cfunc
    def rewrite(self, number: Index) -> cython.int:
        """Keep the entries that say something new, and leave room for one more."""
        graph, old = self.graph, self.original(number)
        if old.size % ENTRY_SIZE:
            damaged(cython.address(graph.objects[old.file].view), "an unwind index is cut short")
        if _starts_late(graph, old):
            self.close()
        section = graph.sections + number
        # An entry for no code would share its address with the next function's, and might hide it.
        count: Index = old.size // ENTRY_SIZE if graph.sections[old.parent].size else 0
        ends = cython.cast(Indices, graph.arena.allocate(count * cython.sizeof(Index)))
        data = graph.fill_section(number, old.size + ENTRY_SIZE)
        section.size = 0
        for i in range(count):
            action = read32(old.data + ENTRY_SIZE * i + 4)
            action = action if action == CANNOT_UNWIND or action >> 31 else UNIQUE
            adjoins: cython.bint = graph.sections[self.last].output == section.output
            if not (self.merging and adjoins and action == self.action != UNIQUE):
                copy_bytes(data + section.size, old.data + ENTRY_SIZE * i, ENTRY_SIZE)
                section.size += ENTRY_SIZE
                ends[i] = section.size
            self.last, self.action = number, action

        room = (old.relocation_count + 1) * cython.sizeof(Rela)
        section.relocations = cython.cast(RelaRef, graph.arena.allocate(room))
        section.relocation_count = 0
        section.state |= kinds.DIRECT_SYMBOLS
        for i in range(old.relocation_count):
            row = old.relocations + i
            entry = row.offset // ENTRY_SIZE
            if entry < count and ends[entry]:
                offset = ends[entry] - ENTRY_SIZE + row.offset % ENTRY_SIZE
                _append(section, Rela(offset, row.type, symbol_of(graph, old, row), row.addend))
        return 0

    @cython.cfunc
    def close(self) -> cython.int:
        """Add an entry that ends the latest one, so that it covers only its section's code."""
        if self.last and self.action != CANNOT_UNWIND:
            section = self.graph.sections + self.last
            code = section.parent
            end = add_local(self.graph, b"", code, self.graph.sections[code].size)
            _append(section, Rela(section.size, PREL31, end.id, 0))
            write32(section.data + section.size + 4, CANNOT_UNWIND)
            section.size += ENTRY_SIZE
            self.action = CANNOT_UNWIND
        return 0


@cython.cfunc
def _starts_late(graph: Graph, table: SectionRef) -> cython.bint:
    """Whether some of a section's code comes before its first entry."""
    for i in range(table.relocation_count):
        row = table.relocations + i
        if row.type == PREL31 and not row.offset:
            return graph.symbols[symbol_of(graph, table, row)].value + row.addend > 1
    return False


@cython.cfunc
@cython.exceptval(check=False)
def _append(section: SectionRef, relocation: Rela) -> cython.void:
    section.relocations[section.relocation_count] = relocation
    section.relocation_count += 1

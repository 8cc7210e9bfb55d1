"""Islands: the places between input sections where the linker puts code of its own.

A stub goes as far ahead of its branch as is safe. In a small program that is after the output
section's last code, which is where GNU ld puts it and so where vendors' scripts allow for it. In a
large one, many branches then share an island. A stub stays in its branch's output section, because
another one may not have been copied to RAM yet.

An island is named by the id of the section that it follows, or minus that of the one it precedes.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import Rela, RelaRef
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, symbol_of
from cython.cimports.fitlink.model.members import Members
from cython.cimports.fitlink.native.bits import align_up, bit
from cython.cimports.fitlink.native.bytes import copy_bytes, span_of
from cython.cimports.fitlink.native.memory import Vector, push_index
from cython.cimports.fitlink.native.types import Index, Span, i64, u32, u64
from cython.cimports.fitlink.targets.islands import safely
from cython.cimports.fitlink.targets.relocate import SiteRef

from fitlink.model.handles import add_local, add_section
from fitlink.model.statements import OutputSection
from fitlink.targets.base import Stub, Target

SECTION_NAME = b".text.thunk"


class StubChooser:
    """A processor's choice among its stubs. Equal stubs must be one object, which it keeps."""

    def thunk(self, site: SiteRef) -> Stub | None:
        """The code for an evaluated branch that the relocator's `needs_thunk` chose, if any."""
        return None

    def landing_pad(self, instruction: u32) -> Stub | None:
        """The code that a thunk must jump to instead, if it may not jump to this instruction."""
        return None


class Island:
    def __init__(self, end: u64) -> None:
        self.stubs: Vector
        self.end = end


class Islands:
    """The stubs that one round of layout adds to one output section."""

    def __init__(self, target: Target, output: OutputSection) -> None:
        self.graph = target.graph
        self.target = target
        self.output = output
        self.code: Vector  # The ids of the sections that hold instructions, in address order.
        self.islands: dict[int, Island] = {}
        self.latest, self.latest_name, self.latest_count = Island(0), 0, 0
        self.models: dict[Stub, tuple[int, int]] = {}  # The first symbol, and how many there are.
        members: Members
        for rule in output.rules:
            members = rule.members
            for i in range(members.ids.count):
                number = members.ids.data[i]
                section = self.graph.sections + number
                if section.size and section.flags & elf.SHF_EXECINSTR:
                    push_index(self.graph.arena, cython.address(self.code), number)

    def choose(self, section: Index, place: u64, reach: u64) -> i64:
        """The island for a branch at `place`, or 0 if its own section is too large to leave."""
        count = self.count_ending_by(place + safely(reach))
        if count:
            furthest = self.code.data[count - 1]
            ahead: cython.bint = (
                self.graph.sections[furthest].address >= self.graph.sections[section].address
            )
            if ahead and self.end_of(furthest) - place <= safely(reach):
                return furthest
        if self.end_of(section) - place <= reach:
            return section
        before = -cython.cast(i64, section)
        start = self.graph.sections[section].address
        return before if place - start + self.end_of(before) - start < reach else 0

    def count_ending_by(self, limit: u64) -> Index:
        """How many sections of code end by an address. It is often the same as the last time."""
        low: Index = 0
        high: Index = self.code.count
        guess = self.latest_count
        if guess and self.ends_by(guess - 1, limit):
            low = guess
        if guess < high and not self.ends_by(guess, limit):
            high = guess
        while low < high:
            middle: Index = (low + high) // 2
            if self.ends_by(middle, limit):
                low = middle + 1
            else:
                high = middle
        self.latest_count = low
        return low

    def ends_by(self, position: Index, limit: u64) -> cython.bint:
        row = self.graph.sections + self.code.data[position]
        return row.address + row.size <= limit

    def named(self, island: i64) -> Island:
        """Many branches in a row choose the same one."""
        if island != self.latest_name:
            if island not in self.islands:
                row = self.graph.sections + (island if island > 0 else -island)
                alignment: u64 = self.target.thunk_alignment
                after = align_up(row.address + row.size, alignment)
                self.islands[island] = Island(after if island > 0 else row.address)
            self.latest, self.latest_name = self.islands[island], island
        return self.latest

    def end_of(self, island: i64) -> u64:
        return self.named(island).end

    def add(
        self, island: i64, stub: Stub, subject: Span, suffix: bytes, symbol: Index, addend: i64
    ) -> Index:
        """Add a stub that leads to `symbol` + `addend`, and return its symbol, __SUBJECTSUFFIX."""
        if (known := self.models.get(stub)) is None:
            known = self.models[stub] = self._make_model(stub), len(stub.labels) + 1
        graph, home = self.graph, self.named(island)
        model: Index = known[0]
        count: Index = known[1]
        number = graph.add_sections(1)
        section = graph.sections + number
        section[0] = graph.sections[graph.symbols[model].section]
        section.state |= kinds.LIVE
        section.address = home.end
        size: u64 = section.relocation_count * cython.sizeof(Rela)
        rows = section.relocations = cython.cast(
            RelaRef, graph.arena.copy(section.relocations, size)
        )
        for i in range(section.relocation_count):
            rows[i].symbol = symbol
            rows[i].addend += addend
        home.end = section.address + align_up(section.size, bit(section.alignment))
        push_index(graph.arena, cython.address(home.stubs), number)
        graph.sections[island if island > 0 else -island].state |= kinds.HAS_ISLAND

        first = graph.add_symbols(count)
        for i in range(count):
            graph.symbols[first + i] = graph.symbols[model + i]
            graph.symbols[first + i].section = number
            push_index(graph.arena, cython.address(graph.own_locals), first + i)
        graph.symbols[first].name_size = 2 + subject.size + len(suffix)
        name = graph.symbols[first].name = graph.arena.allocate(graph.symbols[first].name_size)
        name[0] = name[1] = ord("_")
        copy_bytes(name + 2, subject.data, subject.size)
        copy_bytes(name + 2 + subject.size, span_of(suffix).data, len(suffix))
        return first

    def _make_model(self, stub: Stub) -> int:
        """Make the rows that stubs of one kind are copies of. They are not output themselves."""
        graph, target = self.graph, self.target
        flags = self.output.flags & target.cpu.execute_only_flag | elf.SHF_ALLOC | elf.SHF_EXECINSTR
        section = add_section(graph, SECTION_NAME, elf.SHT_PROGBITS, flags, target.thunk_alignment)
        section.contents, section.output = stub.code, self.output.number
        section.relocations = [(at, kind, 0, addend) for at, kind, _, addend in stub.relocations]
        graph.sections[cython.cast(Index, section.id)].state &= ~kinds.LIVE
        entry = add_local(graph, b"", section.id, stub.code_bit, elf.STT_FUNC)
        entry.size = section.size
        for offset, label in stub.labels:
            add_local(graph, label, section.id, offset)
        return entry.id

    def commit(self) -> cython.bint:
        """Put the stubs among the output section's members, and return whether there were any."""
        if not self.models:
            return False
        members: Members
        for rule in self.output.rules:
            members = rule.members
            old = members.ids
            members.ids = Vector(cython.NULL, 0, 0)
            for i in range(old.count):
                number: i64 = old.data[i]
                has_island: cython.bint = self.graph.sections[number].state & kinds.HAS_ISLAND
                if has_island:
                    _append_stubs(members, self.named(-number))
                push_index(self.graph.arena, cython.address(members.ids), number)
                if has_island:
                    _append_stubs(members, self.named(number))
        return True


@cython.cfunc
def _append_stubs(members: Members, island: Island) -> None:
    for i in range(island.stubs.count):
        push_index(members.graph.arena, cython.address(members.ids), island.stubs.data[i])


def own_relocations(graph: Graph, section: Index, more: Index) -> RelaRef:
    """Make a section's relocations writable and able to name any symbol, and add `more` rows."""
    row = graph.sections + section
    if more or not row.state & kinds.DIRECT_SYMBOLS:
        size: u64 = (cython.cast(u64, row.relocation_count) + more) * cython.sizeof(Rela)
        rows = cython.cast(RelaRef, graph.arena.allocate(size))
        for i in range(row.relocation_count):
            rows[i] = row.relocations[i]
            rows[i].symbol = symbol_of(graph, row, rows + i)
        row.relocations = rows
        row.relocation_count += more
        row.state |= kinds.DIRECT_SYMBOLS
    return row.relocations

"""The debug sections as they will be in the output, once addresses are final.

An index needs only a little of them, such as the first entry of each unit. So each stretch is
relocated when it is opened, and one that has no relocations is read where it lies in its input.
"""

import cython
from cython.cimports.fitlink.dwarf.sections import SECTION_COUNT, Sections
from cython.cimports.fitlink.dwarf.units import (
    Unit,
    UnitVector,
    UnitVectorRef,
    read_header,
    refuse,
)
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import SectionRef
from cython.cimports.fitlink.model.members import Members
from cython.cimports.fitlink.native.bytes import copy_bytes, fits
from cython.cimports.fitlink.native.cursor import Cursor, CursorRef
from cython.cimports.fitlink.native.memory import Vector, VectorRef, push, push_index
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Bytes, Index, u64
from cython.cimports.fitlink.targets.relocate import (
    Relocator,
    Site,
    encode,
    is_pointer,
    read_site,
    relocate_some,
    sort_relocations,
)

from fitlink.diagnostics import show
from fitlink.dwarf.sections import SECTION_NAMES
from fitlink.elf import constants as elf
from fitlink.model.handles import SectionHandle, add_section
from fitlink.model.statements import OutputSection, Rule

WIDEST_FIELD = cython.declare(u64, 16)  # A relocation near the end of a stretch reaches past it.
DROPPED = cython.declare(cython.int, -2)


class OutputDwarf(Sections):
    def __init__(self, relocator: Relocator, outputs: list[OutputSection]) -> None:
        self.relocator, self.graph = relocator, relocator.graph
        self.arena = self.graph.arena
        size: u64 = SECTION_COUNT * cython.sizeof(Vector)
        self.members = cython.cast(VectorRef, self.arena.allocate(size))
        self.outputs = {each.name: each for each in outputs if each.present and not each.allocated}
        code = [each for each in outputs if each.present and each.flags & elf.SHF_EXECINSTR]
        self.first_code = min([each.address for each in code], default=0)

    def prepare(self, section: Index) -> cython.int:
        """Make a section ready to be opened."""
        output = self.outputs.get(SECTION_NAMES[section])
        if not output or self.members[section].count:
            return 0
        inputs: Members
        for inputs in [rule.members for rule in output.rules]:
            for i in range(inputs.ids.count):
                row = self.graph.sections + inputs.ids.data[i]
                if row.data and row.size:
                    push_index(self.arena, self.members + section, inputs.ids.data[i])
        return Sorter(self, section).run(self.members[section].count, self.graph.thread_pool)

    def list_units(self, section: Index, units: UnitVectorRef) -> cython.int:
        """Add the headers of a section's units, in order."""
        self.prepare(section)
        count = self.members[section].count
        lister = UnitLister(self, section)
        lister.run(count, self.graph.thread_pool)
        for i in range(count):
            found = lister.found + i
            self.arena.grow(units, cython.sizeof(Unit), found.count)
            copy_bytes(units.data + units.count, found.data, found.count * cython.sizeof(Unit))
            units.count += found.count
        return 0

    def input_at(self, section: Index, offset: u64) -> SectionRef:
        """The input section that holds a byte, or NULL."""
        members = self.members + section
        low: Index = 0
        high: Index = members.count
        while low < high:
            middle = (low + high) // 2
            row = self.graph.sections + members.data[middle]
            if offset < row.address:
                high = middle
            elif offset - row.address < row.size:
                return row
            else:
                low = middle + 1
        return cython.cast(SectionRef, cython.NULL)

    def open(self, cursor: CursorRef, section: Index, offset: u64, size: u64) -> cython.int:
        """A stretch never runs from one input section into the next."""
        row = self.input_at(section, offset)
        if not row:
            cursor[0] = Cursor(cython.NULL, offset, offset, False)
            return 0
        start: u64 = offset - row.address
        size = min(size, row.size - start)
        contents = row.data
        first, end = _relocations_before(row, start), _relocations_before(row, start + size)
        if first < end:
            contents = self.arena.allocate(size + WIDEST_FIELD) - start
            copied: u64 = min(size + WIDEST_FIELD, row.size - start)
            copy_bytes(contents + start, row.data + start, copied)
            self.relocate(row, contents, first, end)
        cursor[0] = Cursor(contents - row.address, offset, offset + size, False)
        return 0

    def relocate(
        self, section: SectionRef, contents: Bytes, first: Index, end: Index
    ) -> cython.int:
        """The output gives dropped code the address 0, where firmware has real code. Mark it."""
        relocate_some(self.relocator, section, contents, first, end)
        site = cython.declare(Site)
        for position in range(first, end):
            read_site(self.relocator, cython.address(site), section, position)
            is_live = self.graph.sections[site.symbol.section].state & kinds.LIVE
            if (
                (not is_live or site.symbol.flags & kinds.FOLDED)
                and is_pointer(self.relocator, site.howto)
                and fits(site.offset, site.howto.size, section.size)
            ):
                encode(site.howto, contents + site.offset, DROPPED)
        return 0

    def place_of(self, section: Index, offset: u64) -> str:
        row = self.input_at(section, offset)
        handle = SectionHandle(self.graph, row - self.graph.sections)
        return f"{handle.file}:({show(handle.name)}+{int(offset - row.address):#x})"

    def replace(self, name: bytes, size: u64) -> Bytes:
        """Give an output section zeroed contents in place of its inputs, and return them."""
        output = self.outputs[name]
        holder = add_section(self.graph, name, elf.SHT_PROGBITS, 0, 4)
        holder.address, holder.output = output.address, output.number
        rule = Rule(output.rules[0].selectors)
        rule.members = Members(self.graph, holder.id)
        output.commands, output.literals = [rule], []
        output.size, output.alignment = size, holder.alignment
        return self.graph.fill_section(holder.id, size)

    def leave_out(self, name: bytes) -> None:
        if name in self.outputs:
            self.outputs.pop(name).present = False


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _relocations_before(section: SectionRef, offset: u64) -> Index:
    low: Index = 0
    high: Index = section.relocation_count
    while low < high:
        middle = (low + high) // 2
        if section.relocations[middle].offset < offset:
            low = middle + 1
        else:
            high = middle
    return low


@cython.final
@cython.cclass
class Sorter(Task):
    """Puts each input's relocations in order, so that those of a stretch can be searched for."""

    dwarf: OutputDwarf
    members: VectorRef

    def __init__(self, dwarf: OutputDwarf, section: Index) -> None:
        self.dwarf, self.members = dwarf, dwarf.members + section

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work(self, item: Index, worker: Index) -> cython.int:
        row = self.dwarf.graph.sections + self.members.data[item]
        return sort_relocations(self.dwarf.graph, row)


@cython.final
@cython.cclass
class UnitLister(Task):
    dwarf: OutputDwarf
    section: Index
    found: UnitVectorRef  # One for each input.

    def __init__(self, dwarf: OutputDwarf, section: Index) -> None:
        self.dwarf, self.section = dwarf, section
        size: u64 = dwarf.members[section].count * cython.sizeof(UnitVector)
        self.found = cython.cast(UnitVectorRef, dwarf.arena.allocate(size))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work(self, item: Index, worker: Index) -> cython.int:
        row = self.dwarf.graph.sections + self.dwarf.members[self.section].data[item]
        unit = cython.declare(Unit)
        unit.end = row.address
        while unit.end - row.address < row.size:
            if read_header(self.dwarf, cython.address(unit), self.section, unit.end):
                added = push(self.dwarf.arena, self.found + item, cython.sizeof(Unit))
                self.found[item].data[added] = unit
        if unit.end - row.address > row.size:
            refuse(self.dwarf, cython.address(unit), "a unit runs past the end of its section")
        return 0

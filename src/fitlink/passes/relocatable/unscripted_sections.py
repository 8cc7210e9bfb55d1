"""The output sections of a relocatable link that no script describes.

Input sections that agree in name and kind share one, and each member of a group has its own. C++
makes hundreds of thousands, so each is a row and not a statement. Until the file is laid out, an
input section's address is its offset in its output section.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, SectionRef
from cython.cimports.fitlink.model.members import Members
from cython.cimports.fitlink.model.patterns import PatternSet
from cython.cimports.fitlink.native.bits import align_up, bit
from cython.cimports.fitlink.native.bytes import compare_text, fits, text_length, text_to_bytes
from cython.cimports.fitlink.native.hashing import (
    HashTable,
    Slot,
    first_slot,
    hash_bytes,
    make_room,
    next_slot,
)
from cython.cimports.fitlink.native.memory import push, push_index
from cython.cimports.fitlink.native.sorting import sort_by_high_half
from cython.cimports.fitlink.native.types import Index, Text, Words, u32, u64
from cython.cimports.fitlink.passes.relocatable.unscripted_sections import (
    OutputRow,
    OutputRowVector,
)
from cython.cimports.fitlink.synthetic.section_table import SectionTable
from cython.cimports.fitlink.synthetic.symbol_entries import EntryWriter

from fitlink.diagnostics import error, show
from fitlink.model.statements import OutputSection, Rule, Selector
from fitlink.passes.output.write import part_of
from fitlink.targets.base import Target

MOST_FILE_ALIGNMENT = cython.declare(u64, 4096)  # An object is read, and not mapped in place.
SPREAD = cython.declare(u32, 0x9E37_79B1)
LARGEST_STORED = cython.declare(u64, 1 << 40)


@cython.final
@cython.cclass
class UnscriptedSections:
    graph: Graph
    first_number: Index
    largest: u64
    shrinks_by: u64
    unique: PatternSet  # Of --unique, or None.
    rows: OutputRowVector
    shared: HashTable  # A slot's value is a row's position, from 1.
    members = cython.declare(Members, visibility="readonly")

    def __init__(self, graph: Graph, target: Target, first_number: Index) -> None:
        self.graph = graph
        self.first_number = first_number
        self.largest = min(1 << 8 * target.word_size, 1 << 63) - 1
        self.shrinks_by = target.shrinks_by
        self.members = Members(self.graph)
        globs = [b"*"] if target.options.unique_orphans else target.options.unique_sections
        if globs:
            self.unique = PatternSet(graph.arena)
            for glob in globs:
                self.unique.add(glob)

    def __len__(self) -> int:
        return self.rows.count

    def gather(self, members: Members) -> None:
        """Place the sections that describe no other."""
        for i in range(members.ids.count):
            number = members.ids.data[i]
            section = self.graph.sections + number
            if not section.parent and (section.size or not section.state & kinds.SYNTHETIC):
                self.add(number)

    def gather_dependents(self, members: Members) -> None:
        """Place the rest in the order of those that they describe, which must have addresses."""
        size: u64 = members.ids.count * cython.sizeof(u64)
        keys = cython.cast(Words, self.graph.arena.allocate(size))
        count: Index = 0
        for i in range(members.ids.count):
            number = members.ids.data[i]
            parent = self.graph.sections[number].parent
            if parent:
                keys[count] = self.graph.sections[parent].address << 32 | number
                count += 1
        keys = sort_by_high_half(self.graph.arena, keys, count)
        for i in range(count):
            self.add(cython.cast(Index, keys[i]))

    @cython.ccall
    def add(self, number: Index) -> cython.int:
        section = self.graph.sections + number
        position = self.choose(number)
        row = self.rows.data + position
        section.output = self.first_number + position
        section.address = align_up(row.size, bit(section.alignment))
        if not fits(section.address, section.size, self.largest):
            message = f"{show(text_to_bytes(section.name))} is larger than the address space"
            raise error("too-large", message, place=str(self.graph.files[section.file]))
        row.size = section.address + section.size
        row.alignment = max(row.alignment, section.alignment)
        return push_index(self.graph.arena, cython.address(self.members.ids), number)

    @cython.cfunc
    def choose(self, number: Index) -> Index:
        section = self.graph.sections + number
        if section.flags & elf.SHF_GROUP or section.type == elf.SHT_GROUP:
            return self.open(number)
        if self.unique is not None and _can_be_unique(section):
            size = text_length(section.name)
            if self.unique.first_match(section.name, size, cython.NULL):
                return self.open(number)
        make_room(self.graph.arena, cython.address(self.shared), self.rows.count + 1)
        digest: u32 = self.graph.sections[section.parent].output * SPREAD
        if _goes_by_name(section):
            digest ^= hash_bytes(section.name, text_length(section.name))
        slot = first_slot(cython.address(self.shared), digest)
        while slot.value and not self.are_alike(slot.value - 1, section):
            slot = next_slot(cython.address(self.shared), slot)
        if not slot.value or not self.can_follow(self.rows.data[slot.value - 1].size, section):
            slot[0] = Slot(self.open(number) + 1, digest)
        return slot.value - 1

    @cython.cfunc
    @cython.exceptval(check=False)
    def can_follow(self, size: u64, section: SectionRef) -> cython.bint:
        """Relaxing earlier code may undo an alignment, and padding may put entries out of step."""
        if size and _is_code(section) and 0 < self.shrinks_by < bit(section.alignment):
            return False
        unit: u64 = section.entry_size if section.flags & elf.SHF_MERGE else 0
        return not unit or not align_up(size, bit(section.alignment)) % unit

    @cython.cfunc
    def open(self, number: Index) -> Index:
        added = push(self.graph.arena, cython.address(self.rows), cython.sizeof(OutputRow))
        self.rows.data[added].first = number
        return added

    @cython.cfunc
    @cython.exceptval(check=False)
    def are_alike(self, position: Index, section: SectionRef) -> cython.bint:
        sections = self.graph.sections
        first, name = sections + self.rows.data[position].first, cython.cast(Text, section.name)
        return (
            first.type == section.type
            and first.flags == section.flags
            and first.entry_size == section.entry_size
            and sections[first.parent].output == sections[section.parent].output
            and (section.type != elf.SHT_NOTE or first.alignment == section.alignment)
            and not (_goes_by_name(section) and compare_text(first.name, name))
        )

    def place(self, offset: int) -> tuple[list[OutputSection], int]:
        """Place the sections in the file from `offset` on. Return the parts, and their end."""
        parts = []
        for flags in (elf.SHF_EXECINSTR, 0):  # The gaps in code are filled differently.
            members, end = self.lay_out(offset, flags != 0)
            part = part_of(members, offset, end - offset)
            part.offset, part.flags = offset, flags
            parts.append(part)
            offset = end
        return parts, offset

    def lay_out(self, offset: u64, code: cython.bint) -> tuple[Members, int]:
        """Give the sections of code, or the others, their places in the file from `offset` on.

        Return their stored inputs, whose addresses are now file offsets, and where they end.
        """
        sections = self.graph.sections
        for position in range(self.rows.count):
            row = self.rows.data + position
            if _is_code(sections + row.first) == code:
                offset = row.offset = align_up(offset, min(bit(row.alignment), MOST_FILE_ALIGNMENT))
                offset += min(row.size, LARGEST_STORED) if sections[row.first].data else 0

        size: u64 = self.members.ids.count * cython.sizeof(u64)
        keys = cython.cast(Words, self.graph.arena.allocate(size))
        count: Index = 0
        for i in range(self.members.ids.count):
            number = self.members.ids.data[i]
            section = sections + number
            if _is_code(section) == code and section.data:
                section.address += self.rows.data[section.output - self.first_number].offset
                keys[count] = cython.cast(u64, section.output) << 32 | number
                count += 1
        keys = sort_by_high_half(self.graph.arena, keys, count)
        stored = Members(self.graph)
        for i in range(count):
            push_index(self.graph.arena, cython.address(stored.ids), cython.cast(Index, keys[i]))
        return stored, offset

    def as_statements(self) -> list[OutputSection]:
        """Describe the sections for a map, once they are written. Addresses are offsets again."""
        rules = [Rule([]) for _ in range(self.rows.count)]
        for rule in rules:
            rule.members = Members(self.graph)
        for i in range(self.members.ids.count):
            number = self.members.ids.data[i]
            section = self.graph.sections + number
            rules[section.output - self.first_number].members.append(number)
            if section.data:
                section.address -= self.rows.data[section.output - self.first_number].offset
        outputs = []
        position: Index
        for position, rule in enumerate(rules):
            row = self.rows.data + position
            first = self.graph.sections + row.first
            output = OutputSection(text_to_bytes(first.name), [rule])
            rule.selectors.append(Selector(output.name))
            output.number, output.present = self.first_number + position, True
            output.type, output.flags, output.size = first.type, first.flags, row.size
            outputs.append(output)
        return outputs

    def add_headers(self, table: SectionTable, entries: EntryWriter) -> None:
        for position in range(self.rows.count):
            row = self.rows.data + position
            first = self.graph.sections + row.first
            header = table.add_named(first.name)
            header.type, header.flags, header.entry_size = first.type, first.flags, first.entry_size
            header.offset, header.size, header.alignment = row.offset, row.size, bit(row.alignment)
            header.link = entries.index_for(first.parent)


@cython.cfunc
@cython.exceptval(check=False)
def _is_code(section: SectionRef) -> cython.bint:
    return section.flags & elf.SHF_EXECINSTR != 0


@cython.cfunc
@cython.exceptval(check=False)
def _goes_by_name(section: SectionRef) -> cython.bint:
    """A processor's index of some code, such as .ARM.exidx, is one table whatever its names."""
    return not section.parent or section.type == elf.SHT_PROGBITS


@cython.cfunc
@cython.exceptval(check=False)
def _can_be_unique(section: SectionRef) -> cython.bint:
    """Unwind tables and debug information refer to other parts of themselves by offset."""
    return section.flags & elf.SHF_ALLOC and not section.state & (kinds.UNWIND | kinds.SYNTHETIC)

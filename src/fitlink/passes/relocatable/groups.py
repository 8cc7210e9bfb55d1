"""The section groups of a relocatable output (gABI, "Section Groups").

The next link keeps or drops each group as a whole, and may prefer it to another file's copy. So
its members are never joined to other sections, and garbage collection takes all of them or none.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import damaged, header_at, string_in
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, ObjectRef, SectionRef
from cython.cimports.fitlink.model.members import Members
from cython.cimports.fitlink.native.bytes import read32, span_of, text_length
from cython.cimports.fitlink.native.memory import Vector, push, push_index
from cython.cimports.fitlink.native.types import Index, Indices, u64
from cython.cimports.fitlink.passes.relocatable.groups import (
    KeptGroup,
    KeptGroupRef,
    KeptGroupVector,
)
from cython.cimports.fitlink.synthetic.section_table import SectionTable
from cython.cimports.fitlink.synthetic.symbol_entries import EntryWriter

NAME = b".group"


@cython.final
@cython.cclass
class Groups:
    graph: Graph
    groups: KeptGroupVector
    members: Vector

    def __init__(self, graph: Graph, dissolve: cython.bint) -> None:
        """Afterwards, SHF_GROUP marks just the members of the groups that will be written."""
        self.graph = graph
        for number in range(kinds.FIRST_SECTION, graph.section_count):
            graph.sections[number].flags &= ~elf.SHF_GROUP
        if dissolve:
            return
        count: Index = len(graph.files)
        for number in range(count):
            file = graph.objects + number
            if not file.relocatable:
                continue
            for index in range(1, file.view.section_count):
                if file.view.headers[index].type == elf.SHT_GROUP:
                    self.read(number, index)

    @cython.cfunc
    def read(self, number: Index, index: Index) -> None:
        file = self.graph.objects + number
        view = cython.address(file.view)
        header, first = view.headers + index, self.members.count
        for i in range(1, header.size // 4):
            member = read32(view.image.data + header.offset + 4 * i)
            header_at(view, member)
            if file.section_ids[member] >= kinds.FIRST_SECTION:
                section = self.graph.sections + file.section_ids[member]
                if section.flags & elf.SHF_GROUP:
                    damaged(view, "a section is a member of two groups")
                section.flags |= elf.SHF_GROUP
                section.state &= ~kinds.UNWIND
                push_index(self.graph.arena, cython.address(self.members), file.section_ids[member])
        count: Index = self.members.count - first
        if count:
            added = push(self.graph.arena, cython.address(self.groups), cython.sizeof(KeptGroup))
            self.groups.data[added] = KeptGroup(number, index, first, count, 0, 0)

    @cython.cfunc
    @cython.exceptval(check=False)
    def member(self, position: Index) -> SectionRef:
        return self.graph.sections + self.members.data[position]

    @cython.cfunc
    @cython.exceptval(check=False)
    def is_used(self, group: KeptGroupRef) -> cython.bint:
        """Debug sections are live by default, so they decide only if there is nothing else."""
        any_loaded: cython.bint = False
        any_live: cython.bint = False
        for i in range(group.first, group.first + group.count):
            section = self.member(i)
            if section.flags & elf.SHF_ALLOC and section.state & kinds.LIVE:
                return True
            any_loaded |= section.flags & elf.SHF_ALLOC != 0
            any_live |= section.state & kinds.LIVE != 0
        return any_live and not any_loaded

    def unreached_members(self) -> list[int]:
        """The members of groups in use that garbage collection has not reached."""
        found = []
        for position in range(self.groups.count):
            group = self.groups.data + position
            if not self.is_used(group):
                continue
            for i in range(group.first, group.first + group.count):
                if not self.member(i).state & (kinds.LIVE | kinds.SCRIPT_DISCARDED):
                    found.append(self.members.data[i])
        return found

    def make_sections(self) -> Members:
        """Drop the rest of each unused group, and return a section for each of the others."""
        made = Members(self.graph)
        for position in range(self.groups.count):
            group = self.groups.data + position
            used = self.is_used(group)
            words: u64 = 1
            for i in range(group.first, group.first + group.count):
                if not used:
                    self.member(i).state &= ~kinds.LIVE
                elif self.member(i).state & kinds.LIVE:
                    words += 2 if self.member(i).relocation_count else 1
            if used:
                group.section = self.graph.add_sections(1)
                section = self.graph.sections + group.section
                section.name, section.type = span_of(NAME).data, elf.SHT_GROUP
                section.state = kinds.LIVE | kinds.SYNTHETIC
                section.entry_size, section.alignment = 4, 2
                self.graph.fill_section(group.section, 4 * words)
                group.signature = self.signature_of(self.graph.objects + group.file, group)
                push_index(self.graph.arena, cython.address(made.ids), group.section)
        return made

    @cython.cfunc
    def signature_of(self, file: ObjectRef, group: KeptGroupRef) -> Index:
        """Only its name matters, so a new local symbol will do for any but a global definition."""
        graph, view = self.graph, cython.address(file.view)
        index = view.headers[group.header].info
        entry, symbol = view.symbols + index, graph.symbols + file.symbol_ids[index]
        own: cython.bint = symbol.file == group.file and symbol.index == index
        live: cython.bint = graph.sections[symbol.section].state & kinds.LIVE
        if index >= view.first_global and own and live and symbol.section >= kinds.FIRST_SECTION:
            return file.symbol_ids[index]
        name = string_in(view, view.symbol_names, entry.name)
        if entry.info & 15 == elf.STT_SECTION:
            name = string_in(view, view.section_names, header_at(view, entry.section).name)
        number = graph.add_symbols(1)
        symbol = graph.symbols + number
        symbol.name, symbol.name_size = name, text_length(name)
        symbol.state, symbol.section = kinds.DEFINED, group.section
        push_index(graph.arena, cython.address(graph.own_locals), number)
        return number

    def find_symbols(self, entries: EntryWriter) -> None:
        """Ask for a position in the symbol table for each signature."""
        for position in range(self.groups.count):
            group = self.groups.data + position
            entries.positions[group.signature] = group.section != 0

    def finish(self, table: SectionTable, entries: EntryWriter) -> None:
        """List each group's members and their relocations, once all of them have headers."""
        size: u64 = table.rows.count * cython.sizeof(Index)
        relocations = cython.cast(Indices, self.graph.arena.allocate(size))
        for index in range(entries.last_index + 1, table.rows.count):
            if table.row(index).flags & elf.SHF_GROUP:
                relocations[table.row(index).info] = index
        for position in range(self.groups.count):
            group = self.groups.data + position
            if not group.section:
                continue
            section = self.graph.sections + group.section
            row = table.row(entries.indexes[section.output])
            row.link, row.info = entries.last_index + 1, entries.positions[group.signature]
            view = cython.address(self.graph.objects[group.file].view)
            words = cython.cast(Indices, section.data)
            words[0] = read32(view.image.data + view.headers[group.header].offset)
            for i in range(group.first, group.first + group.count):
                if self.member(i).state & kinds.LIVE:
                    index = entries.indexes[self.member(i).output]
                    words += 1
                    words[0] = index
                    if relocations[index]:
                        words += 1
                        words[0] = relocations[index]

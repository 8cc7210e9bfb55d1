"""The table of section headers, and their names. A relocatable output may have a million."""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import Header, HeaderRef
from cython.cimports.fitlink.model.graph import Graph
from cython.cimports.fitlink.model.statements import OutputSection
from cython.cimports.fitlink.native.bits import bit
from cython.cimports.fitlink.native.bytes import copy_bytes, span_of, text_length
from cython.cimports.fitlink.native.memory import ByteVector, push
from cython.cimports.fitlink.native.types import Bytes, Index, Indices, Span, u64
from cython.cimports.fitlink.synthetic.section_table import HeaderVector

from fitlink.model.handles import SectionHandle, add_section

NAMES = b".shstrtab"


class SectionTable:
    def __init__(self, graph: Graph, prefix: bytes) -> None:
        """Each name is stored behind `prefix`, and so serves the section's relocations too."""
        self.graph = graph
        self.prefix = Span(graph.arena.copy(span_of(prefix).data, len(prefix)), len(prefix))
        self.rows: HeaderVector
        self.names: ByteVector
        push(graph.arena, cython.address(self.names), 1)
        self.add_row()

    def __len__(self) -> int:
        return self.rows.count

    def row(self, index: Index) -> HeaderRef:
        return self.rows.data + index

    def add_row(self) -> HeaderRef:
        """Earlier rows may move."""
        added = push(self.graph.arena, cython.address(self.rows), cython.sizeof(Header))
        return self.rows.data + added

    def add_named(self, name: Bytes) -> HeaderRef:
        size: u64 = text_length(name) + 1
        self.graph.arena.grow(cython.address(self.names), 1, self.prefix.size + size)
        copy_bytes(self.names.data + self.names.count, self.prefix.data, self.prefix.size)
        row = self.add_row()
        row.name = self.names.count + self.prefix.size
        copy_bytes(self.names.data + row.name, name, size)
        self.names.count = row.name + size
        return row

    def add(self, section: OutputSection, flags: u64, link: Index, info: Index) -> None:
        row = self.add_named(span_of(section.name).data)
        row.type, row.flags, row.link, row.info = section.type, flags, link, info
        row.address, row.offset, row.size = section.address, section.offset, section.size
        row.alignment = min(section.alignment, row.address & -row.address or section.alignment)
        row.entry_size = section.entry_size

    def add_names(self, offset: u64) -> SectionHandle:
        """Add the last row, which is for the table of names, and return that table."""
        row = self.add_named(span_of(NAMES).data)
        row.type, row.offset, row.size, row.alignment = elf.SHT_STRTAB, offset, self.names.count, 1
        return self.as_section(self.names.data, self.names.count)

    def pack(self, word_size: Index) -> SectionHandle:
        # Values too large for the file header are kept in the first row.
        count: Index = self.rows.count
        self.row(0).size = count if count >= elf.SHN_LORESERVE else 0
        self.row(0).link = count - 1 if count > elf.SHN_LORESERVE else 0
        if word_size == 4:  # Narrow the rows in place, to Elf32_Shdr's ten words.
            for index in range(count):
                row: Header = self.row(index)[0]
                words = cython.cast(Indices, self.rows.data) + 10 * cython.cast(u64, index)
                words[0], words[1], words[2], words[3] = row.name, row.type, row.flags, row.address
                words[4], words[5], words[6], words[7] = row.offset, row.size, row.link, row.info
                words[8], words[9] = min(row.alignment, bit(31)), row.entry_size
        size: u64 = count * cython.cast(u64, 16 + 6 * word_size)
        return self.as_section(cython.cast(Bytes, self.rows.data), size)

    def as_section(self, data: Bytes, size: u64) -> SectionHandle:
        handle = add_section(self.graph, b"", elf.SHT_PROGBITS, 0)
        section = self.graph.sections + cython.cast(Index, handle.id)
        section.data, section.size = data, size
        return handle

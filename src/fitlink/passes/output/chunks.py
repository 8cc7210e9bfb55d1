"""Cutting the output into chunks, each of which one thread builds and writes.

A chunk is a run of whole input sections, a slice of a large one, or a part of a generated table.

Chunks are built in the order of their inputs, and not of the file. So the inputs' pages can be
released in long stretches, and memory does not grow with the output. It also mixes chunks of code,
which take long to build, with those of data, whose time is mostly spent in writing. The kernel lets
only one thread at a time write to a file.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import Rela
from cython.cimports.fitlink.model.graph import Graph, SectionRef
from cython.cimports.fitlink.model.lookahead import section_at
from cython.cimports.fitlink.model.members import Members
from cython.cimports.fitlink.model.statements import OutputSection
from cython.cimports.fitlink.model.streams import Stream
from cython.cimports.fitlink.native.host import system
from cython.cimports.fitlink.native.memory import Vector, push, push_index
from cython.cimports.fitlink.native.sorting import sort_by_high_half
from cython.cimports.fitlink.native.types import Bytes, Index, Words, u8, u64
from cython.cimports.fitlink.passes.output.chunks import (
    CHUNK_SIZE,
    LONGEST_GAP,
    SECTION_SLICE,
    STREAM_PART,
    WHOLE_SECTIONS,
    WIDEST_FIELD,
    Chunk,
    ChunkRef,
    ChunkVector,
    Window,
    WindowVector,
)

from fitlink.diagnostics import error, show
from fitlink.model.handles import add_section

SMALLEST_SPARSE = cython.declare(u64, 16 << 20)  # A section this large may be mostly zeros.
WINDOW_BITS = cython.declare(u64, 21)  # A release interrupts every thread, so each is of 2 MiB.
WINDOW_SLOTS = cython.declare(u64, 1 << 13)
WORTH_RELEASING = cython.declare(u64, 256 << 10)
PAGE_SIZE = cython.declare(u64, 4096)
LARGEST_FILL = 1 << 30


class Chunks:
    """The parts of a file, cut into chunks. The cuts do not depend on the number of threads."""

    def __init__(self, graph: Graph, parts: list[OutputSection], code_fill: u8) -> None:
        self.graph = graph
        self.parts = parts
        self.rows: ChunkVector
        self.section_ids: Vector
        self.windows: WindowVector
        if _has_mapped_objects(graph):
            size: u64 = WINDOW_SLOTS * cython.sizeof(u64)
            self.last_readers = cython.cast(Words, graph.arena.allocate(size))
        for part in parts:
            if part.stream is not None:
                self.add_stream(part.stream, part.offset)
            elif part.stored and part.size:
                self.add_sections(part, code_fill if part.flags & elf.SHF_EXECINSTR else 0)
        keys = cython.cast(Words, graph.arena.allocate(self.rows.count * cython.sizeof(u64)))
        for number in range(self.rows.count):
            keys[number] = self.key_of(self.at(number))
        self.order = sort_by_high_half(graph.arena, keys, self.rows.count)
        if self.last_readers and self.rows.count:
            self.add_windows()

    def key_of(self, chunk: ChunkRef) -> u64:
        return cython.cast(u64, chunk.section) << 32 | (chunk - self.rows.data)

    def note_read(self, chunk: ChunkRef, data: cython.p_const_void, size: u64) -> cython.void:
        if self.last_readers and data and size:
            start = cython.cast(u64, data)
            for window in range(start >> WINDOW_BITS, ((start + size - 1) >> WINDOW_BITS) + 1):
                slot = self.last_readers + (window & (WINDOW_SLOTS - 1))
                slot[0] = max(slot[0], self.key_of(chunk))

    def add_windows(self) -> cython.void:
        """Give each window to its last reader. Streams come first, and read symbols' names."""
        floor: u64 = 0
        for number in range(self.rows.count):
            if self.at(number).kind == STREAM_PART:
                floor = self.key_of(self.at(number))
        start: u64
        size: u64
        for start, size in self.graph.arena.mappings.items():
            end: u64 = start + size if size >= WORTH_RELEASING else start
            while start < end:
                window: u64 = start >> WINDOW_BITS
                stop: u64 = min(end, (window + 1) << WINDOW_BITS)
                key = max(self.last_readers[window & (WINDOW_SLOTS - 1)], floor)
                chunk = self.at(cython.cast(Index, key))
                added = push(self.graph.arena, cython.address(self.windows), cython.sizeof(Window))
                first = cython.cast(Bytes, start)
                self.windows.data[added] = Window(first, stop - start, chunk.windows)
                chunk.windows, start = added + 1, stop

    def release_after(self, position: Index) -> cython.void:
        """Release the pages that no chunk after this position in the order will read."""
        number = self.at(cython.cast(Index, self.order[position])).windows
        while number:
            window = self.windows.data + number - 1
            system.release_pages(window.start, window.size)
            number = window.next

    def at(self, number: Index) -> ChunkRef:
        return self.rows.data + number

    def add(self, kind: u8, offset: u64, address: u64) -> ChunkRef:
        added = push(self.graph.arena, cython.address(self.rows), cython.sizeof(Chunk))
        chunk = self.rows.data + added
        chunk.kind, chunk.offset, chunk.address = kind, offset, address
        return chunk

    def add_sections(self, part: OutputSection, gap_fill: u8) -> cython.void:
        """Pack consecutive input sections into chunks, each with the gap before it."""
        part_address: u64 = part.address
        part_offset: u64 = part.offset
        end = part_address
        chunk: ChunkRef = cython.NULL
        members: Members
        for members in _members_of(self.graph, part):
            for i in range(members.ids.count):
                number = section_at(self.graph, cython.address(members.ids), i)
                section = self.graph.sections + number
                if not section.size or (not section.data and section.size > LONGEST_GAP):
                    continue
                start = end if section.address - end <= LONGEST_GAP else section.address
                end = section.address + section.size
                if section.size >= CHUNK_SIZE and _can_be_sliced(section):
                    self.add_slices(number, part_offset + section.address - part_address)
                    chunk = cython.NULL
                    continue
                if not chunk or not _can_extend(chunk, start, end):
                    chunk = self.add(WHOLE_SECTIONS, part_offset + start - part_address, start)
                    chunk.first, chunk.gap_fill = self.section_ids.count, gap_fill
                    chunk.section = number
                push_index(self.graph.arena, cython.address(self.section_ids), number)
                chunk.end, chunk.size = self.section_ids.count, end - chunk.address
                chunk.may_be_hole |= not section.data or section.address - start > PAGE_SIZE
                self.note_read(chunk, section.data, section.size)
                rows_size: u64 = section.relocation_count * cython.sizeof(Rela)
                self.note_read(chunk, section.relocations, rows_size)

    def add_slices(self, number: Index, offset: u64) -> cython.void:
        """Cut a section at round offsets of the file, but never through a relocated field."""
        section = self.graph.sections + number
        relocations, count = section.relocations, section.relocation_count
        step: u64 = CHUNK_SIZE if count else 2 * CHUNK_SIZE
        start: u64 = 0
        position: Index = 0
        while start < section.size:
            chunk = self.add(SECTION_SLICE, offset + start, section.address + start)
            chunk.section, chunk.first = number, position
            chunk.may_be_hole = section.size >= SMALLEST_SPARSE
            end: u64 = start + step - chunk.offset % step
            while position < count and relocations[position].offset < end:
                position += 1
            if position > chunk.first:
                end = max(end, relocations[position - 1].offset + WIDEST_FIELD)
                if position < count:
                    end = min(end, relocations[position].offset)
            chunk.end, chunk.size = position, min(end, section.size) - start
            self.note_read(chunk, section.data + start, chunk.size)
            rows_size: u64 = (chunk.end - chunk.first) * cython.sizeof(Rela)
            self.note_read(chunk, relocations + chunk.first, rows_size)
            start += chunk.size

    def add_stream(self, stream: Stream, offset: u64) -> cython.void:
        ends = stream.ends.data
        start: u64 = 0
        for part in range(stream.ends.count):
            chunk = self.add(STREAM_PART, offset + start, 0)
            chunk.stream, chunk.stream_part = cython.cast(cython.p_void, stream), part
            chunk.size = ends[part] - start
            start = ends[part]


@cython.cfunc
@cython.exceptval(check=False)
def _has_mapped_objects(graph: Graph) -> cython.bint:
    count: Index = len(graph.files)
    for number in range(count):
        if graph.objects[number].mapped:
            return True
    return False


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _can_extend(chunk: ChunkRef, start: u64, end: u64) -> cython.bint:
    return start == chunk.address + chunk.size and end - chunk.address <= CHUNK_SIZE


@cython.cfunc
@cython.exceptval(check=False)
def _can_be_sliced(section: SectionRef) -> cython.bint:
    """Its relocations must be in order, and none may be one that rewrites the code around it."""
    if not section.data or (section.relocation_count and section.flags & elf.SHF_EXECINSTR):
        return False
    last: u64 = 0
    for i in range(section.relocation_count):
        if not last <= section.relocations[i].offset < section.size:
            return False
        last = section.relocations[i].offset
    return True


def _members_of(graph: Graph, part: OutputSection) -> list[Members]:
    """An output section's members in address order, with a script's data and fills among them."""
    if not part.literals:
        return [rule.members for rule in part.rules]
    if sum([size for _, size, pattern in part.literals if any(pattern)]) > LARGEST_FILL:
        message = f"{show(part.name)} is filled with over {LARGEST_FILL} bytes"
        raise error("too-large", message, place=part.place)
    sections = part.inputs()
    for address, size, pattern in part.literals:
        literal = add_section(graph, part.name, elf.SHT_PROGBITS, 0)
        literal.address = address
        sections.append(literal)
        if any(pattern):
            literal.contents = (pattern * (size // len(pattern) + 1))[:size]
        else:
            literal.reserve(size)
    sections.sort(key=lambda section: (section.address, section.id))
    return [Members(graph, *[section.id for section in sections])]

"""Copying, relocating, hashing and writing the output, in parallel and in one pass.

The file is cut into chunks. A thread builds a chunk in a buffer that stays in its cache, writes it,
and releases the input's pages, so memory does not grow with the output. A large section is cut into
slices, and a slice with no relocations is written straight from the input. A chunk that is all
zeros is not written, which leaves a hole in the file.
"""

import posix

import cython
from cython.cimports.cpython.buffer import PyBUF_READ
from cython.cimports.cpython.memoryview import PyMemoryView_FromMemory
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import Rela
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, SectionRef, address_in
from cython.cimports.fitlink.model.lookahead import look_ahead
from cython.cimports.fitlink.model.members import Members, fetch_row
from cython.cimports.fitlink.model.statements import OutputSection, Rule
from cython.cimports.fitlink.model.streams import Stream
from cython.cimports.fitlink.native.bits import atomic_add
from cython.cimports.fitlink.native.bytes import (
    compare_bytes,
    copy_bytes,
    fill_bytes,
    fits,
    span_of,
)
from cython.cimports.fitlink.native.memory import Vector, push, push_index, release_pages
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Bytes, Index, Span, SpanRef, u8, u64
from cython.cimports.fitlink.passes.output.write import (
    SECTION_SLICE,
    STREAM_PART,
    WHOLE_SECTIONS,
    Chunk,
    ChunkRef,
    ChunkVector,
    fallocate,
    pwrite,
)
from cython.cimports.fitlink.targets.relocate import Relocator, relocate, relocate_some
from cython.cimports.libc.errno import EINTR, errno

from fitlink.diagnostics import error, show
from fitlink.model.handles import add_section
from fitlink.targets.base import Target

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

CHUNK_SIZE = cython.declare(u64, 512 << 10)
LONGEST_GAP = cython.declare(u64, 64 << 10)  # A longer gap between sections is not filled.
SMALLEST_SPARSE = cython.declare(u64, 16 << 20)  # A section this large may be mostly zeros.
WORTH_RELEASING = cython.declare(u64, 32 << 10)
PAGE_SIZE = cython.declare(u64, 4096)
# A larger write makes the kernel find larger runs of free pages. A virtual machine has often given
# those back to its host, and getting them again takes ten times as long as the write.
WRITE_SIZE = cython.declare(u64, 64 << 10)
# One page fault may map this much of a file, including pages that were already released.
LARGEST_FOLIO = cython.declare(u64, 2 << 20)
WIDEST_FIELD = cython.declare(u64, 16)  # The most bytes that one relocation changes.
LARGEST_FILL = 1 << 30


@cython.final
@cython.cclass
class Chunks:
    """The parts of a file, cut into chunks. The cuts do not depend on the number of threads."""

    graph: Graph
    parts: list[OutputSection]  # This keeps alive the streams that chunks point to.
    rows: ChunkVector
    section_ids: Vector

    def __init__(self, graph: Graph, parts: list[OutputSection], code_fill: u8) -> None:
        self.graph = graph
        self.parts = parts
        for part in parts:
            if part.stream is not None:
                self.add_stream(part.stream, part.offset)
            elif part.stored and part.size:
                self.add_sections(part, code_fill if part.flags & elf.SHF_EXECINSTR else 0)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def at(self, number: Index) -> ChunkRef:
        return self.rows.data + number

    @cython.cfunc
    def add(self, kind: u8, offset: u64, address: u64) -> ChunkRef:
        added = push(self.graph.arena, cython.address(self.rows), cython.sizeof(Chunk))
        chunk = self.rows.data + added
        chunk.kind, chunk.offset, chunk.address = kind, offset, address
        return chunk

    @cython.cfunc
    def add_sections(self, part: OutputSection, gap_fill: u8) -> None:
        """Pack consecutive input sections into chunks, each with the gap before it."""
        part_address: u64 = part.address
        part_offset: u64 = part.offset
        end = part_address
        chunk: ChunkRef = cython.NULL
        members: Members
        for members in _members_of(self.graph, part):
            for i in range(members.ids.count):
                fetch_row(members, i)
                number = members.ids.data[i]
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
                push_index(self.graph.arena, cython.address(self.section_ids), number)
                chunk.end, chunk.size = self.section_ids.count, end - chunk.address
                chunk.may_be_hole |= not section.data or section.address - start > PAGE_SIZE

    @cython.cfunc
    def add_slices(self, number: Index, offset: u64) -> None:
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
            start += chunk.size

    @cython.cfunc
    def add_stream(self, stream: Stream, offset: u64) -> None:
        ends = stream.ends.data
        start: u64 = 0
        for part in range(stream.ends.count):
            chunk = self.add(STREAM_PART, offset + start, 0)
            chunk.stream, chunk.stream_part = cython.cast(cython.p_void, stream), part
            chunk.size = ends[part] - start
            start = ends[part]


@cython.final
@cython.cclass
class Writer(Task):
    """Renders the parts of a file. Give it a destination, and then call `render`."""

    graph: Graph
    relocator: Relocator
    chunks: Chunks
    taken_from_front: Index
    taken_from_back: Index
    buffers: SpanRef  # One for each thread.
    clears_pointers: cython.bint  # Those that a row with an addend relocates at load time.
    descriptor: cython.int
    memory: Bytes  # NULL when writing to the descriptor.
    digest: "Callable[[memoryview], bytes] | None"
    digests: list[bytes]

    def __init__(self, target: Target, parts: list[OutputSection]) -> None:
        self.relocator = target.relocator
        self.graph = graph = self.relocator.graph
        self.chunks = Chunks(graph, parts, target.code_fill)
        options = target.options
        needs_values = options.pack_relative or target.has_rel_tables
        self.clears_pointers = not (options.apply_dynamic_relocations or needs_values)
        size: u64 = graph.thread_pool.size * cython.sizeof(Span)
        self.buffers = cython.cast(SpanRef, graph.arena.allocate(size))

    def to_file(self, descriptor: cython.int, size: int) -> None:
        posix.ftruncate(descriptor, size)
        self.descriptor, self.memory = descriptor, cython.NULL
        _reserve_blocks(descriptor, self.chunks)

    def to_memory(self, size: int) -> bytes:
        """Return zeroed bytes, which `render` fills in before anyone else can see them."""
        image = bytes(size)
        self.memory = span_of(image).data
        return image

    def to_address(self, address: u64) -> None:
        """Write into zeroed memory that the caller owns."""
        self.memory = cython.cast(Bytes, address)

    def render(self, digest: "Callable[[memoryview], bytes] | None") -> list[bytes]:
        """Write everything. Given a hash function, return each chunk's offset and digest."""
        self.digest, self.digests = digest, [b""] * self.chunks.rows.count
        self.taken_from_front = self.taken_from_back = 0
        self.run(self.chunks.rows.count, self.graph.thread_pool)
        return self.digests

    def overwrite(self, offset: u64, data: bytes) -> None:
        self.store(span_of(data).data, len(data), offset)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work(self, item: Index, worker: Index) -> cython.int:
        number = self.take_chunk(worker)
        chunk = self.chunks.at(number)
        if chunk.kind == SECTION_SLICE:
            return self.write_slice(number, worker)
        buffer = self.buffer_for(chunk, worker)
        if chunk.kind == STREAM_PART:
            cython.cast(Stream, chunk.stream).render(chunk.stream_part, buffer)
        else:
            self.copy_and_relocate(chunk, buffer)
        return self.write_chunk(number, buffer)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def take_chunk(self, worker: Index) -> Index:
        """Half of the threads start from the end of the file, so that they wait less.

        The kernel lets one thread write to a file at a time. Chunks of code spend less of their
        time on writing than others do, so it pays to work on both kinds at once.
        """
        if worker % 2:
            return self.chunks.rows.count - 1 - atomic_add(cython.address(self.taken_from_back), 1)
        return atomic_add(cython.address(self.taken_from_front), 1)

    @cython.cfunc
    @cython.nogil
    def buffer_for(self, chunk: ChunkRef, worker: Index) -> Bytes:
        """Where to build a chunk. If the output is in memory, that is its final place."""
        if self.memory:
            return self.memory + chunk.offset
        buffer = self.buffers + worker
        if buffer.size < chunk.size + WIDEST_FIELD:
            buffer.size = max(chunk.size + WIDEST_FIELD, 2 * buffer.size)
            buffer.data = self.graph.arena.allocate(buffer.size)
        return buffer.data

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def copy_and_relocate(self, chunk: ChunkRef, buffer: Bytes) -> cython.int:
        section_ids = self.chunks.section_ids.data
        filled: u64 = 0
        for i in range(chunk.first, chunk.end):
            look_ahead(self.graph, section_ids + i, chunk.end - i, True)
            section = self.graph.sections + section_ids[i]
            start = section.address - chunk.address
            fill_bytes(buffer + filled, chunk.gap_fill, start - filled)
            filled = start + section.size
            if not section.data:
                fill_bytes(buffer + start, 0, section.size)
                continue
            copy_bytes(buffer + start, section.data, section.size)
            relocate(self.relocator, section, buffer + start)
            if self.clears_pointers:
                self.clear_pointers(section_ids[i], buffer + start, 0, section.size)
            _release_contents(section, 0, section.size)
            _release_relocations(self.graph, section, 0, section.relocation_count)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def write_slice(self, number: Index, worker: Index) -> cython.int:
        chunk = self.chunks.at(number)
        section = self.graph.sections + chunk.section
        start: u64 = chunk.address - section.address
        data = section.data + start
        if chunk.first < chunk.end:
            data = self.buffer_for(chunk, worker)
            copy_bytes(data, section.data + start, chunk.size)
            relocate_some(self.relocator, section, data - start, chunk.first, chunk.end)
            if self.clears_pointers:
                self.clear_pointers(chunk.section, data, start, chunk.size)
        self.write_chunk(number, data)
        _release_contents(section, start, chunk.size)
        _release_relocations(self.graph, section, chunk.first, chunk.end)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def clear_pointers(self, number: Index, data: Bytes, start: u64, size: u64) -> cython.void:
        """`data` is a range of a section. A file's dynamic relocations are in order of section."""
        section, word = self.graph.sections + number, self.relocator.word_size
        rows = self.graph.objects[section.file].dynamic_relocations
        low: Index = 0
        high: Index = rows.count
        while low < high:
            middle: Index = low + (high - low) // 2
            if rows.data[middle].section < number:
                low = middle + 1
            else:
                high = middle
        while low < rows.count and rows.data[low].section == number:
            place: u64 = address_in(self.graph, number, rows.data[low].offset) - section.address
            if rows.data[low].kind < kinds.DYN_KINDS and fits(place - start, word, size):
                fill_bytes(data + place - start, 0, word)
            low += 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def write_chunk(self, number: Index, data: Bytes) -> cython.int:
        chunk = self.chunks.at(number)
        is_all_zeros = not data[0] and not compare_bytes(data, data + 1, chunk.size - 1)
        if is_all_zeros:
            return 0
        if self.digest is not None:
            self.hash_chunk(number, data)
        if not self.memory or data != self.memory + chunk.offset:
            self.store(data, chunk.size, chunk.offset)
        return 0

    @cython.cfunc
    @cython.with_gil
    @cython.exceptval(-1)
    def hash_chunk(self, number: Index, data: Bytes) -> cython.int:
        assert self.digest is not None
        chunk = self.chunks.at(number)
        view = PyMemoryView_FromMemory(cython.cast(cython.p_char, data), chunk.size, PyBUF_READ)
        self.digests[number] = b"%x:%s" % (chunk.offset, self.digest(view))
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def store(self, data: Bytes, size: u64, offset: u64) -> cython.int:
        if self.memory:
            copy_bytes(self.memory + offset, data, size)
            return 0
        done: u64 = 0
        while done < size:
            part: u64 = min(size - done, WRITE_SIZE - (offset + done) % WRITE_SIZE)
            written = pwrite(self.descriptor, data + done, part, offset + done)
            if written >= 0:
                done += written
            elif errno != EINTR:
                code: cython.int = errno
                with cython.gil:
                    raise OSError(code, posix.strerror(code))
        return 0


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


@cython.cfunc
def _reserve_blocks(descriptor: cython.int, chunks: Chunks) -> None:
    """Reserve long runs of disk blocks at once, since ext4 is slow to find them one at a time.

    A failure is ignored: if the disk is full, writing will say so.
    """
    number: Index = 0
    while number < chunks.rows.count:
        first = last = chunks.at(number)
        number += 1
        if first.may_be_hole:
            continue
        while number < chunks.rows.count and _continues_run(last, chunks.at(number)):
            last = chunks.at(number)
            number += 1
        size: u64 = last.offset + last.size - first.offset
        if size >= CHUNK_SIZE:
            fallocate(descriptor, 0, first.offset, size)


@cython.cfunc
@cython.exceptval(check=False)
def _continues_run(last: ChunkRef, chunk: ChunkRef) -> cython.bint:
    return not chunk.may_be_hole and chunk.offset - (last.offset + last.size) <= LONGEST_GAP


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _release_contents(section: SectionRef, start: u64, size: u64) -> cython.void:
    """Release the input pages of a written range, and earlier ones that a fault mapped again."""
    if section.state & kinds.MAPPED and size >= WORTH_RELEASING:
        behind: u64 = min(start, 2 * LARGEST_FOLIO)
        release_pages(section.data + start - behind, behind + size)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _release_relocations(
    graph: Graph, section: SectionRef, first: Index, end: Index
) -> cython.void:
    """Only those that are read in place from a mapped file can be released, and not copies."""
    size: u64 = (end - first) * cython.sizeof(Rela)
    file = graph.objects + section.file
    offset: u64 = cython.cast(Bytes, section.relocations) - file.view.image.data
    if size >= WORTH_RELEASING and file.mapped and offset < file.view.image.size:
        release_pages(section.relocations + first, size)


def rendered(target: Target, parts: list[OutputSection], size: int) -> bytes:
    writer = Writer(target, parts)
    image = writer.to_memory(size)
    writer.render(None)
    return image


def replace_contents(graph: Graph, section: OutputSection, contents: bytes) -> None:
    """Give an output section bytes that are final."""
    holder = add_section(graph, section.name, section.type, 0)
    holder.contents, holder.address = contents, section.address
    members = Members(graph, holder.id)
    section.commands, section.literals, section.stream = part_of(members, 0, 0).commands, [], None
    section.size = len(contents)


def part_of(members: Members, address: int, size: int) -> OutputSection:
    """Wrap input sections that have their addresses as a part for the writer."""
    rule = Rule([])
    rule.members = members
    part = OutputSection(b"", [rule])
    part.type, part.address, part.size = elf.SHT_PROGBITS, address, size
    return part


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

"""Copying, relocating, hashing and writing the output, in parallel and in one pass.

The file is cut into chunks. A thread builds one in a buffer that stays in its cache, and writes it.
A large section is cut into slices. One with no relocations is written straight from the input.
Its pages are then given back, so memory does not grow with the output. Runs of zeros become holes.
"""

import posix

import cython
from cython.cimports.cpython.buffer import PyBUF_READ
from cython.cimports.cpython.memoryview import PyMemoryView_FromMemory
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import Rela
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, SectionRef
from cython.cimports.fitlink.model.lookahead import look_ahead
from cython.cimports.fitlink.model.members import Members, fetch_row
from cython.cimports.fitlink.model.statements import OutputSection
from cython.cimports.fitlink.model.streams import Stream
from cython.cimports.fitlink.native.memory import Vector, index_at, push, push_index, release_pages
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import (
    Bytes,
    Index,
    Indices,
    Span,
    SpanRef,
    Words,
    atomic_add,
    compare_bytes,
    copy_bytes,
    fill_bytes,
    span_of,
    u8,
    u64,
)
from cython.cimports.fitlink.passes.output.write import Chunk, ChunkRef, fallocate, pwrite
from cython.cimports.fitlink.targets.relocate import Relocator, relocate, relocate_some
from cython.cimports.libc.errno import EINTR, errno

from fitlink.diagnostics import error, show
from fitlink.model.handles import SectionHandle, add_section
from fitlink.targets.base import Target

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

CHUNK_SIZE = cython.declare(u64, 512 << 10)
LONGEST_GAP = cython.declare(u64, 64 << 10)
SMALLEST_SPARSE = cython.declare(u64, 16 << 20)
WORTH_RELEASING = cython.declare(u64, 32 << 10)
PAGE_SIZE = cython.declare(u64, 4096)
# A larger write has the kernel find larger runs of free pages. A virtual machine has often given
# those back to its host, and getting them again takes ten times as long as the write.
WRITE_SIZE = cython.declare(u64, 64 << 10)
# A fault may map this much of a file at once, so it can bring back what was given back before.
LARGEST_FOLIO = cython.declare(u64, 2 << 20)
WIDEST_FIELD = cython.declare(u64, 16)
LARGEST_FILL = 1 << 30


@cython.final
@cython.cclass
class Writer(Task):
    """Renders the parts of a file into a descriptor or into memory."""

    relocator: Relocator
    graph: Graph
    parts: list[OutputSection]
    sections: Vector
    chunks: Vector
    from_front: Index
    from_back: Index
    buffers: SpanRef
    descriptor: cython.int
    memory: Bytes
    digest: "Callable[[memoryview], bytes]"
    digests: list[bytes]
    hashing: cython.bint

    def __init__(self, target: Target, parts: list[OutputSection]) -> None:
        self.relocator = target.relocator
        self.graph = target.graph
        self.buffers = cython.cast(
            SpanRef, self.graph.arena.allocate(self.graph.thread_pool.size * cython.sizeof(Span))
        )
        self.parts = parts  # Chunks point to their streams.
        for part in parts:
            if part.stream is not None:
                self.divide(part.stream, part.offset)
            elif part.stored and part.size:
                gap = target.code_fill if part.flags & elf.SHF_EXECINSTR else 0
                self.cut(_contents(self.graph, part), part.address, part.offset, gap)

    @cython.cfunc
    def cut(self, lists: list[Members], address: u64, offset: u64, gap: u8) -> cython.int:
        chunk: ChunkRef = cython.NULL
        end = address
        members: Members
        for members in lists:
            for i in range(members.ids.count):
                number = index_at(cython.address(members.ids), i)
                fetch_row(members, i)
                section = self.graph.sections + number
                if not section.size or (not section.data and section.size > LONGEST_GAP):
                    continue
                start = end if section.address - end <= LONGEST_GAP else section.address
                end = section.address + section.size
                if section.size >= CHUNK_SIZE and _can_be_sliced(section):
                    self.slice(number, offset + section.address - address)
                    chunk = cython.NULL
                    continue
                if (
                    not chunk
                    or start != chunk.address + chunk.size
                    or end - chunk.address > CHUNK_SIZE
                ):
                    chunk = self.add_chunk(offset + start - address, start)
                    chunk.gap = gap
                chunk.size = end - chunk.address
                chunk.may_be_hole |= not section.data or section.address - start > PAGE_SIZE
                chunk.count += 1
                push_index(self.graph.arena, cython.address(self.sections), number)
        return 0

    @cython.cfunc
    def slice(self, number: Index, offset: u64) -> cython.int:
        section = self.graph.sections + number
        rows, count = section.relocations, section.relocation_count
        step: u64 = CHUNK_SIZE if count else 2 * CHUNK_SIZE
        done: u64 = 0
        position: Index = 0
        while done < section.size:
            chunk = self.add_chunk(offset + done, section.address + done)
            chunk.is_slice, chunk.first_relocation = True, position
            chunk.may_be_hole = section.size >= SMALLEST_SPARSE
            end: u64 = done + step - (offset + done) % step
            while position < count and rows[position].offset < end:
                position += 1
            if position > chunk.first_relocation:  # Never cut through a field.
                end = max(end, rows[position - 1].offset + WIDEST_FIELD)
                end = min(end, rows[position].offset) if position < count else end
            chunk.relocation_end, chunk.size = position, min(end, section.size) - done
            done += chunk.size
        return push_index(self.graph.arena, cython.address(self.sections), number)

    @cython.cfunc
    def divide(self, stream: Stream, offset: u64) -> cython.int:
        start: u64 = 0
        for part in range(stream.ends.count):
            chunk = self.add_chunk(offset + start, 0)
            chunk.stream, chunk.first = cython.cast(cython.p_void, stream), part
            chunk.size = cython.cast(Words, stream.ends.data)[part] - start
            start += chunk.size
        return 0

    @cython.cfunc
    def add_chunk(self, offset: u64, address: u64) -> ChunkRef:
        chunk = cython.cast(
            ChunkRef, push(self.graph.arena, cython.address(self.chunks), cython.sizeof(Chunk))
        )
        chunk.offset, chunk.address, chunk.first = offset, address, self.sections.count
        return chunk

    def to_file(self, descriptor: cython.int, size: int) -> None:
        posix.ftruncate(descriptor, size)
        self.descriptor, self.memory = descriptor, cython.NULL
        self.reserve_blocks()

    @cython.cfunc
    def reserve_blocks(self) -> cython.int:
        """Ask for long runs at once: ext4 takes half as long again to find them block by block.

        It is only a hint. If there is no room, writing says so.
        """
        start: u64 = 0
        end: u64 = 0
        for i in range(self.chunks.count + 1):
            chunk = cython.cast(ChunkRef, self.chunks.data) + i
            if i == self.chunks.count or chunk.offset - end > LONGEST_GAP or chunk.may_be_hole:
                if end - start >= CHUNK_SIZE:
                    fallocate(self.descriptor, 0, start, end - start)
                start = end = 0
            if i < self.chunks.count and not chunk.may_be_hole:
                start, end = start if end else chunk.offset, chunk.offset + chunk.size
        return 0

    def to_memory(self, size: int) -> bytes:
        """Return zeroed bytes, which `render` fills in before anyone else can see them."""
        image = bytes(size)
        self.memory = span_of(image).data
        return image

    def render(self, digest: "Callable[[memoryview], bytes] | None") -> list[bytes]:
        """Write everything. Given a hash function, return each chunk's offset and digest."""
        self.digest, self.hashing = digest or bytes, digest is not None
        self.digests = [b""] * self.chunks.count
        self.from_front = self.from_back = 0
        self.run(self.chunks.count, self.graph.thread_pool)
        return self.digests

    def overwrite(self, offset: u64, data: bytes) -> None:
        self.store(span_of(data).data, len(data), offset)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work(self, item: Index, worker: Index) -> cython.int:
        number = self.choose_chunk(worker)
        chunk = cython.cast(ChunkRef, self.chunks.data) + number
        if chunk.is_slice:
            return self.write_slice(number, worker)
        data = _room_for(self, chunk, worker)
        if chunk.stream:
            cython.cast(Stream, chunk.stream).render(chunk.first, data)
        else:
            self.build(chunk, data)
        return self.deliver(number, data)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def write_slice(self, number: Index, worker: Index) -> cython.int:
        chunk = cython.cast(ChunkRef, self.chunks.data) + number
        section = self.graph.sections + index_at(cython.address(self.sections), chunk.first)
        first, end = chunk.first_relocation, chunk.relocation_end
        start: u64 = chunk.address - section.address
        data = section.data + start
        if first < end:
            data = cython.cast(Bytes, copy_bytes(_room_for(self, chunk, worker), data, chunk.size))
            relocate_some(self.relocator, section, data - start, first, end)
        self.deliver(number, data)
        _release(self.graph, section, start, chunk.size, first, end)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def deliver(self, number: Index, data: Bytes) -> cython.int:
        chunk = cython.cast(ChunkRef, self.chunks.data) + number
        if not data[0] and not compare_bytes(data, data + 1, chunk.size - 1):
            return 0
        if self.hashing:
            self.hash(number, data, chunk)
        if not self.memory or data != self.memory + chunk.offset:
            self.store(data, chunk.size, chunk.offset)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def choose_chunk(self, worker: Index) -> Index:
        """Work from both ends. Only one thread can be in `write`, and code needs less of that."""
        if worker % 2:
            return self.chunks.count - 1 - atomic_add(cython.address(self.from_back), 1)
        return atomic_add(cython.address(self.from_front), 1)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def build(self, chunk: ChunkRef, buffer: Bytes) -> cython.int:
        done: u64 = 0
        for i in range(chunk.first, chunk.first + chunk.count):
            section: SectionRef = self.graph.sections + index_at(cython.address(self.sections), i)
            ahead = cython.cast(Indices, self.sections.data) + i
            look_ahead(self.graph, ahead, chunk.first + chunk.count - i, True)
            start = section.address - chunk.address
            fill_bytes(buffer + done, chunk.gap, start - done)
            done = start + section.size
            if not section.data:
                fill_bytes(buffer + start, 0, section.size)
                continue
            copy_bytes(buffer + start, section.data, section.size)
            relocate(self.relocator, section, buffer + start)
            _release(self.graph, section, 0, section.size, 0, section.relocation_count)
        return 0

    @cython.cfunc
    @cython.with_gil
    @cython.exceptval(-1)
    def hash(self, item: Index, data: Bytes, chunk: ChunkRef) -> cython.int:
        view = PyMemoryView_FromMemory(cython.cast(cython.p_char, data), chunk.size, PyBUF_READ)
        self.digests[item] = b"%x:%s" % (chunk.offset, self.digest(view))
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
@cython.nogil
@cython.exceptval(check=False)
def _release(
    graph: Graph, section: SectionRef, start: u64, size: u64, first: Index, end: Index
) -> cython.void:
    """Give back the input pages of a stretch that has been written, if it is long."""
    rows_size: u64 = (end - first) * cython.sizeof(Rela)
    if section.state & kinds.MAPPED and size >= WORTH_RELEASING:
        behind: u64 = min(start, 2 * LARGEST_FOLIO)
        release_pages(section.data + start - behind, behind + size)
    file = graph.objects + section.file
    offset: u64 = cython.cast(Bytes, section.relocations) - file.view.image.data
    if rows_size >= WORTH_RELEASING and file.mapped and offset < file.view.image.size:
        release_pages(section.relocations + first, rows_size)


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
@cython.nogil
def _room_for(writer: Writer, chunk: ChunkRef, worker: Index) -> Bytes:
    if writer.memory:
        return writer.memory + chunk.offset
    buffer = writer.buffers + worker
    if buffer.size < chunk.size + WIDEST_FIELD:
        buffer.size = max(chunk.size + WIDEST_FIELD, 2 * buffer.size)
        buffer.data = writer.graph.arena.allocate(buffer.size)
    return buffer.data


def _contents(graph: Graph, part: OutputSection) -> list[Members]:
    """An output section's members in address order, with a script's data and fills among them."""
    lists = [rule.members for rule in part.rules]
    if not part.literals:
        return lists
    if sum([size for _, size, pattern in part.literals if any(pattern)]) > LARGEST_FILL:
        raise error(
            "too-large",
            f"{show(part.name)} is filled with over {LARGEST_FILL} bytes",
            place=part.place,
        )
    sections = [SectionHandle(graph, number) for members in lists for number in members.to_list()]
    for address, size, pattern in part.literals:
        literal = add_section(graph, part.name, elf.SHT_PROGBITS, 0)
        literal.address = address
        sections.append(literal)
        if any(pattern):
            literal.contents = (pattern * (size // len(pattern) + 1))[:size]
        else:
            literal.reserve(size)
    merged = Members(graph)
    merged.replace(
        [number for _, number in sorted([(section.address, section.id) for section in sections])]
    )
    return [merged]

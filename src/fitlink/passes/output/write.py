"""Copying, relocating, hashing and writing the output, in parallel and in one pass.

A thread builds a chunk of the file in a buffer that stays in its cache, and writes it. A slice with
no relocations is written straight from the input. A chunk that is all zeros is not written, which
leaves a hole in the file.
"""

import cython
from cython.cimports.cpython.buffer import PyBUF_READ
from cython.cimports.cpython.memoryview import PyMemoryView_FromMemory
from cython.cimports.cpython.time import perf_counter_ns
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, address_in
from cython.cimports.fitlink.model.lookahead import look_ahead
from cython.cimports.fitlink.model.members import Members
from cython.cimports.fitlink.model.statements import OutputSection, Rule
from cython.cimports.fitlink.model.streams import Stream
from cython.cimports.fitlink.native.atomics import add_relaxed
from cython.cimports.fitlink.native.bits import atomic_replace
from cython.cimports.fitlink.native.bytes import (
    compare_bytes,
    copy_bytes,
    fill_bytes,
    fits,
    span_of,
)
from cython.cimports.fitlink.native.host import system
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Bytes, Index, Span, SpanRef, u64
from cython.cimports.fitlink.passes.output.chunks import (
    CHUNK_SIZE,
    LONGEST_GAP,
    SECTION_SLICE,
    STREAM_PART,
    WIDEST_FIELD,
    ChunkRef,
    Chunks,
)
from cython.cimports.fitlink.targets.relocate import Relocator, relocate, relocate_some

from fitlink.model.handles import add_section
from fitlink.native.host import set_size
from fitlink.targets.base import Target

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# A large write is quicker, but makes the kernel find long runs of free pages. A virtual machine has
# often given those back to its host, and getting them again is slow. So after one slow write, the
# next chunks are written in small parts.
SLOW_WRITE = cython.declare(u64, 600)  # Nanoseconds for each KiB.
SMALL_WRITE = cython.declare(u64, 64 << 10)
CAREFUL_CHUNKS = cython.declare(Index, 32)


@cython.final
@cython.cclass
class Writer(Task):
    """Renders the parts of a file. Give it a destination, and then call `render`."""

    graph: Graph
    relocator: Relocator
    chunks: Chunks
    writing: Index  # How many threads are writing to the file, or waiting to.
    turns: Index  # How many have begun to.
    careful_until: Index  # The turn from which chunks are written whole again.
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
        set_size(descriptor, size)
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
        self.run(self.chunks.rows.count, self.graph.thread_pool)
        return self.digests

    def overwrite(self, offset: u64, data: bytes) -> None:
        self.store(span_of(data).data, len(data), offset)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work(self, item: Index, worker: Index) -> cython.int:
        """Pages are released a little late, since other threads may still be reading them."""
        lag: Index = self.graph.thread_pool.size
        if item >= lag:
            self.chunks.release_after(item - lag)
        self.build(cython.cast(Index, self.chunks.order[item]), worker)
        # If this thread was overtaken, it has mapped again pages that the others released.
        taken: Index = min(add_relaxed(cython.address(self.next_item), 0), self.item_count)
        for later in range(item + lag, taken):
            self.chunks.release_after(later - lag)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def build(self, number: Index, worker: Index) -> cython.int:
        chunk = self.chunks.at(number)
        if chunk.kind == SECTION_SLICE:
            return self.write_slice(number, worker)
        self.grow_buffer(chunk, worker)
        buffer = self.buffer_for(chunk, worker)
        if chunk.kind == STREAM_PART:
            cython.cast(Stream, chunk.stream).render(chunk.stream_part, buffer)
        else:
            self.copy_and_relocate(chunk, buffer)
        return self.write_chunk(number, buffer)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def buffer_for(self, chunk: ChunkRef, worker: Index) -> Bytes:
        """Where to build a chunk. If the output is in memory, that is its final place."""
        return self.memory + chunk.offset if self.memory else self.buffers[worker].data

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def grow_buffer(self, chunk: ChunkRef, worker: Index) -> cython.int:
        buffer = self.buffers + worker
        if not self.memory and buffer.size < chunk.size + WIDEST_FIELD:
            buffer.size = max(chunk.size + WIDEST_FIELD, 2 * buffer.size)
            buffer.data = self.graph.arena.allocate(buffer.size)
        return 0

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
            self.grow_buffer(chunk, worker)
            data = self.buffer_for(chunk, worker)
            copy_bytes(data, section.data + start, chunk.size)
            relocate_some(self.relocator, section, data - start, chunk.first, chunk.end)
            if self.clears_pointers:
                self.clear_pointers(chunk.section, data, start, chunk.size)
        return self.write_chunk(number, data)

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
        if not self.memory and chunk.may_be_hole and chunk.size >= CHUNK_SIZE:
            system.reserve_blocks(self.descriptor, chunk.offset, chunk.size)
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
        turn = add_relaxed(cython.address(self.turns), 1)
        careful_until = add_relaxed(cython.address(self.careful_until), 0)
        rivals, started = add_relaxed(cython.address(self.writing), 1), perf_counter_ns()
        done: u64 = 0
        while done < size:
            part: u64 = size - done
            if turn < careful_until:
                part = min(part, SMALL_WRITE - (offset + done) % SMALL_WRITE)
            written = system.write_part(self.descriptor, data + done, part, offset + done)
            if written < 0:
                failure = system.last_failure()
                with cython.gil:
                    raise system.os_error(failure)
            done += written
        add_relaxed(cython.address(self.writing), -1)
        allowed: u64 = (rivals + 1) * (size >> 10) * SLOW_WRITE
        if size > SMALL_WRITE and cython.cast(u64, perf_counter_ns() - started) > allowed:
            atomic_replace(cython.address(self.careful_until), careful_until, turn + CAREFUL_CHUNKS)
        return 0


@cython.cfunc
def _reserve_blocks(descriptor: cython.int, chunks: Chunks) -> None:
    """Reserve long runs of disk blocks at once, since ext4 is slow to find them one at a time."""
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
            system.reserve_blocks(descriptor, first.offset, size)


@cython.cfunc
@cython.exceptval(check=False)
def _continues_run(last: ChunkRef, chunk: ChunkRef) -> cython.bint:
    return not chunk.may_be_hole and chunk.offset - (last.offset + last.size) <= LONGEST_GAP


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

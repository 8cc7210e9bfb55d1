"""Merging the strings and constants of SHF_MERGE sections (gABI, "Sections").

Sections are cut into pieces and hashed. Within an output section, the sections that agree in entry
size, alignment and flags form a pool, and the first of them holds all the distinct pieces in input
order. One thread fills each pool. There is often only one large pool, so the other threads cut the
sections that it will need next.
"""

from __future__ import annotations

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, Piece, PieceRef, SectionRef
from cython.cimports.fitlink.model.lookahead import section_at
from cython.cimports.fitlink.model.members import Members
from cython.cimports.fitlink.native.atomics import add_relaxed, is_set, load_acquire
from cython.cimports.fitlink.native.bits import align_up, atomic_replace, bit, prefetch
from cython.cimports.fitlink.native.bytes import compare_bytes, copy_bytes, find_byte, to_bytes
from cython.cimports.fitlink.native.hashing import (
    HashTable,
    HashTableRef,
    Slot,
    first_slot,
    hash_bytes,
    home_slot,
    make_room,
    next_slot,
)
from cython.cimports.fitlink.native.host import system
from cython.cimports.fitlink.native.memory import (
    Vector,
    VectorRef,
    own_vectors,
    push,
    push_index,
    thread_vectors,
)
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Bytes, Index, Indices, u64
from cython.cimports.fitlink.passes.sections.merge_strings import (
    PieceVectorRef,
    Pool,
    PoolRef,
    Pools,
)

from fitlink.diagnostics import error
from fitlink.model.handles import SectionHandle
from fitlink.model.statements import OutputSection

LARGEST = cython.declare(u64, 0xFFFF_0000)  # Offsets in a merged section are 32-bit.
WORTH_RELEASING = cython.declare(u64, 48 << 10)
MOST_ALIGNMENT = cython.declare(u64, 12)
BYTES_AHEAD = cython.declare(u64, 1024)
LOOK_AHEAD = cython.declare(Index, 8)
# A section's progress. It is 0 until a thread starts to cut it.
CUTTING = cython.declare(Index, 1)
CUT = cython.declare(Index, 2)


def merge_sections(
    graph: Graph, outputs: list[OutputSection], share_tails: cython.bint, collect: cython.bint
) -> None:
    """`share_tails` takes longer for a smaller output. With it, `collect` drops unused pieces."""
    merger = Merger(graph)
    for output in outputs:
        pools: dict[int, int] = {}
        if not output.has_mergeable:
            continue
        for rule in output.rules:
            _sort_into_pools(rule.members, pools, merger)
    merger.merge()
    if not share_tails:
        return
    used = None
    if collect and merger.pools.count:
        from fitlink.passes.sections.gc_strings import used_pieces

        used = used_pieces(graph)
    for i in range(merger.pools.count):
        pool = merger.pools.data + i
        flags = graph.sections[pool.data[0]].flags
        if flags & elf.SHF_ALLOC and (flags & elf.SHF_STRINGS or used is not None):
            _share_tails(graph, pool, used)


@cython.cfunc
def _sort_into_pools(members: Members, pools: dict[int, int], merger: Merger) -> None:
    graph = members.graph
    for i in range(members.ids.count):
        number = section_at(graph, cython.address(members.ids), i)
        section = graph.sections + number
        if not section.flags & elf.SHF_MERGE or not _can_merge(section):
            continue
        shape: u64 = (
            cython.cast(u64, section.entry_size) << 16
            | section.alignment << 8
            | section.flags & (elf.SHF_STRINGS | elf.SHF_ALLOC)
        )
        position: Index = pools.setdefault(shape, merger.pools.count)
        if position == merger.pools.count:
            push(graph.arena, cython.address(merger.pools), cython.sizeof(Vector))
        push_index(graph.arena, merger.pools.data + position, number)
        push_index(graph.arena, cython.address(merger.sections), number)


@cython.cfunc
@cython.exceptval(check=False)
def _can_merge(section: SectionRef) -> cython.bint:
    """A section that fails these tests is copied whole, which is always correct."""
    unit: u64 = section.entry_size
    if not section.data or section.relocation_count or section.flags & elf.SHF_WRITE:
        return False
    if not 0 < section.size < LARGEST or section.alignment > MOST_ALIGNMENT:
        return False
    if not unit or section.size % unit:
        return False
    return not section.flags & elf.SHF_STRINGS or _is_zero(section.data + section.size - unit, unit)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _is_zero(data: Bytes, size: u64) -> cython.bint:
    for i in range(size):
        if data[i]:
            return False
    return True


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _piece_size(section: SectionRef, start: u64) -> u64:
    unit: u64 = section.entry_size
    text = section.data + start
    if not section.flags & elf.SHF_STRINGS:
        return unit
    if unit == 1:
        return cython.cast(Bytes, find_byte(text, 0, section.size - start)) - text + 1
    size: u64 = 0
    while not _is_zero(text + size, unit):
        size += unit
    return size + unit


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _piece_alignment(section: SectionRef, start: u64) -> u64:
    """A piece keeps whatever alignment it has in the input."""
    bits: u64 = start | bit(section.alignment)
    return bits & -bits


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _most_room(section: SectionRef) -> u64:
    """Each power of two that aligns some pieces adds at most the section again as padding."""
    return section.size + (section.size + bit(section.alignment)) * section.alignment


@cython.final
@cython.cclass
class Merger(Task):
    """The first work items each fill a pool. The others cut sections until none is left."""

    graph: Graph
    pools: Pools  # Each is a vector of section ids.
    sections: Vector  # The sections of all pools.
    offered: Index  # How many of them have been offered for cutting.
    progress: Indices  # By section id.
    scratch: VectorRef

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def merge(self) -> None:
        arena, threads = self.graph.arena, self.graph.thread_pool.size
        size: u64 = self.graph.section_count * cython.sizeof(Index)
        self.progress = cython.cast(Indices, arena.allocate(size))
        self.scratch = thread_vectors(arena, threads)
        self.run(self.pools.count + threads - 1 if self.pools.count else 0, self.graph.thread_pool)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work(self, item: Index, worker: Index) -> cython.int:
        if item < self.pools.count:
            return self.fill(self.pools.data + item, worker)
        while self.cut_next(worker):
            pass
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def cut_next(self, worker: Index) -> cython.bint:
        if load_acquire(cython.address(self.offered)) >= self.sections.count:
            return False
        position = add_relaxed(cython.address(self.offered), 1)
        if position < self.sections.count:
            self.cut(self.sections.data[position], worker)
        return True

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def cut(self, number: Index, worker: Index) -> cython.int:
        """Cut a section, unless another thread has begun to. `output` holds each piece's hash."""
        if not atomic_replace(self.progress + number, 0, CUTTING):
            return 0
        section = self.graph.sections + number
        rows = cython.cast(PieceVectorRef, own_vectors(self.scratch, worker))
        rows.count = 0
        start: u64 = 0
        while start < section.size:
            prefetch(section.data + start + BYTES_AHEAD)
            size = _piece_size(section, start)
            added = push(self.graph.arena, rows, cython.sizeof(Piece))
            rows.data[added] = Piece(start, hash_bytes(section.data + start, size))
            start += size
        push(self.graph.arena, rows, cython.sizeof(Piece))
        kept = cython.cast(
            PieceRef, self.graph.arena.copy(rows.data, rows.count * cython.sizeof(Piece))
        )
        section.pieces = self.graph.make_pieces(kept, rows.count - 1, section.size)
        atomic_replace(self.progress + number, CUTTING, CUT)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def await_pieces(self, number: Index, worker: Index) -> cython.bint:
        """Return False if another thread has failed, so that they may never come."""
        self.cut(number, worker)
        while load_acquire(self.progress + number) != CUT:
            if is_set(cython.address(self.stopped)):
                return False
            if not self.cut_next(worker):
                system.yield_thread()
        return True

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def fill(self, members: VectorRef, worker: Index) -> cython.int:
        pool = Pool(cython.NULL, 0, HashTable(cython.NULL, 0), 0)
        room: u64 = 0
        for i in range(members.count):
            room += _most_room(self.graph.sections + members.data[i])
        pool.data = self.graph.arena.allocate(room)
        for i in range(members.count):
            section = self.graph.sections + members.data[i]
            if not self.await_pieces(members.data[i], worker):
                return 0
            most: u64 = pool.count + section.pieces.count
            make_room(self.graph.arena, cython.address(pool.table), most)
            _add_pieces(cython.address(pool), section)
            if pool.size > LARGEST:
                with cython.gil:
                    raise error("too-large", f"merged strings are limited to {LARGEST} bytes")
            if section.state & kinds.MAPPED and section.size >= WORTH_RELEASING:
                system.release_pages(section.data, section.size)
            section.pieces.holder = members.data[0]
            section.state = section.state & ~kinds.MAPPED | kinds.ABSORBED
            if i:
                section.size = section.alignment = 0
        holder = self.graph.sections + members.data[0]
        holder.data, holder.size = pool.data, pool.size
        return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _add_pieces(pool: PoolRef, section: SectionRef) -> cython.void:
    """Add the pieces that the pool lacks, and replace each piece's hash by its offset there.

    A slot's value is an offset plus one. It needs no size, since any equal bytes will do.
    """
    table: HashTableRef = cython.address(pool.table)
    rows, count = section.pieces.rows, section.pieces.count
    for i in range(count):
        if i + 2 * LOOK_AHEAD < count:
            prefetch(home_slot(table, rows[i + 2 * LOOK_AHEAD].output))
            prefetch(pool.data + home_slot(table, rows[i + LOOK_AHEAD].output).value)
            prefetch(section.data + rows[i + 2 * LOOK_AHEAD].input)
        text, size = section.data + rows[i].input, rows[i + 1].input - rows[i].input
        alignment = _piece_alignment(section, rows[i].input)
        slot = first_slot(table, rows[i].output)
        offset: u64 = slot.value - 1
        while slot.value and (
            offset + size > pool.size or compare_bytes(pool.data + offset, text, size)
        ):
            slot = next_slot(table, slot)
            offset = slot.value - 1
        if not slot.value or offset & (alignment - 1):
            offset = align_up(pool.size, alignment)
            copy_bytes(pool.data + offset, text, size)
            pool.size = offset + size
            pool.count += 1
            slot[0] = Slot(offset + 1, rows[i].output)
        rows[i].output = offset


@cython.cfunc
def _share_tails(graph: Graph, members: VectorRef, used: set[tuple[int, int]] | None) -> None:
    """Store a string that is a suffix of another inside it. Sorted backwards, they are adjacent."""
    holder = graph.sections + members.data[0]
    alignments: dict[bytes, int] = {}
    uses: list[bytes] = []
    for i in range(members.count):
        pieces = graph.sections[members.data[i]].pieces
        for j in range(pieces.count):
            row = pieces.rows + j
            text = b""
            if used is None or (pieces.holder, row.output) in used:
                text = to_bytes(holder.data + row.output, row[1].input - row.input)
                alignments[text] = max(alignments.get(text, 1), _piece_alignment(holder, row.input))
            uses.append(text)

    hosts: dict[bytes, bytes] = {}
    latest: dict[tuple[int, int], bytes] = {}  # By an alignment and the length left over from it.
    for backwards in sorted([text[::-1] for text in alignments], reverse=True):
        text = backwards[::-1]
        alignment = alignments[text]
        host = latest.get((alignment, len(text) % alignment), b"")
        hosts[text] = host if host.endswith(text) else text
        while alignment and hosts[text] is text:
            latest[alignment, len(text) % alignment] = text
            alignment //= 2
    contents = bytearray()
    ends = {}
    for text, alignment in alignments.items():
        if hosts[text] == text:
            contents += bytes(-len(contents) % alignment) + text
            ends[text] = len(contents)

    texts = iter(uses)
    for i in range(members.count):
        pieces = graph.sections[members.data[i]].pieces
        for j in range(pieces.count):
            text = next(texts)
            pieces.rows[j].output = ends[hosts[text]] - len(text) if text else len(contents)
    SectionHandle(graph, members.data[0]).contents = bytes(contents)
    holder.alignment = holder.alignment if contents else 0

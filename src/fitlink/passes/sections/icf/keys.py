"""Building each section's key: the bytes that must be equal for two sections to fold.

The key holds the section's contents, unwind records and relocations. A reference to a section
that may itself fold is left open, as an edge. Any other is spelled out, and so is one that could
tell a distinct section from its twins.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import FrameRef, Graph, SectionRef, address_of, symbol_of
from cython.cimports.fitlink.native.bits import prefetch
from cython.cimports.fitlink.native.bytes import copy_bytes, fits
from cython.cimports.fitlink.native.hashing import hash_bytes
from cython.cimports.fitlink.native.memory import push_index
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Index, Indices, Span, u64
from cython.cimports.fitlink.passes.sections.icf.candidates import (
    Candidates,
    NodeRef,
    is_call,
    is_inner_label,
)
from cython.cimports.fitlink.passes.sections.icf.keys import Extent, KeyBuffer, KeyBufferRef
from cython.cimports.fitlink.targets.relocate import (
    Relocator,
    Site,
    SiteRef,
    encode,
    read_site,
    target_address,
)

BATCH = cython.declare(Index, 256)
LOOK_AHEAD = cython.declare(Index, 4)
FRAME_HEAD = cython.declare(u64, 8)  # A record's length, and an FDE's distance from its CIE.
# How a reference names its target. The id, if there is one, is in the lower half of the word.
AS_EDGE = cython.declare(u64, 0x1_0000_0000)
BY_SYMBOL = cython.declare(u64, 0x2_0000_0000)
BY_SECTION = cython.declare(u64, 0x3_0000_0000)


@cython.final
@cython.cclass
class KeyBuilder(Task):
    candidates: Candidates
    relocator: Relocator
    graph: Graph
    buffers: KeyBufferRef

    def __init__(self, candidates: Candidates) -> None:
        self.candidates = candidates
        self.relocator = candidates.relocator
        self.graph = candidates.graph

    def build(self) -> None:
        size: u64 = self.graph.thread_pool.size * cython.sizeof(KeyBuffer)
        self.buffers = cython.cast(KeyBufferRef, self.graph.arena.allocate(size))
        self.run_in_batches(self.candidates.count + 1, BATCH, self.graph.thread_pool)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work_on_rows(self, first: Index, end: Index, worker: Index) -> cython.int:
        buffer, nodes = self.buffers + worker, self.candidates.nodes
        for number in range(max(first, 1), end):
            if number + 3 * LOOK_AHEAD < end:
                self.look_ahead(nodes + number)
            node = buffer.node = nodes + number
            buffer.text.count = buffer.edges.count = 0
            self.add_node(buffer)
            size: u64 = buffer.edges.count * cython.sizeof(Index)
            # One allocation holds the key, and then the edges.
            self.add_bytes(buffer, buffer.edges.data, size)
            kept = self.graph.arena.copy(buffer.text.data, buffer.text.count)
            node.key = Span(kept, buffer.text.count - size)
            node.edges = cython.cast(Indices, kept + node.key.size)
            node.edge_count = buffer.edges.count
            node.digest = hash_bytes(kept, node.key.size)
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def look_ahead(self, node: NodeRef) -> cython.void:
        """Start to load a later node's row, a nearer one's contents, and a near one's FDE."""
        sections = self.graph.sections
        prefetch(sections + node[3 * LOOK_AHEAD].section)
        prefetch(cython.address(sections[node[3 * LOOK_AHEAD].section].alignment))
        section = sections + node[2 * LOOK_AHEAD].section
        prefetch(section.data)
        prefetch(section.relocations)
        if section.frames:
            prefetch(self.frame(section, section.frames))
        section = sections + node[LOOK_AHEAD].section
        if section.frames:
            frame = self.frame(section, section.frames)
            prefetch(sections[frame.section].data + frame.offset)
            prefetch(sections[frame.section].relocations + frame.first_relocation)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def frame(self, section: SectionRef, position: Index) -> FrameRef:
        return self.graph.objects[section.file].frames.data + position - 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def add_node(self, buffer: KeyBufferRef) -> cython.int:
        section = self.graph.sections + buffer.node.section
        self.add_pair(buffer, buffer.node.fold_scope, section.flags & ~elf.SHF_GROUP)
        self.add_extent(buffer, section, Extent(0, section.size, 0, section.relocation_count))
        position = section.frames
        while position:
            frame = self.frame(section, position)
            self.add_frame(buffer, frame)
            self.add_frame(buffer, self.frame(section, frame.cie))
            position = frame.next
        dependent = section.dependents
        while dependent:
            row = self.graph.sections + dependent
            if row.state & kinds.LIVE and row.flags & elf.SHF_ALLOC:
                self.add_extent(buffer, row, Extent(0, row.size, 0, row.relocation_count))
            dependent = row.sibling
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def add_frame(self, buffer: KeyBufferRef, frame: FrameRef) -> cython.int:
        """Trailing zeros are left out: they may be padding, which depends on the next record."""
        section = self.graph.sections + frame.section
        start: u64 = frame.offset + FRAME_HEAD
        size: u64 = frame.size - FRAME_HEAD
        while size and not section.data[start + size - 1]:
            size -= 1
        extent = Extent(start, size, frame.first_relocation, frame.relocation_count)
        return self.add_extent(buffer, section, extent)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def add_extent(self, buffer: KeyBufferRef, section: SectionRef, extent: Extent) -> cython.int:
        self.add_pair(buffer, extent.size, extent.relocation_count)
        start: u64 = buffer.text.count
        self.add_bytes(buffer, section.data + extent.start, extent.size)
        padding: u64 = 0
        self.add_bytes(buffer, cython.address(padding), -extent.size % cython.sizeof(Index))
        relocations = section.relocations + extent.first_relocation
        for i in range(extent.relocation_count):
            prefetch(self.graph.symbols + symbol_of(self.graph, section, relocations + i))
        for i in range(extent.relocation_count):
            target = self.graph.symbols[symbol_of(self.graph, section, relocations + i)].section
            prefetch(self.graph.sections + target)
            prefetch(self.candidates.node_of + target)
        site = cython.declare(Site)
        here = cython.address(site)
        for i in range(extent.relocation_count):
            read_site(self.relocator, here, section, extent.first_relocation + i)
            offset: u64 = site.offset - extent.start
            if self.candidates.implicit_addends and fits(offset, site.howto.size, extent.size):
                encode(site.howto, buffer.text.data + start + offset, 0)
            self.add_pair(buffer, offset, site.relocation.type)
            self.add_target(buffer, here)
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def add_target(self, buffer: KeyBufferRef, site: SiteRef) -> cython.int:
        symbol = site.symbol
        target = self.graph.sections + symbol.section
        name: u64 = BY_SECTION | symbol.section
        value: u64 = symbol.value
        addend: u64 = site.addend
        node = self.candidates.node_of[symbol.section]
        if (
            symbol.section < kinds.FIRST_SECTION
            or symbol.flags & (kinds.PREEMPTIBLE | kinds.SCRIPTED)
            or symbol.type == elf.STT_GNU_IFUNC
            or site.howto.subject == kinds.SYMBOL_SIZE
            or target.state & kinds.SYNTHETIC
        ):
            name, value = BY_SYMBOL | site.symbol_id, 0
        elif target.pieces:
            name, value = BY_SECTION | target.pieces.holder, address_of(self.graph, symbol)
            if symbol.type == elf.STT_SECTION and site.howto.subject == kinds.SYMBOL:
                value, addend = target_address(self.relocator, symbol, site.addend), 0
        elif node and not self.tells_apart(buffer.node, site, self.candidates.nodes + node):
            name = AS_EDGE
            push_index(self.graph.arena, cython.address(buffer.edges), node)
        self.add_bytes(buffer, cython.address(name), cython.sizeof(u64))
        return self.add_pair(buffer, value, addend)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def tells_apart(self, source: NodeRef, site: SiteRef, target: NodeRef) -> cython.bint:
        if not target.distinct or is_call(self.relocator, site):
            return False
        is_unwind: cython.bint = site.section != self.graph.sections + source.section
        return target != source or not (is_unwind or is_inner_label(site.symbol))

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def add_pair(self, buffer: KeyBufferRef, first: u64, second: u64) -> cython.int:
        self.add_bytes(buffer, cython.address(first), cython.sizeof(u64))
        return self.add_bytes(buffer, cython.address(second), cython.sizeof(u64))

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def add_bytes(self, buffer: KeyBufferRef, data: cython.p_void, size: u64) -> cython.int:
        if buffer.text.count + size > buffer.text.capacity:
            self.graph.arena.grow(cython.address(buffer.text), 1, size)
        copy_bytes(buffer.text.data + buffer.text.count, data, size)
        buffer.text.count += size
        return 0

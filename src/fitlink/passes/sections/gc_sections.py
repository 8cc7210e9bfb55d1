"""Garbage collection: a section is live if a chain of relocations leads to it from a root.

Unwind records and SHF_LINK_ORDER sections point at the code that they describe, so those edges are
followed backwards. Sections that are not loaded are kept, but keep nothing alive.

Following edges wherever they lead would miss the cache at each step. But most lead forwards, since
libraries come after their users. So the sections are swept in order, and one that lies ahead is
only marked. A second sweep takes the few marks that a thread made just behind another.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import FrameRef, Graph, SectionRef, SymbolRef, symbol_of
from cython.cimports.fitlink.model.lookahead import look_ahead
from cython.cimports.fitlink.native.atomics import load_byte, replace_byte, set_flag, store_byte
from cython.cimports.fitlink.native.bits import prefetch
from cython.cimports.fitlink.native.bytes import starts_with, text_to_bytes
from cython.cimports.fitlink.native.memory import VectorRef, own_vectors, push_index, thread_vectors
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Bytes, Index, Indices, u8, u64

from fitlink.diagnostics import show
from fitlink.model.options import Options

# A section's mark, once it has been reached.
AHEAD = cython.declare(u8, 1)  # A sweep will come to it later.
QUEUED = cython.declare(u8, 2)
FRAMES_AHEAD = cython.declare(Index, 4)


def collect_garbage(
    graph: Graph, options: Options, roots: list[int], dynamic: bool
) -> dict[int, int]:
    """Mark the live sections. `roots` are those of the symbols that options and scripts use.

    For --why-live and --report, return the section that keeps each one that is not a root.
    """
    if not options.gc_sections:
        _keep_everything(graph)
        return {}
    marker = Marker(graph)
    section: Index
    for section in roots:
        marker.mark(section)
    symbols = SymbolRoots(marker, options.gc_keep_exported)
    symbols.run_on_rows(graph.symbol_count, graph.thread_pool)
    bounds_keep = symbols.has_bounds and not options.start_stop_gc
    sections = SectionRoots(marker, bounds_keep, dynamic)
    sections.run_on_rows(graph.section_count, graph.thread_pool)
    if options.why_live or options.reports:
        return marker.trace()
    marker.sweep()
    return {}


def removal_remarks(graph: Graph) -> list[str]:
    """What --print-gc-sections says, in GNU ld's words, of each dropped section with contents."""
    remarks = []
    for number in range(kinds.FIRST_SECTION, graph.section_count):
        section = graph.sections + number
        if section.size and not section.state & (kinds.LIVE | kinds.SCRIPT_DISCARDED):
            name, file = show(text_to_bytes(section.name)), graph.files[section.file]
            remarks.append(f"removing unused section '{name}' in file '{file}'")
    return remarks


@cython.cfunc
def _keep_everything(graph: Graph) -> None:
    """Mark all sections live, except those that a script discards and those that depend on them."""
    keeper: Keeper = Keeper(graph)
    keeper.run_on_rows(graph.section_count, graph.thread_pool)
    dropped = keeper.dropped
    while dropped:
        dependent: Index = graph.sections[cython.cast(Index, dropped.pop())].dependents
        while dependent:
            if graph.sections[dependent].state & kinds.LIVE:
                graph.sections[dependent].state &= ~kinds.LIVE
                dropped.append(dependent)
            dependent = graph.sections[dependent].sibling


@cython.final
@cython.cclass
class Keeper(Task):
    """Makes live each section that is not discarded."""

    graph: Graph
    dropped: list[int]  # The others that have dependents, in any order.

    def __init__(self, graph: Graph) -> None:
        self.graph, self.dropped = graph, []

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work_on_rows(self, first: Index, end: Index, worker: Index) -> cython.int:
        for number in range(max(first, kinds.FIRST_SECTION), end):
            section = self.graph.sections + number
            if not section.state & kinds.SCRIPT_DISCARDED and section.parent != kinds.DISCARDED:
                section.state |= kinds.LIVE
            elif section.dependents:
                with cython.gil:
                    self.dropped.append(number)
        return 0


@cython.final
@cython.cclass
class Marker(Task):
    """Follows relocations from the marked sections, and makes live all that they lead to."""

    graph: Graph
    symbol_sections: Indices  # A compact copy, to spare the cache.
    marks: Bytes  # Only the thread that queues a section visits it.
    queues: VectorRef
    is_last_sweep: cython.bint

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        size: u64 = graph.symbol_count * cython.sizeof(Index)
        self.symbol_sections = cython.cast(Indices, graph.arena.allocate(size))
        self.marks = graph.arena.allocate(graph.section_count)
        for number in range(kinds.FIRST_SECTION):
            self.marks[number] = QUEUED
        self.queues = thread_vectors(graph.arena, graph.thread_pool.size)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def mark(self, number: Index) -> cython.void:
        if not load_byte(self.marks + number):
            replace_byte(self.marks + number, 0, AHEAD)

    def sweep(self) -> None:
        self.run_on_rows(self.graph.section_count, self.graph.thread_pool)
        self.is_last_sweep = True
        self.run_on_rows(self.graph.section_count, self.graph.thread_pool)

    def trace(self) -> dict[int, int]:
        """Go breadth first all the way, so that each chain from a root is a shortest one."""
        queue, end = self.queues, self.graph.section_count
        self.take_marked(0, end, queue)
        keepers = {}
        position: Index = 0
        while position < queue.count:
            keeper, known = queue.data[position], queue.count
            self.visit(keeper, queue, end)
            for i in range(known, queue.count):
                if not _is_decided(self.graph.sections + queue.data[i]):
                    keepers[queue.data[i]] = keeper
            position += 1
        return keepers

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work_on_rows(self, first: Index, end: Index, worker: Index) -> cython.int:
        queue = own_vectors(self.queues, worker)
        self.take_marked(first, end, queue)
        horizon = self.graph.section_count if self.is_last_sweep else end
        position: Index = 0
        while position < queue.count:
            ahead = queue.data + position
            look_ahead(self.graph, ahead, queue.count - position, False)
            if position + FRAMES_AHEAD < queue.count:
                prefetch(_frames_of(self.graph, self.graph.sections + ahead[FRAMES_AHEAD]))
            self.visit(ahead[0], queue, horizon)
            position += 1
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def take_marked(self, first: Index, end: Index, queue: VectorRef) -> cython.int:
        queue.count = 0
        for number in range(first, end):
            if load_byte(self.marks + number) == AHEAD:
                store_byte(self.marks + number, QUEUED)
                push_index(self.graph.arena, queue, number)
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def reach(self, number: Index, queue: VectorRef, horizon: Index) -> cython.int:
        if load_byte(self.marks + number):
            return 0
        if number >= horizon:
            replace_byte(self.marks + number, 0, AHEAD)
        elif replace_byte(self.marks + number, 0, QUEUED):
            push_index(self.graph.arena, queue, number)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def visit(self, number: Index, queue: VectorRef, horizon: Index) -> cython.int:
        section = self.graph.sections + number
        if _is_decided(section):
            return 0
        section.state |= kinds.LIVE
        if section.flags & elf.SHF_ALLOC:
            self.follow(section, 0, section.relocation_count, queue, horizon)
        frames = self.graph.objects[section.file].frames.data - 1
        position = section.frames
        while position:
            # An FDE's first relocation is the code itself. The rest are its exception table,
            # and its CIE's is the personality routine.
            frame, common = frames + position, frames + frames[position].cie
            table = self.graph.sections + frame.section
            self.follow(
                table, frame.first_relocation + 1, frame.relocation_count - 1, queue, horizon
            )
            self.follow(table, common.first_relocation, common.relocation_count, queue, horizon)
            position = frame.next
        self.reach(section.parent, queue, horizon)  # Its sh_link must name a section.
        dependent = section.dependents
        while dependent:
            self.reach(dependent, queue, horizon)
            dependent = self.graph.sections[dependent].sibling
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def follow(
        self, section: SectionRef, first: Index, count: Index, queue: VectorRef, horizon: Index
    ) -> cython.int:
        for i in range(first, first + count):
            symbol = symbol_of(self.graph, section, section.relocations + i)
            self.reach(self.symbol_sections[symbol], queue, horizon)
        return 0


@cython.final
@cython.cclass
class SymbolRoots(Task):
    """Marks the sections of what is exported, and notes where every symbol is."""

    marker: Marker
    keep_visible: cython.bint
    has_bounds: cython.bint  # Whether anything asks for a __start_ or __stop_ symbol.

    def __init__(self, marker: Marker, keep_visible: cython.bint) -> None:
        self.marker, self.keep_visible = marker, keep_visible

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work_on_rows(self, first: Index, end: Index, worker: Index) -> cython.int:
        for number in range(first, end):
            symbol = self.marker.graph.symbols + number
            self.marker.symbol_sections[number] = symbol.section
            if symbol.flags & kinds.EXPORTED or (self.keep_visible and _is_visible(symbol)):
                self.marker.mark(symbol.section)
            if _is_undefined_here(symbol) and (
                starts_with(symbol.name, b"__start_") or starts_with(symbol.name, b"__stop_")
            ):
                set_flag(cython.address(self.has_bounds))
        return 0


@cython.final
@cython.cclass
class SectionRoots(Task):
    """Marks the sections that are roots in themselves, and keeps those that are not loaded."""

    marker: Marker
    bounds_keep: cython.bint
    dynamic: cython.bint
    bounded: dict[bytes, bool]

    def __init__(self, marker: Marker, bounds_keep: cython.bint, dynamic: cython.bint) -> None:
        self.marker, self.bounds_keep, self.dynamic = marker, bounds_keep, dynamic
        self.bounded = {}

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work_on_rows(self, first: Index, end: Index, worker: Index) -> cython.int:
        sections = self.marker.graph.sections
        for number in range(max(first, kinds.FIRST_SECTION), end):
            section = sections + number
            if section.state & kinds.SCRIPT_DISCARDED or section.parent:
                continue
            if section.state & kinds.UNWIND or not section.flags & elf.SHF_ALLOC:
                section.state |= kinds.LIVE
                dependent = section.dependents
                while dependent:
                    self.marker.mark(dependent)
                    dependent = sections[dependent].sibling
            elif _is_root(section, self.dynamic) or (
                self.bounds_keep and section.name[0] != ord(".") and self.is_bounded(section)
            ):
                self.marker.mark(number)
        return 0

    @cython.cfunc
    @cython.with_gil
    @cython.exceptval(-1)
    def is_bounded(self, section: SectionRef) -> cython.bint:
        """Whether code may iterate over a section by its __start_ or __stop_ symbol."""
        graph, name = self.marker.graph, text_to_bytes(section.name)
        if name not in self.bounded:
            start = graph.symbols + graph.lookup(b"__start_" + name)
            stop = graph.symbols + graph.lookup(b"__stop_" + name)
            self.bounded[name] = bool(_is_undefined_here(start) or _is_undefined_here(stop))
        return self.bounded[name]


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _is_decided(section: SectionRef) -> cython.bint:
    return section.state & (kinds.LIVE | kinds.SCRIPT_DISCARDED)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _is_undefined_here(symbol: SymbolRef) -> cython.bint:
    return symbol.state in (kinds.UNDEFINED, kinds.IMPORTED)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _is_visible(symbol: SymbolRef) -> cython.bint:
    if symbol.binding == elf.STB_LOCAL or symbol.flags & kinds.LOCALIZED:
        return False
    return symbol.other & elf.STV_MASK in (elf.STV_DEFAULT, elf.STV_PROTECTED)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _is_root(section: SectionRef, dynamic: cython.bint) -> cython.bint:
    if section.state & kinds.KEPT or section.flags & elf.SHF_GNU_RETAIN:
        return True
    if section.type == elf.SHT_NOTE:
        return not section.flags & elf.SHF_GROUP
    # With no rule, an array has no symbols at its ends, so only a dynamic linker could run it.
    if not section.rule and not dynamic:
        return False
    return section.type in (elf.SHT_INIT_ARRAY, elf.SHT_FINI_ARRAY, elf.SHT_PREINIT_ARRAY)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _frames_of(graph: Graph, section: SectionRef) -> FrameRef:
    return graph.objects[section.file].frames.data + section.frames - 1

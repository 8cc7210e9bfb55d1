"""Garbage collection: a section is live if a chain of relocations leads to it from a root.

Unwind records and SHF_LINK_ORDER sections point at the code that they describe, so those edges are
followed backwards. Sections that are not loaded are kept, but keep nothing alive.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import FrameRef, Graph, SectionRef, symbol_of
from cython.cimports.fitlink.model.lookahead import look_ahead
from cython.cimports.fitlink.native.memory import Vector, VectorRef, index_at, push_index
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Index, Indices, atomic_or, prefetch, text_to_bytes

from fitlink.targets.base import Target

# Threads start once there are this many sections to start from.
ENOUGH_TO_SHARE = cython.declare(Index, 2048)
FRAMES_AHEAD = cython.declare(Index, 4)
SPACING = cython.declare(Index, 8)  # So that no two threads' queues share a cache line.


def collect_garbage(target: Target, roots: list[int]) -> dict[int, int]:
    """Mark the live sections. `roots` are those of the symbols that options and scripts use.

    For --why-live, return the section that keeps each one that is not a root.
    """
    graph, options = target.graph, target.options
    if not options.gc_sections:
        _keep_everything(graph)
        return {}
    walk = Walk(graph)
    for section in roots:
        walk.reach(section, cython.address(walk.frontier))
    walk.add_section_roots(not options.start_stop_gc, target.engine.dynamic)
    walk.add_symbol_roots(options.gc_keep_exported)
    if options.why_live:
        return walk.trace()
    walk.spread()
    return {}


def dropped_sections(graph: Graph) -> list[int]:
    """The sections with contents that garbage collection dropped."""
    dropped = []
    for number in range(kinds.FIRST_SECTION, graph.section_count):
        section = graph.sections + number
        if section.size and not section.state & (kinds.LIVE | kinds.REJECTED):
            dropped.append(number)
    return dropped


@cython.cfunc
def _keep_everything(graph: Graph) -> cython.int:
    for number in range(kinds.FIRST_SECTION, graph.section_count):
        section = graph.sections + number
        orphaned: cython.bint = (
            section.parent == kinds.DISCARDED
            or graph.sections[section.parent].state & kinds.REJECTED
        )
        if not section.state & kinds.REJECTED and not orphaned:
            section.state |= kinds.LIVE
    return 0


@cython.final
@cython.cclass
class Walk(Task):
    graph: Graph
    frontier: Vector
    started: Index  # How much of the frontier has been visited.
    queues: VectorRef

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.queues = cython.cast(
            VectorRef, graph.arena.allocate(graph.threads * SPACING * cython.sizeof(Vector))
        )

    def add_section_roots(self, bounds_keep: cython.bint, dynamic: cython.bint) -> None:
        graph = self.graph
        bounded: dict[bytes, bool] = {}
        for number in range(kinds.FIRST_SECTION, graph.section_count):
            section = graph.sections + number
            if section.state & kinds.REJECTED or section.parent:
                continue
            if section.state & kinds.UNWIND or not section.flags & elf.SHF_ALLOC:
                section.state |= kinds.LIVE
                self.reach_dependents(section, cython.address(self.frontier))
            elif _is_root(section, dynamic) or (
                bounds_keep
                and section.name[0] != ord(".")
                and self.is_bounded(text_to_bytes(section.name), bounded)
            ):
                self.reach(number, cython.address(self.frontier))

    def is_bounded(self, name: bytes, known: dict[bytes, bool]) -> bool:
        """Whether code may walk a section by its __start_ or __stop_ symbol."""
        if name not in known:
            states = [
                self.graph.symbols[self.graph.lookup(side + name)].state
                for side in (b"__start_", b"__stop_")
            ]
            known[name] = kinds.UNDEFINED in states or kinds.IMPORTED in states
        return known[name]

    def add_symbol_roots(self, keep_visible: cython.bint) -> None:
        graph = self.graph
        for i in range(graph.globals.count):
            symbol = graph.symbols + index_at(cython.address(graph.globals), i)
            visible: cython.bint = (
                not symbol.flags & kinds.LOCALIZED
                and symbol.other & elf.STV_MASK in (elf.STV_DEFAULT, elf.STV_PROTECTED)
            )
            if symbol.flags & kinds.EXPORTED or (keep_visible and visible):
                self.reach(symbol.section, cython.address(self.frontier))

    def trace(self) -> dict[int, int]:
        """Go breadth first all the way, so that each chain from a root is a shortest one."""
        frontier = cython.address(self.frontier)
        keepers = {}
        while self.started < frontier.count:
            keeper, known = index_at(frontier, self.started), frontier.count
            self.started += 1
            self.visit(keeper, frontier)
            for i in range(known, frontier.count):
                keepers[index_at(frontier, i)] = keeper
        return keepers

    def spread(self) -> None:
        """Go breadth first until there is enough to share, and then each thread from its share."""
        frontier = cython.address(self.frontier)
        while 0 < frontier.count - self.started < ENOUGH_TO_SHARE:
            self.started += 1
            self.visit(index_at(frontier, self.started - 1), frontier)
        self.run(self.graph.threads, self.graph.threads)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work(self, item: Index, worker: Index) -> cython.int:
        queue = self.queues + item * SPACING
        position: Index = self.started + item
        while position < self.frontier.count:
            push_index(self.graph.arena, queue, index_at(cython.address(self.frontier), position))
            position += self.graph.threads
        position = 0
        while position < queue.count:
            ahead = cython.cast(Indices, queue.data) + position
            look_ahead(self.graph, ahead, queue.count - position, False)
            if position + FRAMES_AHEAD < queue.count:
                prefetch(_frames_of(self.graph, self.graph.sections + ahead[FRAMES_AHEAD]))
            self.visit(ahead[0], queue)
            position += 1
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def reach(self, number: Index, pending: VectorRef) -> cython.int:
        section = self.graph.sections + number
        if section.state & (kinds.LIVE | kinds.REJECTED) or number == kinds.DISCARDED:
            return 0
        if not atomic_or(cython.address(section.state), kinds.LIVE) & kinds.LIVE:
            push_index(self.graph.arena, pending, number)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def visit(self, number: Index, pending: VectorRef) -> cython.int:
        section = self.graph.sections + number
        if section.flags & elf.SHF_ALLOC:
            self.follow(section, 0, section.relocation_count, pending)
        frames = cython.cast(FrameRef, self.graph.objects[section.file].frames.data) - 1
        position = section.frames
        while position:
            # An FDE's first relocation is the code itself. The rest are its exception table,
            # and its CIE's is the personality routine.
            frame, common = frames + position, frames + frames[position].cie
            table = self.graph.sections + frame.section
            self.follow(table, frame.first_relocation + 1, frame.relocation_count - 1, pending)
            self.follow(table, common.first_relocation, common.relocation_count, pending)
            position = frame.next
        return self.reach_dependents(section, pending)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def reach_dependents(self, section: SectionRef, pending: VectorRef) -> cython.int:
        dependent = section.dependents
        while dependent:
            self.reach(dependent, pending)
            dependent = self.graph.sections[dependent].sibling
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def follow(
        self, section: SectionRef, first: Index, count: Index, pending: VectorRef
    ) -> cython.int:
        for i in range(first, first + count):
            symbol = symbol_of(self.graph, section, section.relocations + i)
            self.reach(self.graph.symbols[symbol].section, pending)
        return 0


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_root(section: SectionRef, dynamic: cython.bint) -> cython.bint:
    if section.state & kinds.KEPT or section.flags & elf.SHF_GNU_RETAIN:
        return True
    if section.type == elf.SHT_NOTE:
        return not section.flags & elf.SHF_GROUP
    # With no rule, an array has no symbols at its ends, so only a dynamic linker could run it.
    is_found: cython.bint = section.rule or dynamic
    return is_found and section.type in (
        elf.SHT_INIT_ARRAY,
        elf.SHT_FINI_ARRAY,
        elf.SHT_PREINIT_ARRAY,
    )


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _frames_of(graph: Graph, section: SectionRef) -> FrameRef:
    return cython.cast(FrameRef, graph.objects[section.file].frames.data) + section.frames - 1

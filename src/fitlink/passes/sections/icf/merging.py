"""Keeping one section of each class. The others leave the layout, and their symbols move to it.

Every distinct section stays too. The rest of its class may still fold into it, since nothing can
see that their addresses have become equal to its own.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, SectionRef
from cython.cimports.fitlink.model.members import Members
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Index, Indices, u64
from cython.cimports.fitlink.passes.sections.icf.candidates import Candidates, NodeRef

from fitlink.model.statements import OutputSection

BATCH = cython.declare(Index, 16384)


@cython.final
@cython.cclass
class Merging(Task):
    candidates: Candidates
    graph: Graph
    replacements: Indices  # By section id.

    def __init__(self, candidates: Candidates) -> None:
        self.candidates = candidates
        self.graph = candidates.graph
        size: u64 = self.graph.section_count * cython.sizeof(Index)
        self.replacements = cython.cast(Indices, self.graph.arena.allocate(size))

    def merge(self, outputs: list[OutputSection]) -> None:
        graph, nodes, count = self.graph, self.candidates.nodes, self.candidates.count
        leaders = cython.cast(Indices, graph.arena.allocate((count + 1) * cython.sizeof(Index)))
        for number in range(1, count + 1):
            leader = leaders + nodes[number].group
            if not leader[0] or _leads(nodes + number, nodes + leader[0]):
                leader[0] = number
        for number in range(1, count + 1):
            node = nodes + number
            if leaders[node.group] != number and not node.distinct:
                self.replacements[node.section] = nodes[leaders[node.group]].section
                kept = graph.sections + self.replacements[node.section]
                kept.alignment = max(kept.alignment, graph.sections[node.section].alignment)
                self.drop(graph.sections + node.section)
        self.run_in_batches(graph.symbol_count, BATCH, graph.thread_pool)
        for output in outputs:
            for rule in output.rules:
                self.remove_dropped(rule.members)

    def folds(self) -> dict[int, list[int]]:
        """The sections that were folded, by the one that was kept for them, in input order."""
        found: dict[int, list[int]] = {}
        for number in range(self.graph.section_count):
            if self.replacements[number]:
                found.setdefault(self.replacements[number], []).append(number)
        return found

    @cython.cfunc
    @cython.exceptval(check=False)
    def drop(self, section: SectionRef) -> cython.void:
        section.state &= ~kinds.LIVE
        section.output = 0
        dependent = section.dependents
        while dependent:
            row = self.graph.sections + dependent
            row.state &= ~kinds.LIVE
            row.output = 0
            dependent = row.sibling

    @cython.cfunc
    def remove_dropped(self, members: Members) -> None:
        ids = members.ids.data
        count: Index = 0
        for i in range(members.ids.count):
            ids[count] = ids[i]
            count += self.graph.sections[ids[i]].state & kinds.LIVE != 0
        members.ids.count = count

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work_on_rows(self, first: Index, end: Index, worker: Index) -> cython.int:
        for number in range(first, end):
            symbol = self.graph.symbols + number
            if self.replacements[symbol.section]:
                symbol.section = self.replacements[symbol.section]
                if self.graph.sections[symbol.section].flags & elf.SHF_EXECINSTR:
                    symbol.flags |= kinds.FOLDED
        return 0


@cython.cfunc
@cython.exceptval(check=False)
def _leads(node: NodeRef, other: NodeRef) -> cython.bint:
    return node.distinct if node.distinct != other.distinct else node.section < other.section

"""Thunks (Arm calls them veneers): stubs that take a branch further than its field can reach.

A branch that is out of range is pointed at a thunk, which is an ordinary section with relocations.
Thunks are shared where they are in reach, and never removed, so the layout settles.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import Rela, RelaRef
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, SectionRef, symbol_of
from cython.cimports.fitlink.model.members import Members
from cython.cimports.fitlink.native.memory import index_at
from cython.cimports.fitlink.native.types import Index, i64, u64
from cython.cimports.fitlink.targets.engine import Engine, Site, SiteRef, decode, evaluate, in_range

from fitlink.model.handles import SectionHandle, SymbolHandle, add_local, add_section
from fitlink.model.statements import OutputSection
from fitlink.targets.base import Stub, Target

SECTION_NAME = b".text.thunk"


@cython.final
@cython.cclass
class Thunks:
    target: Target
    engine: Engine
    graph: Graph
    made: dict[tuple[int, int, bytes], list[int]]  # By destination, addend and code.
    destinations: dict[int, tuple[int, int]]
    insertions: dict[int, list[int]]  # The new thunks of one rule, by the section they follow.

    def __init__(self, target: Target) -> None:
        self.target = target
        self.engine = target.engine
        self.graph = target.graph
        self.made = {}
        self.destinations = {}
        self.insertions = {}

    def add(self, outputs: list[OutputSection]) -> bool:
        """Redirect the branches that are out of range, and return whether the layout changed."""
        changed = False
        for output in outputs if self.target.has_thunks else ():
            for rule in output.rules if output.flags & elf.SHF_EXECINSTR else ():
                self.insertions.clear()
                self.scan(rule.members)
                if self.insertions:
                    changed = True
                    rule.members.replace(
                        [
                            each
                            for member in rule.members.to_list()
                            for each in (member, *self.insertions.get(member, ()))
                        ]
                    )
        return changed

    @cython.cfunc
    def scan(self, members: Members) -> cython.int:
        site = cython.declare(Site)
        here = cython.address(site)
        table = self.engine.table
        for i in range(members.ids.count):
            number = index_at(cython.address(members.ids), i)
            for position in range(self.graph.sections[number].relocation_count):
                section = self.graph.sections + number
                kind = section.relocations[position].type
                if kind >= table.public_count or not table.rows[kind].flags & kinds.BRANCH:
                    continue
                if (
                    not decode(self.engine, here, section, position)
                    or not site.howto.flags & kinds.BRANCH
                ):
                    continue
                missing: cython.bint = (
                    not site.symbol.section and not site.symbol.flags & kinds.NEEDS_PLT
                )
                if not missing and not in_range(site.howto, evaluate(self.engine, here)):
                    self.redirect(
                        here,
                        number,
                        position,
                        index_at(cython.address(members.ids), members.ids.count - 1),
                    )
        return 0

    @cython.cfunc
    def redirect(self, site: SiteRef, number: Index, position: Index, last: Index) -> cython.int:
        """Put a new thunk at the end of the rule if it can, since .init must run on unbroken."""
        stub = self.target.thunk(site.howto.type, site.section.flags)
        if stub is None:
            return 0
        bias: i64 = self.target.branch_bias
        place: u64 = site.section.address + site.offset
        # Leave a margin for the thunks that are yet to come between.
        reach: i64 = site.howto.maximum - site.howto.maximum // 16
        symbol, addend = self.destinations.get(site.symbol_id, (site.symbol_id, site.addend + bias))
        known = self.made.setdefault((symbol, addend, stub.code), [])
        near = [
            each for each in known if abs(SymbolHandle(self.graph, each).address - place) < reach
        ]
        if not near:
            after = (
                last
                if _end(self.graph.sections + last) - place < cython.cast(u64, reach)
                else number
            )
            if _end(self.graph.sections + after) - place >= cython.cast(u64, site.howto.maximum):
                return 0
            near.append(self.make(stub, symbol, addend, after))
            known += near
        relocation = _own_relocations(self.graph, self.graph.sections + number) + position
        relocation.symbol, relocation.addend = near[0], -bias
        return 0

    def make(self, stub: Stub, symbol: int, addend: int, after: Index) -> int:
        neighbour = SectionHandle(self.graph, after)
        flags = neighbour.flags & elf.SHF_ARM_PURECODE | elf.SHF_ALLOC | elf.SHF_EXECINSTR
        section = add_section(
            self.graph, SECTION_NAME, elf.SHT_PROGBITS, flags, self.target.thunk_alignment
        )
        section.contents = stub.code
        section.relocations = [
            (at, kind, symbol, addend + extra) for at, kind, _, extra in stub.relocations
        ]
        section.output, section.address = neighbour.output, neighbour.address + neighbour.size
        self.insertions.setdefault(after, []).append(section.id)
        for offset, label in stub.labels:
            add_local(self.graph, label, section.id, offset)
        name = b"__%s_veneer" % SymbolHandle(self.graph, symbol).name
        entry = add_local(self.graph, name, section.id, self.target.code_bit, elf.STT_FUNC)
        entry.size = len(stub.code)
        self.destinations[entry.id] = symbol, addend
        return entry.id


@cython.cfunc
@cython.exceptval(check=False)
def _end(section: SectionRef) -> u64:
    return section.address + section.size


@cython.cfunc
def _own_relocations(graph: Graph, section: SectionRef) -> RelaRef:
    """Make a section's relocations writable, and able to name any symbol."""
    if not section.state & kinds.DIRECT_SYMBOLS:
        rows = cython.cast(
            RelaRef,
            graph.arena.copy(section.relocations, section.relocation_count * cython.sizeof(Rela)),
        )
        for i in range(section.relocation_count):
            rows[i].symbol = symbol_of(graph, section, rows + i)
        section.relocations = rows
        section.state |= kinds.DIRECT_SYMBOLS
    return section.relocations

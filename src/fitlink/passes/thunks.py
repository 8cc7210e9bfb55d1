"""Thunks (Arm calls them veneers): stubs that take a branch further than its field can reach.

A branch that is out of range is pointed at a thunk, which is an ordinary section with relocations.
Thunks are shared where they are in reach, and never removed, so the layout settles.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, address_of
from cython.cimports.fitlink.model.members import Members
from cython.cimports.fitlink.native.memory import index_at
from cython.cimports.fitlink.native.types import Index, fits, i64, read32, u64
from cython.cimports.fitlink.targets.engine import Engine, Site, SiteRef, decode, evaluate, in_range
from cython.cimports.fitlink.targets.islands import Islands, own_relocations, safely

from fitlink.model.handles import SymbolHandle, add_local
from fitlink.model.statements import OutputSection
from fitlink.targets.base import Target


@cython.final
@cython.cclass
class Thunks:
    target: Target
    engine: Engine
    graph: Graph
    bias: i64
    outputs: list[OutputSection]
    islands: dict[int, Islands]  # This round's, by output section.
    # The thunks of an output section that have one destination and kind, with their islands.
    made: dict[tuple[int, int, int, bytes], list[tuple[int, int]]]
    destinations: dict[int, tuple[int, int]]  # Each thunk's symbol and addend.
    landings: dict[tuple[int, int], int]

    def __init__(self, target: Target, outputs: list[OutputSection]) -> None:
        self.target = target
        self.engine = target.engine
        self.graph = target.graph
        self.bias = target.branch_bias
        self.outputs = outputs
        self.made = {}
        self.destinations = {}
        self.landings = {}

    def add(self) -> bool:
        """Redirect the branches that are out of range, and return whether the layout changed."""
        self.islands = {}
        members: Members
        for output in self.outputs:
            for rule in output.rules if output.flags & elf.SHF_ALLOC else ():
                members = rule.members
                for i in range(members.ids.count):
                    self.scan(index_at(cython.address(members.ids), i))
        changed = False
        islands: Islands
        for islands in self.islands.values():
            changed |= bool(islands.commit())
        return changed

    @cython.cfunc
    def scan(self, number: Index) -> cython.int:
        site = cython.declare(Site)
        here = cython.address(site)
        rows, count = self.engine.table.rows, self.engine.table.public_count
        section = self.graph.sections + number
        for position in range(section.relocation_count if section.flags & elf.SHF_EXECINSTR else 0):
            kind = section.relocations[position].type
            if (
                kind < count
                and rows[kind].flags & kinds.BRANCH
                and decode(self.engine, here, section, position)
                and _may_divert(here)
            ):
                site.value = evaluate(self.engine, here)
                if not in_range(site.howto, site.value):
                    self.redirect(here, number, position)
                    section = self.graph.sections + number
        return 0

    @cython.cfunc
    def redirect(self, site: SiteRef, number: Index, position: Index) -> cython.int:
        output: Index = site.section.output
        place: u64 = site.section.address + site.offset
        reach: u64 = site.howto.maximum
        symbol, addend = self.destinations.get(
            site.symbol_id, (site.symbol_id, site.addend + self.bias)
        )
        distance: i64 = site.value
        if symbol != site.symbol_id:
            distance = (
                address_of(self.graph, self.graph.symbols + cython.cast(Index, symbol)) - place
            )
        stub = self.target.thunk(site.section.flags, distance)
        if stub is None:
            return 0
        islands = self.islands_of(output)
        island = islands.choose(number, place, reach)
        known = self.made.setdefault((output, symbol, addend, stub.code), [])
        thunk: Index = self.reuse(known, place, reach, island)
        if not thunk:
            if not island:
                return 0  # It is reported as out of range when it is written.
            name = b"__%s_veneer" % SymbolHandle(self.graph, symbol).name
            landing: Index = self.landing(symbol, addend)
            thunk = islands.add(island, stub, name, landing or symbol, 0 if landing else addend)
            known.append((thunk, island))
            self.destinations[thunk] = symbol, addend
        relocation = own_relocations(self.graph, number, 0) + position
        relocation.symbol, relocation.addend = thunk, -self.bias
        return 0

    @cython.cfunc
    def reuse(self, known: list[tuple[int, int]], place: u64, reach: u64, island: i64) -> Index:
        """The list is short: a destination gets about one thunk for each reach's worth of code."""
        thunk: Index
        for thunk, its_island in reversed(known):
            address = address_of(self.graph, self.graph.symbols + thunk)
            if its_island == island or max(address, place) - min(address, place) <= safely(reach):
                return thunk
        return 0

    @cython.cfunc
    def landing(self, symbol: Index, addend: i64) -> Index:
        """A stub beside code that a thunk's indirect jump may not land on, or 0 if it may."""
        row = self.graph.symbols + symbol
        number, offset = row.section, row.value + addend
        section = self.graph.sections + number
        if row.flags & kinds.NEEDS_PLT or not section.data or not fits(offset, 4, section.size):
            return 0
        stub = self.target.landing_pad(read32(section.data + offset))
        if stub is None:
            return 0
        if (symbol, addend) not in self.landings:
            islands = self.islands_of(section.output)
            reach: u64 = self.target.relocations.limits(stub.relocations[0][1])[1]
            # If there is no island in reach, the pad's own branch is reported as out of range.
            island = islands.choose(number, section.address + offset, reach) or number
            name = b"__%s_landing" % SymbolHandle(self.graph, symbol).name
            label = add_local(self.graph, b"", number, offset)
            self.landings[symbol, addend] = islands.add(island, stub, name, label.id, 0)
        return self.landings[symbol, addend]

    @cython.cfunc
    def islands_of(self, output: Index) -> Islands:
        if output not in self.islands:
            self.islands[output] = Islands(self.target, self.outputs[output - 1])
        return self.islands[output]


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _may_divert(site: SiteRef) -> cython.bint:
    """A missing weak function is skipped. A branch to a label of ours must keep all registers."""
    symbol = site.symbol
    if not symbol.section:
        return symbol.flags & kinds.NEEDS_PLT != 0
    return symbol.name_size != 0 or symbol.file != 0 or symbol.section == kinds.ABSOLUTE

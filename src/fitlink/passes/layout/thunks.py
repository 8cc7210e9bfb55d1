"""Thunks (Arm calls them veneers): stubs that take a branch where it cannot go by itself.

A branch that the target says needs one is pointed at a thunk, an ordinary section with relocations.
Thunks are shared where they are in reach, and never removed, so the layout settles.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, address_of
from cython.cimports.fitlink.model.members import Members
from cython.cimports.fitlink.native.bits import prefetch
from cython.cimports.fitlink.native.bytes import fits, read32, text_length
from cython.cimports.fitlink.native.hashing import HashTable, Slot, first_slot, home_slot, make_room
from cython.cimports.fitlink.native.memory import push
from cython.cimports.fitlink.native.types import Index, Span, i64, u64
from cython.cimports.fitlink.passes.layout.thunks import Thunk, ThunkRef, ThunkVector
from cython.cimports.fitlink.targets.islands import Islands, StubChooser, own_relocations, safely
from cython.cimports.fitlink.targets.relocate import Relocator, Site, SiteRef, decode, evaluate

from fitlink.model.handles import add_local
from fitlink.model.statements import OutputSection
from fitlink.targets.base import Stub, Target

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

SPREAD = cython.declare(u64, 0x9E37_79B9_7F4A_7C15)


@cython.final
@cython.cclass
class Thunks:
    target: Target
    relocator: Relocator
    graph: Graph
    biases: Mapping[int, int]
    outputs: list[OutputSection]
    islands: dict[int, Islands]  # Where this round may put thunks, by output section.
    rows: ThunkVector  # The thunks, numbered from 1. That is also the `index` of each one's symbol.
    latest: HashTable  # The newest thunk, by a hash of its destination and output section.
    chooser: StubChooser
    first_own: Index  # No section before this one is a thunk.
    landings: dict[tuple[int, int], int]

    def __init__(self, graph: Graph, target: Target, outputs: list[OutputSection]) -> None:
        self.target = target
        self.relocator = target.relocator
        self.graph = graph
        self.biases = target.branch_biases
        self.outputs = outputs
        self.first_own = self.graph.section_count
        self.landings = {}

    def add(self) -> bool:
        """Redirect the branches that need a thunk, and return whether the layout changed."""
        self.islands = {}
        members: Members
        for output in self.outputs:
            if not output.flags & elf.SHF_ALLOC:
                continue
            for rule in output.rules:
                members = rule.members
                for i in range(members.ids.count):
                    self.scan(members.ids.data[i])
        changed = False
        islands: Islands
        for islands in self.islands.values():
            changed |= bool(islands.commit())
        return changed

    @cython.cfunc
    def scan(self, number: Index) -> cython.int:
        site = cython.declare(Site)
        here = cython.address(site)
        rows, count = self.relocator.table.rows, self.relocator.table.public_count
        section = self.graph.sections + number
        if not section.flags & elf.SHF_EXECINSTR:
            return 0
        for position in range(section.relocation_count):
            kind = section.relocations[position].type
            if (
                kind < count
                and rows[kind].flags & kinds.BRANCH
                and decode(self.relocator, here, section, position)
                and _may_divert(here)
            ):
                site.value = evaluate(self.relocator, here)
                if self.relocator.needs_thunk(here):
                    self.redirect(here, number, position)
                    section = self.graph.sections + number
        return 0

    @cython.cfunc
    def redirect(self, site: SiteRef, number: Index, position: Index) -> None:
        """Point a branch at a thunk. If there can be none, writing it will report its range."""
        place: u64 = site.section.address + site.offset
        reach: u64 = site.howto.maximum
        kind = site.relocation.type
        bias: i64 = self.biases.get(kind, 0)
        wanted = Thunk(
            site.addend + bias, 0, cython.NULL, site.symbol_id, site.section.output, 0, 0
        )
        if site.symbol.section >= self.first_own and site.symbol.index and not site.symbol.file:
            outgrown = self.row(site.symbol.index)
            wanted.symbol, wanted.addend = outgrown.symbol, outgrown.addend
            site.symbol, site.addend = self.graph.symbols + wanted.symbol, wanted.addend - bias
        key: u64 = (
            (wanted.addend * SPREAD + wanted.output) * SPREAD + wanted.symbol
        ) * SPREAD >> 32
        make_room(self.graph.arena, cython.address(self.latest), self.rows.count + 1)
        prefetch(home_slot(cython.address(self.latest), key))
        if self.chooser is None:
            self.chooser = self.target.stub_chooser()
        site.value = evaluate(self.relocator, site)
        stub = self.chooser.thunk(site)
        if stub is None:
            return
        wanted.stub = cython.cast(cython.p_void, stub)
        islands = self.islands_of(wanted.output)
        wanted.island = islands.choose(number, place, reach)
        slot = first_slot(cython.address(self.latest), key)
        wanted.earlier = slot.value
        entry = self.reuse(wanted, place, reach)
        if not entry and wanted.island:
            entry = self.make(wanted, stub, islands)
            slot[0] = Slot(self.rows.count, key)
            self.graph.symbols[entry].index = self.rows.count
        if entry:
            relocation = own_relocations(self.graph, number, 0) + position
            relocation.symbol, relocation.addend = entry, -bias

    @cython.cfunc
    @cython.exceptval(check=False)
    def row(self, number: Index) -> ThunkRef:
        return self.rows.data + number - 1

    @cython.cfunc
    def reuse(self, wanted: Thunk, place: u64, reach: u64) -> Index:
        """Find such a thunk in reach. There is about one to try for each `reach` bytes."""
        number = wanted.earlier
        while number:
            thunk = self.row(number)
            address = address_of(self.graph, self.graph.symbols + thunk.entry)
            near: cython.bint = max(address, place) - min(address, place) <= safely(reach)
            if (
                (near or thunk.island == wanted.island)
                and thunk.symbol == wanted.symbol
                and thunk.addend == wanted.addend
                and thunk.output == wanted.output
                and thunk.stub == wanted.stub
            ):
                return thunk.entry
            number = thunk.earlier
        return 0

    @cython.cfunc
    def make(self, thunk: Thunk, stub: Stub, islands: Islands) -> Index:
        landing: Index = self.landing(thunk.symbol, thunk.addend)
        symbol, addend = landing or thunk.symbol, 0 if landing else thunk.addend
        name = self.name_of(thunk.symbol)
        thunk.entry = islands.add(thunk.island, stub, name, b"_veneer", symbol, addend)
        push(self.graph.arena, cython.address(self.rows), cython.sizeof(Thunk))
        self.row(self.rows.count)[0] = thunk
        return thunk.entry

    @cython.cfunc
    def landing(self, symbol: Index, addend: i64) -> Index:
        """A landing pad for code that a thunk may not jump to indirectly, or else 0."""
        row = self.graph.symbols + symbol
        number, offset = row.section, row.value + addend
        section = self.graph.sections + number
        if row.flags & kinds.NEEDS_PLT or not section.data or not fits(offset, 4, section.size):
            return 0
        stub = self.chooser.landing_pad(read32(section.data + offset))
        if stub is None:
            return 0
        if (symbol, addend) not in self.landings:
            islands = self.islands_of(section.output)
            reach: u64 = self.target.relocations.limits(stub.relocations[0][1])[1]
            # If there is no island in reach, the pad's own branch is reported as out of range.
            island = islands.choose(number, section.address + offset, reach) or number
            name = self.name_of(symbol)
            label = add_local(self.graph, b"", number, offset).id
            self.landings[symbol, addend] = islands.add(island, stub, name, b"_landing", label, 0)
        return self.landings[symbol, addend]

    @cython.cfunc
    @cython.exceptval(check=False)
    def name_of(self, symbol: Index) -> Span:
        row = self.graph.symbols + symbol
        if row.type != elf.STT_SECTION:
            return Span(row.name, row.name_size)
        name = self.graph.sections[row.section].name
        return Span(name, text_length(name))

    @cython.cfunc
    def islands_of(self, output: Index) -> Islands:
        if (islands := self.islands.get(output)) is None:
            islands = self.islands[output] = Islands(self.target, self.outputs[output - 1])
        return islands


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _may_divert(site: SiteRef) -> cython.bint:
    """Whether a branch may go through a thunk, which may overwrite a register.

    One to a missing weak function is skipped, and one to the linker's own label needs them all.
    """
    symbol = site.symbol
    if not symbol.section:
        return symbol.flags & (kinds.NEEDS_PLT | kinds.NEEDS_TLS_DESCRIPTOR) != 0
    return symbol.name_size != 0 or symbol.file != 0 or symbol.section == kinds.ABSOLUTE

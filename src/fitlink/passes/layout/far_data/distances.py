"""Measuring the relocations whose reach is limited, at the addresses that sections now have.

This finds the tightest relocation of each type, and how far into each section short ones go. A
relaxed load from the GOT counts for neither, because it can go back to using the GOT.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, address_of
from cython.cimports.fitlink.native.types import Index, Words, i64, u64
from cython.cimports.fitlink.passes.layout.far_data.distances import Tightest, TightestRef
from cython.cimports.fitlink.targets.relocate import (
    Relocator,
    Site,
    SiteRef,
    decode,
    evaluate,
    in_range,
)

from fitlink.model.handles import SectionHandle

INDEX_NAME = "an entry of .eh_frame_hdr"
INDEX_REACH = cython.declare(i64, 1 << 31)
LONG = cython.declare(i64, 1 << 48)  # No image is large enough to need more.


class Distance:
    """One relocation, by the ids of its ends. `slack` is the bytes left before it fails."""

    def __init__(self, kind: str, section: int, offset: int, symbol: int, value: int) -> None:
        self.kind = kind
        self.section = section
        self.offset = offset
        self.symbol = symbol
        self.value = value
        self.slack = 0
        self.failures = 0  # How many of its kind are out of range.
        self.absolute = False
        self.has_thunks = False


@cython.final
@cython.cclass
class Distances:
    relocator: Relocator
    graph: Graph
    tightest: TightestRef  # By type, and then for the unwind index.
    ends: Words  # For each section, the address past the last one that a short relocation uses.
    too_far_to_relax: set[int] = cython.declare(set, visibility="readonly")

    def __init__(self, relocator: Relocator, eh_frame_hdr: SectionHandle) -> None:
        self.relocator = relocator
        self.graph = graph = relocator.graph
        size: u64 = (relocator.table.count + 1) * cython.sizeof(Tightest)
        self.tightest = cython.cast(TightestRef, graph.arena.allocate(size))
        size = graph.section_count * cython.sizeof(u64)
        self.ends = cython.cast(Words, graph.arena.allocate(size))
        self.too_far_to_relax = set()
        index: u64 = eh_frame_hdr.address if eh_frame_hdr.size and eh_frame_hdr.live else 0
        site = cython.declare(Site)
        for number in range(kinds.FIRST_SECTION, graph.section_count):
            section = graph.sections + number
            if not section.state & kinds.LIVE or not section.flags & elf.SHF_ALLOC:
                continue
            position: Index = 0
            while position < section.relocation_count:
                if decode(relocator, cython.address(site), section, position):
                    self.measure(cython.address(site))
                position += 1 + site.consumed
            if index and section.frames and relocator.word_size == 8:
                self.measure_index_entry(number, section.address - index)

    @cython.cfunc
    def measure(self, site: SiteRef) -> cython.int:
        howto, symbol = site.howto, site.symbol
        direct: cython.bint = howto.subject == kinds.SYMBOL or (
            howto.subject == kinds.CALLEE and not symbol.flags & kinds.NEEDS_PLT
        )
        if howto.maximum >= LONG or not _is_address(howto.subject):
            return 0
        if (direct and symbol.section <= kinds.ABSOLUTE) or (
            howto.size == self.relocator.word_size and howto.flags & kinds.WHOLE
        ):
            return 0
        value = evaluate(self.relocator, site)
        if direct and self.relocator.table.rows[site.relocation.type].subject == kinds.GOT_SLOT:
            if not in_range(howto, value):
                self.too_far_to_relax.add(site.symbol_id)
            return 0

        number: Index = site.section - self.graph.sections
        self.ends[number] = max(self.ends[number], site.section.address + site.offset + howto.size)
        if direct and not symbol.flags & kinds.SCRIPTED:
            end: u64 = address_of(self.graph, symbol) + max(site.addend, 0) + 1
            self.ends[symbol.section] = max(self.ends[symbol.section], end)
        slack: i64 = value - howto.minimum if value < 0 else howto.maximum - value
        found = Tightest(slack, value, site.offset, number, site.symbol_id, howto.type, 0)
        return _keep_tighter(self.tightest + site.relocation.type, found)

    @cython.cfunc
    def measure_index_entry(self, code: Index, value: i64) -> cython.int:
        slack: i64 = value + INDEX_REACH if value < 0 else INDEX_REACH - 1 - value
        found = Tightest(slack, value, 0, code, 0, 0, 0)
        return _keep_tighter(self.tightest + self.relocator.table.count, found)

    def short_end(self, section: Index) -> int:
        """The address past the last byte of a section that must stay near, or 0 if none must."""
        return self.ends[SectionHandle(self.graph, section).id]

    def by_kind(self) -> list[Distance]:
        """The tightest relocation of each type that occurs, the tightest of all first."""
        table = self.relocator.table
        distances: dict[str, Distance] = {}
        for number in range(table.count + 1):
            row = self.tightest + number
            if not row.section:
                continue
            kind = table.name(number) if number < table.count else INDEX_NAME
            distance = Distance(kind, row.section, row.offset, row.symbol, row.value)
            distance.slack, distance.failures = row.slack, row.failures
            if row.symbol:
                distance.absolute = table.rows[row.applied_type].origin == kinds.FROM_ZERO
                distance.has_thunks = bool(table.rows[row.applied_type].flags & kinds.BRANCH)
            # The linker's own types go by the names of the public ones that they resemble.
            other = distances.setdefault(kind, distance)
            if other is not distance:
                distance.failures = other.failures = distance.failures + other.failures
                distances[kind] = min(other, distance, key=lambda each: each.slack)
        return sorted(distances.values(), key=lambda each: each.slack)


@cython.cfunc
@cython.exceptval(check=False)
def _is_address(subject: cython.int) -> cython.bint:
    return subject not in (
        kinds.NOTHING,
        kinds.SYMBOL_SIZE,
        kinds.PLT_NUMBER,
        kinds.TP_OFFSET,
        kinds.DTP_OFFSET,
    )


@cython.cfunc
def _keep_tighter(row: TightestRef, found: Tightest) -> cython.int:
    failures: u64 = row.failures + (found.slack < 0)
    if not row.section or found.slack < row.slack:
        row[0] = found
    row.failures = failures
    return 0

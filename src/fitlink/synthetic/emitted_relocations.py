"""The inputs' relocations, written out again for -r and --emit-relocs (gABI, "Relocation").

Each output section gets one table. A relocation against an input's section symbol becomes one
against the output's, with the distance between the two in its addend. Where that would change its
meaning, or the field that holds the addend is too small, the input's stays as a nameless label.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import Rela, RelaRef
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, SectionRef, SymbolRef
from cython.cimports.fitlink.model.lookahead import look_ahead, section_at
from cython.cimports.fitlink.model.members import Members
from cython.cimports.fitlink.native.atomics import load_byte, mark_word, store_byte
from cython.cimports.fitlink.native.bits import sign_extend
from cython.cimports.fitlink.native.bytes import compare_text, copy_bytes, fits, write32
from cython.cimports.fitlink.native.memory import Vector, WordVector, push, push_index
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Bytes, Index, Indices, Words, i64, u64
from cython.cimports.fitlink.synthetic.section_table import SectionTable
from cython.cimports.fitlink.synthetic.symbol_entries import EntryWriter
from cython.cimports.fitlink.targets.relocate import (
    HowtoRef,
    Relocator,
    Site,
    SiteRef,
    encode,
    read_site,
    target_address,
    tombstone,
)

from fitlink.diagnostics import error
from fitlink.model.handles import SectionHandle, add_section
from fitlink.targets.base import Target

BATCH = cython.declare(Index, 256)
MOST_SYMBOLS_32 = 1 << 24  # ELF32 has three bytes for a relocation's symbol.


@cython.final
@cython.cclass
class RelocationTables(Task):
    """Call `add` and `find_symbols` before making the symbol table, then `build`, `add_headers`."""

    relocator: Relocator
    graph: Graph
    entries: EntryWriter
    implicit: cython.bint
    shrinks: cython.bint
    row_size: u64
    sources: Vector  # The input sections whose relocations are written out,
    first_rows: WordVector  # and how many precede those of each in their table.
    always_kept: Bytes  # For each symbol. Its row, which is slow to fetch, need not be read again.
    counts: Words  # These two are by the index of the relocated section.
    starts: Words
    rows: Bytes

    def __init__(self, target: Target, entries: EntryWriter) -> None:
        self.relocator = target.relocator
        self.graph = graph = entries.graph
        self.entries = entries
        self.implicit = target.cpu.implicit_addends
        self.shrinks = target.shrinks_by != 0
        self.row_size = self.relocator.word_size * (2 if self.implicit else 3)
        size: u64 = (entries.last_index + 1) * cython.sizeof(u64)
        self.counts = cython.cast(Words, graph.arena.allocate(size))
        self.starts = cython.cast(Words, graph.arena.allocate(size))
        size = graph.symbol_count * cython.sizeof(Index)
        entries.positions = cython.cast(Indices, graph.arena.allocate(size))
        self.always_kept = graph.arena.allocate(graph.symbol_count)

    def add(self, members: Members) -> None:
        """Take the relocations of some sections, which are in the order of their addresses."""
        for i in range(members.ids.count):
            number = section_at(self.graph, cython.address(members.ids), i)
            section = self.graph.sections + number
            if section.relocation_count and not section.state & kinds.SYNTHETIC:
                count = self.counts + self.entries.indexes[section.output]
                push_index(self.graph.arena, cython.address(self.sources), number)
                added = push(self.graph.arena, cython.address(self.first_rows), cython.sizeof(u64))
                self.first_rows.data[added] = count[0]
                count[0] += section.relocation_count

    def find_symbols(self) -> None:
        """Ask for a position in the symbol table for each symbol that a relocation names."""
        self.run_in_batches(self.sources.count, BATCH, self.graph.thread_pool)

    def build(self, symbol_table_size: int) -> SectionHandle:
        """Return all the tables, end to end. Those of a relocatable output are not applied."""
        if (
            self.relocator.word_size == 4
            and symbol_table_size // self.entries.size > MOST_SYMBOLS_32
        ):
            raise error("too-large", f"ELF32 relocations reach only {MOST_SYMBOLS_32} symbols")
        total: u64 = 0
        for index in range(1, self.entries.last_index + 1):
            self.starts[index] = total
            total += self.counts[index]
        tables = add_section(self.graph, b"", elf.SHT_PROGBITS, 0, self.relocator.word_size)
        self.rows = self.graph.fill_section(tables.id, total * self.row_size)
        self.run_in_batches(self.sources.count, BATCH, self.graph.thread_pool)
        return tables

    def add_headers(self, table: SectionTable, offset: u64) -> None:
        """The symbol table must be the first section after those that symbols are in."""
        for index in range(1, self.entries.last_index + 1):
            if self.counts[index]:
                row = table.add_row()
                row.name = table.row(index).name - table.prefix.size
                row.type = elf.SHT_REL if self.implicit else elf.SHT_RELA
                row.flags = table.row(index).flags & elf.SHF_GROUP | elf.SHF_INFO_LINK
                row.offset = offset + self.starts[index] * self.row_size
                row.size = self.counts[index] * self.row_size
                row.link, row.info = self.entries.last_index + 1, index
                row.alignment, row.entry_size = self.relocator.word_size, self.row_size

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work_on_rows(self, first: Index, end: Index, worker: Index) -> cython.int:
        for i in range(first, end):
            look_ahead(self.graph, self.sources.data + i, end - i, False)
            section = self.graph.sections + self.sources.data[i]
            if self.rows:
                self.write_rows(section, self.first_rows.data[i])
            else:
                self.mark_symbols(section)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def mark_symbols(self, section: SectionRef) -> cython.int:
        site = cython.declare(Site)
        here = cython.address(site)
        for position in range(section.relocation_count):
            read_site(self.relocator, here, section, position)
            if site.offset > section.size:
                self.relocator.report(here, kinds.OUTSIDE_SECTION)
            elif load_byte(self.always_kept + site.symbol_id):
                continue
            elif self.is_gone(site.symbol):
                # Old compilers leave inline functions' exception tables outside their groups.
                loaded: cython.bint = self.entries.relocatable and section.flags & elf.SHF_ALLOC
                if loaded and compare_text(section.name, b".gcc_except_table"):
                    self.relocator.report(here, kinds.DISCARDED_TARGET)
            elif self.keeps_symbol(here):
                mark_word(self.entries.positions + site.symbol_id)
                if site.symbol.type != elf.STT_SECTION:
                    store_byte(self.always_kept + site.symbol_id, True)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def write_rows(self, section: SectionRef, first: u64) -> cython.int:
        site = cython.declare(Site)
        here = cython.address(site)
        index = self.entries.indexes[section.output]
        origin = self.entries.addresses[index] if self.entries.relocatable else 0
        in_place: cython.bint = self.implicit and self.entries.relocatable
        if in_place:
            section.data = self.graph.arena.copy(section.data, section.size)
        for position in range(section.relocation_count):
            read_site(self.relocator, here, section, position)
            row = Rela(section.address + site.offset - origin, site.relocation.type, 0, site.addend)
            if self.always_kept[site.symbol_id]:
                row.symbol = self.entries.positions[site.symbol_id]
            elif self.is_gone(site.symbol):
                row.addend = tombstone(self.relocator, section)
            elif self.keeps_symbol(here):
                row.symbol = self.entries.positions[site.symbol_id]
            elif site.symbol_id:
                row.symbol, row.addend = self.index_of(site.symbol), self.moved_addend(here)
            if in_place and not self.put_addend(here, section.data + site.offset, row.addend):
                site.value = row.addend
                self.relocator.report(here, kinds.OUT_OF_RANGE)
            self.store(self.starts[index] + first + position, cython.address(row))
        if self.entries.relocatable:
            section.relocation_count = 0
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def is_gone(self, symbol: SymbolRef) -> cython.bint:
        if symbol.state == kinds.UNDEFINED:
            return symbol.binding == elf.STB_LOCAL
        return not self.graph.sections[symbol.section].state & kinds.LIVE

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def keeps_symbol(self, site: SiteRef) -> cython.bint:
        symbol = site.symbol
        if symbol.type != elf.STT_SECTION:  # The linker's nameless symbols are in no table.
            return symbol.name_size != 0 or symbol.file != 0
        if not self.entries.relocatable:
            return False
        addend = self.moved_addend(site)
        merged: cython.bint = self.graph.sections[symbol.section].flags & elf.SHF_MERGE
        # These addends do not say where in the section the target is. Nor will any, once the final
        # link has deleted code before it: GNU ld and lld move symbols then, and not addends.
        if (
            site.howto.subject == kinds.GOT_SLOT
            or (merged and site.addend < 0)
            or self.may_move(symbol)
        ):
            return addend != site.addend
        if not self.implicit or not _has_field(site):
            return self.implicit and addend != site.addend
        field: u64 = 0
        copy_bytes(cython.address(field), site.section.data + site.offset, site.howto.size)
        return not self.put_addend(site, cython.cast(Bytes, cython.address(field)), addend)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def may_move(self, symbol: SymbolRef) -> cython.bint:
        return self.shrinks and self.graph.sections[symbol.section].flags & elf.SHF_ALLOC != 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def index_of(self, symbol: SymbolRef) -> Index:
        if symbol.section <= kinds.ABSOLUTE:
            return 0
        return self.entries.indexes[self.graph.sections[symbol.section].output]

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def moved_addend(self, site: SiteRef) -> i64:
        address = target_address(self.relocator, site.symbol, site.addend)
        distance = address - self.entries.addresses[self.index_of(site.symbol)]
        return sign_extend(distance, 8 * self.relocator.word_size)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def put_addend(self, site: SiteRef, place: Bytes, addend: i64) -> cython.bint:
        """Return whether the next link will read that addend from the field."""
        howto: HowtoRef = site.howto
        if not _has_field(site) or self.relocator.implicit_addend(howto, place) == addend:
            return True
        encode(howto, place, addend)
        return self.relocator.implicit_addend(howto, place) == addend

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def store(self, position: u64, row: RelaRef) -> cython.void:
        place = self.rows + position * self.row_size
        if self.relocator.word_size == 8:
            copy_bytes(place, row, self.row_size)
            return
        write32(place, row.offset)
        write32(place + 4, row.symbol << 8 | row.type)
        if not self.implicit:
            write32(place + 8, row.addend)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _has_field(site: SiteRef) -> cython.bint:
    return site.howto.size and fits(site.offset, site.howto.size, site.section.size)

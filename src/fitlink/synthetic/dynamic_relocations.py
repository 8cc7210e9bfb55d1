"""The tables of dynamic relocations: .rela.dyn, .rela.plt and the packed .relr.dyn.

Relative ones come first, so that the dynamic linker can do them in a loop of their own. Those
against an IFUNC come last: it calls the resolver, whose own GOT slots must be filled by then.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import FixupRef, Graph, address_in, slots_of
from cython.cimports.fitlink.native.memory import VectorRef
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Bytes, Index, Indices, bit, u64, write32, write64
from cython.cimports.fitlink.synthetic.got_plt import SlotTables, link_time_value
from cython.cimports.fitlink.targets.relocate import Engine

from fitlink.elf.layouts import layouts_for
from fitlink.model.handles import SectionHandle
from fitlink.synthetic.sections import Tables
from fitlink.targets.base import Target


@cython.final
@cython.cclass
class FixupTables(Task):
    engine: Engine
    graph: Graph
    slots: SlotTables
    tables: Tables
    types: Indices
    packing: cython.bint
    file_count: Index
    relative_starts: Indices  # For each file, the row of its first fixup of each sort.
    other_starts: Indices
    ifunc_starts: Indices
    relative_count = cython.declare(Index, visibility="readonly")
    other_count: Index
    contents: Bytes

    def __init__(
        self, slots: SlotTables, target: Target, tables: Tables, packing: cython.bint
    ) -> None:
        self.engine = slots.engine
        self.graph = slots.graph
        self.slots = slots
        self.tables = tables
        self.packing = packing
        self.file_count = len(self.graph.files)
        arena = self.graph.arena
        self.types = cython.cast(Indices, arena.allocate(kinds.LOAD_KINDS * cython.sizeof(Index)))
        for kind, number in target.load_types.items():
            self.types[kind] = number
        size: u64 = self.file_count * cython.sizeof(Index)
        self.relative_starts = cython.cast(Indices, arena.allocate(size))
        self.other_starts = cython.cast(Indices, arena.allocate(size))
        self.ifunc_starts = cython.cast(Indices, arena.allocate(size))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def fixups_of(self, file: Index) -> VectorRef:
        fixups: VectorRef = cython.address(self.graph.objects[file].fixups)
        return fixups if file else cython.cast(VectorRef, cython.address(self.slots.fixups))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def is_packed(self, fixup: FixupRef) -> cython.bint:
        word = self.engine.word_size
        section = self.graph.sections + fixup.section
        aligned: cython.bint = bit(section.alignment) >= word and not fixup.offset % word
        may_move: cython.bint = section.flags & elf.SHF_EXECINSTR  # By relaxation.
        return fixup.kind == kinds.LOAD_RELATIVE and aligned and not may_move

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def calls_resolver(self, fixup: FixupRef) -> cython.bint:
        """Only a library has such fixups, since an executable's IFUNCs cannot be preempted."""
        return self.engine.shared and self.graph.symbols[fixup.symbol].type == elf.STT_GNU_IFUNC

    def measure(self) -> None:
        relative: u64 = 0
        other: u64 = 0
        ifuncs: u64 = 0
        packed: cython.bint = False
        for file in range(self.file_count):
            self.relative_starts[file], self.other_starts[file] = relative, other
            self.ifunc_starts[file] = ifuncs
            fixups = self.fixups_of(file)
            for i in range(fixups.count):
                fixup = cython.cast(FixupRef, fixups.data) + i
                if self.packing and self.is_packed(fixup):
                    packed = True
                elif fixup.kind == kinds.LOAD_RELATIVE:
                    relative += 1
                elif self.calls_resolver(fixup):
                    ifuncs += 1
                else:
                    other += 1
        self.relative_count, self.other_count = relative, other
        row_size = 3 * self.engine.word_size
        self.tables.fixups.reserve((relative + other + ifuncs) * row_size)
        self._plt_table().reserve(self.slots.plt_fixups.count * row_size)
        if packed and not self.tables.packed_fixups.size:
            self.tables.packed_fixups.reserve(self.engine.word_size)

    def relocated_sections(self) -> list[int]:
        """The section that each row of .rela.dyn applies to."""
        relative: list[int] = []
        other: list[int] = []
        ifuncs: list[int] = []
        for file in range(self.file_count):
            fixups = self.fixups_of(file)
            for i in range(fixups.count):
                fixup = cython.cast(FixupRef, fixups.data) + i
                if fixup.kind != kinds.LOAD_RELATIVE:
                    (ifuncs if self.calls_resolver(fixup) else other).append(fixup.section)
                elif not (self.packing and self.is_packed(fixup)):
                    relative.append(fixup.section)
        return relative + other + ifuncs

    def _plt_table(self) -> SectionHandle:
        """A static program's start-up code applies its own, between two symbols of the script."""
        return self.tables.plt_fixups if self.engine.dynamic else self.tables.static_fixups

    def pack(self) -> bool:
        """Encode .relr.dyn for the present addresses, and return whether it grew.

        An even word is an address to relocate. An odd one is a bitmap of the words that follow.
        """
        table = self.tables.packed_fixups
        if not table.size:
            return False
        addresses = []
        for file in range(self.file_count):
            fixups = self.fixups_of(file)
            for i in range(fixups.count):
                fixup = cython.cast(FixupRef, fixups.data) + i
                if self.is_packed(fixup):
                    addresses.append(self.graph.sections[fixup.section].address + fixup.offset)
        word: u64 = self.engine.word_size
        span: u64 = (8 * word - 1) * word
        rows: list[int] = []
        start: u64 = 0  # Of the words that the last row's bitmap covers.
        address: u64
        for address in sorted(addresses):
            if not rows or address - start >= 2 * span:
                rows.append(address)
                start = address + word - span
                continue
            if address - start >= span:
                rows.append(1)
                start += span
            rows[len(rows) - 1] |= bit((address - start) // word + 1)
        # It never shrinks, or layout might not settle. An empty bitmap does nothing.
        before = table.size
        rows += [1] * (before // word - len(rows))
        table.contents = b"".join(map(layouts_for(word).word.pack, rows))
        return bool(table.size > before)

    def finish(self) -> None:
        table = self._plt_table()
        self.contents = self.graph.fill_section(table.id, table.size)
        for i in range(self.slots.plt_fixups.count):
            self.write(cython.cast(FixupRef, self.slots.plt_fixups.data) + i, i)
        self.contents = self.graph.fill_section(self.tables.fixups.id, self.tables.fixups.size)
        self.run(self.file_count, self.graph.crew)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work(self, item: Index, worker: Index) -> cython.int:
        fixups = self.fixups_of(item)
        relative: u64 = self.relative_starts[item]
        other: u64 = self.relative_count + self.other_starts[item]
        ifunc: u64 = self.relative_count + self.other_count + self.ifunc_starts[item]
        for i in range(fixups.count):
            fixup = cython.cast(FixupRef, fixups.data) + i
            if fixup.kind == kinds.LOAD_RELATIVE:
                if not (self.packing and self.is_packed(fixup)):
                    self.write(fixup, relative)
                    relative += 1
            elif self.calls_resolver(fixup):
                self.write(fixup, ifunc)
                ifunc += 1
            else:
                self.write(fixup, other)
                other += 1
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write(self, fixup: FixupRef, position: u64) -> cython.void:
        symbol = self.graph.symbols + fixup.symbol
        named: cython.bint = fixup.kind != kinds.LOAD_RELATIVE and symbol.flags & kinds.PREEMPTIBLE
        index: u64 = slots_of(self.graph, symbol).dynamic if named else 0
        address: u64 = address_in(self.graph, fixup.section, fixup.offset)
        addend = link_time_value(self.engine, fixup)
        row = self.contents + 3 * self.engine.word_size * position
        if self.engine.word_size == 8:
            write64(row, address)
            write64(row + 8, index << 32 | self.types[fixup.kind])
            write64(row + 16, addend)
        else:
            write32(row, address)
            write32(row + 4, index << 8 | self.types[fixup.kind])
            write32(row + 8, addend)

"""The tables of dynamic relocations: .rela.dyn, .rela.plt and the packed .relr.dyn.

If the CPU has REL tables, the first two are .rel.dyn and .rel.plt, and each addend is in the word
that is relocated.

Relative ones come first, so that the dynamic linker can do them in a loop of their own. Those
against an IFUNC come last: it calls the resolver, whose own GOT slots must be filled by then.
A pointer to an IFUNC that cannot be preempted is relocated later still, after the PLT's slots.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import (
    DynamicRelocationRef,
    DynamicRelocationVectorRef,
    Graph,
    address_in,
    entries_of,
)
from cython.cimports.fitlink.native.bits import bit
from cython.cimports.fitlink.native.bytes import write32, write64
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Bytes, Index, Indices, u64
from cython.cimports.fitlink.synthetic.got_plt import GotPltTables, link_time_value
from cython.cimports.fitlink.targets.relocate import Relocator

from fitlink.elf.layouts import layouts_for
from fitlink.model.handles import SectionHandle
from fitlink.synthetic.sections import SyntheticSections
from fitlink.targets.base import Target


@cython.final
@cython.cclass
class DynamicRelocationTables(Task):
    relocator: Relocator
    graph: Graph
    slots: GotPltTables
    tables: SyntheticSections
    types: Indices
    packing: cython.bint
    moves_ifuncs: cython.bint  # Whether the rows of IFUNCs' slots end .rela.dyn instead.
    file_count: Index
    relative_starts: Indices  # For each file, the row of its first dynamic relocation of each sort.
    other_starts: Indices
    ifunc_starts: Indices
    relative_count = cython.declare(Index, visibility="readonly")
    other_count: Index
    row_size: u64
    contents: Bytes

    def __init__(
        self, slots: GotPltTables, target: Target, tables: SyntheticSections, packing: cython.bint
    ) -> None:
        self.relocator = slots.relocator
        self.graph = slots.graph
        self.slots = slots
        self.tables = tables
        self.packing = packing
        self.moves_ifuncs = self.relocator.dynamic and not target.plt_table_takes_ifuncs
        self.row_size = tables.dynamic_relocations.entry_size
        self.relocator.has_rel_tables = target.has_rel_tables
        self.file_count = len(self.graph.files)
        arena = self.graph.arena
        self.types = cython.cast(Indices, arena.allocate(kinds.DYN_KINDS * cython.sizeof(Index)))
        for kind, number in target.load_types.items():
            self.types[kind] = number
        size: u64 = self.file_count * cython.sizeof(Index)
        self.relative_starts = cython.cast(Indices, arena.allocate(size))
        self.other_starts = cython.cast(Indices, arena.allocate(size))
        self.ifunc_starts = cython.cast(Indices, arena.allocate(size))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def dynamic_relocations_of(self, file: Index) -> DynamicRelocationVectorRef:
        found: DynamicRelocationVectorRef = cython.address(self.slots.dynamic_relocations)
        if file:
            found = cython.address(self.graph.objects[file].dynamic_relocations)
        return found

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def is_packed(self, dynamic_relocation: DynamicRelocationRef) -> cython.bint:
        word = self.relocator.word_size
        section = self.graph.sections + dynamic_relocation.section
        aligned: cython.bint = (
            bit(section.alignment) >= word and not dynamic_relocation.offset % word
        )
        may_move: cython.bint = section.flags & elf.SHF_EXECINSTR  # By relaxation.
        return dynamic_relocation.kind == kinds.DYN_RELATIVE and aligned and not may_move

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def calls_resolver(self, dynamic_relocation: DynamicRelocationRef) -> cython.bint:
        """Only a library has such relocations, since an executable's IFUNCs cannot be preempted."""
        return (
            self.relocator.shared
            and self.graph.symbols[dynamic_relocation.symbol].type == elf.STT_GNU_IFUNC
        )

    @cython.cfunc
    def moved_count(self) -> Index:
        """How many of the last slots of .got.plt have their rows in .rela.dyn."""
        rows = self.slots.plt_relocations
        kept: Index = rows.count
        while self.moves_ifuncs and kept and rows.data[kept - 1].kind == kinds.DYN_INDIRECT:
            kept -= 1
        return rows.count - kept

    @cython.cfunc
    def write_indirect(self, is_writing: cython.bint) -> u64:
        """Put the pointers to IFUNCs after the PLT's rows, and return the count of both."""
        position: u64 = self.slots.plt_relocations.count - self.moved_count()
        for file in range(0 if self.relocator.has_canonical_plt else self.file_count):
            dynamic_relocations = self.dynamic_relocations_of(file)
            for i in range(dynamic_relocations.count):
                if dynamic_relocations.data[i].kind == kinds.DYN_INDIRECT:
                    if is_writing:
                        self.write(dynamic_relocations.data + i, position)
                    position += 1
        return position

    def measure(self) -> None:
        relative: u64 = 0
        other: u64 = 0
        ifuncs: u64 = 0
        packed: cython.bint = False
        for file in range(self.file_count):
            self.relative_starts[file], self.other_starts[file] = relative, other
            self.ifunc_starts[file] = ifuncs
            dynamic_relocations = self.dynamic_relocations_of(file)
            for i in range(dynamic_relocations.count):
                dynamic_relocation = dynamic_relocations.data + i
                if self.packing and self.is_packed(dynamic_relocation):
                    packed = True
                elif dynamic_relocation.kind == kinds.DYN_RELATIVE:
                    relative += 1
                elif dynamic_relocation.kind == kinds.DYN_INDIRECT:
                    continue
                elif self.calls_resolver(dynamic_relocation):
                    ifuncs += 1
                else:
                    other += 1
        self.relative_count, self.other_count = relative, other
        ifuncs += self.moved_count()
        self.tables.dynamic_relocations.reserve((relative + other + ifuncs) * self.row_size)
        self._plt_table().reserve(self.write_indirect(False) * self.row_size)
        if packed and not self.tables.packed_relocations.size:
            self.tables.packed_relocations.reserve(self.relocator.word_size)

    def relocated_sections(self) -> list[int]:
        """The section that each row of .rela.dyn applies to."""
        relative: list[int] = []
        other: list[int] = []
        ifuncs: list[int] = []
        for file in range(self.file_count):
            dynamic_relocations = self.dynamic_relocations_of(file)
            for i in range(dynamic_relocations.count):
                dynamic_relocation = dynamic_relocations.data + i
                if dynamic_relocation.kind == kinds.DYN_INDIRECT:
                    continue
                if dynamic_relocation.kind != kinds.DYN_RELATIVE:
                    (ifuncs if self.calls_resolver(dynamic_relocation) else other).append(
                        dynamic_relocation.section
                    )
                elif not (self.packing and self.is_packed(dynamic_relocation)):
                    relative.append(dynamic_relocation.section)
        return relative + other + ifuncs + [self.relocator.got_plt] * self.moved_count()

    def _plt_table(self) -> SectionHandle:
        """A static program's start-up code applies its own, between two symbols of the script."""
        return (
            self.tables.plt_relocations
            if self.relocator.dynamic
            else self.tables.static_relocations
        )

    def pack(self) -> bool:
        """Encode .relr.dyn for the present addresses, and return whether it grew.

        An even word is an address to relocate. An odd one is a bitmap of the words that follow.
        """
        table = self.tables.packed_relocations
        if not table.size:
            return False
        addresses = []
        for file in range(self.file_count):
            dynamic_relocations = self.dynamic_relocations_of(file)
            for i in range(dynamic_relocations.count):
                dynamic_relocation = dynamic_relocations.data + i
                if self.is_packed(dynamic_relocation):
                    addresses.append(
                        self.graph.sections[dynamic_relocation.section].address
                        + dynamic_relocation.offset
                    )
        word: u64 = self.relocator.word_size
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
        rows = self.slots.plt_relocations
        kept: Index = rows.count - self.moved_count()
        for i in range(kept):
            self.write(rows.data + i, i)
        self.write_indirect(True)
        self.contents = self.graph.fill_section(
            self.tables.dynamic_relocations.id, self.tables.dynamic_relocations.size
        )
        end: u64 = self.tables.dynamic_relocations.size // self.row_size
        for i in range(kept, rows.count):
            self.write(rows.data + i, end - rows.count + i)
        self.run(self.file_count, self.graph.thread_pool)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work(self, item: Index, worker: Index) -> cython.int:
        dynamic_relocations = self.dynamic_relocations_of(item)
        relative: u64 = self.relative_starts[item]
        other: u64 = self.relative_count + self.other_starts[item]
        ifunc: u64 = self.relative_count + self.other_count + self.ifunc_starts[item]
        for i in range(dynamic_relocations.count):
            dynamic_relocation = dynamic_relocations.data + i
            if dynamic_relocation.kind == kinds.DYN_RELATIVE:
                if not (self.packing and self.is_packed(dynamic_relocation)):
                    self.write(dynamic_relocation, relative)
                    relative += 1
            elif dynamic_relocation.kind == kinds.DYN_INDIRECT:
                continue
            elif self.calls_resolver(dynamic_relocation):
                self.write(dynamic_relocation, ifunc)
                ifunc += 1
            else:
                self.write(dynamic_relocation, other)
                other += 1
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write(self, dynamic_relocation: DynamicRelocationRef, position: u64) -> cython.void:
        symbol = self.graph.symbols + dynamic_relocation.symbol
        named: cython.bint = (
            dynamic_relocation.kind != kinds.DYN_RELATIVE and symbol.flags & kinds.PREEMPTIBLE
        )
        index: u64 = entries_of(self.graph, symbol).dynamic if named else 0
        address: u64 = address_in(self.graph, dynamic_relocation.section, dynamic_relocation.offset)
        row = self.contents + self.row_size * position
        # A kind past the linker's own is the type of an input's relocation that is passed on.
        kind = dynamic_relocation.kind
        number: Index = self.types[kind] if kind < kinds.DYN_KINDS else kind - kinds.DYN_KINDS
        if self.relocator.word_size == 8:
            write64(row, address)
            write64(row + 8, index << 32 | number)
        else:
            write32(row, address)
            write32(row + 4, index << 8 | number)
        if not self.relocator.has_rel_tables:
            addend = link_time_value(self.relocator, dynamic_relocation)
            if self.relocator.word_size == 8:
                write64(row + 16, addend)
            else:
                write32(row + 8, addend)

"""The GOT, the PLT and copied variables: what stands between code and addresses it cannot know.

Every word of the GOT is described as a fixup. If its value is known at link time it is simply
written; otherwise it also goes to the dynamic linker. An IFUNC is called through a PLT entry even
in a static program, and that entry is its address everywhere, so that pointers to it compare equal.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import ElfSymbolRef, Rela, RelaRef, is_in_relro
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import (
    Fixup,
    FixupRef,
    Graph,
    ObjectRef,
    Slots,
    SlotsRef,
    SymbolRef,
    address_of,
    slots_of,
)
from cython.cimports.fitlink.native.memory import Vector, VectorRef, push
from cython.cimports.fitlink.native.types import (
    Bytes,
    Index,
    align_up,
    bit,
    copy_bytes,
    trailing_zeros,
    u64,
)
from cython.cimports.fitlink.targets.relocate import Engine, plt_address, target_address

from fitlink.diagnostics import error
from fitlink.model.handles import add_local
from fitlink.synthetic.sections import Tables
from fitlink.targets.base import Stub, Target

LARGEST_COPY = cython.declare(u64, 1 << 40)


class SlotTables:
    def __init__(self, target: Target, tables: Tables) -> None:
        self.target = target
        self.tables = tables
        self.engine = engine = target.engine
        self.graph = engine.graph
        self.plt_symbols: list[int] = []
        self.static_tls = False
        self.words: Vector  # What each word of the GOT holds.
        self.fixups: Vector
        self.plt_fixups: Vector
        self.got_size = target.got_header * target.word_size
        engine.got, engine.plt, engine.plt_slots = tables.got.id, tables.plt.id, tables.plt_slots.id
        engine.got_base = engine.plt_slots if target.got_base_is_slots else engine.got
        engine.dtp_bias = target.dtp_bias

    def allocate(
        self, symbols: list[int], module_slot: cython.bint, base_is_used: cython.bint
    ) -> None:
        """Meet the needs that the scan recorded."""
        if module_slot:
            self.engine.module_slot = self.add_word(0, kinds.LOAD_MODULE, self.engine.shared)
            self.got_size += self.engine.word_size
        imported: list[int] = []
        indirect: list[int] = []
        self.graph.arena.grow(cython.address(self.graph.slots), cython.sizeof(Slots), len(symbols))
        symbol: Index
        for symbol in symbols:
            flags = self.graph.symbols[symbol].flags
            self.add_got_words(symbol)
            if flags & kinds.NEEDS_PLT:
                (imported if flags & kinds.PREEMPTIBLE else indirect).append(symbol)
            if flags & kinds.NEEDS_COPY and not self.graph.symbols[symbol].section:
                self.copy(symbol)
        # Resolvers run last, so that whatever they call is already bound.
        self.plt_symbols = imported + indirect
        self._build_plt(base_is_used)
        if self.words.count or (base_is_used and not self.target.got_base_is_slots):
            self.tables.got.reserve(self.got_size)

    def keep_in_got(self, symbol: Index) -> None:
        if not self.graph.symbols[symbol].flags & kinds.NEEDS_GOT:
            own_slots(self.graph, symbol).got = self._add_address(symbol)
        self.graph.symbols[symbol].flags |= kinds.OUT_OF_REACH | kinds.NEEDS_GOT
        self.tables.got.reserve(self.got_size)

    def add_got_words(self, symbol: Index) -> cython.int:
        flags = self.graph.symbols[symbol].flags
        slots = own_slots(self.graph, symbol)
        preemptible: cython.bint = flags & kinds.PREEMPTIBLE
        unplaced: cython.bint = preemptible or self.engine.shared
        if flags & kinds.NEEDS_GOT:
            slots.got = self._add_address(symbol)
        if flags & kinds.NEEDS_TP_SLOT:
            slots.tp = self.add_word(symbol, kinds.LOAD_TP_OFFSET, unplaced)
            self.static_tls |= self.engine.shared
        if flags & kinds.NEEDS_TLS_PAIR:
            slots.pair = self.add_word(symbol, kinds.LOAD_MODULE, unplaced)
            self.add_word(symbol, kinds.LOAD_DTP_OFFSET, preemptible)
        if flags & kinds.NEEDS_TLS_DESCRIPTOR:
            slots.descriptor = self.add_word(symbol, kinds.LOAD_DESCRIPTOR, True)
            self.got_size += self.engine.word_size
        return 0

    def _add_address(self, symbol: Index) -> Index:
        row = self.graph.symbols + symbol
        if row.flags & kinds.PREEMPTIBLE:
            return self.add_word(symbol, kinds.LOAD_GOT, True)
        return self.add_word(
            symbol,
            kinds.LOAD_RELATIVE,
            self.engine.position_independent and row.section > kinds.ABSOLUTE,
        )

    def add_word(self, symbol: Index, kind: Index, at_load: cython.bint) -> Index:
        offset = self.got_size
        self.got_size += self.engine.word_size
        self.add_fixup(cython.address(self.words), self.engine.got, offset, symbol, kind)
        if at_load:
            self.add_fixup(cython.address(self.fixups), self.engine.got, offset, symbol, kind)
        return offset

    def add_fixup(
        self, fixups: VectorRef, section: Index, offset: u64, symbol: Index, kind: Index
    ) -> cython.int:
        row = cython.cast(FixupRef, push(self.graph.arena, fixups, cython.sizeof(Fixup)))
        row[0] = Fixup(offset, 0, section, symbol, kind)
        return 0

    def copy(self, symbol: Index) -> None:
        """Make room in the executable for a library's variable, under all of its names."""
        graph = self.graph
        row = graph.symbols + symbol
        library: ObjectRef = graph.objects + row.file
        entry: ElfSymbolRef = library.view.symbols + row.index
        if entry.section >= library.view.section_count or row.size > LARGEST_COPY:
            raise error(
                "damaged-input",
                "damaged ELF file: a variable cannot be copied",
                place=str(graph.files[row.file]),
            )
        header = library.view.headers + entry.section
        constant = not header.flags & elf.SHF_WRITE or is_in_relro(
            cython.address(library.view), entry.value
        )
        number: Index = (self.tables.constant_copies if constant else self.tables.copies).id
        section = graph.sections + number
        alignment = trailing_zeros(entry.value | max(header.alignment, 1) | bit(16))
        offset = align_up(section.size, bit(alignment))
        section.size = offset + row.size
        section.alignment = max(section.alignment, alignment)
        self.add_fixup(cython.address(self.fixups), number, offset, symbol, kinds.LOAD_COPY)
        row.section, row.value = number, offset
        for i in range(library.view.first_global, library.view.symbol_count):
            other, alias = library.view.symbols + i, graph.symbols + library.symbol_ids[i]
            same: cython.bint = other.value == entry.value and other.section == entry.section
            if (
                same
                and alias.state == kinds.IMPORTED
                and alias.file == row.file
                and alias.index == i
            ):
                alias.section, alias.value = number, offset
                alias.flags |= kinds.NEEDS_COPY

    def _build_plt(self, base_is_used: cython.bint) -> None:
        """The PLT is the target's stubs, whose relocations the engine applies like any others."""
        target, engine, word = self.target, self.engine, self.engine.word_size
        # The dynamic linker fills in the header of any .got.plt, even one with only IFUNCs.
        lazy = bool(engine.dynamic and self.plt_symbols)
        has_header = lazy or (base_is_used and target.got_base_is_slots)
        engine.slots_header_size = target.slots_header * word if has_header else 0
        self.tables.plt_slots.reserve(engine.slots_header_size + len(self.plt_symbols) * word)
        if not self.plt_symbols:
            return
        if target.plt_entry is None:
            raise error(
                "unsupported",
                "this processor has no PLT, so it cannot call an IFUNC or an import",
            )
        engine.plt_header_size = len(target.plt_header.code) if lazy else 0
        engine.plt_entry_size = len(target.plt_entry.code)
        places = {
            "slots": add_local(self.graph, b"", engine.plt_slots, 0).id,
            "header": add_local(self.graph, b"", engine.plt, 0).id,
        }
        plt, tail = self.tables.plt, self.tables.plt_tail
        if lazy and target.plt_tail:
            places["tail"] = add_local(self.graph, b"", tail.id, 0).id
            tail.contents = target.plt_tail.code
            tail.relocations = _relocations([target.plt_tail], places)
        plt.contents = target.plt_header.code * lazy + target.plt_entry.code * len(self.plt_symbols)
        plt.relocations = _relocations([target.plt_header] * lazy + [target.plt_entry], places)
        self.graph.sections[engine.plt].entry_size = engine.plt_entry_size
        self.graph.sections[cython.cast(Index, tail.id)].entry_size = engine.plt_entry_size
        self.add_entries(len(target.plt_entry.relocations))

    def add_entries(self, each: Index) -> cython.int:
        """The PLT's last `each` relocations are the model for those of every entry."""
        graph, engine = self.graph, self.engine
        plt, count = graph.sections + engine.plt, cython.cast(u64, len(self.plt_symbols))
        before: Index = plt.relocation_count - each
        model = plt.relocations + before
        rows = cython.cast(
            RelaRef, graph.arena.allocate((before + count * each) * cython.sizeof(Rela))
        )
        copy_bytes(rows, plt.relocations, before * cython.sizeof(Rela))
        plt.relocations, plt.relocation_count = rows, before + count * each
        for number in range(count):
            symbol: Index = self.plt_symbols[number]
            own_slots(graph, symbol).plt = number
            for i in range(each):
                row = rows + before + number * each + i
                row[0] = model[i]
                row.offset += engine.plt_header_size + number * engine.plt_entry_size
                row.symbol = row.symbol or symbol
            imported: cython.bint = graph.symbols[symbol].flags & kinds.PREEMPTIBLE
            slot: u64 = engine.slots_header_size + number * engine.word_size
            kind: Index = kinds.LOAD_JUMP_SLOT if imported else kinds.LOAD_INDIRECT
            self.add_fixup(cython.address(self.plt_fixups), engine.plt_slots, slot, symbol, kind)
        return 0

    def finish(self) -> None:
        """Write the words of both tables, now that there are addresses."""
        graph, engine = self.graph, self.engine
        got = graph.fill_section(engine.got, graph.sections[engine.got].size)
        for i in range(self.words.count):
            word = cython.cast(FixupRef, self.words.data) + i
            _write_word(engine, got + word.offset, link_time_value(engine, word))
        slots = graph.fill_section(engine.plt_slots, graph.sections[engine.plt_slots].size)
        lazy_offset = self.target.lazy_offset
        for i in range(self.plt_fixups.count):
            word = cython.cast(FixupRef, self.plt_fixups.data) + i
            unbound: u64 = graph.sections[engine.plt].address
            if lazy_offset is not None:
                unbound = plt_address(engine, graph.symbols + word.symbol) + cython.cast(
                    u64, lazy_offset
                )
            _write_word(engine, slots + word.offset, unbound)
        # A dynamic linker finds its own .dynamic in the first word at _GLOBAL_OFFSET_TABLE_.
        has_header = (
            engine.slots_header_size
            if self.target.got_base_is_slots
            else self.target.got_header and self.tables.got.size
        )
        if has_header and self.tables.dynamic.size:
            _write_word(engine, graph.sections[engine.got_base].data, self.tables.dynamic.address)


def _relocations(stubs: list[Stub], places: dict[str, int]) -> list[tuple[int, int, int, int]]:
    return [
        (at, kind, places.get(what, 0), addend)
        for stub in stubs
        for at, kind, what, addend in stub.relocations
    ]


def own_slots(graph: Graph, symbol: Index) -> SlotsRef:
    """A symbol's row of slots, added if it has none. Adding one may move the others."""
    row: SymbolRef = graph.symbols + symbol
    if not row.slots:
        row.slots = graph.slots.count
        push(graph.arena, cython.address(graph.slots), cython.sizeof(Slots))
    return slots_of(graph, row)


def link_time_value(engine: Engine, fixup: FixupRef) -> u64:
    """What a word holds, or the addend for the dynamic linker to add its part to."""
    symbol = engine.graph.symbols + fixup.symbol
    if fixup.kind == kinds.LOAD_RELATIVE:
        return target_address(engine, symbol, fixup.addend)
    if symbol.flags & kinds.PREEMPTIBLE:
        return fixup.addend
    if fixup.kind == kinds.LOAD_MODULE:
        return not engine.shared  # An executable is always module 1.
    address = address_of(engine.graph, symbol)
    if fixup.kind == kinds.LOAD_INDIRECT or not symbol.section:
        return address
    if fixup.kind == kinds.LOAD_TP_OFFSET and not engine.shared:
        return address - engine.thread_pointer
    return (
        address
        - engine.module_start
        - (engine.dtp_bias if fixup.kind == kinds.LOAD_DTP_OFFSET else 0)
    )


@cython.cfunc
@cython.exceptval(check=False)
def _write_word(engine: Engine, place: Bytes, value: u64) -> cython.void:
    copy_bytes(place, cython.address(value), engine.word_size)

"""The GOT, the PLT and copied variables: what stands between code and addresses it cannot know.

Every word of the GOT is described as a dynamic relocation. If its value is known at link time it is
simply written; otherwise it also goes to the dynamic linker. An IFUNC is called through a PLT entry
even in a static program, and that entry is its address everywhere, so that pointers to it compare
equal. Where an entry serves only for calls, the address is what the resolver returns.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import ElfSymbolRef, Rela, RelaRef, is_in_relro
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import (
    DynamicRelocation,
    DynamicRelocationRef,
    DynamicRelocationVector,
    DynamicRelocationVectorRef,
    GotPltEntries,
    GotPltEntriesRef,
    Graph,
    ObjectRef,
    SymbolRef,
    address_of,
    entries_of,
)
from cython.cimports.fitlink.native.bits import align_up, bit, trailing_zeros
from cython.cimports.fitlink.native.bytes import copy_bytes
from cython.cimports.fitlink.native.memory import push
from cython.cimports.fitlink.native.types import Bytes, Index, u64
from cython.cimports.fitlink.targets.relocate import Relocator, plt_address, target_address

from fitlink.diagnostics import damaged_elf, error, show
from fitlink.model.handles import add_local
from fitlink.synthetic.sections import SyntheticSections
from fitlink.targets.base import Stub, Target

LARGEST_COPY = cython.declare(u64, 1 << 40)


class GotPltTables:
    def __init__(self, target: Target, tables: SyntheticSections) -> None:
        self.target = target
        self.tables = tables
        self.relocator = relocator = target.relocator
        self.graph = relocator.graph
        self.plt_symbols: list[int] = []
        self.static_tls = False
        self.words: DynamicRelocationVector  # What each word of the GOT holds.
        self.dynamic_relocations: DynamicRelocationVector
        self.plt_relocations: DynamicRelocationVector
        self.got_size = target.got_header * target.word_size
        relocator.got, relocator.plt, relocator.got_plt = (
            tables.got.id,
            tables.plt.id,
            tables.got_plt.id,
        )
        relocator.got_base = relocator.got_plt if target.got_base_is_slots else relocator.got
        relocator.dtp_bias = target.dtp_bias

    def allocate(
        self, symbols: list[int], module_slot: cython.bint, base_is_used: cython.bint
    ) -> None:
        """Meet the needs that the scan recorded."""
        if module_slot:
            self.relocator.module_slot = self.add_word(0, kinds.DYN_MODULE, self.relocator.shared)
            self.got_size += self.relocator.word_size
        imported: list[int] = []
        indirect: list[int] = []
        self.graph.arena.grow(
            cython.address(self.graph.slots), cython.sizeof(GotPltEntries), len(symbols)
        )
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
        used = [self.tables.got] if self.words.count else []
        for table in used + ([self.tables.plt, self.tables.got_plt] if self.plt_symbols else []):
            if not table.live:
                message = f"a /DISCARD/ rule took {show(table.name)}, which the code needs"
                raise error("discarded-section", message)

    def keep_in_got(self, symbol: Index) -> None:
        if not self.graph.symbols[symbol].flags & kinds.NEEDS_GOT:
            own_slots(self.graph, symbol).got = self._add_address(symbol)
        self.graph.symbols[symbol].flags |= kinds.OUT_OF_REACH | kinds.NEEDS_GOT
        self.tables.got.reserve(self.got_size)

    def add_got_words(self, symbol: Index) -> cython.int:
        flags = self.graph.symbols[symbol].flags
        slots = own_slots(self.graph, symbol)
        preemptible: cython.bint = flags & kinds.PREEMPTIBLE
        unplaced: cython.bint = preemptible or self.relocator.shared
        if flags & kinds.NEEDS_GOT:
            slots.got = self._add_address(symbol)
        if flags & kinds.NEEDS_TP_SLOT:
            slots.tp = self.add_word(symbol, kinds.DYN_TP_OFFSET, unplaced)
            self.static_tls |= self.relocator.shared
        if flags & kinds.NEEDS_TLS_PAIR:
            slots.pair = self.add_word(symbol, kinds.DYN_MODULE, unplaced)
            self.add_word(symbol, kinds.DYN_DTP_OFFSET, preemptible)
        if flags & kinds.NEEDS_TLS_DESCRIPTOR:
            slots.descriptor = self.add_word(symbol, kinds.DYN_DESCRIPTOR, True)
            self.got_size += self.relocator.word_size
        return 0

    def _add_address(self, symbol: Index) -> Index:
        row = self.graph.symbols + symbol
        if row.flags & kinds.PREEMPTIBLE:
            return self.add_word(symbol, kinds.DYN_GOT, True)
        if row.flags & (kinds.NEEDS_PLT | kinds.ADDRESS_IS_PLT) == kinds.NEEDS_PLT:
            return self.add_word(symbol, kinds.DYN_INDIRECT, True)
        return self.add_word(
            symbol,
            kinds.DYN_RELATIVE,
            self.relocator.position_independent and row.section > kinds.ABSOLUTE,
        )

    def add_word(self, symbol: Index, kind: Index, at_load: cython.bint) -> Index:
        offset = self.got_size
        self.got_size += self.relocator.word_size
        self.add_dynamic_relocation(
            cython.address(self.words), self.relocator.got, offset, symbol, kind
        )
        if at_load:
            self.add_dynamic_relocation(
                cython.address(self.dynamic_relocations), self.relocator.got, offset, symbol, kind
            )
        return offset

    def add_dynamic_relocation(
        self,
        dynamic_relocations: DynamicRelocationVectorRef,
        section: Index,
        offset: u64,
        symbol: Index,
        kind: Index,
    ) -> cython.int:
        added = push(self.graph.arena, dynamic_relocations, cython.sizeof(DynamicRelocation))
        dynamic_relocations.data[added] = DynamicRelocation(offset, 0, section, symbol, kind)
        return 0

    def copy(self, symbol: Index) -> None:
        """Make room in the executable for a library's variable, under all of its names."""
        graph = self.graph
        row = graph.symbols + symbol
        library: ObjectRef = graph.objects + row.file
        entry: ElfSymbolRef = library.view.symbols + row.index
        if entry.section >= library.view.section_count or row.size > LARGEST_COPY:
            raise damaged_elf(graph.files[row.file], "a variable cannot be copied")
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
        self.add_dynamic_relocation(
            cython.address(self.dynamic_relocations), number, offset, symbol, kinds.DYN_COPY
        )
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
        """The PLT is the target's stubs, whose relocations are applied like any others."""
        target, relocator, word = self.target, self.relocator, self.relocator.word_size
        # The dynamic linker fills in the header of any .got.plt, even one with only IFUNCs.
        lazy = bool(relocator.dynamic and self.plt_symbols)
        has_header = lazy or (base_is_used and target.got_base_is_slots)
        relocator.slots_header_size = target.slots_header * word if has_header else 0
        self.tables.got_plt.reserve(relocator.slots_header_size + len(self.plt_symbols) * word)
        if not self.plt_symbols:
            return
        if target.plt_entry is None:
            raise error(
                "unsupported", "this processor has no PLT, so it cannot call an IFUNC or an import"
            )
        relocator.plt_header_size = len(target.plt_header.code) if lazy else 0
        relocator.plt_entry_size = len(target.plt_entry.code)
        relocator.plt_code_bit = target.plt_entry.code_bit
        places = {
            "slots": add_local(self.graph, b"", relocator.got_plt, 0).id,
            "header": add_local(self.graph, b"", relocator.plt, 0).id,
        }
        plt, tail = self.tables.plt, self.tables.plt_tail
        if lazy and target.plt_tail:
            places["tail"] = add_local(self.graph, b"", tail.id, 0).id
            tail.contents = target.plt_tail.code
            tail.relocations = _relocations([target.plt_tail], places)
        plt.contents = target.plt_header.code * lazy + target.plt_entry.code * len(self.plt_symbols)
        plt.relocations = _relocations([target.plt_header] * lazy + [target.plt_entry], places)
        is_table: cython.bint = not relocator.plt_header_size % relocator.plt_entry_size
        self.graph.sections[relocator.plt].entry_size = relocator.plt_entry_size if is_table else 0
        self.graph.sections[cython.cast(Index, tail.id)].entry_size = relocator.plt_entry_size
        # Mapping symbols tell a disassembler what the code is. Entries hold no data.
        for offset, label in target.plt_header.labels if lazy else ():
            add_local(self.graph, label, plt.id, offset)
        for offset, label in target.plt_entry.labels:
            add_local(self.graph, label, plt.id, relocator.plt_header_size + offset)
        self.add_entries(len(target.plt_entry.relocations))

    def add_entries(self, each: Index) -> cython.int:
        """The PLT's last `each` relocations are the model for those of every entry."""
        graph, relocator = self.graph, self.relocator
        plt, count = graph.sections + relocator.plt, cython.cast(u64, len(self.plt_symbols))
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
                row.offset += relocator.plt_header_size + number * relocator.plt_entry_size
                row.symbol = row.symbol or symbol
            imported: cython.bint = graph.symbols[symbol].flags & kinds.PREEMPTIBLE
            slot: u64 = relocator.slots_header_size + number * relocator.word_size
            kind: Index = kinds.DYN_JUMP_SLOT if imported else kinds.DYN_INDIRECT
            self.add_dynamic_relocation(
                cython.address(self.plt_relocations), relocator.got_plt, slot, symbol, kind
            )
        return 0

    def finish(self) -> None:
        """Write the words of both tables, now that there are addresses."""
        graph, relocator = self.graph, self.relocator
        got = graph.fill_section(relocator.got, graph.sections[relocator.got].size)
        argument: u64 = self.target.descriptor_addend_word * relocator.word_size
        for i in range(self.words.count):
            word = self.words.data + i
            offset: u64 = word.offset + (argument if word.kind == kinds.DYN_DESCRIPTOR else 0)
            _write_word(relocator, got + offset, link_time_value(relocator, word))
        slots = graph.fill_section(relocator.got_plt, graph.sections[relocator.got_plt].size)
        lazy_offset = self.target.lazy_offset
        for i in range(self.plt_relocations.count):
            word = self.plt_relocations.data + i
            unbound: u64 = graph.sections[relocator.plt].address + relocator.plt_code_bit
            if relocator.has_rel_tables and word.kind == kinds.DYN_INDIRECT:
                unbound = link_time_value(relocator, word)  # The resolver, which is the addend.
            elif lazy_offset is not None:
                unbound = plt_address(relocator, graph.symbols + word.symbol) + cython.cast(
                    u64, lazy_offset
                )
            _write_word(relocator, slots + word.offset, unbound)
        # A dynamic linker finds its own .dynamic in the first word at _GLOBAL_OFFSET_TABLE_.
        has_header = (
            relocator.slots_header_size
            if self.target.got_base_is_slots
            else self.target.got_header and self.tables.got.size
        )
        if has_header and self.tables.dynamic.size:
            _write_word(
                relocator, graph.sections[relocator.got_base].data, self.tables.dynamic.address
            )


def _relocations(stubs: list[Stub], places: dict[str, int]) -> list[tuple[int, int, int, int]]:
    return [
        (at, kind, places.get(what, 0), addend)
        for stub in stubs
        for at, kind, what, addend in stub.relocations
    ]


def own_slots(graph: Graph, symbol: Index) -> GotPltEntriesRef:
    """A symbol's row of slots, added if it has none. Adding one may move the others."""
    row: SymbolRef = graph.symbols + symbol
    if not row.slots:
        row.slots = graph.slots.count
        push(graph.arena, cython.address(graph.slots), cython.sizeof(GotPltEntries))
    return entries_of(graph, row)


def link_time_value(relocator: Relocator, dynamic_relocation: DynamicRelocationRef) -> u64:
    """What a word holds, or the addend for the dynamic linker to add its part to."""
    symbol = relocator.graph.symbols + dynamic_relocation.symbol
    if dynamic_relocation.kind == kinds.DYN_RELATIVE:
        return target_address(relocator, symbol, dynamic_relocation.addend)
    if symbol.flags & kinds.PREEMPTIBLE:
        return dynamic_relocation.addend
    if dynamic_relocation.kind == kinds.DYN_MODULE:
        return not relocator.shared  # An executable is always module 1.
    address = address_of(relocator.graph, symbol)
    if dynamic_relocation.kind == kinds.DYN_INDIRECT or not symbol.section:
        return address
    if dynamic_relocation.kind == kinds.DYN_TP_OFFSET and not relocator.shared:
        return address - relocator.thread_pointer
    return (
        address
        - relocator.module_start
        - (relocator.dtp_bias if dynamic_relocation.kind == kinds.DYN_DTP_OFFSET else 0)
    )


@cython.cfunc
@cython.exceptval(check=False)
def _write_word(relocator: Relocator, place: Bytes, value: u64) -> cython.void:
    copy_bytes(place, cython.address(value), relocator.word_size)

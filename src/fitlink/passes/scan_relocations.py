"""Scanning the relocations of live sections for what they need: GOT slots, PLT entries, copies and
work at load time. This pass only records needs, and `fitlink.synthetic.got_plt` meets them.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import (
    DynamicRelocation,
    DynamicRelocationRef,
    DynamicRelocationVectorRef,
    Graph,
    SectionRef,
    SymbolRef,
)
from cython.cimports.fitlink.model.lookahead import look_ahead
from cython.cimports.fitlink.native.atomics import load_byte, or_byte, set_flag, store_byte
from cython.cimports.fitlink.native.bits import prefetch, trailing_zeros
from cython.cimports.fitlink.native.bytes import compare_text, fits
from cython.cimports.fitlink.native.memory import (
    VectorRef,
    own_vectors,
    push,
    push_index,
    thread_vectors,
)
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Bytes, Index, u8, u32
from cython.cimports.fitlink.targets.ifuncs import is_left_to_loader, is_own_ifunc
from cython.cimports.fitlink.targets.relocate import (
    Relocator,
    Site,
    SiteRef,
    decode,
    is_absolute,
    is_bound_at_load,
    is_pointer,
)

from fitlink.model.options import Options
from fitlink.synthetic.contents import Needs

LOOK_AHEAD = cython.declare(Index, 16)
MOST_WAITING = cython.declare(Index, 64)  # Relocations whose symbols and code are being fetched.
FIRST_NEED = cython.declare(cython.int, trailing_zeros(kinds.ANY_NEED))  # The lowest of eight bits.
# What is known of a symbol without reading its row. Most relocations then need nothing.
ORDINARY = cython.declare(u8, 1)  # It is plain code or data, defined in a live section.
CALLED = cython.declare(u8, 2)  # A call of it has been scanned, and had no error.


def scan_relocations(relocator: Relocator, options: Options) -> Needs:
    scan = Scan(relocator, options)
    Classifier(scan).run_on_rows(relocator.graph.symbol_count, relocator.graph.thread_pool)
    scan.run(len(relocator.graph.files), relocator.graph.thread_pool)
    symbols = []
    for number in range(relocator.graph.symbol_count):
        if scan.needs[number]:
            relocator.graph.symbols[number].flags |= scan.needs[number] << FIRST_NEED
            symbols.append(number)
    return Needs(symbols, bool(scan.module_slot), bool(scan.text_relocations))


@cython.final
@cython.cclass
class Scan(Task):
    relocator: Relocator
    graph: Graph
    scratch: VectorRef  # For each thread: sections, dynamic relocations and waiting relocations.
    needs: Bytes  # Of each symbol. They join its flags at the end, since all threads read those.
    traits: Bytes  # Of each symbol.
    skippable: Bytes  # For each type of relocation, the traits with which it needs nothing.
    allow_undefined: cython.bint
    allow_copies: cython.bint
    function_addresses_matter: cython.bint
    warn_text: cython.bint
    has_addends: cython.bint
    ifunc_plt: cython.bint
    module_slot: cython.bint
    text_relocations: cython.bint

    def __init__(self, relocator: Relocator, options: Options) -> None:
        self.relocator = relocator
        self.graph = relocator.graph
        self.needs = self.graph.arena.allocate(self.graph.symbol_count)
        self.scratch = thread_vectors(self.graph.arena, self.graph.thread_pool.size)
        chosen = options.allow_undefined
        self.allow_undefined = options.shared if chosen is None else chosen
        self.allow_copies = options.copy_relocations
        self.function_addresses_matter = options.function_addresses_matter
        self.has_addends = relocator.word_size == 8  # The REL rows of ELF32 have none.
        self.ifunc_plt = options.ifunc_plt
        self.warn_text = not options.text_relocations
        self.traits = self.graph.arena.allocate(self.graph.symbol_count)
        self.skippable = self.graph.arena.allocate(relocator.table.public_count)
        for kind in range(relocator.table.public_count):
            howto = relocator.table.rows + kind
            if howto.flags & (kinds.RELAXABLE | kinds.PLAIN) == kinds.RELAXABLE:
                continue
            if howto.subject == kinds.CALLEE:
                self.skippable[kind] = ORDINARY | CALLED
            elif howto.subject == kinds.SYMBOL:
                moves: cython.bint = relocator.position_independent and is_absolute(howto)
                self.skippable[kind] = 0 if moves else ORDINARY

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work(self, item: Index, worker: Index) -> cython.int:
        file = self.graph.objects + item
        listed = own_vectors(self.scratch, worker)
        dynamic_relocations = cython.cast(DynamicRelocationVectorRef, listed + 1)
        waiting = listed + 2
        listed.count = 0
        for number in range(file.first_section, file.first_section + file.section_count):
            section = self.graph.sections + number
            is_loaded: cython.bint = section.state & kinds.LIVE and section.flags & elf.SHF_ALLOC
            if is_loaded and section.relocation_count:
                push_index(self.graph.arena, listed, number)
        # Dynamic relocations are gathered in scratch space, so only their final size is allocated.
        file.dynamic_relocations, file.dynamic_relocations.count = dynamic_relocations[0], 0
        site = cython.declare(Site)
        site.section = cython.NULL
        for i in range(listed.count):
            look_ahead(self.graph, listed.data + i, listed.count - i, False)
            section = self.graph.sections + listed.data[i]
            position = self.next_to_scan(section, 0)
            while position < section.relocation_count:
                push_index(self.graph.arena, waiting, listed.data[i])
                push_index(self.graph.arena, waiting, position)
                if waiting.count == 2 * MOST_WAITING:
                    self.scan(waiting, cython.address(site))
                position = self.next_to_scan(section, position + 1)
        self.scan(waiting, cython.address(site))
        dynamic_relocations[0] = file.dynamic_relocations
        file.dynamic_relocations.capacity = file.dynamic_relocations.count
        size = file.dynamic_relocations.count * cython.sizeof(DynamicRelocation)
        kept = self.graph.arena.copy(file.dynamic_relocations.data, size)
        file.dynamic_relocations.data = cython.cast(DynamicRelocationRef, kept)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def scan(self, waiting: VectorRef, site: SiteRef) -> cython.int:
        """Empty a list of sections and positions in them. `site` is the last that was scanned."""
        for i in range(0, waiting.count, 2):
            section, position = self.graph.sections + waiting.data[i], waiting.data[i + 1]
            is_consumed: cython.bint = (
                section == site.section
                and position <= site.relocation - section.relocations + site.consumed
            )
            if not is_consumed and decode(self.relocator, site, section, position):
                self.examine(site)
        waiting.count = 0
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def next_to_scan(self, section: SectionRef, position: Index) -> Index:
        """Skip the relocations that are valid and certainly need nothing."""
        file, table = self.graph.objects + section.file, self.relocator.table.rows
        id_count: Index = 0 if section.state & kinds.DIRECT_SYMBOLS else file.view.symbol_count
        while position < section.relocation_count:
            row = section.relocations + position
            if row.type >= self.relocator.table.public_count or row.symbol >= id_count:
                break
            number = file.symbol_ids[row.symbol]
            traits = load_byte(self.traits + number)
            if not self.skippable[row.type] & traits:
                if table[row.type].flags & kinds.RELAXABLE:
                    prefetch(section.data + row.offset)
                if table[row.type].flags & kinds.RELAXABLE or not traits & ORDINARY:
                    prefetch(self.graph.symbols + number)
                break
            if not fits(row.offset, table[row.type].size, section.size):
                break
            position += 1
        return position

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def examine(self, site: SiteRef) -> cython.int:
        symbol, subject = site.symbol, site.howto.subject
        if subject == kinds.SYMBOL and load_byte(self.traits + site.symbol_id) & ORDINARY:
            return self.refer_to_own(site, True)
        preemptible: cython.bint = symbol.flags & kinds.PREEMPTIBLE
        if symbol.state == kinds.UNDEFINED:
            if self.is_missing(symbol):
                self.relocator.report(site, kinds.UNDEFINED_SYMBOL)
                if not preemptible:
                    return 0
        elif not self.graph.sections[symbol.section].state & kinds.LIVE:
            return self.refer_to_discarded(site)
        elif subject not in (kinds.NOTHING, kinds.SYMBOL_SIZE) and _is_thread_local(
            self.graph, symbol
        ) != (subject >= kinds.TP_OFFSET):
            return self.relocator.report(site, kinds.TLS_MISMATCH)

        needs: u32 = 0
        is_ifunc: cython.bint = is_own_ifunc(symbol)
        if is_ifunc and not preemptible:
            needs = kinds.NEEDS_PLT
            needs |= kinds.ADDRESS_IS_PLT if self.relocator.has_canonical_plt else 0
        is_direct: cython.bint = subject in (kinds.SYMBOL, kinds.CALLEE)
        if is_direct and is_left_to_loader(symbol, self.ifunc_plt):
            needs = self.pass_on(site)
        elif subject == kinds.SYMBOL and needs == kinds.NEEDS_PLT:
            self.refer_to_resolved(site)
        elif subject == kinds.SYMBOL:
            needs |= self.refer_to_address(site)
        elif subject == kinds.CALLEE:
            needs |= kinds.NEEDS_PLT if preemptible or symbol.flags & kinds.OUT_OF_REACH else 0
            if symbol.section == kinds.ABSOLUTE and not preemptible:
                self.refer_to_own(site, False)  # Any call of it may be refused, so none is skipped.
            elif symbol.state != kinds.UNDEFINED or not self.is_missing(symbol):
                traits = self.traits + site.symbol_id
                store_byte(traits, load_byte(traits) | CALLED)
        elif subject == kinds.GOT_SLOT:
            needs |= kinds.NEEDS_GOT
            self.refer_to_slot(site)
        elif subject == kinds.TP_SLOT:
            needs = kinds.NEEDS_TP_SLOT
            self.refer_to_slot(site)
        elif subject == kinds.AT_LOAD:
            needs = self.pass_on(site)
        elif subject == kinds.TLS_PAIR:
            needs = kinds.NEEDS_TLS_PAIR
        elif subject == kinds.TLS_DESCRIPTOR:
            needs = kinds.NEEDS_TLS_DESCRIPTOR
        elif subject == kinds.SYMBOL_SIZE and preemptible:
            needs |= self.pass_on(site)
        elif subject == kinds.TLS_MODULE:
            set_flag(cython.address(self.module_slot))
        elif subject == kinds.TP_OFFSET and (
            self.relocator.shared or symbol.state == kinds.IMPORTED
        ):
            self.relocator.report(site, kinds.NOT_POSITION_INDEPENDENT)
        new: u8 = (needs & ~symbol.flags) >> FIRST_NEED
        if new and new & ~load_byte(self.needs + site.symbol_id):
            or_byte(self.needs + site.symbol_id, new)
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def is_missing(self, symbol: SymbolRef) -> cython.bint:
        if symbol.binding == elf.STB_LOCAL:
            return True
        # No library can supply a hidden symbol, or a version that none was found to have.
        is_plain: cython.bint = not (symbol.other & elf.STV_MASK or symbol.flags & kinds.VERSIONED)
        return symbol.flags & kinds.REQUIRED and not (self.allow_undefined and is_plain)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def refer_to_discarded(self, site: SiteRef) -> cython.int:
        """Old compilers leave the exception tables of inline functions outside their groups."""
        if not compare_text(site.section.name, b".gcc_except_table"):
            return 0
        return self.relocator.report(site, kinds.DISCARDED_TARGET)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def refer_to_own(self, site: SiteRef, in_section: cython.bint) -> cython.int:
        """Make available here the address of a symbol that cannot be preempted."""
        absolute = is_absolute(site.howto)
        if not self.relocator.position_independent or absolute != in_section:
            return 0
        if is_pointer(self.relocator, site.howto):
            return self.add_dynamic_relocation(site, kinds.DYN_RELATIVE)
        # What is left is a moving address in a narrow field, or the distance to a fixed one.
        is_fixed: cython.bint = site.symbol.section == kinds.ABSOLUTE and site.symbol_id != 0
        # Code that relocates itself finds its load address by the distance to a script's number.
        if site.symbol.flags & kinds.SCRIPTED and not self.relocator.is_call(site):
            is_fixed = False
        if absolute or (is_fixed and site.howto.origin != kinds.FROM_ZERO):
            self.relocator.report(site, kinds.NOT_POSITION_INDEPENDENT)
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def refer_to_slot(self, site: SiteRef) -> cython.int:
        """A GOT slot's own address moves too. Only REL CPUs ask for it, so it needs no addend."""
        if self.relocator.position_independent and is_pointer(self.relocator, site.howto):
            self.add_dynamic_relocation(site, kinds.DYN_RELATIVE)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def refer_to_resolved(self, site: SiteRef) -> cython.int:
        """If its PLT entry cannot stand for an IFUNC, each pointer gets the resolver's answer."""
        if is_pointer(self.relocator, site.howto) and not site.addend:
            return self.add_dynamic_relocation(site, kinds.DYN_INDIRECT)
        return self.relocator.report(site, kinds.NOT_POSITION_INDEPENDENT)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def refer_to_address(self, site: SiteRef) -> cython.int:
        """Make the symbol's own address available here, and return what the symbol needs."""
        symbol = site.symbol
        if not symbol.flags & kinds.PREEMPTIBLE:
            return self.refer_to_own(site, symbol.section > kinds.ABSOLUTE)
        moving: cython.bint = self.relocator.position_independent
        absolute = is_absolute(site.howto)
        if is_bound_at_load(self.relocator, site):
            self.add_dynamic_relocation(site, kinds.DYN_SYMBOL)
            return kinds.NEEDS_DYNAMIC_SYMBOL
        if self.relocator.shared or (moving and absolute and symbol.state == kinds.IMPORTED):
            return self.relocator.report(site, kinds.NOT_POSITION_INDEPENDENT)
        if symbol.state == kinds.UNDEFINED:
            return 0
        # The executable gives the symbol an address of its own, which every library then uses.
        # A library binds its protected symbols itself, so it would go on using their old ones.
        entry = self.graph.objects[symbol.file].view.symbols + symbol.index
        protected: cython.bint = entry.other & elf.STV_MASK
        if symbol.type == elf.STT_FUNC:
            if not self.relocator.has_canonical_plt:
                return self.relocator.report(site, kinds.NOT_POSITION_INDEPENDENT)
            if protected and self.function_addresses_matter:
                return self.relocator.report(site, kinds.CANNOT_COPY)
            return kinds.NEEDS_PLT | kinds.ADDRESS_IS_PLT
        if protected or not entry.size or not self.allow_copies:
            return self.relocator.report(site, kinds.CANNOT_COPY)
        return kinds.NEEDS_COPY

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def pass_on(self, site: SiteRef) -> cython.int:
        """Leave a relocation to the dynamic linker, if the row or the field keeps its addend."""
        if site.howto.subject == kinds.AT_LOAD:
            kind = site.relocation.type
        elif self.has_addends and site.howto.origin != kinds.FROM_GOT:
            kind = site.howto.type
        else:
            return self.relocator.report(site, kinds.UNKNOWN_TYPE)
        self.add_dynamic_relocation(site, kinds.DYN_KINDS + kind)
        return kinds.NEEDS_DYNAMIC_SYMBOL

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def add_dynamic_relocation(self, site: SiteRef, kind: Index) -> cython.int:
        section: SectionRef = site.section
        if not section.flags & elf.SHF_WRITE:
            set_flag(cython.address(self.text_relocations))
            if self.warn_text:
                self.relocator.report(site, kinds.TEXT_RELOCATION)
        dynamic_relocations = cython.address(self.graph.objects[section.file].dynamic_relocations)
        added = push(self.graph.arena, dynamic_relocations, cython.sizeof(DynamicRelocation))
        dynamic_relocations.data[added] = DynamicRelocation(
            site.offset, site.addend, section - self.graph.sections, site.symbol_id, kind
        )
        return 0


@cython.final
@cython.cclass
class Classifier(Task):
    """Finds the ordinary symbols, and those that need a copy whatever refers to them."""

    graph: Graph
    needs: Bytes
    traits: Bytes

    def __init__(self, scan: Scan) -> None:
        self.graph, self.needs, self.traits = scan.graph, scan.needs, scan.traits

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work_on_rows(self, first: Index, end: Index, worker: Index) -> cython.int:
        symbols, sections = self.graph.symbols, self.graph.sections
        for number in range(first, end):
            if number + LOOK_AHEAD < end:
                prefetch(sections + symbols[number + LOOK_AHEAD].section)
            symbol = symbols + number
            if (
                symbol.state == kinds.DEFINED
                and symbol.section > kinds.ABSOLUTE
                and sections[symbol.section].state & kinds.LIVE
                and not symbol.flags & kinds.PREEMPTIBLE
                and symbol.type != elf.STT_GNU_IFUNC
                and not _is_thread_local(self.graph, symbol)
            ):
                self.traits[number] = ORDINARY
            elif symbol.flags & kinds.NEEDS_COPY:
                self.needs[number] = kinds.NEEDS_COPY >> FIRST_NEED
        return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _is_thread_local(graph: Graph, symbol: SymbolRef) -> cython.bint:
    return symbol.type == elf.STT_TLS or graph.sections[symbol.section].flags & elf.SHF_TLS != 0

"""The one relocation engine.

A relocation type is a row of its target's table: a subject (the symbol, its GOT slot, ...), an
origin to subtract (the place, its page, ...), a range, and the bits that receive the result. A
target's subclass of `Relocator` adds only what a table cannot say. Scanning and writing both go
through `decode`, so they cannot disagree about a relaxation.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import Rela, RelaRef
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import (
    Graph,
    PiecesRef,
    SectionRef,
    SymbolRef,
    address_in,
    address_of,
    entries_of,
    piece_at,
    symbol_of,
)
from cython.cimports.fitlink.model.lookahead import fetch_pieces
from cython.cimports.fitlink.model.patterns import PatternSet
from cython.cimports.fitlink.native.bits import bit, prefetch, sign_extend
from cython.cimports.fitlink.native.bytes import (
    compare_text,
    copy_bytes,
    fits,
    read32,
    read64,
    text_length,
    to_bytes,
    write32,
    write64,
)
from cython.cimports.fitlink.native.memory import Arena
from cython.cimports.fitlink.native.sorting import sort_by_high_half
from cython.cimports.fitlink.native.types import Bytes, Index, Words, i64, u8, u64
from cython.cimports.fitlink.targets.relocate import (
    DROPPED,
    FOR_CALLS,
    LONG_WAY,
    Howto,
    HowtoRef,
    Site,
    SiteRef,
    Slice,
    in_range,
    is_bound_at_load,
)

from fitlink.model.options import Options

PAGE_MASK = cython.declare(u64, 0xFFFF_FFFF_FFFF_F000)
WIDEST_FIELD = cython.declare(u8, 8)  # Anything longer is a bundle of instructions.
ROWS_AHEAD = cython.declare(Index, 48)  # The processor's own prefetching stops at each page.
ANY = (-(2**63), 2**63 - 1)


class Table:
    """A target's relocation types. Those from `public_count` up are the linker's own."""

    def __init__(self, prefix: str, public_count: Index, count: Index) -> None:
        self.arena = Arena()
        self.rows = cython.cast(HowtoRef, self.arena.allocate(count * cython.sizeof(Howto)))
        self.count = count
        self.public_count = public_count
        self.names: dict[int | None, str] = {None: prefix}

    def add(
        self,
        number: Index,
        name: str,
        subject: u8,
        origin: u8 = kinds.FROM_ZERO,
        size: u8 = 0,
        limits: tuple[int, int] = ANY,
        slices: tuple[tuple[int, int, int], ...] = (),
        flags: u8 = 0,
        alignment: u8 = 1,
        bias: i64 = 0,
    ) -> None:
        """Add a type that fills `size` bytes, or (source, width, target) slices of them."""
        if number >= self.count or len(slices) > 8:
            raise ValueError(name)
        self.names[number] = name
        row = self.rows + number
        row.type, row.subject, row.origin, row.size = number, subject, origin, size
        row.minimum, row.maximum = limits
        row.flags = flags if slices else flags | kinds.WHOLE
        is_special = flags & (kinds.RELAXABLE | kinds.PATCHED)
        if subject in (kinds.SYMBOL, kinds.CALLEE) and not is_special:
            row.flags |= kinds.PLAIN
        row.misalignment = alignment - 1
        row.bias = bias
        row.slice_count = len(slices)
        for i, (source, width, target) in enumerate(slices):
            row.slices[i] = Slice(source, width, target)

    def name(self, number: int) -> str:
        return self.names[None] + self.names[number] if number in self.names else f"type {number}"

    def limits(self, number: Index) -> tuple[int, int, int]:
        """The least and greatest value of a type, and what it must be a multiple of."""
        row = self.rows + min(number, self.count - 1)
        return row.minimum, row.maximum, row.misalignment + 1


class Problem:
    """A relocation that cannot be done. `fitlink.passes.messages.wording` puts it into words."""

    def __init__(
        self, kind: int, section: int, offset: int, types: tuple[int, int], symbol: int, value: int
    ) -> None:
        self.kind = kind
        self.section = section
        self.offset = offset
        self.type, self.applied_type = types
        self.symbol = symbol
        self.value = value


class Relocator:
    def __init__(self, graph: Graph, options: Options, word_size: u8, table: Table) -> None:
        self.graph = graph
        self.table = table
        self.problems: list[Problem] = []
        self.addresses: Words = cython.NULL  # See `fitlink.targets.symbol_addresses`.
        self.address_count = 0
        self.word_size = word_size
        # A PLAIN row leaves the short way if its addend and its address both have this bit.
        self.code_bit = 0
        self.shared = options.shared
        self.position_independent = options.position_independent
        self.relocatable = options.relocatable
        self.relax = options.relax
        self.dynamic = self.has_rel_tables = False
        # Whether a PLT entry can be a function's address. If it relies on a register, it cannot.
        self.has_canonical_plt = True
        # The linker's tables, once they exist, and the thread-local data, once it is placed.
        self.got = self.got_base = self.plt = self.got_plt = self.module_slot = 0
        self.plt_header_size = self.plt_entry_size = self.plt_code_bit = self.slots_header_size = 0
        self.thread_pointer = self.module_start = self.dtp_bias = 0
        # The values that the user chose for references to dropped code. The last choice wins.
        self.tombstone_sections = PatternSet(graph.arena)
        size: u64 = (len(options.tombstones) + 1) * cython.sizeof(u64)
        self.tombstones = cython.cast(Words, graph.arena.allocate(size))
        for pattern, value in reversed(options.tombstones):
            self.tombstones[self.tombstone_sections.add(pattern)] = value

    def relax_type(self, site: SiteRef) -> cython.int:
        """Choose another type for a RELAXABLE site, from what is known before layout."""
        return 0

    def patch(self, site: SiteRef, contents: Bytes) -> cython.int:
        """Rewrite the code or the value of a PATCHED site. Return 1 if nothing is left to do."""
        return 0

    def implicit_addend(self, howto: HowtoRef, place: Bytes) -> i64:
        """Read back what `encode` would have written, for relocations without an addend."""
        if howto.size > WIDEST_FIELD:
            return 0  # No ABI keeps an addend in a bundle.
        field: u64 = 0
        copy_bytes(cython.address(field), place, howto.size)
        if howto.flags & kinds.WHOLE:
            return sign_extend(field, 8 * howto.size) if howto.size else 0
        value: u64 = 0
        top: cython.int = 1
        for i in range(howto.slice_count):
            part = howto.slices[i]
            value |= (field >> part.target & (bit(part.width) - 1)) << part.source
            top = max(top, part.source + part.width)
        return sign_extend(value, top) if howto.minimum < 0 else cython.cast(i64, value)

    def is_call(self, site: SiteRef) -> cython.bint:
        """Whether a relocation in code only goes to its symbol, and does not learn the address."""
        return site.howto.subject == kinds.CALLEE or site.howto.flags & kinds.BRANCH != 0

    def needs_thunk(self, site: SiteRef) -> cython.bint:
        """Whether a branch, whose value has been worked out, cannot go straight to its symbol."""
        return not in_range(site.howto, site.value)

    def takes_own_address(self, section: SectionRef) -> cython.bint:
        """Whether a local function may load its own address, with no relocation to show it."""
        return False

    def add_label(self, kind: int, field: bytes, label: int) -> bytes | None:
        """A field after a type that adds or subtracts a label, or None for any other type."""
        return None

    def report(self, site: SiteRef, problem: cython.int) -> cython.int:
        section: Index = site.section - self.graph.sections
        types = site.relocation.type, site.howto.type
        offset = site.relocation.offset
        self.problems.append(Problem(problem, section, offset, types, site.symbol_id, site.value))
        return 0

    def plt_has_mark(self, mark: u8) -> bool:
        """Whether the PLT leads to a function with this bit in its st_other."""
        for i in range(self.graph.globals.count):
            symbol = self.graph.symbols + self.graph.globals.data[i]
            if symbol.other & mark and symbol.flags & kinds.NEEDS_PLT:
                return True
        return False

    def render(self, section: Index) -> bytes:
        """Return one section's bytes, relocated for the addresses that sections now have."""
        row = self.graph.sections + section
        contents = self.graph.arena.copy(row.data, row.size) if row.data else cython.NULL
        if not contents:
            return bytes(row.size)
        relocate(self, row, contents)
        return to_bytes(contents, row.size)


def decode(relocator: Relocator, site: SiteRef, section: SectionRef, position: Index) -> cython.int:
    """Fill in a site. Return 0 if there is nothing to do for it, or it was reported."""
    return _decode(relocator, site, section, position)


def evaluate(relocator: Relocator, site: SiteRef) -> i64:
    return _evaluate(relocator, site)


def encode(howto: HowtoRef, place: Bytes, value: i64) -> cython.void:
    _encode(howto, place, value)


def relocate(relocator: Relocator, section: SectionRef, contents: Bytes) -> cython.int:
    """Apply a section's relocations to a copy of its bytes."""
    return relocate_some(relocator, section, contents, 0, section.relocation_count)


def relocate_some(
    relocator: Relocator, section: SectionRef, contents: Bytes, position: Index, end: Index
) -> cython.int:
    site = cython.declare(Site)
    here = cython.address(site)
    loaded: cython.bint = section.flags & elf.SHF_ALLOC
    dropped: i64 = 0 if loaded else tombstone(relocator, section)
    fetch_pieces(relocator.graph, section, position, end)
    has_short_way: cython.bint = (
        relocator.address_count and not section.state & kinds.DIRECT_SYMBOLS
    )
    while position < end:
        if has_short_way:
            position = _relocate_plain(relocator, section, contents, position, end, dropped)
            if position == end:
                break
        wanted = _decode(relocator, here, section, position)
        position += 1 + site.consumed
        if not wanted:
            continue
        is_live: cython.bint = loaded or _is_described(relocator, here)
        site.value = _evaluate(relocator, here) if is_live else dropped
        if site.howto.flags & kinds.PATCHED:
            site.following, site.consumed = end - position, 0
            is_done: cython.bint = relocator.patch(here, contents)
            position += site.consumed
            if is_done:
                continue
        if is_live and not in_range(site.howto, site.value):
            relocator.report(here, kinds.OUT_OF_RANGE)
        elif is_live and site.value & site.howto.misalignment:
            relocator.report(here, kinds.MISALIGNED)
        _encode(site.howto, contents + site.offset, site.value)
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _relocate_plain(
    relocator: Relocator,
    section: SectionRef,
    contents: Bytes,
    position: Index,
    end: Index,
    dropped: i64,
) -> Index:
    """Apply relocations until one is not plain or is at fault, and return its position."""
    file = relocator.graph.objects + section.file
    ids, id_count = file.symbol_ids, file.view.symbol_count
    howtos, type_count = relocator.table.rows, relocator.table.public_count
    rows, addresses = section.relocations, relocator.addresses
    sections, start, size = relocator.graph.sections, section.address, section.size
    loaded: cython.bint = section.flags & elf.SHF_ALLOC
    code_bit: u64 = relocator.code_bit if loaded else 0
    # Most rows of debug information are offsets of strings, and differ only in their addends.
    strings: PiecesRef = cython.NULL
    earlier = rows + position  # The latest such row.
    while position < end:
        row = rows + position
        prefetch(row + ROWS_AHEAD)
        if strings and row.symbol == earlier.symbol and row.type == earlier.type:
            piece = piece_at(strings, row.addend)
            offset: u64 = sections[strings.holder].address + piece.output + row.addend - piece.input
            if row.addend >= 0 and not offset >> 31 and row.offset <= size - 4:
                write32(contents + row.offset, offset)
                position += 1
                continue
        if row.type >= type_count or row.symbol >= id_count:
            break
        howto = howtos + row.type
        known: i64 = addresses[ids[row.symbol]]
        if (
            not howto.flags & kinds.PLAIN
            or known == LONG_WAY
            or known >> 1 & row.addend & code_bit
            or not fits(row.offset, howto.size, size)
        ):
            break
        if known == DROPPED:
            if loaded:
                break
            _encode(howto, contents + row.offset, dropped)
            position += 1
            continue
        address: u64 = (known >> 1) + row.addend
        if known == FOR_CALLS:
            symbol = relocator.graph.symbols + ids[row.symbol]
            if not symbol.value and _holds_any_offset(howto):
                strings, earlier = sections[symbol.section].pieces, row
            address = _target_address(relocator, symbol, row.addend)
        elif known & FOR_CALLS and howto.subject != kinds.CALLEE:
            break
        value = _from_origin(relocator, howto, address, start + row.offset)
        if not in_range(howto, value) or value & howto.misalignment:
            break
        _encode(howto, contents + row.offset, value)
        position += 1
    return position


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _holds_any_offset(howto: HowtoRef) -> cython.bint:
    is_word: cython.bint = howto.flags & kinds.WHOLE and howto.size == 4 and not howto.misalignment
    return is_word and not howto.origin and howto.minimum <= 0 and howto.maximum >= 0x7FFF_FFFF


def read_addends(relocator: Relocator, section: SectionRef) -> cython.int:
    """Move the addends of a REL section into its rows. Bad rows are reported when decoded."""
    howtos, type_count = relocator.table.rows, relocator.table.public_count
    data, size = section.data, section.size
    for i in range(section.relocation_count):
        row = section.relocations + i
        if row.type >= type_count or not fits(row.offset, howtos[row.type].size, size):
            continue
        howto = howtos + row.type
        if howto.size == 4 and howto.flags & kinds.WHOLE:  # Nearly all of them.
            row.addend = sign_extend(read32(data + row.offset), 32)
        else:
            row.addend = relocator.implicit_addend(howto, data + row.offset)
    return 0


def sort_relocations(graph: Graph, section: SectionRef) -> cython.int:
    """Put a section's rows in order of offset. Those at one offset keep their order."""
    count = section.relocation_count
    ordered: cython.bint = True
    for i in range(1, count):
        ordered &= section.relocations[i - 1].offset <= section.relocations[i].offset
    if ordered:
        return 0
    keys = cython.cast(Words, graph.arena.allocate(count * cython.sizeof(u64)))
    for i in range(count):
        keys[i] = min(section.relocations[i].offset, section.size) << 32 | i
    keys = sort_by_high_half(graph.arena, keys, count)
    rows = cython.cast(RelaRef, graph.arena.allocate(count * cython.sizeof(Rela)))
    for i in range(count):
        rows[i] = section.relocations[cython.cast(Index, keys[i])]
    section.relocations = rows
    return 0


def target_address(relocator: Relocator, symbol: SymbolRef, addend: i64) -> u64:
    number: Index = symbol - relocator.graph.symbols
    known: i64 = relocator.addresses[number] if number < relocator.address_count else LONG_WAY
    if known == LONG_WAY or known & FOR_CALLS:
        return _target_address(relocator, symbol, addend)
    return (known >> 1) + addend


def plt_address(relocator: Relocator, symbol: SymbolRef) -> u64:
    start = relocator.graph.sections[relocator.plt].address + relocator.plt_header_size
    start += relocator.plt_code_bit
    return start + entries_of(relocator.graph, symbol).plt * relocator.plt_entry_size


@cython.cfunc
@cython.inline
@cython.nogil
def _decode(
    relocator: Relocator, site: SiteRef, section: SectionRef, position: Index
) -> cython.int:
    relocation = section.relocations + position
    site.section = section
    site.relocation = relocation
    site.consumed = 0
    site.symbol_id = symbol_of(relocator.graph, section, relocation)
    site.symbol = relocator.graph.symbols + site.symbol_id
    site.offset = relocation.offset
    site.addend = relocation.addend
    site.value = 0
    own: cython.bint = section.state & kinds.SYNTHETIC
    known: cython.bint = relocation.type < (
        relocator.table.count if own else relocator.table.public_count
    )
    howto = site.howto = relocator.table.rows + (relocation.type if known else 0)
    if not known or howto.subject == kinds.UNSUPPORTED:
        return relocator.report(site, kinds.UNKNOWN_TYPE)
    if not fits(site.offset, howto.size, section.size):
        return relocator.report(site, kinds.OUTSIDE_SECTION)
    if _may_relax(site) and section.flags & elf.SHF_ALLOC:
        site.following = section.relocation_count - position - 1
        relocator.relax_type(site)
    return site.howto.subject != kinds.NOTHING or site.howto.flags & kinds.PATCHED


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _may_relax(site: SiteRef) -> cython.bint:
    """A REDIRECTABLE type stays PLAIN: with REL tables, these symbols never take the short way."""
    if site.howto.flags & kinds.REDIRECTABLE:
        symbol = site.symbol
        is_elsewhere: cython.bint = symbol.flags & kinds.PREEMPTIBLE or not symbol.section
        return is_elsewhere or symbol.type == elf.STT_GNU_IFUNC
    return site.howto.flags & kinds.RELAXABLE


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _target_address(relocator: Relocator, symbol: SymbolRef, addend: i64) -> u64:
    """S + A. After a section's own symbol, the addend chooses the piece of a merged section."""
    if symbol.type == elf.STT_SECTION and addend >= 0:
        return address_in(relocator.graph, symbol.section, symbol.value + addend)
    if symbol.flags & kinds.ADDRESS_IS_PLT:
        return plt_address(relocator, symbol) + addend
    return address_of(relocator.graph, symbol) + addend


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _evaluate(relocator: Relocator, site: SiteRef) -> i64:
    howto = site.howto
    value: u64
    if (
        relocator.has_rel_tables
        and howto.subject == kinds.SYMBOL
        and is_bound_at_load(relocator, site)
    ):
        return site.addend  # A REL row has no room for it.
    if howto.subject == kinds.SYMBOL or (
        howto.subject == kinds.CALLEE and not site.symbol.flags & kinds.NEEDS_PLT
    ):
        value = target_address(relocator, site.symbol, site.addend)
    else:
        value = _other_subject(relocator, site) + site.addend
    return _from_origin(relocator, howto, value, site.section.address + site.offset)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _from_origin(relocator: Relocator, howto: HowtoRef, value: u64, place: u64) -> i64:
    if howto.origin == kinds.FROM_PLACE:
        value -= place
    elif howto.origin == kinds.FROM_ZERO:
        pass
    elif howto.origin == kinds.FROM_ALIGNED_PLACE:
        value -= place >> 2 << 2
    elif howto.origin == kinds.FROM_PAGE:
        value = (value & PAGE_MASK) - (place & PAGE_MASK)
    elif howto.origin == kinds.FROM_GOT:
        value -= relocator.graph.sections[relocator.got_base].address
    elif howto.origin == kinds.FROM_GOT_PAGE:
        value -= relocator.graph.sections[relocator.got_base].address & PAGE_MASK
    # A 32-bit machine's arithmetic wraps, so every address is in reach of a 32-bit field.
    return sign_extend(value, 32) if relocator.word_size == 4 else cython.cast(i64, value)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _other_subject(relocator: Relocator, site: SiteRef) -> u64:
    subject, symbol = site.howto.subject, site.symbol
    sections = relocator.graph.sections
    slots = entries_of(relocator.graph, symbol)
    if subject == kinds.CALLEE:
        return plt_address(relocator, symbol)
    if subject == kinds.SYMBOL_SIZE:
        return symbol.size
    if subject == kinds.GOT_SLOT:
        return sections[relocator.got].address + slots.got
    if subject == kinds.GOT_BASE:
        return sections[relocator.got_base].address
    if subject == kinds.PLT_SLOT:
        start = sections[relocator.got_plt].address + relocator.slots_header_size
        return start + cython.cast(u64, slots.plt) * relocator.word_size
    if subject == kinds.PLT_NUMBER:
        return slots.plt
    if subject in (kinds.TP_OFFSET, kinds.DTP_OFFSET) and not symbol.section:
        return 0
    if subject == kinds.TP_OFFSET:
        return address_of(relocator.graph, symbol) - relocator.thread_pointer
    if subject == kinds.DTP_OFFSET:
        return address_of(relocator.graph, symbol) - relocator.module_start - relocator.dtp_bias
    if subject == kinds.TP_SLOT:
        return sections[relocator.got].address + slots.tp
    if subject == kinds.TLS_PAIR:
        return sections[relocator.got].address + slots.pair
    if subject == kinds.TLS_DESCRIPTOR:
        return sections[relocator.got].address + slots.descriptor
    if subject == kinds.TLS_MODULE:
        return sections[relocator.got].address + relocator.module_slot
    return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _encode(howto: HowtoRef, place: Bytes, value: i64) -> cython.void:
    field: u64 = value
    if not howto.flags & kinds.WHOLE:
        if howto.size > WIDEST_FIELD:
            _encode_bundle(howto, place, value + howto.bias)
            return
        bits: u64 = value + howto.bias
        field = 0
        copy_bytes(cython.address(field), place, howto.size)
        for i in range(howto.slice_count):
            field = _insert(field, howto.slices[i], bits)
    if howto.size == 4:
        write32(place, field)
    elif howto.size == 8:
        write64(place, field)
    else:
        for i in range(howto.size):
            place[i] = field >> 8 * i


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _is_described(relocator: Relocator, site: SiteRef) -> cython.bint:
    """Folded code keeps only its line numbers, so that a breakpoint can still be set in it."""
    if site.symbol.flags & kinds.FOLDED:
        return not compare_text(site.section.name, b".debug_line")
    return relocator.graph.sections[site.symbol.section].state & kinds.LIVE


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _encode_bundle(howto: HowtoRef, place: Bytes, bits: u64) -> cython.void:
    """Write each slice of a long instruction through a word that contains it."""
    for i in range(howto.slice_count):
        part = howto.slices[i]
        skipped: u8 = min(part.target >> 3, howto.size - WIDEST_FIELD)
        part.target -= 8 * skipped
        write64(place + skipped, _insert(read64(place + skipped), part, bits))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _insert(field: u64, part: Slice, bits: u64) -> u64:
    mask = bit(part.width) - 1
    return field & ~(mask << part.target) | (bits >> part.source & mask) << part.target


def tombstone(relocator: Relocator, section: SectionRef) -> i64:
    """What debug information says of dropped code. A pair of zeros would end DWARF 4's lists."""
    if relocator.tombstone_sections.patterns.count > 1:
        size = text_length(section.name)
        chosen = relocator.tombstone_sections.first_match(section.name, size, cython.NULL)
        if chosen:
            return sign_extend(relocator.tombstones[chosen], 8 * relocator.word_size)
    name = section.name
    return not compare_text(name, b".debug_ranges") or not compare_text(name, b".debug_loc")

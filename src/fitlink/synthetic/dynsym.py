"""The dynamic symbol table, with its names, its versions and its two kinds of hash table.

GNU's hash table covers only a tail of the symbols, sorted by bucket. Imports come before that.
Going through symbols in that order would miss the cache at each, so all else goes in order of id.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import GotPltEntries, Graph, SymbolRef, name_of
from cython.cimports.fitlink.native.atomics import set_flag
from cython.cimports.fitlink.native.bits import prefetch, trailing_zeros
from cython.cimports.fitlink.native.bytes import copy_bytes, find_byte, span_of, write16
from cython.cimports.fitlink.native.memory import Vector, VectorRef, push_index
from cython.cimports.fitlink.native.sorting import sort_by_high_half
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import Bytes, Index, Indices, Words, u16, u32, u64
from cython.cimports.fitlink.synthetic.got_plt import own_slots
from cython.cimports.fitlink.synthetic.symbol_entries import EntryWriter

from fitlink.diagnostics import error
from fitlink.model.handles import SectionHandle

LOOK_AHEAD = cython.declare(Index, 16)
BLOOM_SHIFT = cython.declare(u32, 26)
BLOOM_BITS_PER_SYMBOL = cython.declare(u64, 12)
# The steps that run in threads.
WRITE_VERSIONS = cython.declare(cython.int, 0)
WRITE_NAMES = cython.declare(cython.int, 1)
WRITE_ENTRIES = cython.declare(cython.int, 2)


@cython.final
@cython.cclass
class DynamicSymbols(Task):
    graph: Graph
    word_size: u64
    ids: Vector  # From the null symbol. Those from `first_hashed` on have other positions.
    first_hashed: Index
    imports: Vector  # The rows of `ids` whose symbols a shared library defines.
    positions: Indices  # Each of these three has a row for each of `ids`.
    hashes: Indices
    names: Indices
    first_name: Index  # A name at a lower offset is one of the other tables' strings.
    sorted_keys: Words  # For each position from `first_hashed`: its bucket, and its row of `ids`.
    bucket_count: Index
    entries: EntryWriter
    step: cython.int
    contents: Bytes  # Of the section that the step writes.
    overflow: cython.bint
    has_gnu_symbols = cython.declare(cython.bint, visibility="readonly")

    def __init__(self, graph: Graph, word_size: u64, used_only: cython.bint) -> None:
        """With `used_only`, an import is listed only if a live section needs it."""
        self.graph = graph
        self.word_size = word_size
        ids = cython.address(self.ids)
        push_index(graph.arena, ids, 0)
        found = cython.declare(Vector, Vector(cython.NULL, 0, 0))
        wanted: u32 = kinds.ANY_NEED if used_only else kinds.ANY_NEED | kinds.REFERENCED
        for i in range(graph.globals.count):
            if i + 2 * LOOK_AHEAD < graph.globals.count:
                prefetch(graph.symbols + graph.globals.data[i + 2 * LOOK_AHEAD])
                soon = graph.symbols + graph.globals.data[i + LOOK_AHEAD]
                if soon.flags & kinds.EXPORTED:
                    prefetch(graph.sections + soon.section)
            number = graph.globals.data[i]
            symbol = graph.symbols + number
            if symbol.flags & kinds.EXPORTED:
                if graph.sections[symbol.section].state & kinds.LIVE:
                    push_index(graph.arena, cython.address(found), number)
                    self.has_gnu_symbols |= (
                        symbol.type == elf.STT_GNU_IFUNC or symbol.binding == elf.STB_GNU_UNIQUE
                    )
            elif symbol.flags & kinds.PREEMPTIBLE and symbol.flags & wanted:
                if symbol.flags & (kinds.NEEDS_COPY | kinds.ADDRESS_IS_PLT):
                    push_index(graph.arena, cython.address(found), number)
                elif symbol.flags & kinds.ANY_NEED or not _is_only_asked_for(symbol):
                    push_index(graph.arena, ids, number)
        self.first_hashed = self.ids.count
        graph.arena.grow(ids, cython.sizeof(Index), found.count)
        for i in range(found.count):
            push_index(graph.arena, ids, found.data[i])
        self.sort_by_bucket()

    def __len__(self) -> int:
        return self.ids.count

    @cython.cfunc
    def column(self) -> Indices:
        return cython.cast(
            Indices, self.graph.arena.allocate(self.ids.count * cython.sizeof(Index))
        )

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def at(self, row: Index) -> SymbolRef:
        return _fetch(self.graph, cython.address(self.ids), row)

    @cython.cfunc
    def sort_by_bucket(self) -> cython.int:
        graph, first = self.graph, self.first_hashed
        count: Index = self.ids.count - first
        self.bucket_count = count // 4 + 1
        self.hashes = Hasher(graph, False).hash_all(self.ids, self.column())
        keys = cython.cast(Words, graph.arena.allocate(count * cython.sizeof(u64)))
        for row in range(first, self.ids.count):
            keys[row - first] = cython.cast(u64, self.hashes[row] % self.bucket_count) << 32 | row
        self.sorted_keys = sort_by_high_half(graph.arena, keys, count)
        self.positions = self.column()
        for position in range(self.ids.count):
            key = self.sorted_keys[position - first] if position >= first else position
            self.positions[cython.cast(Index, key)] = position
        graph.arena.grow(cython.address(graph.slots), cython.sizeof(GotPltEntries), self.ids.count)
        for row in range(1, self.ids.count):
            symbol = self.at(row)
            symbol.flags |= kinds.IN_DYNAMIC_TABLE
            if symbol.state == kinds.IMPORTED:
                push_index(graph.arena, cython.address(self.imports), row)
            own_slots(graph, self.ids.data[row]).dynamic = self.positions[row]
        return 0

    def versions_used(self) -> dict[tuple[int, int], bool]:
        """The file and version number of each import, and whether any use of it is not weak."""
        used: dict[tuple[int, int], bool] = {}
        for i in range(self.imports.count):
            symbol = self.at(self.imports.data[i])
            if symbol.version > elf.VER_NDX_GLOBAL:
                key = symbol.file, symbol.version
                if symbol.flags & (kinds.REQUIRED | kinds.NEEDS_COPY):
                    used[key] = True
                else:
                    used.setdefault(key, False)
        return dict(sorted(used.items()))

    def write_versions(self, section: SectionHandle, imported: dict[tuple[int, int], int]) -> None:
        self.fill(section, 2 * cython.cast(u64, self.ids.count), WRITE_VERSIONS)
        for i in range(self.imports.count):
            row = self.imports.data[i]
            symbol = self.at(row)
            self.write_version(row, imported.get((symbol.file, symbol.version), elf.VER_NDX_GLOBAL))

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def write_version(self, row: Index, version: u16) -> cython.void:
        write16(self.contents + 2 * cython.cast(u64, self.positions[row]), version)

    def write_names(self, section: SectionHandle, before: bytes, known: dict[bytes, int]) -> None:
        """The symbols' names follow the strings that the other tables use, at `known` offsets."""
        size: u64 = len(before)
        self.names = self.column()
        for row in range(1, self.ids.count):
            symbol = self.at(row)
            # readelf knows a version's own symbol by its sharing that version's string.
            if symbol.section == kinds.ABSOLUTE and name_of(symbol) in known:
                self.names[row] = known[name_of(symbol)]
            else:
                self.names[row] = size
                size += _name_size(symbol) + 1
        if size >> 32:
            raise error("too-large", "the exported symbols' names are over 4 GiB")
        self.first_name = len(before)
        self.fill(section, size, WRITE_NAMES)
        copy_bytes(self.contents, span_of(before).data, len(before))

    def write_gnu_hash(self, section: SectionHandle) -> None:
        """A header, a Bloom filter, the buckets, and the hashes, whose bit 0 ends a bucket."""
        count: u64 = self.ids.count - self.first_hashed
        word_bits: u64 = 8 * self.word_size
        words: u64 = 1
        while words * word_bits < count * BLOOM_BITS_PER_SYMBOL:
            words *= 2
        size: u64 = 16 + words * self.word_size + 4 * (self.bucket_count + count)
        header = cython.cast(Indices, self.graph.fill_section(section.id, size))
        header[0], header[1], header[2], header[3] = (
            self.bucket_count,
            self.first_hashed,
            words,
            BLOOM_SHIFT,
        )
        bloom = cython.cast(Bytes, header + 4)
        buckets = cython.cast(Indices, bloom + words * self.word_size)
        chains, keys = buckets + self.bucket_count, self.sorted_keys
        for i in range(count):
            value, bucket = self.hashes[cython.cast(Index, keys[i])], keys[i] >> 32
            word = bloom + (value >> trailing_zeros(word_bits) & (words - 1)) * self.word_size
            word[(value & (word_bits - 1)) >> 3] |= 1 << (value & 7)
            word[(value >> BLOOM_SHIFT & (word_bits - 1)) >> 3] |= 1 << (value >> BLOOM_SHIFT & 7)
            is_last: cython.bint = i + 1 == count or keys[i + 1] >> 32 != bucket
            buckets[bucket] = buckets[bucket] or self.first_hashed + i
            chains[i] = value >> 1 << 1 | is_last

    def write_hash(self, section: SectionHandle) -> None:
        """The gABI's table, with as many buckets as symbols."""
        count = self.ids.count
        size: u64 = 8 + 8 * cython.cast(u64, count)
        header = cython.cast(Indices, self.graph.fill_section(section.id, size))
        header[0] = header[1] = count
        buckets, chains = header + 2, header + 2 + count
        hashes = Hasher(self.graph, True).hash_all(self.ids, self.column())
        for row in range(1, count):
            bucket, position = hashes[row] % count, self.positions[row]
            chains[position], buckets[bucket] = buckets[bucket], position

    def finish(self, section: SectionHandle, entries: EntryWriter) -> None:
        self.entries = entries
        self.fill(section, section.size, WRITE_ENTRIES)
        if self.overflow:
            message = f"a dynamic symbol is in a section past the first {elf.SHN_LORESERVE}"
            raise error("too-large", message)

    @cython.cfunc
    def fill(self, section: SectionHandle, size: u64, step: cython.int) -> cython.int:
        self.step, self.contents = step, self.graph.fill_section(section.id, size)
        return self.run_on_rows(self.ids.count, self.graph.thread_pool)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work_on_rows(self, first: Index, end: Index, worker: Index) -> cython.int:
        for row in range(max(first, 1), end):
            symbol = self.at(row)
            if self.step == WRITE_VERSIONS:
                self.write_version(row, symbol.version)
            elif self.step == WRITE_NAMES:
                if self.names[row] >= self.first_name:
                    copy_bytes(self.contents + self.names[row], symbol.name, _name_size(symbol))
            else:
                if row + LOOK_AHEAD < end:
                    prefetch(self.contents + self.positions[row + LOOK_AHEAD] * self.entries.size)
                place = self.contents + self.positions[row] * self.entries.size
                if self.entries.write(place, symbol, self.names[row], True):
                    set_flag(cython.address(self.overflow))
        return 0


@cython.final
@cython.cclass
class Hasher(Task):
    graph: Graph
    is_sysv: cython.bint
    ids: Vector
    hashes: Indices

    def __init__(self, graph: Graph, is_sysv: cython.bint) -> None:
        self.graph, self.is_sysv = graph, is_sysv

    @cython.cfunc
    def hash_all(self, ids: Vector, hashes: Indices) -> Indices:
        self.ids, self.hashes = ids, hashes
        self.run_on_rows(ids.count, self.graph.thread_pool)
        return hashes

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work_on_rows(self, first: Index, end: Index, worker: Index) -> cython.int:
        for row in range(first, end):
            symbol = _fetch(self.graph, cython.address(self.ids), row)
            name, size = symbol.name, _name_size(symbol)
            self.hashes[row] = _sysv_hash(name, size) if self.is_sysv else _gnu_hash(name, size)
        return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _fetch(graph: Graph, ids: VectorRef, row: Index) -> SymbolRef:
    """Return a row's symbol, and prefetch those that the loop will come to next."""
    if row + LOOK_AHEAD < ids.count:
        prefetch(graph.symbols + ids.data[row + LOOK_AHEAD])
        soon = graph.symbols + ids.data[row + LOOK_AHEAD // 2]
        prefetch(graph.sections + soon.section)
        prefetch(soon.name)
    return graph.symbols + ids.data[row]


def sysv_hash(name: bytes) -> int:
    return _sysv_hash(span_of(name).data, len(name))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _name_size(symbol: SymbolRef) -> u64:
    """The name's size without any @VERSION, which .gnu.version holds instead."""
    if symbol.flags & kinds.VERSIONED:
        return cython.cast(Bytes, find_byte(symbol.name, ord("@"), symbol.name_size)) - symbol.name
    return symbol.name_size


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _gnu_hash(name: Bytes, size: u64) -> u32:
    """Hash four letters in each step, since a step must wait for the one before."""
    value: u32 = 5381
    for step in range(size // 4):
        at = name + 4 * step
        value = value * (33 * 33 * 33 * 33) + (((at[0] * 33 + at[1]) * 33 + at[2]) * 33 + at[3])
    for i in range(size - size % 4, size):
        value = value * 33 + name[i]
    return value


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _sysv_hash(name: Bytes, size: u64) -> u32:
    value: u32 = 0
    for i in range(size):
        value = (value << 4) + name[i]
        value = (value ^ value >> 24 & 0xF0) & 0x0FFF_FFFF
    return value


@cython.cfunc
@cython.exceptval(check=False)
def _is_only_asked_for(symbol: SymbolRef) -> cython.bint:
    """Only -u, ENTRY or the like asks for it. Listing it would make the library's users need it."""
    return symbol.state == kinds.UNDEFINED and symbol.flags & kinds.REQUIRED and not symbol.file

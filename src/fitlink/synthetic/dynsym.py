"""The dynamic symbol table, with its names, its versions and its two kinds of hash table.

GNU's hash table covers only a tail of the symbols, sorted by bucket. Imports come before that.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, Slots, SymbolRef
from cython.cimports.fitlink.native.memory import Vector, index_at, push_index
from cython.cimports.fitlink.native.sorting import sort_by_high_half
from cython.cimports.fitlink.native.threads import Task
from cython.cimports.fitlink.native.types import (
    Bytes,
    Index,
    Indices,
    Words,
    copy_bytes,
    find_byte,
    prefetch,
    span_of,
    u32,
    u64,
    write16,
)
from cython.cimports.fitlink.synthetic.entries import EntryWriter
from cython.cimports.fitlink.synthetic.slots import own_slots

from fitlink.diagnostics import error
from fitlink.model.handles import SectionHandle

LOOK_AHEAD = cython.declare(Index, 16)
BLOOM_SHIFT = cython.declare(u32, 26)
BLOOM_BITS_PER_SYMBOL = cython.declare(u64, 12)


@cython.final
@cython.cclass
class DynamicSymbols:
    graph: Graph
    word_size: u64
    ids: Vector  # In the table's order, from the null symbol.
    first_hashed: Index
    hashes: Indices  # Of the symbols from `first_hashed` on.
    bucket_count: Index
    names_start: u64
    has_gnu_symbols = cython.declare(cython.bint, visibility="readonly")

    def __init__(self, graph: Graph, word_size: u64, used_only: cython.bint) -> None:
        """With `used_only`, an import is listed only if a live section needs it."""
        self.graph = graph
        self.word_size = word_size
        self.append(0)
        found = cython.declare(Vector, Vector(cython.NULL, 0, 0))
        wanted: u32 = kinds.ANY_NEED if used_only else kinds.ANY_NEED | kinds.REFERENCED
        for i in range(graph.globals.count):
            number = index_at(cython.address(graph.globals), i)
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
                    self.append(number)
        self.append_by_bucket(cython.cast(Indices, found.data), found.count)

    def __len__(self) -> int:
        return self.ids.count

    @cython.cfunc
    def append(self, symbol: Index) -> cython.int:
        if symbol:
            own_slots(self.graph, symbol).dynamic = self.ids.count
            self.graph.symbols[symbol].flags |= kinds.IN_DYNAMIC_TABLE
        return push_index(self.graph.arena, cython.address(self.ids), symbol)

    @cython.cfunc
    def append_by_bucket(self, symbols: Indices, count: Index) -> cython.int:
        arena = self.graph.arena
        self.first_hashed = self.ids.count
        self.bucket_count = count // 4 + 1
        self.hashes = cython.cast(Indices, arena.allocate(count * cython.sizeof(u32)))
        hasher = Hasher(self.graph)
        hashes = hasher.hash_all(symbols, count)
        keys = cython.cast(Words, arena.allocate(count * cython.sizeof(u64)))
        for i in range(count):
            keys[i] = cython.cast(u64, hashes[i] % self.bucket_count) << 32 | i
        keys = sort_by_high_half(arena, keys, count)
        arena.grow(cython.address(self.graph.slots), cython.sizeof(Slots), count)
        arena.grow(cython.address(self.ids), cython.sizeof(Index), count)
        for i in range(count):
            if i + LOOK_AHEAD < count:
                prefetch(self.graph.symbols + symbols[cython.cast(u32, keys[i + LOOK_AHEAD])])
            self.hashes[i] = hashes[cython.cast(u32, keys[i])]
            self.append(symbols[cython.cast(u32, keys[i])])
        return 0

    def versions_used(self) -> list[tuple[int, int]]:
        """The file and version number of each versioned import, without repeats."""
        used = set()
        for i in range(1, self.ids.count):
            symbol = self.at(i)
            if symbol.state == kinds.IMPORTED and symbol.version > elf.VER_NDX_GLOBAL:
                used.add((symbol.file, symbol.version))
        return sorted(used)

    @cython.cfunc
    @cython.exceptval(check=False)
    def at(self, position: Index) -> SymbolRef:
        """For loops that go through the table in order, and would miss the cache at each row."""
        symbols, ids = self.graph.symbols, cython.cast(Indices, self.ids.data) + position
        if position + LOOK_AHEAD < self.ids.count:
            prefetch(symbols + ids[LOOK_AHEAD])
            soon = symbols + ids[LOOK_AHEAD // 2]
            prefetch(self.graph.sections + soon.section)
            prefetch(soon.name)
        return symbols + ids[0]

    def write_versions(self, section: SectionHandle, imported: dict[tuple[int, int], int]) -> None:
        contents = self.graph.fill_section(section.id, 2 * cython.cast(u64, self.ids.count))
        for i in range(1, self.ids.count):
            symbol = self.at(i)
            version = symbol.version
            if symbol.state == kinds.IMPORTED:
                version = imported.get((symbol.file, symbol.version), elf.VER_NDX_GLOBAL)
            write16(contents + 2 * cython.cast(u64, i), version)

    def write_names(self, section: SectionHandle, before: bytes) -> None:
        """The symbols' names follow the strings that the other tables use."""
        size: u64 = len(before)
        self.names_start = size
        for i in range(1, self.ids.count):
            size += _name_size(self.at(i)) + 1
        if size >> 32:
            raise error("too-large", "the exported symbols' names are over 4 GiB")
        contents = self.graph.fill_section(section.id, size)
        copy_bytes(contents, span_of(before).data, self.names_start)
        contents += self.names_start
        for i in range(1, self.ids.count):
            symbol = self.at(i)
            copy_bytes(contents, symbol.name, _name_size(symbol))
            contents += _name_size(symbol) + 1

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
        chains = buckets + self.bucket_count
        for i in range(count):
            value = self.hashes[i]
            word = bloom + value // word_bits % words * self.word_size
            word[value % word_bits >> 3] |= 1 << (value & 7)
            word[(value >> BLOOM_SHIFT) % word_bits >> 3] |= 1 << (value >> BLOOM_SHIFT & 7)
            bucket = value % self.bucket_count
            buckets[bucket] = buckets[bucket] or self.first_hashed + i
            is_last: cython.bint = (
                i + 1 == count or self.hashes[i + 1] % self.bucket_count != bucket
            )
            chains[i] = value >> 1 << 1 | is_last

    def write_hash(self, section: SectionHandle) -> None:
        """The gABI's table, with as many buckets as symbols."""
        count: u64 = self.ids.count
        header = cython.cast(Indices, self.graph.fill_section(section.id, 8 + 8 * count))
        header[0] = header[1] = count
        buckets, chains = header + 2, header + 2 + count
        for i in range(1, count):
            symbol = self.at(i)
            bucket = _sysv_hash(symbol.name, _name_size(symbol)) % count
            chains[i], buckets[bucket] = buckets[bucket], i

    def finish(self, section: SectionHandle, entries: EntryWriter) -> None:
        contents = self.graph.fill_section(section.id, section.size)
        name: u64 = self.names_start
        for i in range(1, self.ids.count):
            symbol = self.at(i)
            if entries.write(contents + i * entries.size, symbol, name, True):
                raise error(
                    "too-large",
                    f"a dynamic symbol is in a section past the first {elf.SHN_LORESERVE}",
                )
            name += _name_size(symbol) + 1


@cython.final
@cython.cclass
class Hasher(Task):
    graph: Graph
    symbols: Indices
    hashes: Indices

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    @cython.cfunc
    def hash_all(self, symbols: Indices, count: Index) -> Indices:
        self.symbols = symbols
        self.hashes = cython.cast(Indices, self.graph.arena.allocate(count * cython.sizeof(u32)))
        self.run_on_rows(count, self.graph.threads)
        return self.hashes

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def work_on_rows(self, first: Index, end: Index, worker: Index) -> cython.int:
        rows = self.graph.symbols
        for i in range(first, end):
            if i + LOOK_AHEAD < end:
                prefetch(rows + self.symbols[i + LOOK_AHEAD])
                prefetch(rows[self.symbols[i + LOOK_AHEAD // 2]].name)
            symbol = rows + self.symbols[i]
            self.hashes[i] = _gnu_hash(symbol.name, _name_size(symbol))
        return 0


def sysv_hash(name: bytes) -> int:
    return _sysv_hash(span_of(name).data, len(name))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _name_size(symbol: SymbolRef) -> u64:
    """Without any @VERSION, which .gnu.version holds instead."""
    if symbol.flags & kinds.VERSIONED:
        return cython.cast(Bytes, find_byte(symbol.name, ord("@"), symbol.name_size)) - symbol.name
    return symbol.name_size


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _gnu_hash(name: Bytes, size: u64) -> u32:
    """Four letters to a step, since each step waits for the one before."""
    value: u32 = 5381
    for step in range(size // 4):
        at = name + 4 * step
        value = value * (33 * 33 * 33 * 33) + (((at[0] * 33 + at[1]) * 33 + at[2]) * 33 + at[3])
    for i in range(size - size % 4, size):
        value = value * 33 + name[i]
    return value


@cython.cfunc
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
    """By -u, ENTRY or the like, and in vain. To list it would make the library's users need it."""
    return symbol.state == kinds.UNDEFINED and symbol.flags & kinds.REQUIRED and not symbol.file

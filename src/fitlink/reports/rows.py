"""A flat table of named runs of addresses: a report's input sections, its symbols or its items.

A large program has hundreds of thousands of each, so they become Python objects only when asked.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.native.bytes import span_of, to_bytes
from cython.cimports.fitlink.native.memory import Arena, push
from cython.cimports.fitlink.native.sorting import sort_by_high_half
from cython.cimports.fitlink.native.types import Index, Span, Words, u8, u32, u64
from cython.cimports.fitlink.reports import item_kinds
from cython.cimports.fitlink.reports.rows import NO_SECTION, Row, RowRef, RowVector, row_at

KEY_COUNT = cython.declare(cython.int, 5)


class RowTable:
    def __init__(self, source: object = None) -> None:
        self.arena = Arena()
        self.vector: RowVector
        self.source = source  # It owns the memory that the names are in.

    def __len__(self) -> int:
        return self.vector.count

    def __getitem__(self, position: Index) -> tuple[int, int, int, bytes, int, int]:
        """A row's section, address, size, name, kind and owner."""
        if position >= self.vector.count:
            raise IndexError(position)
        row = row_at(self, position)
        name = to_bytes(row.name.data, row.name.size)
        return row.section, row.address, row.size, name, row.kind, row.owner

    def add(self, section: Index, address: u64, size: u64, name: Span, kind: u8) -> RowRef:
        added = push(self.arena, cython.address(self.vector), cython.sizeof(Row))
        row = self.vector.data + added
        row.section, row.address, row.size, row.kind = section, address, size, kind
        row.name, row.input = name, 0
        return row

    def append(
        self, section: Index, address: u64, size: u64, name: bytes, kind: u8, owner: Index = 0
    ) -> None:
        text = span_of(name)
        text.data = self.arena.copy(text.data, text.size)
        self.add(section, address, size, text, kind).owner = owner

    def sort(self) -> None:
        """By section and address. Of two names for one place, the larger or global one leads."""
        order = cython.cast(Words, self.arena.allocate(self.vector.count * cython.sizeof(u64)))
        for i in range(self.vector.count):
            order[i] = i
        for key in range(KEY_COUNT):
            order = self.reorder(order, key)
        moved = cython.cast(RowRef, self.arena.allocate(self.vector.count * cython.sizeof(Row)))
        for i in range(self.vector.count):
            moved[i] = row_at(self, cython.cast(Index, order[i]))[0]
        self.vector.data, self.vector.capacity = moved, self.vector.count

    def reorder(self, order: Words, key: cython.int) -> Words:
        """Sort positions, which are in the lower halves of `order`, by one more key."""
        in_order: cython.bint = True
        for i in range(self.vector.count):
            position = cython.cast(Index, order[i])
            order[i] = cython.cast(u64, _sort_key(row_at(self, position), key)) << 32 | position
            in_order &= not i or order[i - 1] >> 32 <= order[i] >> 32
        return order if in_order else sort_by_high_half(self.arena, order, self.vector.count)

    def start_of(self, section: Index) -> Index:
        """The first row of a section, or of a later one. The rows must be sorted."""
        low: Index = 0
        high: Index = self.vector.count
        while low < high:
            middle: Index = low + (high - low) // 2
            if row_at(self, middle).section < section:
                low = middle + 1
            else:
                high = middle
        return low

    def position_at(self, section: Index, address: u64) -> Index:
        """The last of a section's rows to start at or below an address, or else its first."""
        low: Index = self.start_of(section)
        high: Index = self.start_of(section + 1)
        while low + 1 < high:
            middle: Index = low + (high - low) // 2
            if row_at(self, middle).address <= address:
                low = middle
            else:
                high = middle
        return low

    def adopt_absolute(self, extents: list[tuple[int, int, int]]) -> None:
        """Move absolute symbols to the sections, given by number, start and end, that hold them."""
        first = self.start_of(NO_SECTION)
        for i in range(first, self.vector.count):
            row = row_at(self, i)
            for section, start, end in extents:
                if start <= row.address < end:
                    row.section = section
        if first < self.vector.count:
            self.sort()

    def input_sections(self) -> list[int]:
        return [row_at(self, i).input for i in range(self.vector.count)]

    def positions(self, section: Index) -> range:
        return range(self.start_of(section), self.start_of(section + 1))

    def totals(self, section: Index) -> dict[tuple[int, int], int]:
        """The bytes of one section, by owner and kind."""
        first, end = self.start_of(section), self.start_of(section + 1)
        most: u64 = 0
        for i in range(first, end):
            most = max(most, _owner_and_kind(row_at(self, i)))
        scratch = Arena()
        sums = cython.cast(Words, scratch.allocate((most + 1) * cython.sizeof(u64)))
        places = {}
        for i in range(first, end):
            row = row_at(self, i)
            if not sums[_owner_and_kind(row)]:
                places[row.owner, row.kind] = _owner_and_kind(row)
            sums[_owner_and_kind(row)] += row.size
        return {key: sums[cython.cast(u64, place)] for key, place in places.items()}

    def largest(self, section: Index, count: Index) -> list[int]:
        """The positions of a section's largest rows, largest first."""
        if not count:
            return []
        best: list[tuple[int, int]] = []
        threshold: u64 = 0
        for i in range(self.start_of(section), self.start_of(section + 1)):
            if row_at(self, i).size > threshold:
                best.append((~int(row_at(self, i).size), i))
                if len(best) == 2 * count:
                    best = sorted(best)[:count]
                    threshold = ~best[count - 1][0]
        return [position for _, position in sorted(best)[:count]]


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _owner_and_kind(row: RowRef) -> u64:
    return cython.cast(u64, row.owner) * (item_kinds.LABEL + 1) + row.kind


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _sort_key(row: RowRef, key: cython.int) -> u32:
    """The keys, from the least significant."""
    if key == 0:
        return 0 if row.binding == elf.STB_GLOBAL else 2 if row.binding == elf.STB_LOCAL else 1
    if key == 1:
        return ~cython.cast(u32, row.size if not row.size >> 32 else cython.cast(u64, -1))
    if key == 2:
        return cython.cast(u32, row.address)
    return row.address >> 32 if key == 3 else row.section

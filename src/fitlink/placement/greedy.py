"""First fit: take the pieces in a given order, and give each the lowest start that is free.

A binary tree over the slices holds the addresses in use, as sorted lists of merged stretches. A
piece consults a few lists that together cover its lifetime, and not every piece that it meets.
"""

import cython
from cython.cimports.fitlink.native.memory import Arena, push
from cython.cimports.fitlink.native.types import Index, i64
from cython.cimports.fitlink.placement.greedy import ListCursor, ListCursors, move_bytes
from cython.cimports.fitlink.placement.table import (
    Pieces,
    PieceTable,
    Stretch,
    StretchVector,
    StretchVectorRef,
    earliest,
    nowhere,
)

MOST_CURSORS = cython.declare(Index, 4 * 32)  # Four nodes on each level of the tree.
# A lifetime is recorded in nodes no wider than this fraction of the mean, so lists have few gaps.
PARTS_OF_A_LIFETIME = cython.declare(Index, 8)
STEPS_PER_LIST = cython.declare(i64, 80)


class FirstFit:
    """For each node, `touched` is in use at some time in it, and `covered` all through it."""

    def __init__(self, table: PieceTable) -> None:
        self.table = table
        self.arena = Arena()
        self.node_count = 4 * table.slice_count
        lists_size = self.node_count * cython.sizeof(StretchVector)
        self.touched = cython.cast(StretchVectorRef, self.arena.allocate(lists_size))
        self.covered = cython.cast(StretchVectorRef, self.arena.allocate(lists_size))
        self.cursors = cython.cast(
            ListCursors, self.arena.allocate(MOST_CURSORS * cython.sizeof(ListCursor))
        )
        self.cursor_count = 0
        self.steps = 0
        lives: i64 = 0
        for index in range(table.count):
            lives += table.pieces[index].end_slice - table.pieces[index].first_slice
        self.widest_cover = max(1, lives // table.count // PARTS_OF_A_LIFETIME)

    def pack(self, order: list[int]) -> int:
        """Set every start, to -1 where there is no room. Return the steps taken."""
        self.steps = 0
        for node in range(self.node_count):
            self.touched[node].count = self.covered[node].count = 0
        for index in order:
            piece: Pieces = self.table.pieces + cython.cast(Index, index)
            self.cursor_count = 0
            self.gather(piece, 1, 0, self.table.slice_count)
            piece.start = self.lowest_gap(piece)
            if piece.start >= 0:
                self.record(piece, 1, 0, self.table.slice_count)
        return self.steps

    def gather(self, piece: Pieces, node: Index, first: Index, end: Index) -> None:
        """Open a cursor on each list that holds addresses in use during the piece's life."""
        if end <= piece.first_slice or piece.end_slice <= first or not self.touched[node].count:
            return
        within = piece.first_slice <= first and end <= piece.end_slice
        used: StretchVectorRef = (self.touched if within else self.covered) + node
        if used.count:
            cursor: ListCursors = self.cursors + self.cursor_count
            cursor.next = used.data
            cursor.end = cursor.next + used.count
            self.cursor_count += 1
        if not within:
            self.gather(piece, 2 * node, first, (first + end) // 2)
            self.gather(piece, 2 * node + 1, (first + end) // 2, end)

    def lowest_gap(self, piece: Pieces) -> i64:
        """Go round the cursors until none of them moves the start."""
        start = piece.lowest
        tried: i64 = -1
        while start != tried:
            tried = start
            for index in range(self.cursor_count):
                cursor: ListCursors = self.cursors + index
                while cursor.next != cursor.end and cursor.next.low < start + piece.room:
                    start = max(start, cursor.next.high)
                    cursor.next += 1
                    self.steps += 1
            start = earliest(piece, start)
            self.steps += self.cursor_count
        return -1 if start == nowhere() else start

    def record(self, piece: Pieces, node: Index, first: Index, end: Index) -> cython.int:
        if end <= piece.first_slice or piece.end_slice <= first:
            return 0
        self.add(self.touched + node, piece.start, piece.start + piece.room)
        if (
            piece.first_slice <= first
            and end <= piece.end_slice
            and end - first <= self.widest_cover
        ):
            return self.add(self.covered + node, piece.start, piece.start + piece.room)
        self.record(piece, 2 * node, first, (first + end) // 2)
        return self.record(piece, 2 * node + 1, (first + end) // 2, end)

    def add(self, used: StretchVectorRef, low: i64, high: i64) -> cython.int:
        """Insert a stretch, merged with those that it touches."""
        push(self.arena, used, cython.sizeof(Stretch))
        stretches = used.data
        count: Index = used.count - 1
        first: Index = 0
        end: Index = count
        while first < end:
            middle: Index = (first + end) // 2
            if stretches[middle].high < low:
                first = middle + 1
            else:
                end = middle
        while end < count and stretches[end].low <= high:
            low, high = min(low, stretches[end].low), max(high, stretches[end].high)
            end += 1
        if end != first + 1:
            rest_size = (count - end) * cython.sizeof(Stretch)
            move_bytes(stretches + first + 1, stretches + end, rest_size)
        stretches[first].low, stretches[first].high = low, high
        used.count -= end - first
        self.steps += STEPS_PER_LIST
        return 0

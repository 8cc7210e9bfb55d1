"""Cutting a section into items that neither overlap nor leave a gap, so that they add up to it.

Input sections say whose the bytes are, and symbols say what they are. Where symbols overlap, as
aliases and the entry points of assembly routines do, the first gets the bytes, and the others are
its aliases.
"""

import cython
from cython.cimports.fitlink.native.bytes import compare_text, span_of, starts_with, to_bytes
from cython.cimports.fitlink.native.types import Index, Span, Text, u8, u64
from cython.cimports.fitlink.reports import item_kinds as kinds
from cython.cimports.fitlink.reports.rows import RowRef, RowTable, row_at

NO_NAME = cython.declare(bytes, b"")


@cython.final
@cython.cclass
class Itemizer:
    """`inputs` and `symbols` must be sorted. Sections must be cut in order."""

    inputs: RowTable
    symbols: RowTable
    items = cython.declare(RowTable, visibility="readonly")
    section: Index
    is_table: cython.bint
    alignment: u64  # If no inputs are known: the most that padding can have been for.
    done: u64  # The address up to which there are items.
    input: Index  # In a link, the id of the input section that is being cut.
    symbol: Index
    last_symbol: Index

    def __init__(self, inputs: RowTable, symbols: RowTable) -> None:
        self.inputs = inputs
        self.symbols = symbols
        self.items = RowTable((inputs, symbols))

    def cut(self, section: Index, start: u64, end: u64, alignment: u64, is_table: bool) -> None:
        self.section, self.is_table, self.done = section, is_table, start
        self.symbol = self.symbols.start_of(section)
        self.last_symbol = self.symbols.start_of(section + 1)
        first, last = self.inputs.start_of(section), self.inputs.start_of(section + 1)
        self.alignment = alignment if first == last else 0
        if first == last:
            self.cut_input(end, span_of(NO_NAME), kinds.UNNAMED, 0)
        for i in range(first, last):
            row = row_at(self.inputs, i)
            if row.size and row.address < end:
                self.add_item(row.address, span_of(NO_NAME), kinds.PADDING, 0)
                limit = row.address + min(row.size, end - row.address)
                self.input = row.input
                self.cut_input(limit, row.name, row.kind, row.owner)
                self.input = 0
        self.add_item(end, span_of(NO_NAME), kinds.PADDING, 0)

    def aliases(self) -> dict[int, list[tuple[int, bytes, int]]]:
        """By an item's position, the address, name and size of each other symbol in it."""
        found: dict[int, list[tuple[int, bytes, int]]] = {}
        for i in range(self.symbols.vector.count):
            symbol = row_at(self.symbols, i)
            position = self.items.position_at(symbol.section, symbol.address)
            if symbol.kind == kinds.LABEL or position == self.items.vector.count:
                continue
            item = row_at(self.items, position)
            is_inside: cython.bint = symbol.address - item.address <= item.size
            if item.section == symbol.section and is_inside and item.name.data != symbol.name.data:
                name = to_bytes(symbol.name.data, symbol.name.size)
                found.setdefault(position, []).append((symbol.address, name, symbol.size))
        return found

    @cython.cfunc
    def cut_input(self, end: u64, name: Span, kind: u8, owner: Index) -> cython.int:
        if kind == kinds.UNNAMED and self.is_table:
            kind = kinds.TABLE
        start = self.done
        while self.symbol < self.last_symbol and row_at(self.symbols, self.symbol).address < end:
            symbol = row_at(self.symbols, self.symbol)
            self.symbol += 1
            symbol = self.first_by_name(symbol)
            if symbol.kind == kinds.LABEL or symbol.address < (start if symbol.size else self.done):
                continue
            if not symbol.size and kind != kinds.UNNAMED:
                continue
            self.add_item(symbol.address, name, self.gap_kind(symbol.address, kind), owner)
            size: u64 = min(symbol.size or self.room_after(symbol), end - symbol.address)
            veneer: cython.bint = kind == kinds.VENEER or _is_veneer(symbol)
            named: u8 = kinds.VENEER if veneer else symbol.kind
            self.add_item(symbol.address + size, symbol.name, named, owner)
        return self.add_item(
            end, name, self.gap_kind(end, kind) if self.done > start else kind, owner
        )

    @cython.cfunc
    @cython.exceptval(check=False)
    def first_by_name(self, symbol: RowRef) -> RowRef:
        """Pass over a symbol's aliases. Their order varies between links, and a diff must not."""
        while self.symbol < self.last_symbol:
            alias = row_at(self.symbols, self.symbol)
            if alias.address != symbol.address or alias.size != symbol.size:
                break
            self.symbol += 1
            is_peer: cython.bint = alias.binding == symbol.binding and alias.kind == symbol.kind
            order = compare_text(alias.name.data, cython.cast(Text, symbol.name.data))
            if symbol.kind == kinds.LABEL or (is_peer and order < 0):
                symbol = alias
        return symbol

    @cython.cfunc
    @cython.exceptval(check=False)
    def room_after(self, symbol: RowRef) -> u64:
        """Assembly often gives a symbol no size. It then runs up to the next."""
        for i in range(self.symbol, self.last_symbol):
            following = row_at(self.symbols, i)
            if following.address > symbol.address and following.kind != kinds.LABEL:
                return following.address - symbol.address
        return cython.cast(u64, -1)

    @cython.cfunc
    @cython.exceptval(check=False)
    def gap_kind(self, end: u64, kind: u8) -> u8:
        """A linked file does not mark padding, so take a gap that alignment explains for it."""
        padding: cython.bint = end - self.done < min(self.alignment, end & -end)
        return kinds.PADDING if padding else kind

    @cython.cfunc
    def add_item(self, end: u64, name: Span, kind: u8, owner: Index) -> cython.int:
        """Make an item of whatever lies before `end` and is in none yet."""
        if end > self.done:
            item = self.items.add(self.section, self.done, end - self.done, name, kind)
            item.owner, item.input = owner, self.input
            self.done = end
        return 0


@cython.cfunc
def _is_veneer(symbol: RowRef) -> cython.bint:
    """By the names that fitlink, GNU ld and lld give them."""
    if symbol.kind != kinds.FUNCTION or not starts_with(symbol.name.data, b"__"):
        return False
    name = to_bytes(symbol.name.data, symbol.name.size)
    return name.endswith((b"_veneer", b"_from_thumb", b"_from_arm")) or b"Thunk_" in name

"""The lines of a map file that there is one of for each input section or symbol."""

import cython
from cython.cimports.fitlink.native.bytes import span_of
from cython.cimports.fitlink.native.types import Index, u64
from cython.cimports.fitlink.reports.listings.text_buffer import (
    TextBuffer,
    end_line,
    pad,
    put,
    room,
)
from cython.cimports.fitlink.reports.rows import RowRef, RowTable, row_at

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

NAME_WIDTH = cython.declare(u64, 16)
SIZE_WIDTH = cython.declare(u64, 10)
INDENT = b" " * 16


@cython.final
@cython.cclass
class MapLines:
    """`dot` is the address up to which a section has been listed."""

    text: TextBuffer
    dot = cython.declare(u64, visibility="readonly")
    digits: u64  # Of an address.
    labels: list[bytes]
    spell: "Callable[[int], bytes]"
    symbols: RowTable
    symbol: Index
    last_symbol: Index

    def __init__(
        self,
        text: TextBuffer,
        word_size: int,
        labels: list[bytes],
        spell: "Callable[[int], bytes]",
    ) -> None:
        self.text = text
        self.digits = 2 * word_size
        self.labels = labels
        self.spell = spell
        self.symbol = self.last_symbol = 0

    def address(self, value: int) -> bytes:
        return b"0x%0*x" % (self.digits, value % (1 << 4 * int(self.digits)))

    def start_section(self, symbols: RowTable, section: Index, address: u64) -> None:
        self.symbols, self.dot = symbols, address
        self.symbol, self.last_symbol = symbols.start_of(section), symbols.start_of(section + 1)

    def entry(self, name: bytes, address: u64, size: u64, rest: bytes) -> None:
        put(self.text, span_of(name))
        self.put_extent(len(name), address, size)
        self.text.add(rest + b"\n")

    @cython.ccall
    def fill(self, end: u64) -> cython.int:
        if end > self.dot:
            put(self.text, span_of(b" *fill*"))
            self.put_extent(len(b" *fill*"), self.dot, end - self.dot)
            put(self.text, span_of(b" \n"))
            self.dot = end
        return 0

    def data(self, address: u64, size: u64, rest: bytes) -> None:
        self.entry(b"", address, size, rest)
        self.dot = address + size

    def list_inputs(self, inputs: RowTable, positions: range) -> None:
        i: Index
        for i in positions:
            row = row_at(inputs, i)
            self.fill(row.address)
            pad(self.text, 1)
            put(self.text, row.name)
            self.put_extent(1 + row.name.size, row.address, row.size)
            pad(self.text, 1)
            put(self.text, span_of(self.labels[row.owner]))
            end_line(self.text)
            self.dot = max(self.dot, row.address + row.size)
            self.list_symbols(row)

    @cython.cfunc
    def list_symbols(self, section: RowRef) -> cython.int:
        end: u64 = section.address + section.size
        while self.symbol < self.last_symbol:
            symbol = row_at(self.symbols, self.symbol)
            marks_end: cython.bint = not symbol.size and symbol.owner == section.owner
            if symbol.address > end or (symbol.address == end and not marks_end):
                break
            self.symbol += 1
            if symbol.mapped:
                name = self.spell(symbol.input)
                pad(self.text, NAME_WIDTH)
                self.put_number(symbol.address, self.digits)
                pad(self.text, NAME_WIDTH)
                put(self.text, span_of(name))
                end_line(self.text)
        return 0

    @cython.cfunc
    def put_extent(self, name_size: u64, address: u64, size: u64) -> cython.int:
        """What follows a name, or goes below it if it is too long: an address and a size."""
        if name_size >= NAME_WIDTH - 1:
            end_line(self.text)
            name_size = 0
        pad(self.text, NAME_WIDTH - name_size)
        self.put_number(address, self.digits)
        digits: u64 = 1
        while digits < 16 and size >> 4 * digits:
            digits += 1
        pad(self.text, 1 + SIZE_WIDTH - min(2 + digits, SIZE_WIDTH))
        return self.put_number(size, digits)

    @cython.cfunc
    def put_number(self, value: u64, digits: u64) -> cython.int:
        place = room(self.text, 2 + digits)
        place[0], place[1] = ord("0"), ord("x")
        for i in range(digits):
            digit = value >> 4 * i & 15
            place[1 + digits - i] = digit + (ord("0") if digit < 10 else ord("a") - 10)
        return 0

"""The lines of a map file that there is one of for each input section or symbol."""

import cython
from cython.cimports.fitlink.native.types import Index, to_bytes, u64
from cython.cimports.fitlink.reports.rows import RowRef, Rows, row_at

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

NAME_WIDTH = 16
INDENT = b" " * NAME_WIDTH


@cython.final
@cython.cclass
class MapLines:
    """A map's text so far. `dot` is the address up to which a section has been listed."""

    text = cython.declare(bytearray, visibility="readonly")
    dot = cython.declare(u64, visibility="readonly")
    wide: cython.bint
    labels: list[bytes]
    spell: "Callable[[bytes], bytes]"
    symbols: Rows
    symbol: Index
    last_symbol: Index

    def __init__(
        self, word_size: int, labels: list[bytes], spell: "Callable[[bytes], bytes]"
    ) -> None:
        self.text = bytearray()
        self.wide = word_size == 8
        self.labels = labels
        self.spell = spell
        self.symbol = self.last_symbol = 0

    def start_section(self, symbols: Rows, section: Index, address: u64) -> None:
        self.symbols, self.dot = symbols, address
        self.symbol, self.last_symbol = symbols.start_of(section), symbols.start_of(section + 1)

    @cython.ccall
    def entry(self, name: bytes, address: u64, size: u64, rest: bytes) -> cython.int:
        """A name in its column, or above it if it is too long, then an address and a size."""
        self.text += name.ljust(NAME_WIDTH) if len(name) < NAME_WIDTH - 1 else name + b"\n" + INDENT
        self.text += b"%s %#10x%s\n" % (self.address(address), size, rest)
        return 0

    @cython.ccall
    def address(self, value: u64) -> bytes:
        return b"0x%016x" % value if self.wide else b"0x%08x" % (value & 0xFFFF_FFFF)

    @cython.ccall
    def fill(self, end: u64) -> cython.int:
        if end > self.dot:
            self.entry(b" *fill*", self.dot, end - self.dot, b" ")
            self.dot = end
        return 0

    def data(self, address: u64, size: u64, rest: bytes) -> None:
        self.entry(b"", address, size, rest)
        self.dot = address + size

    def list_inputs(self, inputs: Rows, positions: range) -> None:
        i: Index
        for i in positions:
            row = row_at(inputs, i)
            self.fill(row.address)
            name = b" " + to_bytes(row.name.data, row.name.size)
            self.entry(name, row.address, row.size, b" " + self.labels[row.owner])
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
                name = self.spell(to_bytes(symbol.name.data, symbol.name.size))
                self.text += b"".join([INDENT, self.address(symbol.address), INDENT, name, b"\n"])
        return 0

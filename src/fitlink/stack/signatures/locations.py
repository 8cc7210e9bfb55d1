"""Where a variable is kept (DWARF 5, sections 2.6 and 7.7, and DWARF 4 for `.debug_loc`).

Only the simplest expressions are read. A variable that has another is as good as not described.
"""

from __future__ import annotations

from collections.abc import Iterator
from io import BytesIO
from typing import Literal, NamedTuple

from fitlink.dwarf.tree import Entry

SECTIONS = (b".debug_info", b".debug_addr", b".debug_loc", b".debug_loclists")
AT_LOCATION, AT_LOW_PC, AT_ADDR_BASE, AT_LOCLISTS_BASE = 0x02, 0x11, 0x73, 0x8C
OP_ADDR, OP_PLUS_UCONST, OP_REG0, OP_FBREG, OP_ADDRX = 0x03, 0x23, 0x50, 0x91, 0xA1
BASE_ADDRESSX, STARTX_LENGTH, OFFSET_PAIR, BASE_ADDRESS, START_END, START_LENGTH = 1, 3, 4, 6, 7, 8
REGISTERS = 32


class Location(NamedTuple):
    kind: Literal["register", "frame", "memory"]
    number: int  # Of the register, or the offset from the frame's base, or the address.


def read_number(stream: BytesIO, size: int) -> int:
    return int.from_bytes(stream.read(size), "little")


def read_leb128(stream: BytesIO, *, signed: bool = False) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = read_number(stream, 1)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value - (signed and byte >> 6) * (0x80 << shift)
    return 0


class Locations:
    """Those of the entries of one unit."""

    def __init__(self, contents: dict[bytes, bytes], offset: int, root: Entry, word: int) -> None:
        self.contents, self.root, self.word = contents, root, word
        self.version = read_number(self.open(b".debug_info", offset + 4), 2)

    def open(self, section: bytes, offset: int) -> BytesIO:
        stream = BytesIO(data := self.contents.get(section, b""))
        stream.seek(offset if 0 <= offset < len(data) else len(data))
        return stream

    def base(self, attribute: int) -> int:
        value = self.root.attributes.get(attribute)
        return value if isinstance(value, int) else 0

    def address(self, index: int) -> int:
        place = self.base(AT_ADDR_BASE) + index * self.word
        return read_number(self.open(b".debug_addr", place), self.word)

    def of(self, entry: Entry, scope: list[tuple[int, int]]) -> Iterator[tuple[int, int, Location]]:
        """Each location, after the start and end of the code for which it holds."""
        value = entry.attributes.get(AT_LOCATION)
        if isinstance(value, int):
            found = list(self.entries(value) if self.version == 5 else self.pairs(value))
        else:
            found = [(start, end, value) for start, end in scope if value]
        for start, end, expression in found:
            if location := self.simple(expression):
                yield start, end, location

    def simple(self, expression: object) -> Location | None:
        if not isinstance(expression, bytes):
            return None
        stream = BytesIO(expression)
        operator = read_number(stream, 1)
        if OP_REG0 <= operator < OP_REG0 + REGISTERS:
            location = Location("register", operator - OP_REG0)
        elif operator == OP_FBREG:
            location = Location("frame", read_leb128(stream, signed=True))
        elif operator == OP_ADDR:
            location = Location("memory", read_number(stream, self.word))
        elif operator == OP_ADDRX:
            location = Location("memory", self.address(read_leb128(stream)))
        else:
            return None
        # LLVM places a variable by its offset in the block that it has merged it into.
        if location.kind == "memory" and expression[stream.tell() :][:1] == bytes([OP_PLUS_UCONST]):
            stream.read(1)
            location = Location("memory", location.number + read_leb128(stream))
        return None if stream.read() else location

    def pairs(self, offset: int) -> Iterator[tuple[int, int, bytes]]:
        stream, base = self.open(b".debug_loc", offset), self.base(AT_LOW_PC)
        while any(pair := (read_number(stream, self.word), read_number(stream, self.word))):
            if pair[0] == (1 << 8 * self.word) - 1:
                base = pair[1]
            else:
                yield base + pair[0], base + pair[1], stream.read(read_number(stream, 2))

    def entries(self, offset: int) -> Iterator[tuple[int, int, bytes]]:
        if table := self.base(AT_LOCLISTS_BASE):  # A unit that has the table refers to it by index.
            offset = table + read_number(self.open(b".debug_loclists", table + 4 * offset), 4)
        stream, base = self.open(b".debug_loclists", offset), self.base(AT_LOW_PC)
        while kind := read_number(stream, 1):
            if kind == OFFSET_PAIR:
                start, end = base + read_leb128(stream), base + read_leb128(stream)
            elif kind in (BASE_ADDRESSX, STARTX_LENGTH):
                start = end = self.address(read_leb128(stream))
            elif kind in (BASE_ADDRESS, START_END, START_LENGTH):
                start = end = read_number(stream, self.word)
            else:
                return
            if kind in (BASE_ADDRESSX, BASE_ADDRESS):
                base = start
                continue
            if kind == START_END:
                end = read_number(stream, self.word)
            elif kind != OFFSET_PAIR:
                end += read_leb128(stream)
            yield start, end, stream.read(read_leb128(stream) & 0xFFFF)

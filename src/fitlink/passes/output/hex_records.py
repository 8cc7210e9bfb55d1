"""Intel HEX and Motorola S-records.

A line is a mark, then in hexadecimal a count, an address, up to 16 bytes and a checksum. Intel's
addresses have 16 bits, and lines of another kind set the upper ones. Motorola's have 2, 3 or 4
bytes: data lines are then S1, S2 or S3, and the last is S9, S8 or S7.
"""

import cython
from cython.cimports.fitlink.native.bytes import span_of, to_bytes
from cython.cimports.fitlink.native.types import Bytes, u8, u64

from fitlink.model.statements import OutputSection

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

ROW_SIZE = cython.declare(u64, 16)
LONGEST_LINE = cython.declare(u64, 48)
BUFFER_SIZE = cython.declare(u64, 64 << 10)
HEX_DATA, HEX_END, HEX_UPPER_ADDRESS, HEX_ENTRY = 0, 1, 4, 5


def as_records(form: str, sections: list[OutputSection], packed: bytes, entry: int) -> bytes:
    parts: list[bytes] = []
    write_records(form, sections, packed, entry, parts.append)
    return b"".join(parts)


def write_records(
    form: str,
    sections: list[OutputSection],
    packed: bytes,
    entry: int,
    write: "Callable[[bytes], object]",
) -> None:
    """Each section's bytes are at its offset in `packed`, and all addresses have 32 bits."""
    highest = max([each.load_address + each.size - 1 for each in sections] + [entry])
    width = 0 if form == "ihex" else max((highest.bit_length() + 7) // 8, 2)
    text = RecordWriter(write, width)
    data = span_of(packed).data
    if width:
        text.s_line(0, 2, 0, data, 0)
    for section in sections:
        offset: u64 = section.offset
        text.rows(section.load_address, data + offset, section.size)
    if width:
        text.s_line(11 - width, width, entry, data, 0)
    else:
        if entry:
            text.hex_value(HEX_ENTRY, entry, 4)
        text.hex_value(HEX_END, 0, 0)
    text.flush()


@cython.final
@cython.cclass
class RecordWriter:
    write: "Callable[[bytes], object]"
    buffer: bytes
    letters: Bytes
    size: u64
    total: u8  # The sum of the line's bytes so far.
    width: u8  # The size of an S-record's address, or 0 for Intel HEX.
    upper: u64

    def __init__(self, write: "Callable[[bytes], object]", width: u8) -> None:
        self.write, self.buffer = write, bytes(BUFFER_SIZE + LONGEST_LINE)
        self.letters = span_of(self.buffer).data
        self.width = width
        self.upper = 1 << 16

    @cython.cfunc
    def rows(self, address: u64, data: Bytes, size: u64) -> cython.void:
        """Rows end at multiples of their size, so that none crosses a 64 KiB boundary."""
        kind: u8 = HEX_DATA
        while size:
            count: u64 = min(size, ROW_SIZE - address % ROW_SIZE)
            if self.width:
                self.s_line(self.width - 1, self.width, address, data, count)
            else:
                if address >> 16 != self.upper:
                    self.upper = address >> 16
                    self.hex_value(HEX_UPPER_ADDRESS, self.upper, 2)
                self.begin_hex(kind, address, count)
                self.end(data, count, 0)
            address, data, size = address + count, data + count, size - count

    @cython.cfunc
    def hex_value(self, kind: u8, value: u64, size: u8) -> cython.void:
        self.begin_hex(kind, 0, size)
        self.number(value, size)
        self.end(cython.NULL, 0, 0)

    @cython.cfunc
    def begin_hex(self, kind: u8, address: u64, count: u64) -> cython.void:
        self.letter(ord(":"))
        self.number(count, 1)
        self.number(address, 2)
        self.number(kind, 1)

    @cython.cfunc
    def s_line(self, kind: u8, width: u8, address: u64, data: Bytes, count: u64) -> cython.void:
        self.letter(ord("S"))
        self.letter(ord("0") + kind)
        self.number(width + count + 1, 1)
        self.number(address, width)
        self.end(data, count, 0xFF)

    @cython.cfunc
    def end(self, data: Bytes, count: u64, total: u8) -> cython.void:
        """Add the data, and the checksum that brings the line's bytes to `total`."""
        letters, sum_of_bytes = self.letters + self.size, self.total
        for i in range(count):
            sum_of_bytes += data[i]
            _put_digits(letters + 2 * i, data[i])
        self.size += 2 * count
        self.number(total - sum_of_bytes, 1)
        self.total = 0
        self.letter(ord("\r"))
        self.letter(ord("\n"))
        if self.size >= BUFFER_SIZE:
            self.flush()

    @cython.cfunc
    def flush(self) -> cython.void:
        self.write(to_bytes(self.letters, self.size))
        self.size = 0

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def number(self, value: u64, size: u8) -> cython.void:
        while size:
            size -= 1
            byte: u8 = value >> 8 * size & 0xFF
            self.total += byte
            _put_digits(self.letters + self.size, byte)
            self.size += 2

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def letter(self, letter: u8) -> cython.void:
        self.letters[self.size] = letter
        self.size += 1


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _put_digits(letters: Bytes, byte: u8) -> cython.void:
    digits: cython.p_char = b"0123456789ABCDEF"
    letters[0], letters[1] = digits[byte >> 4], digits[byte & 15]

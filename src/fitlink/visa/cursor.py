"""Stepping through unpadded little-endian fields, with an error in place of any overrun."""

import cython
from cython.cimports.fitlink.native.bytes import find_byte, fits, read16, read32, span_of, to_bytes
from cython.cimports.fitlink.native.types import Bytes, u32, u64

from fitlink.diagnostics import LinkError, error


class Cursor:
    """A position in `data`, which lies at offset `base` of the file called `source`.

    Errors name the `subject`, the record that is being read.
    """

    def __init__(self, data: bytes, source: str, subject: str, base: u64 = 0) -> None:
        self.data = data
        self.start = span_of(data).data
        self.end = len(data)
        self.position = 0
        self.base = base
        self.source = source
        self.subject = subject

    def advance(self, size: u64, what: str) -> Bytes:
        """Step over `size` bytes, and return the first."""
        if not fits(self.position, size, self.end):
            raise self.fault(f"cut short in {what}", self.position)
        self.position += size
        return self.start + (self.position - size)

    def skip_string(self) -> cython.int:
        here: Bytes = self.start + self.position
        terminator: Bytes = cython.cast(Bytes, find_byte(here, 0, self.end - self.position))
        if not terminator:
            raise self.fault("cut short in its strings", self.position)
        self.position += terminator - here + 1
        return 0

    def number(self, width: u64, what: str) -> u32:
        place: Bytes = self.advance(width, what)
        if width == 1:
            return place[0]
        return read16(place) if width == 2 else read32(place)

    def counted(self, width: u64, what: str) -> bytes:
        """Read a length of this width, then that many bytes."""
        size: u64 = self.number(width, what)
        return to_bytes(self.advance(size, what), size)

    def fault(self, problem: str, position: u64) -> LinkError:
        offset = self.base + position
        message = f"{self.subject}: {problem} (at offset {offset})"
        return error("visa-malformed", message, place=self.source, offset=offset)

"""Searching for several magics at once."""

from __future__ import annotations

import cython
from cython.cimports.cpython.memoryview import PyMemoryView_GET_BUFFER
from cython.cimports.fitlink.native.bytes import read16
from cython.cimports.fitlink.native.types import Bytes, u64


@cython.final
@cython.cclass
class Magics:
    """Rules out most places by their first four bytes."""

    pairs: bytearray  # By a pair of bytes: bit 0 if a magic starts so, and bit 1 if one goes on so.

    def __init__(self, magics: list[bytes]) -> None:
        self.pairs = bytearray(1 << 16)
        for magic in magics:
            self.pairs[int.from_bytes(magic[:2], "little")] |= 1
            self.pairs[int.from_bytes(magic[2:4], "little")] |= 2

    def find(self, data: memoryview, start: u64) -> int:
        """The first offset from `start` on at which a magic may be, or -1."""
        text = cython.cast(Bytes, PyMemoryView_GET_BUFFER(data).buf)
        pairs = cython.cast(Bytes, self.pairs)
        size: u64 = len(data)
        while start + 4 <= size:
            if pairs[read16(text + start)] & 1 and pairs[read16(text + start + 2)] & 2:
                return start
            start += 1
        return -1

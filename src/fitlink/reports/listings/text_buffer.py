"""A listing's text, written out piece by piece, since a map can be as large as a program."""

import cython
from cython.cimports.cpython.bytearray import PyByteArray_AS_STRING
from cython.cimports.fitlink.native.bytes import span_of
from cython.cimports.fitlink.native.types import Bytes, u64
from cython.cimports.fitlink.reports.listings.text_buffer import put

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

SMALLEST_CAPACITY = cython.declare(u64, 64 << 10)


class TextBuffer:
    def __init__(self, write: "Callable[[memoryview], object]") -> None:
        self.write = write
        self.storage = bytearray()
        self.size = self.capacity = 0
        self.make_room(0)

    def add(self, text: bytes) -> None:
        put(self, span_of(text))

    def make_room(self, count: u64) -> cython.int:
        self.flush()
        if self.capacity < max(count, SMALLEST_CAPACITY):
            self.storage = bytearray(max(count, SMALLEST_CAPACITY))
            self.start = cython.cast(Bytes, PyByteArray_AS_STRING(self.storage))
            self.capacity = len(self.storage)
        return 0

    def flush(self) -> None:
        self.write(memoryview(self.storage)[: self.size])
        self.size = 0

"""AMD's AI Engine tiles: their memories, and how a core sees those of its neighbours.

A core reaches four data memories, each through a window of its address space, and one of the four
is its own. A buffer that two cores share therefore has a different address in each.
"""

import re
from typing import NamedTuple

SOUTH, WEST, NORTH, EAST = range(4)
PROGRAM_BYTES = 16 << 10
NARROW_VECTOR = 32
BANK_SECTION = re.compile(r"\.aie\.bank(\d{1,4})(?:\..*)?")  # Data that must lie in one bank.


class Device(NamedTuple):
    size: int
    banks: int
    alignment: int  # Of the stack, and of the widest access to a buffer.
    first_window: int | None = None  # The windows follow one another. A memory tile has no core.
    staggered: bool = False  # Whether a core on an even row has its own memory to its west.

    def buffer_alignment(self, size: int, *, pinned: bool) -> int:
        """A wide vector store to a buffer that is aligned for a narrow one loses data silently."""
        narrow = pinned or size < self.alignment
        return min(self.alignment, NARROW_VECTOR) if narrow else self.alignment

    def window(self, core: tuple[int, int], tile: tuple[int, int]) -> int | None:
        """Where a core sees a tile's memory, if it does. Both are given as column and row."""
        west_column = 0 if self.staggered and core[1] % 2 == 0 else -1
        sides = {(0, -1): SOUTH, (west_column, 0): WEST, (0, 1): NORTH, (west_column + 1, 0): EAST}
        side = sides.get((tile[0] - core[0], tile[1] - core[1]))
        if side is None or self.first_window is None:
            return None
        return self.first_window + side * self.size

    def bank_at(self, address: int) -> int | None:
        """The bank that a core reaches at an address, in any of its windows."""
        side, offset = divmod(address - (self.first_window or 0), self.size)
        return offset * self.banks // self.size if SOUTH <= side <= EAST else None


DEVICES = {
    "aie1": Device(32 << 10, 4, 32, 0x20000, staggered=True),
    "aie2": Device(64 << 10, 4, 32, 0x40000),
    "aie2p": Device(64 << 10, 4, 64, 0x40000),
    "aie2-memtile": Device(512 << 10, 8, 4),
    "aie2p-memtile": Device(512 << 10, 8, 4),
}

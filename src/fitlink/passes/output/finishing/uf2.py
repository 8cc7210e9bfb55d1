"""UF2, the format of boot loaders that appear as a USB drive (github.com/microsoft/uf2).

A file is a row of 512-byte blocks, each of which stands alone. The format allows any payload up to
476 bytes, but boot loaders such as the RP2040's take only whole pages of 256.
"""

from __future__ import annotations

from struct import Struct

# Two magic numbers, flags, address, size, number, count, family, payload, and a magic number.
BLOCK = Struct("<8I476sI")
FIRST_MAGIC, SECOND_MAGIC, LAST_MAGIC = 0x0A324655, 0x9E5D5157, 0x0AB16F30
HAS_FAMILY = 0x2000
PAGE = 256


def as_uf2(runs: list[tuple[int, bytes]], family: int, fill: int) -> bytes:
    """`runs` are bytes with their addresses. What they leave of a page holds `fill`."""
    pages: dict[int, bytearray] = {}
    for address, data in runs:
        end = address + len(data)
        for start in range(address - address % PAGE, end, PAGE):
            page = pages.setdefault(start, bytearray([fill]) * PAGE)
            low, high = max(start, address), min(start + PAGE, end)
            page[low - start : high - start] = data[low - address : high - address]
    head = FIRST_MAGIC, SECOND_MAGIC, HAS_FAMILY if family else 0
    return b"".join(
        BLOCK.pack(*head, start, PAGE, number, len(pages), family, pages[start], LAST_MAGIC)
        for number, start in enumerate(sorted(pages))
    )

"""The formats that flashing tools take: raw binary, Intel HEX and Motorola S-records.

Each holds only the bytes that are loaded, at their load addresses, as objcopy would give them.
"""

from __future__ import annotations

from fitlink.diagnostics import error, show, warning

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from fitlink.model.outcome import Outcome
    from fitlink.model.statements import OutputSection

    Rows = Iterator[tuple[int, bytes]]

LARGEST_BINARY = 1 << 32
SUSPICIOUS_GAP = 64 << 20
LARGEST_TEXT = 64 << 20  # Of the bytes to be written as records.
ROW_SIZE = 16
HEX_DATA, HEX_END, HEX_UPPER_ADDRESS, HEX_ENTRY = 0, 1, 4, 5


def stored_sections(sections: list[OutputSection]) -> list[OutputSection]:
    stored = [each for each in sections if each.allocated and each.stored and each.size]
    return sorted(stored, key=lambda section: section.load_address)


def spread(sections: list[OutputSection], outcome: Outcome) -> int:
    """Give each section its offset in a raw binary, and return the binary's size."""
    size, last = 0, None
    for section in sections:
        section.offset = section.load_address - sections[0].load_address
        gap, size = section.offset - size, max(size, section.offset + section.size)
        notes: list[str] = []
        if last and gap >= SUSPICIOUS_GAP:
            notes = [
                f"{show(section.name)} is loaded {gap} bytes after {show(last.name)}",
                "store it in flash with AT>, mark it (NOLOAD), or write ihex or srec",
            ]
        if size > LARGEST_BINARY:
            message = f"the raw binary would be over {LARGEST_BINARY} bytes"
            raise error("too-large", message, place=section.place, notes=notes)
        if notes:
            message = "the raw binary is mostly a gap"
            outcome.add([warning("large-gap", message, place=section.place, notes=notes, gap=gap)])
        last = section
    return size


def pack(sections: list[OutputSection]) -> int:
    """Give the sections consecutive offsets, and return the sum of their sizes."""
    size = 0
    for section in sections:
        section.offset, size = size, size + section.size
        if section.load_address + section.size > 1 << 32:
            message = f"{show(section.name)} is loaded past the 32-bit addresses of this format"
            raise error("too-large", message, place=section.place)
    if size > LARGEST_TEXT:
        message = f"ihex and srec are limited to {LARGEST_TEXT} bytes, and the image has {size}"
        raise error("too-large", message, notes=["--oformat=binary has no such limit"])
    return size


def as_records(format: str, sections: list[OutputSection], packed: bytes, entry: int) -> bytes:
    rows = _rows(sections, packed)
    entry &= 0xFFFF_FFFF
    if format == "ihex":
        lines = _hex_lines(rows, entry)
    else:
        highest = max([entry, *(each.load_address + each.size - 1 for each in sections)])
        lines = _s_lines(rows, entry, max((highest.bit_length() + 7) // 8, 2))
    return "".join(lines).upper().encode()


def _rows(sections: list[OutputSection], packed: bytes) -> Rows:
    """Rows end at multiples of their size, so that none crosses a 64 KiB boundary."""
    for section in sections:
        start, end = section.load_address, section.load_address + section.size
        shift = section.offset - start
        for stop in range(start - start % ROW_SIZE + ROW_SIZE, end + ROW_SIZE, ROW_SIZE):
            yield start, packed[start + shift : min(stop, end) + shift]
            start = stop


def _hex_lines(rows: Rows, entry: int) -> Iterator[str]:
    def line(kind: int, address: int, data: bytes) -> str:
        record = bytes((len(data), address >> 8 & 0xFF, address & 0xFF, kind)) + data
        return f":{record.hex()}{-sum(record) & 0xFF:02x}\r\n"

    upper = None
    for address, data in rows:
        if address >> 16 != upper:
            upper = address >> 16
            yield line(HEX_UPPER_ADDRESS, 0, upper.to_bytes(2, "big"))
        yield line(HEX_DATA, address, data)
    if entry:
        yield line(HEX_ENTRY, 0, entry.to_bytes(4, "big"))
    yield line(HEX_END, 0, b"")


def _s_lines(rows: Rows, entry: int, width: int) -> Iterator[str]:
    """With addresses of 2, 3 or 4 bytes, data are S1, S2 or S3 and the end is S9, S8 or S7."""

    def line(kind: int, address: bytes, data: bytes) -> str:
        record = bytes((len(address) + len(data) + 1,)) + address + data
        return f"S{kind}{record.hex()}{~sum(record) & 0xFF:02x}\r\n"

    yield line(0, bytes(2), b"")
    for address, data in rows:
        yield line(width - 1, address.to_bytes(width, "big"), data)
    yield line(11 - width, entry.to_bytes(width, "big"), b"")

"""The formats that flashing tools take: raw binary, Intel HEX and Motorola S-records.

Each holds only the bytes that are loaded, at their load addresses, as objcopy would give them.
"""

from __future__ import annotations

from fitlink.diagnostics import error, show, warning

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.outcome import Outcome
    from fitlink.model.statements import OutputSection

LARGEST_BINARY = 1 << 32
SUSPICIOUS_GAP = 64 << 20
LARGEST_TEXT = 64 << 20  # Of the bytes to be written as records.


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


def overlapping(sections: list[OutputSection]) -> set[OutputSection]:
    """Those of the stored sections that share a load address with another."""
    found: set[OutputSection] = set()
    end, furthest = 0, None
    for section in sections:
        if furthest and section.load_address < end:
            found |= {furthest, section}
        if section.load_address + section.size > end:
            end, furthest = section.load_address + section.size, section
    return found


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

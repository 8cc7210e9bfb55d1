"""The table of exception vectors on Arm's A and R profiles: eight instructions, mostly jumps."""

from __future__ import annotations

from fitlink.elf import constants as elf
from fitlink.elf.image import Image
from fitlink.stack.firmware import word_at

ALIGNMENT, VECTORS = 32, 8
LEAST_JUMPS = 5
FIQ, IRQ, SUPERVISOR, ABORT, UNDEFINED = 0x11, 0x12, 0x13, 0x17, 0x1B
# The mode that each vector enters. The first is reset, and the sixth is only a hypervisor's.
MODES = {1: UNDEFINED, 2: SUPERVISOR, 3: ABORT, 4: ABORT, 6: IRQ, 7: FIQ}


def find_tables(image: Image) -> list[int]:
    places = {image.entry & ~1, *(one.address & ~1 for one in image.symbols if one.section)}
    places.update(one.address for one in image.sections if one.flags & elf.SHF_ALLOC)
    tables = [one for one in sorted(places) if not one % ALIGNMENT and is_table(image, one)]
    # A row of handlers that each loop for ever looks like a table, if it happens to be aligned.
    handlers = {start for table in tables for start, _ in handlers_of(image, table)}
    return [one for one in tables if one not in handlers or branch_at(image, one) != one]


def is_table(image: Image, address: int) -> bool:
    """Jumps into the middle of a function are the cases of a switch, and have no label."""
    slots = range(address, address + 4 * VECTORS, 4)
    jumps = sum(
        branch_at(image, one) is not None or literal_at(image, one) is not None for one in slots
    )
    return jumps >= LEAST_JUMPS


def branch_at(image: Image, slot: int) -> int | None:
    """Where A32's `b` or Thumb's `b.w` goes."""
    word = word_at(image, slot)
    if word >> 24 == 0xEA:
        return slot + 8 + 4 * ((word & 0x7F_FFFF) - (word & 0x80_0000))
    if word & 0xD000_F800 != 0x9000_F000:
        return None
    sign = word >> 10 & 1
    upper = (word >> 28 & 2 | word >> 27 & 1) ^ (0 if sign else 3)
    return slot + 4 + 2 * ((upper << 21 | (word & 0x3FF) << 11 | word >> 16 & 0x7FF) - (sign << 23))


def literal_at(image: Image, slot: int) -> int | None:
    """The word that `ldr pc` reads, in either state."""
    word = word_at(image, slot)
    if word & 0xFF7F_F000 == 0xE51F_F000:
        return slot + 8 + (word & 0xFFF) * (1 if word & 1 << 23 else -1)
    if word & 0xF000_FF7F == 0xF000_F85F:
        return slot + 4 + (word >> 16 & 0xFFF) * (1 if word & 0x80 else -1)
    return None


def literals_of(image: Image, table: int) -> set[int]:
    places = (literal_at(image, table + 4 * number) for number in range(VECTORS))
    return {place for place in places if place is not None}


def target_of(image: Image, slot: int) -> int:
    """The handler. It is the vector itself unless that is a jump to a known place."""
    literal = literal_at(image, slot)
    target = branch_at(image, slot) if literal is None else word_at(image, literal) or None
    code = None if target is None else image.section_at(target)
    return slot if target is None or not code or not code.flags & elf.SHF_EXECINSTR else target & ~1


def handlers_of(image: Image, table: int) -> list[tuple[int, int]]:
    """Each handler, with the mode that it is entered in."""
    return [(target_of(image, table + 4 * number), mode) for number, mode in MODES.items()]

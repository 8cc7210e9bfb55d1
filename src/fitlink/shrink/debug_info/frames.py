"""Call frame information (section 6.4), in .debug_frame and in .eh_frame."""

import struct

import cython
from cython.cimports.fitlink.dwarf.units import Unit, read_length
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.native.bytes import text_to_bytes
from cython.cimports.fitlink.native.cursor import (
    Cursor,
    CursorRef,
    read_number,
    read_text,
    read_uleb,
    skip,
)
from cython.cimports.fitlink.native.types import u64
from cython.cimports.fitlink.shrink.code.machine import Machine
from cython.cimports.fitlink.shrink.debug_info.tables import Table

from fitlink.model.handles import SectionHandle, add_local, add_section
from fitlink.model.statements import OutputSection
from fitlink.targets.base import Target

ADVANCE_LOC, OFFSET = 1, 2  # In an instruction's top two bits.
SET_LOC, ADVANCE_LOC1, ADVANCE_LOC4, DEF_CFA = 1, 2, 4, 12
# The operands of the other instructions: n is a LEB128 number, and b a block.
OPERANDS = {
    **dict.fromkeys((0x00, 0x0A, 0x0B, 0x2D), ""),
    **dict.fromkeys((0x06, 0x07, 0x08, 0x0D, 0x0E, 0x13, 0x2E), "n"),
    **dict.fromkeys((0x05, 0x09, 0x0C, 0x11, 0x12, 0x14, 0x15, 0x2F), "nn"),
    0x0F: "b",
    0x10: "nb",
    0x16: "nb",
}
POINTER_SIZES = {2: 2, 3: 4, 4: 8}  # By the low three bits of an encoding. 0 is an address.


def correct_frames(table: Table, word_size: u64, is_loaded: bool) -> bool:
    """Return whether all the records were understood."""
    body = cython.declare(Cursor)
    cursor = cython.address(body)
    unit = cython.declare(Unit)
    cies: dict[int, tuple[int, int, bool]] = {}
    end: u64 = 0
    while end < table.size:
        start = end
        table.open(cursor, start)
        length = read_length(cursor, cython.address(unit))
        if cursor.failed or length > cursor.end - cursor.offset:
            return False
        end = cursor.end = cursor.offset + length
        if not length:
            continue
        place = cursor.offset
        size: u64 = 4 if is_loaded else unit.offset_size
        pointer = read_number(cursor, size)
        if pointer == 0 if is_loaded else pointer & 0xFFFF_FFFF == 0xFFFF_FFFF:
            cies[start] = _read_cie(cursor, word_size)
        elif cie := cies.get(place - pointer if is_loaded else pointer):
            _correct_fde(table, cursor, cie[0], cie[1], cie[2])
        else:
            return False
        if cursor.failed:
            return False
    return True


@cython.cfunc
def _read_cie(cursor: CursorRef, word_size: u64) -> tuple[int, int, bool]:
    """The unit of steps, the size of an address, and whether FDEs have augmentation data."""
    version = read_number(cursor, 1)
    augmentation = text_to_bytes(read_text(cursor))
    skip(cursor, 2 if version >= 4 else 0)
    step = read_uleb(cursor)
    read_uleb(cursor)
    read_uleb(cursor) if version > 1 else skip(cursor, 1)
    size = word_size
    for letter in augmentation.decode("latin-1"):
        if letter == "z":
            read_uleb(cursor)
        elif letter in "LPR":
            stated: u64 = POINTER_SIZES.get(read_number(cursor, 1) & 7, word_size)
            skip(cursor, stated if letter == "P" else 0)
            size = stated if letter == "R" else size
    cursor.failed |= not step
    return step, size, augmentation.startswith(b"z")


@cython.cfunc
def _correct_fde(
    table: Table, cursor: CursorRef, step: u64, size: u64, has_data: cython.bint
) -> None:
    address = table.address_at(cursor.offset)
    skip(cursor, size)
    table.correct(cursor, size, address)
    skip(cursor, read_uleb(cursor) if has_data else 0)
    while address and cursor.offset < cursor.end:
        offset = cursor.offset
        opcode = read_number(cursor, 1)
        steps: u64 = opcode & 0x3F
        if SET_LOC <= opcode <= ADVANCE_LOC4:
            offset += 1
            steps = read_number(cursor, size if opcode == SET_LOC else 1 << opcode - ADVANCE_LOC1)
        elif opcode >> 6 != ADVANCE_LOC:
            _skip_operands(cursor, opcode)
            continue
        if table.is_relocated(offset) or opcode == SET_LOC:
            address = table.address_at(offset)
        elif not cursor.failed:
            before = table.moves.new_address(address)
            address += steps * step
            steps = (table.moves.new_address(address) - before) // step
            if opcode >> 6:
                steps = ADVANCE_LOC << 6 | min(steps, 0x3F)
            table.store(offset, cursor.offset, steps, False)


@cython.cfunc
def _skip_operands(cursor: CursorRef, opcode: u64) -> None:
    operands = OPERANDS.get(opcode) if opcode < 0x40 else "n" if opcode >> 6 == OFFSET else ""
    if operands is None:
        cursor.offset, cursor.failed = cursor.end, True
        return
    for operand in operands:
        value = read_uleb(cursor)
        skip(cursor, value if operand == "b" else 0)


def describe_helpers(
    target: Target, machine: Machine, outputs: list[OutputSection], helpers: list[tuple[int, int]]
) -> None:
    """Add to .debug_frame, if there is one. Each helper is a section and its link register.

    A helper has no frame, so one rule covers it: the caller's stack pointer is the current one.
    """
    rules = [rule for each in outputs if each.name == b".debug_frame" for rule in each.rules]
    rules = [rule for rule in rules if len(rule.members)]
    if not helpers or not rules:
        return
    graph, cpu = target.graph, target.cpu
    section = add_section(graph, b".debug_frame", elf.SHT_PROGBITS, 0, 4)
    section.output = rules[-1].members.handles()[-1].output
    rules[-1].members.append(section.id)
    own = add_local(graph, b"", section.id, 0).id
    contents = bytearray()
    cies: dict[int, int] = {}
    for link in sorted({link for _, link in helpers}):
        cies[link] = len(contents)
        # Version 1, no augmentation, steps of 2 bytes and of -4.
        fields = bytes([1, 0, 2, 0x7C, link, DEF_CFA, cpu.dwarf_stack_pointer or 0, 0])
        contents += struct.pack("<II", 4 + len(fields), 0xFFFF_FFFF) + fields
    rows = []
    for number, link in helpers:
        at, size = len(contents), SectionHandle(graph, number).size
        rows.append((at + 4, machine.offset_type, own, cies[link]))
        rows.append((at + 8, cpu.pointer_type, add_local(graph, b"", number, 0).id, 0))
        if machine.difference_types:  # Relaxation may yet shorten it.
            for kind, offset in zip(machine.difference_types, (size, 0), strict=True):
                label = add_local(graph, b"", number, offset).id
                rows.append((at + 8 + cpu.word_size, kind, label, 0))
            size = 0
        contents += struct.pack("<II", 4 + 2 * cpu.word_size, 0) + bytes(cpu.word_size)
        contents += size.to_bytes(cpu.word_size, "little")
    section.contents, section.relocations = bytes(contents), rows

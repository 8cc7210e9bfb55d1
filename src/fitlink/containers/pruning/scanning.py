"""Searches of tables and machine code for the few numbers that fall in a range."""

from __future__ import annotations

import cython
from cython.cimports.cpython.memoryview import PyMemoryView_GET_BUFFER
from cython.cimports.fitlink.native.bytes import read16, read32, read64
from cython.cimports.fitlink.native.types import Bytes, Words, u8, u32, u64

ADRP_MASK = cython.declare(u32, 0x9F000000)
ADRP = cython.declare(u32, 0x90000000)
ADD_MASK = cython.declare(u32, 0xFFC00000)
ADD = cython.declare(u32, 0x91000000)
ADR = cython.declare(u32, 0x10000000)
LOAD_MASK = cython.declare(u32, 0x3B000000)
LOAD = cython.declare(u32, 0x39000000)  # With an unsigned offset.
LITERAL_LOAD = cython.declare(u32, 0x18000000)
VECTOR = cython.declare(u32, 0x04000000)
QUADWORD = cython.declare(u32, 0x04800000)
MOVE_MASK = cython.declare(u32, 0x5F800000)
MOVE = cython.declare(u32, 0x52800000)  # MOVZ, or with the next bit MOVK.
KEEPS_THE_REST = cython.declare(u32, 0x20000000)
FARTHEST_ADD = cython.declare(u64, 128)  # In bytes from its ADRP.


def find_fields(
    data: memoryview, step: u64, field: u64, width: u64, low: u64, span: u64
) -> list[int]:
    """The offsets of the rows with a field of 2, 4 or 8 bytes whose value is in a range."""
    start = cython.cast(Bytes, PyMemoryView_GET_BUFFER(data).buf)
    size: u64 = len(data)
    at: u64 = 0
    value: u64
    found = []
    while at + field + width <= size:
        if width == 8:
            value = read64(start + at + field)
        else:
            value = read32(start + at + field) if width == 4 else read16(start + at + field)
        if value - low < span:
            found.append(at)
        at += step
    return found


def numbers_in(data: memoryview, span: u64) -> set[int]:
    """The 32-bit numbers below `span` that start at any byte."""
    start = cython.cast(Bytes, PyMemoryView_GET_BUFFER(data).buf)
    size: u64 = len(data)
    at: u64 = 0
    found = set()
    while at + 4 <= size:
        if read32(start + at) < span:
            found.add(read32(start + at))
        at += 1
    return found


def find_operands(
    code: memoryview, mask: u32, opcode: u32, length: u64, low: u64, span: u64, relative: u64
) -> list[int]:
    """The offsets of the 32-bit operands in a range that follow an opcode of up to three bytes.

    If `relative` is 1, an operand counts from its own offset. The range wraps at 32 bits.
    """
    start = cython.cast(Bytes, PyMemoryView_GET_BUFFER(code).buf)
    size: u64 = len(code)
    at: u64 = 0
    stop: u64
    lane: u64
    distance: u32
    # Most places are ruled out by the opcode's first byte and the operand's highest, which the C
    # compiler tests for 32 places at once.
    first_mask: u8 = mask & 0xFF
    first: u8 = opcode & 0xFF
    lowest: u32 = low - relative * size
    top: u8 = lowest >> 24
    tops: u8 = min(((lowest & 0xFFFFFF) + span + relative * size) >> 24, 0xFF)
    above: u8
    is_possible: u8
    found = []
    while at + length + 4 <= size:
        while at + length + 4 + 32 <= size:
            is_possible = 0
            for lane in range(32):
                above = start[at + lane + length + 3] - top
                is_possible |= (start[at + lane] & first_mask == first) & (above <= tops)
            if is_possible:
                break
            at += 32
        stop = min(at + 32, size - length - 3)
        while at < stop:
            distance = read32(start + at + length) + relative * (at + length) - low
            if (distance < span) & (read32(start + at) & mask == opcode):
                found.append(at + length)
            at += 1
    return found


def moved_numbers(code: memoryview, low: u64, span: u64) -> set[int]:
    """The numbers in a range that AArch64's MOVZ and MOVK build, 16 bits at a time."""
    start = cython.cast(Bytes, PyMemoryView_GET_BUFFER(code).buf)
    size: u64 = len(code)
    storage = memoryview(bytearray(32 * cython.sizeof(u64)))
    registers = cython.cast(Words, PyMemoryView_GET_BUFFER(storage).buf)
    sixteen_bits: u64 = 0xFFFF
    at: u64 = 0
    word: u32
    found = set()
    while at + 4 <= size:
        word = read32(start + at)
        if word & MOVE_MASK == MOVE:
            shift: u64 = 16 * (word >> 21 & 3)
            value: u64 = (word >> 5 & sixteen_bits) << shift
            if word & KEEPS_THE_REST:
                value |= registers[word & 31] & ~(sixteen_bits << shift)
            registers[word & 31] = value
            if value - low < span:
                found.add(value)
        at += 4
    return found


def find_page_pairs(code: memoryview, address: u64, low: u64, span: u64) -> list[tuple[int, int]]:
    """The offset and result of each AArch64 instruction that names an address in a range.

    That is an ADRP with its ADD or load, an ADR, or a load of a literal.
    """
    start = cython.cast(Bytes, PyMemoryView_GET_BUFFER(code).buf)
    size: u64 = len(code)
    at: u64 = 0
    later: u64
    pages: u64
    target: u64
    word: u32
    other: u32
    found = []
    while at + 4 <= size:
        word = read32(start + at)
        if word & ADRP_MASK == ADRP:
            pages = (word >> 3 & 0x1FFFFC) | (word >> 29 & 3)
            pages -= (pages & 0x100000) << 1
            later = at + 4
            while later + 4 <= size and later <= at + FARTHEST_ADD:
                other = read32(start + later)
                later += 4
                if other >> 5 & 31 != word & 31:
                    continue
                target = other >> 10 & 0xFFF
                if other & LOAD_MASK == LOAD:
                    target <<= 4 if other & QUADWORD == QUADWORD else other >> 30
                elif other & ADD_MASK != ADD:
                    continue
                target += (((address + at) >> 12) + pages) << 12
                if target - low < span:
                    found.append((at, target))
                if other & 31 == word & 31 and not other & VECTOR:  # The page is overwritten.
                    break
        elif word & ADRP_MASK == ADR or word & LOAD_MASK == LITERAL_LOAD:
            target = word >> 3 & 0x1FFFFC
            if word & ADRP_MASK == ADR:
                target |= word >> 29 & 3
            target += address + at - ((target & 0x100000) << 1)
            if target - low < span:
                found.append((at, target))
        at += 4
    return found

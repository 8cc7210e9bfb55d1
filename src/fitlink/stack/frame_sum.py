"""A quick ceiling on what any chain without recursion can need: every frame, added up.

Most firmware has more room than that, and is then spared the decoding. Each halfword is tried as
the start of an instruction, so data and second halves can only raise the sum.
"""

import cython
from cython.cimports.fitlink.native.bits import sign_extend
from cython.cimports.fitlink.native.bytes import read16, read32, span_of
from cython.cimports.fitlink.native.types import Span, i64, u32, u64

# A register that moves the stack pointer by more than this held an address, not a frame's size.
LARGEST_FRAME = cython.declare(i64, 1 << 26)
# A frame's size is put in its register no further than this before it is used.
LOOK_BACK = cython.declare(u64, 64)


def sum_thumb_frames(data: bytes, address: u64) -> int:
    code: Span = span_of(data)
    total: u64 = 0
    at: u64
    for at in range(0, code.size & ~1, 2):
        first: u32 = read16(code.data + at)
        second: u32 = read16(code.data + at + 2) if at + 4 <= code.size else 0
        total += thumb_frame(first, second)
        if first & 0xFF87 == 0x4485:  # add sp, Rm
            total += thumb_constant(code, at, address, first >> 3 & 15)
        elif first & 0xFF4F == 0xEB0D and second >> 8 == 0x0D:  # add or sub sp, sp, Rm
            total += thumb_constant(code, at, address, second & 15)
    return total


@cython.cfunc
def thumb_frame(first: u32, second: u32) -> u64:
    if first & 0xFE00 == 0xB400:  # push
        return 4 * count_bits(first & 0x1FF)
    if first & 0xFF80 == 0xB080:  # sub sp, #n
        return 4 * (first & 0x7F)
    if first == 0xE92D:  # push.w
        return 4 * count_bits(second)
    if first & 0xFFBF == 0xED2D or first == 0xE96D:  # vpush, strd [sp, #-n]!
        return 4 * (second & 0xFF)
    if first == 0xF84D and second & 0xF00 == 0xD00:  # str [sp, #-n]!
        return second & 0xFF
    if second & 0x8F00 != 0x0D00:
        return 0
    if first & 0xFBFF == 0xF2AD:  # subw sp, sp, #n
        return thumb_immediate(first, second)
    if first & 0xFBEF == 0xF1AD:  # sub.w sp, sp, #n
        rotation: u32 = thumb_immediate(first, second) >> 7
        return second & 0xFF if rotation < 8 else (0x80 | second & 0x7F) << 32 - rotation
    return 0


@cython.cfunc
def thumb_immediate(first: u32, second: u32) -> u32:
    return (first >> 10 & 1) << 11 | (second >> 12 & 7) << 8 | second & 0xFF


@cython.cfunc
def thumb_constant(code: Span, use: u64, address: u64, register: u32) -> u64:
    """The largest constant that was lately put in a register."""
    largest: u64 = 0
    at: u64
    for at in range(use - min(use, LOOK_BACK), use, 2):
        first: u32 = read16(code.data + at)
        second: u32 = read16(code.data + at + 2)
        value: i64 = 0
        if first >> 8 == 0x48 | register and register < 8:  # ldr Rt, literal
            place: u64 = ((address + at + 4) & ~3) - address + 4 * (first & 0xFF)
            value = sign_extend(read32(code.data + place), 32) if place + 4 <= code.size else 0
        elif first & 0xFBF0 == 0xF240 and second >> 8 & 15 == register:  # movw
            value = (first & 15) << 12 | thumb_immediate(first, second)
        elif first & 0xFBF0 == 0xF2C0 and second >> 8 & 15 == register:  # movt
            value = (
                abs(sign_extend((first & 15) << 12 | thumb_immediate(first, second), 16)) + 1
            ) << 16
        elif first & 0xFFC7 == 0x4240 | register:  # negs: built without literals, so size unknown
            value = LARGEST_FRAME
        if abs(value) <= LARGEST_FRAME:
            largest = max(largest, abs(value))
    return largest


@cython.cfunc
def count_bits(value: u32) -> u32:
    count: u32 = 0
    while value:
        value &= value - 1
        count += 1
    return count


def sum_riscv_frames(data: bytes, address: u64) -> int:
    code: Span = span_of(data)
    total: u64 = 0
    at: u64
    for at in range(0, code.size & ~1, 2):
        bits: u32 = riscv_bits(code, at)
        if bits & 0xFFFFF == 0x10113 and bits >> 31:  # addi sp, sp, -n
            total += 4096 - (bits >> 20)
        elif bits & 0xFF83 == 0x1101:  # c.addi sp, -n
            total += 32 - (bits >> 2 & 31)
        elif bits & 0xFF83 == 0x7101:  # c.addi16sp -n
            total += 512 - ((bits >> 3 & 3) << 7 | (bits >> 5 & 1) << 6 | (bits >> 2 & 1) << 5)
        elif bits & 0xFF03 == 0xB802:  # cm.push
            total += 160
        elif bits & 0xFF83 == 0x9102:  # c.add sp, rs2
            total += riscv_constant(code, at, bits >> 2 & 31)
        elif bits & 0xFFFFF == 0x10133 and bits >> 25 in (0, 0x20):  # add or sub sp, sp, rs2
            total += riscv_constant(code, at, bits >> 20 & 31)
        elif bits & 0xFFF == 0x2EF or bits & 0xFFF == 0x2E7:  # A call of __riscv_save_N.
            total += 112
    return total


@cython.cfunc
def riscv_bits(code: Span, at: u64) -> u32:
    return read32(code.data + at) if at + 4 <= code.size else read16(code.data + at)


@cython.cfunc
def riscv_constant(code: Span, use: u64, register: u32) -> u64:
    """The largest constant that a recent `lui` and an `addi` can have put in a register."""
    largest: u64 = 0
    at: u64
    for at in range(use - min(use, 2 * LOOK_BACK), use, 2):
        bits: u32 = riscv_bits(code, at)
        upper: i64 = 0
        if bits & 0xFFF == 0x37 | register << 7:
            upper = sign_extend(bits >> 12, 20) * 4096
        elif bits & 0xEF83 == 0x6001 | register << 7:
            upper = sign_extend((bits >> 12 & 1) << 5 | bits >> 2 & 31, 6) * 4096
        if abs(upper) <= LARGEST_FRAME:
            largest = max(largest, abs(upper))
    return largest + 2048

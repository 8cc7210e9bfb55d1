"""Telling whether some bytes of x86-64 code are an operand that names an address.

The encodings are from Intel's Software Developer's Manual, volume 2, chapter 2 and appendix A.
"""

from __future__ import annotations

import cython
from cython.cimports.cpython.memoryview import PyMemoryView_GET_BUFFER
from cython.cimports.fitlink.containers.pruning.x86_operands import Instruction
from cython.cimports.fitlink.native.bytes import read32, read64
from cython.cimports.fitlink.native.types import Bytes, u64

# What follows each opcode, and then each one after 0F. `m` and the capitals have a ModRM byte.
# The immediate has: b, one byte; w, two; e, three; z, two or four; v, up to eight; a, eight;
# F and G, those of b and z for `test` alone. `j` is a branch's four bytes, and `p` a prefix.
FORMS = (
    b"mmmmbz..mmmmbz..mmmmbz..mmmmbz..mmmmbzp.mmmmbzp.mmmmbzp.mmmmbzp."
    b"pppppppppppppppp...................mppppzZbB....bbbbbbbbbbbbbbbb"
    b"BZ.Bmmmmmmmmmmmm................aaaa....bz......bbbbbbbbvvvvvvvv"
    b"BBw...BZe.w..b..mmmm....mmmmmmmmbbbbbbbbjj.b....p.pp..FG......mm"
    b"mmmm.........m.Bmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmm................"
    b"mmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmBBBBmmm.mmmmmmmm"
    b"jjjjjjjjjjjjjjjjmmmmmmmmmmmmmmmm...mBm.....mBmmmmmmmmmmmmmBmmmmm"
    b"mmBmBBBm........mmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmm"
)
PADDING = 32  # More than is read of one instruction after its prefixes.
LONGEST = cython.declare(u64, 15)  # No instruction has more bytes.
# Ways of splitting code into instructions soon come to agree, unless the code repeats itself.
SHORT_LEAD, LONG_LEAD = 64, 4096


def targets_of(code: memoryview, operand: u64, address: u64, absolute: cython.bint) -> list[int]:
    """The addresses that the bytes at offset `operand` may name: none, unless they are an operand.

    Operands that count from RIP name one. The others do if `absolute` is set.
    """
    return targets_after(SHORT_LEAD, code, operand, address, absolute) and targets_after(
        LONG_LEAD, code, operand, address, absolute
    )


def targets_after(
    lead: u64, code: memoryview, operand: u64, address: u64, absolute: cython.bint
) -> list[int]:
    """It is not known where instructions start `lead` bytes earlier, so each way is followed."""
    first: u64 = operand - min(operand, lead)
    window = memoryview(bytes(code[first : operand + 8]) + bytes(PADDING))
    start = cython.cast(Bytes, PyMemoryView_GET_BUFFER(window).buf)
    table = memoryview(FORMS)
    forms = cython.cast(Bytes, PyMemoryView_GET_BUFFER(table).buf)
    starts: u64 = (1 << LONGEST) - 1 if first else 1  # A bit for each byte from `at` on.
    at: u64
    target: u64
    operand -= first
    found = []
    for at in range(operand):
        if starts & 1:
            instruction = decode(start, at, forms)
            starts |= 1 << min(instruction.end - at, LONGEST)
            if instruction.displacement == operand and (absolute or instruction.is_relative):
                target = read32(start + operand)
                target -= (target >> 31) << 32
                if instruction.is_relative:
                    target += address + first + instruction.end
                found.append(target)
            elif absolute and 4 <= instruction.immediate == instruction.end - operand:
                is_wide = instruction.immediate == 8
                found.append(read64(start + operand) if is_wide else read32(start + operand))
        starts >>= 1
    return found


@cython.cfunc
@cython.exceptval(check=False)
def decode(start: Bytes, at: u64, forms: Bytes) -> Instruction:
    opcode: u64
    opcode_map: u64
    form: u64
    base: u64
    width: u64 = 4
    modrm: u64 = 0
    displacement: u64 = 0
    immediate: u64 = 0
    while forms[start[at]] == ord("p"):
        if start[at] == 0x66:
            width = 2
        elif start[at] & 0xF8 == 0x48:
            width = 8
        at += 1

    opcode, opcode_map = start[at], 0
    if opcode == 0x0F:
        opcode_map = 2 if start[at + 1] == 0x38 else 3 if start[at + 1] == 0x3A else 1
        at += 1 if opcode_map == 1 else 2
    elif opcode == 0xC5:  # The two forms of VEX, and then EVEX.
        opcode_map = 1
        at += 2
    elif opcode == 0xC4:
        opcode_map = start[at + 1] & 31
        at += 3
    elif opcode == 0x62:
        opcode_map = start[at + 1] & 7
        at += 4
    if opcode_map < 2:
        form = forms[opcode_map * 256 + start[at]]
    else:
        form = ord("B") if opcode_map == 3 else ord("m")
    at += 1

    if form == ord("m") or ord("A") <= form <= ord("Z"):
        modrm = start[at]
        base = modrm & 7
        at += 1
        if modrm < 0xC0 and base == 4:
            base = start[at] & 7
            at += 1
        if modrm >> 6 == 1:
            at += 1
        elif modrm >> 6 == 2 or (modrm >> 6 == 0 and base == 5):
            displacement = at
            at += 4
    if form in (ord("F"), ord("G")) and modrm & 0x30:
        form = ord("m")

    if form in (ord("b"), ord("B"), ord("F")):
        immediate = 1
    elif form in (ord("z"), ord("Z"), ord("G")):
        immediate = 2 if width == 2 else 4
    elif form in (ord("v"), ord("a")):
        immediate = width if form == ord("v") else 8
    elif form in (ord("w"), ord("e"), ord("j")):
        at += 2 if form == ord("w") else 3 if form == ord("e") else 4
    return Instruction(at + immediate, displacement, modrm & 0xC7 == 5, immediate)

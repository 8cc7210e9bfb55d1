"""Stepping through x86-64 code to find the operands that may be addresses.

The encodings are from Intel's Software Developer's Manual, volume 2, chapter 2 and appendix A.
"""

from __future__ import annotations

import cython
from cython.cimports.cpython.memoryview import PyMemoryView_GET_BUFFER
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


def find_targets(
    code: memoryview, address: u64, low: u64, span: u64, absolute: cython.bint
) -> list[tuple[int, int]]:
    """The offset of each operand that names an address in a range, and that address.

    Operands that count from RIP always do. The others do if `absolute` is set.
    """
    padded = memoryview(bytes(code) + bytes(PADDING))
    start = cython.cast(Bytes, PyMemoryView_GET_BUFFER(padded).buf)
    table = memoryview(FORMS)
    forms = cython.cast(Bytes, PyMemoryView_GET_BUFFER(table).buf)
    size: u64 = len(code)
    at: u64 = 0
    opcode: u64
    opcode_map: u64
    form: u64
    modrm: u64
    base: u64
    width: u64
    displacement: u64  # Its offset, if it has four bytes.
    immediate: u64  # Its size.
    target: u64
    found = []
    while at < size:
        width = 4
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

        modrm = displacement = 0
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

        immediate = 0
        if form in (ord("b"), ord("B"), ord("F")):
            immediate = 1
        elif form in (ord("z"), ord("Z"), ord("G")):
            immediate = 2 if width == 2 else 4
        elif form in (ord("v"), ord("a")):
            immediate = width if form == ord("v") else 8
        elif form in (ord("w"), ord("e"), ord("j")):
            at += 2 if form == ord("w") else 3 if form == ord("e") else 4

        if displacement and (absolute or modrm & 0xC7 == 5):
            target = read32(start + displacement)
            target -= (target >> 31) << 32
            if modrm & 0xC7 == 5:
                target += address + at + immediate
            if target - low < span:
                found.append((displacement, target))
        if absolute and immediate >= 4:
            target = read64(start + at) if immediate == 8 else read32(start + at)
            if target - low < span:
                found.append((at, target))
        at += immediate
    return found

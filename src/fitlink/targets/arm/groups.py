"""A32's group relocations (AAELF32, "Group relocations").

Up to three instructions share an offset. Each addition takes the highest eight bits that are left,
from an even position, and a load or store takes all the rest. The instructions hold the offset's
magnitude, and its sign chooses between adding and subtracting.

Here a group is named by its type that counts from the static base, since those are in order: five
for additions, and then G0 to G2 for each of three kinds of load.
"""

import cython
from cython.cimports.fitlink.native.bits import sign_extend
from cython.cimports.fitlink.native.bytes import read32, write32
from cython.cimports.fitlink.native.types import Bytes, Index, i64, u32
from cython.cimports.fitlink.targets.arm import constants as arm

ADDS = cython.declare(u32, 1 << 23)  # In ADD, and in a load that adds its offset.
SUBTRACTS = cython.declare(u32, 1 << 22)  # In SUB.


def group_of(kind: Index) -> Index:
    """The group that a type fills as it does, or 0."""
    if arm.ALU_PC_G0_NC <= kind < arm.ALU_SB_G0_NC:
        return kind + arm.ALU_SB_G0_NC - arm.ALU_PC_G0_NC + (1 if kind >= arm.LDR_PC_G1 else 0)
    if arm.ALU_SB_G0_NC <= kind <= arm.LDC_SB_G2:
        return kind
    is_whole: cython.bint = kind in (arm.LDR_PC_G0, arm.ABS12, arm.GOT_BREL12, arm.GOTOFF12)
    return arm.LDR_SB_G0 if is_whole or arm.TLS_LDO12 <= kind <= arm.TLS_IE12GP else 0


def group_addend(group: Index, place: Bytes) -> i64:
    code = read32(place)
    size: u32 = code & 0xFF
    if group < arm.LDR_SB_G0:
        rotation: u32 = code >> 7 & 30
        size = size >> rotation | size << (32 - rotation & 31)
        return sign_extend(-size if code & SUBTRACTS else size, 32)
    if group < arm.LDRS_SB_G0:
        size = code & 0xFFF
    elif group < arm.LDC_SB_G0:
        size = code >> 4 & 0xF0 | code & 0xF
    else:
        size <<= 2
    return size if code & ADDS else -cython.cast(i64, size)


def write_group(group: Index, place: Bytes, value: i64) -> cython.bint:
    """Write an instruction's part of the value, and return whether the sequence holds all of it."""
    code = read32(place)
    rest: u32 = -value if value < 0 else value
    if group < arm.LDR_SB_G0:
        position = group - arm.ALU_SB_G0_NC
        rest = _after_groups(rest, position >> 1)
        shift = _shift_of(rest)
        code = code & ~(ADDS | SUBTRACTS | 0xFFF) | (SUBTRACTS if value < 0 else ADDS)
        write32(place, code | (32 - shift & 30) << 7 | rest >> shift)
        return position in (0, 2) or not _after_groups(rest, 1)  # G0_NC and G1_NC do not check.
    rest = _after_groups(rest, (group - arm.LDR_SB_G0) % 3)
    code = code & ~ADDS | (0 if value < 0 else ADDS)
    if group < arm.LDRS_SB_G0:
        write32(place, code & ~0xFFF | rest & 0xFFF)
        return rest <= 0xFFF
    if group < arm.LDC_SB_G0:
        write32(place, code & ~0xF0F | rest << 4 & 0xF00 | rest & 0xF)
        return rest <= 0xFF
    write32(place, code & ~0xFF | rest >> 2 & 0xFF)
    return not rest & ~0x3FC


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _shift_of(rest: u32) -> u32:
    shift: u32 = 0
    while rest >> shift > 0xFF:
        shift += 2
    return shift


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _after_groups(rest: u32, count: Index) -> u32:
    for _ in range(count):
        rest &= (1 << _shift_of(rest)) - 1
    return rest

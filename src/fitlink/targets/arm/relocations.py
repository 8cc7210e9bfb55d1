"""The table of Arm's relocation types (AAELF32, "Relocation").

Relocations keep their addends in the instruction. A 32-bit Thumb instruction is two little-endian
halfwords, so in the slices below the first is bits 0 to 15 and the second bits 16 to 31.
"""

import cython
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.targets.arm import constants as arm
from cython.cimports.fitlink.targets.relocate import Table

from fitlink.targets.base import either, signed, unsigned
from fitlink.targets.relocate import ANY

# The halves of an address, in MOVW and MOVT.
LOW, HIGH = ((0, 12, 0), (12, 4, 16)), ((16, 12, 0), (28, 4, 16))
THUMB_LOW = ((0, 8, 16), (8, 3, 28), (11, 1, 10), (12, 4, 0))
THUMB_HIGH = ((16, 8, 16), (24, 3, 28), (27, 1, 10), (28, 4, 0))
OFFSET_12 = ((0, 12, 0),)
A32_BRANCH = ((2, 24, 0),)
THUMB_BRANCH = ((1, 11, 16), (12, 10, 0), (22, 1, 27), (23, 1, 29), (24, 1, 10))


def make_table(*, has_long_calls: bool = True, fixes_bx: bool = False) -> Table:
    """Before Armv6T2, a Thumb call reaches 4 MiB and not 16."""
    table = Table("R_ARM_", arm.FIRST_OWN, arm.TYPE_COUNT)
    _add_data(table)
    _add_thread_local(table)
    _add_branches(table, 25 if has_long_calls else 23)
    _add_moves(table)
    _add_offsets(table)
    _add_slots(table)
    if fixes_bx:
        table.add(arm.V4BX, "V4BX", kinds.NOTHING, size=4, flags=kinds.PATCHED)
    return table


@cython.cfunc
def _add_data(table: Table) -> None:
    add, symbol, relaxable = table.add, kinds.SYMBOL, kinds.RELAXABLE
    zero, place, got = kinds.FROM_ZERO, kinds.FROM_PLACE, kinds.FROM_GOT
    plain = kinds.RELAXABLE | kinds.PLAIN  # Unless both the addend and the address are odd.
    for number, name in ((0, "NONE"), (40, "V4BX"), (100, "GNU_VTENTRY"), (101, "GNU_VTINHERIT")):
        add(number, name, kinds.NOTHING)
    add(arm.ABS32, "ABS32", symbol, zero, 4, flags=plain)
    add(arm.REL32, "REL32", symbol, place, 4, flags=plain)
    add(arm.ABS16, "ABS16", symbol, zero, 2, either(16), flags=relaxable)
    add(arm.ABS8, "ABS8", symbol, zero, 1, either(8), flags=relaxable)
    add(arm.SBREL32, "SBREL32", symbol, zero, 4, flags=_from_static_base())
    add(24, "GOTOFF32", symbol, got, 4, flags=plain)
    add(25, "BASE_PREL", kinds.GOT_BASE, place, 4)
    add(26, "GOT_BREL", kinds.GOT_SLOT, got, 4)
    add(arm.BASE_ABS, "BASE_ABS", kinds.GOT_BASE, zero, 4, flags=relaxable)
    add(arm.TARGET1, "TARGET1", symbol, zero, 4, flags=relaxable)
    add(arm.TARGET2, "TARGET2", symbol, place, 4, flags=relaxable)
    # An unwind table names its personality routine so, and that may be in a library.
    add(arm.PREL31, "PREL31", kinds.CALLEE, place, 4, signed(31), ((0, 31, 0),), plain)
    add(arm.ABS32_NOI, "ABS32_NOI", symbol, zero, 4, flags=relaxable)
    add(arm.REL32_NOI, "REL32_NOI", symbol, place, 4, flags=relaxable)
    add(arm.GOT_ABS, "GOT_ABS", kinds.GOT_SLOT, zero, 4)
    add(arm.GOT_PREL, "GOT_PREL", kinds.GOT_SLOT, place, 4)
    _add_twins(table, arm.ABS32, zero, 4, ())
    _add_twins(table, arm.REL32, place, 4, ())


@cython.cfunc
def _add_thread_local(table: Table) -> None:
    add, zero, place = table.add, kinds.FROM_ZERO, kinds.FROM_PLACE
    descriptor, relaxable, patched = kinds.TLS_DESCRIPTOR, kinds.RELAXABLE, kinds.PATCHED
    add(104, "TLS_GD32", kinds.TLS_PAIR, place, 4)
    add(105, "TLS_LDM32", kinds.TLS_MODULE, place, 4)
    add(106, "TLS_LDO32", kinds.DTP_OFFSET, zero, 4)
    add(107, "TLS_IE32", kinds.TP_SLOT, place, 4)
    add(108, "TLS_LE32", kinds.TP_OFFSET, zero, 4)
    add(arm.TLS_GOTDESC, "TLS_GOTDESC", descriptor, place, 4, flags=relaxable)
    call, nothing = relaxable | patched | kinds.BRANCH, ((0, 0, 0),)
    add(arm.TLS_CALL, "TLS_CALL", descriptor, place, 4, signed(26), nothing, call)
    add(arm.THM_TLS_CALL, "THM_TLS_CALL", descriptor, place, 4, signed(23), nothing, call)
    add(arm.TLS_DESCSEQ, "TLS_DESCSEQ", descriptor, zero, 4, ANY, nothing, relaxable)
    add(arm.THM_TLS_DESCSEQ16, "THM_TLS_DESCSEQ16", descriptor, zero, 2, ANY, nothing, relaxable)
    add(arm.DESC_TO_IE, "TLS_IE32", kinds.TP_SLOT, place, 4)
    add(arm.DESC_TO_LE, "TLS_LE32", kinds.TP_OFFSET, zero, 4)
    add(arm.DESC_CODE, "NONE", kinds.NOTHING, flags=patched)


@cython.cfunc
def _add_branches(table: Table, call_bits: int) -> None:
    add, callee, place, patched = table.add, kinds.CALLEE, kinds.FROM_PLACE, kinds.PATCHED
    far = kinds.BRANCH | patched
    for number, name in (
        (arm.PC24, "PC24"),
        (arm.PLT32, "PLT32"),
        (arm.CALL, "CALL"),
        (arm.JUMP24, "JUMP24"),
    ):
        add(number, name, callee, place, 4, signed(26), A32_BRANCH, far, 4)
    conditional = ((1, 11, 16), (12, 6, 0), (18, 1, 29), (19, 1, 27), (20, 1, 10))
    add(arm.THM_CALL, "THM_CALL", callee, place, 4, signed(call_bits), THUMB_BRANCH, far)
    add(arm.THM_JUMP24, "THM_JUMP24", callee, place, 4, signed(25), THUMB_BRANCH, far)
    add(arm.THM_JUMP19, "THM_JUMP19", callee, place, 4, signed(21), conditional, far)
    add(102, "THM_JUMP11", callee, place, 2, signed(12), ((1, 11, 0),), patched)
    add(103, "THM_JUMP8", callee, place, 2, signed(9), ((1, 8, 0),), patched)
    add(arm.THM_JUMP6, "THM_JUMP6", callee, place, 2, unsigned(7), ((1, 5, 3), (6, 1, 9)), patched)
    for number, bits in enumerate((16, 12, 18), arm.THM_BF16):
        future = ((1, 1, 27), (2, 10, 17), (12, bits - 11, 0))
        add(number, f"THM_BF{bits}", callee, place, 4, signed(bits + 1), future, patched)


@cython.cfunc
def _add_moves(table: Table) -> None:
    add, symbol, relaxable = table.add, kinds.SYMBOL, kinds.RELAXABLE
    zero, place, based = kinds.FROM_ZERO, kinds.FROM_PLACE, _from_static_base()
    for prefix, first, first_based, low, high in (
        ("", arm.MOVW_ABS, arm.MOVW_BREL_NC, LOW, HIGH),
        ("THM_", arm.THM_MOVW_ABS, arm.THM_MOVW_BREL_NC, THUMB_LOW, THUMB_HIGH),
    ):
        for number, name, origin, field in (
            (first, "MOVW_ABS_NC", zero, low),
            (first + 1, "MOVT_ABS", zero, high),
            (first + 2, "MOVW_PREL_NC", place, low),
            (first + 3, "MOVT_PREL", place, high),
        ):
            add(number, prefix + name, symbol, origin, 4, ANY, field, relaxable)
            _add_twins(table, number, origin, 4, field)
        add(first_based, prefix + "MOVW_BREL_NC", symbol, zero, 4, ANY, low, based)
        add(first_based + 1, prefix + "MOVT_BREL", symbol, zero, 4, ANY, high, based)
        add(first_based + 2, prefix + "MOVW_BREL", symbol, zero, 4, unsigned(16), low, based)
    for byte, group in enumerate(["G0_NC", "G1_NC", "G2_NC", "G3"]):
        number, part = arm.THM_ALU_ABS_G0 + byte, ((8 * byte, 8, 0),)
        add(number, "THM_ALU_ABS_" + group, symbol, zero, 2, ANY, part, relaxable)
        _add_twins(table, number, zero, 2, part)


@cython.cfunc
def _add_offsets(table: Table) -> None:
    """The offsets of loads and stores, and the constants of additions."""
    add, symbol, slot = table.add, kinds.SYMBOL, kinds.GOT_SLOT
    zero, place, got = kinds.FROM_ZERO, kinds.FROM_PLACE, kinds.FROM_GOT
    aligned, relaxable = kinds.FROM_ALIGNED_PLACE, kinds.RELAXABLE
    both, near = relaxable | kinds.PATCHED, (-4095, 4095)
    add(arm.THM_ABS5, "THM_ABS5", symbol, zero, 2, (0, 124), ((2, 5, 6),), relaxable, 4)
    add(arm.THM_PC8, "THM_PC8", symbol, aligned, 2, (0, 1020), ((2, 8, 0),), relaxable, 4)
    add(arm.THM_PC12, "THM_PC12", symbol, aligned, 4, near, ((0, 12, 16),), both)
    add(arm.THM_ALU_PREL, "THM_ALU_PREL_11_0", symbol, aligned, 4, near, THUMB_LOW[:3], both)
    add(131, "THM_GOT_BREL12", slot, got, 4, unsigned(12), ((0, 12, 16),))
    for number, name, subject, origin in (
        (arm.ABS12, "ABS12", symbol, zero),
        (arm.GOT_BREL12, "GOT_BREL12", slot, got),
        (arm.GOTOFF12, "GOTOFF12", symbol, got),
        (arm.TLS_LDO12, "TLS_LDO12", kinds.DTP_OFFSET, zero),
        (arm.TLS_LDO12 + 1, "TLS_LE12", kinds.TP_OFFSET, zero),
        (arm.TLS_IE12GP, "TLS_IE12GP", kinds.TP_SLOT, got),
    ):
        add(number, name, subject, origin, 4, near, OFFSET_12, both)
    groups = [("ALU", group) for group in ("0_NC", "0", "1_NC", "1", "2")]
    groups += [(form, group) for form in ("LDR", "LDRS", "LDC") for group in "012"]
    relative = [*range(arm.ALU_PC_G0_NC, arm.LDR_PC_G1), arm.LDR_PC_G0]
    relative += range(arm.LDR_PC_G1, arm.ALU_SB_G0_NC)
    based, byte = _from_static_base(), ((0, 8, 0),)
    for position, (form, group) in enumerate(groups):
        add(relative[position], f"{form}_PC_G{group}", symbol, place, 4, ANY, byte, both)
        add(arm.ALU_SB_G0_NC + position, f"{form}_SB_G{group}", symbol, zero, 4, ANY, byte, based)


@cython.cfunc
def _add_slots(table: Table) -> None:
    add, slot, place = table.add, kinds.PLT_SLOT, kinds.FROM_PLACE
    for number, (source, width) in enumerate(((28, 4), (20, 8), (12, 8), (0, 12)), arm.SLOT_G0):
        add(number, "JUMP_SLOT", slot, place, 4, ANY, ((source, width, 0),))
    add(arm.THM_SLOT_LOW, "JUMP_SLOT", slot, place, 4, ANY, THUMB_LOW)
    add(arm.THM_SLOT_HIGH, "JUMP_SLOT", slot, place, 4, ANY, THUMB_HIGH)


@cython.cfunc
def _add_twins(
    table: Table, number: int, origin: int, size: int, field: tuple[tuple[int, int, int], ...]
) -> None:
    name = table.names[number]
    table.add(arm.TO_CALLEE + number, name, kinds.CALLEE, origin, size, ANY, field)
    table.add(arm.TO_THUMB + number, name, kinds.CALLEE, origin, size, ANY, field, kinds.PATCHED)


@cython.cfunc
def _from_static_base() -> int:
    """The flags of an offset from r9, which is the same wherever the data is loaded."""
    return kinds.RELAXABLE | kinds.PATCHED | kinds.PAGE_OFFSET

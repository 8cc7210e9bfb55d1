"""Thumb, from Armv6-M to Armv8.1-M. A wide encoding is written with its first halfword high."""

import cython
from cython.cimports.fitlink.native.bytes import read16, span_of
from cython.cimports.fitlink.native.types import i64
from cython.cimports.fitlink.shrink.code import items
from cython.cimports.fitlink.shrink.code.items import Form, Shape
from cython.cimports.fitlink.shrink.code.machine import Machine
from cython.cimports.fitlink.targets.arm import constants as arm

from fitlink.shrink.code.machine import merged_attributes
from fitlink.stack.frames import operations as op
from fitlink.stack.machines import thumb, thumb_forms
from fitlink.targets.arm import attributes
from fitlink.targets.base import Target

THM_JUMP11, THM_JUMP8, TLS_LE32 = 102, 103, 108  # Types of relocation.
ABSOLUTE = (
    *(arm.ABS32, arm.TARGET1, arm.THM_MOVW_ABS, arm.THM_MOVT_ABS, TLS_LE32),
    *range(arm.THM_ALU_ABS_G0, arm.THM_ALU_ABS_G3 + 1),
)
LINK = 14
PROFILES: dict[object, int] = {
    **dict.fromkeys(
        (attributes.V6M, attributes.V6SM, attributes.V7, attributes.V7EM), thumb_forms.V7_M
    ),
    **dict.fromkeys((attributes.V8M_BASE, attributes.V8M_MAIN), thumb_forms.V8_M),
    attributes.V8_1M: thumb_forms.V8_1_M,
}


def _encode(bits: int) -> bytes:
    halfwords = (bits >> 16, bits & 0xFFFF) if bits >> 16 else (bits,)
    return b"".join([each.to_bytes(2, "little") for each in halfwords])


JUMPS = (Form(_encode(0xE000), THM_JUMP11), Form(_encode(0xF000_9000), arm.THM_JUMP24))
CALLS = (Form(_encode(0xF000_D000), arm.THM_CALL),)
# The functions by which gcc makes a `switch` for Thumb-1. Each adds twice an entry to lr.
SWITCHES = {
    "b402 4671 0849 0049 5c09 0049 448e bc02 4770": (1, False),
    "b402 4671 0849 0049 5609 0049 448e bc02 4770": (1, True),
    "b403 4671 0849 0040 0049 5a09 0049 448e bc03 4770": (2, False),
    "b403 4671 0849 0040 0049 5e09 0049 448e bc03 4770": (2, True),
}


def machine_for(target: Target) -> Machine | None:
    stated = merged_attributes(target, attributes.VENDOR, attributes.form_of)
    architecture = stated.get(attributes.ARCHITECTURE)
    if architecture not in PROFILES or stated.get(attributes.PROFILE) != ord("M"):
        return None
    return Thumb(PROFILES[architecture], architecture not in (attributes.V6M, attributes.V6SM))


@cython.final
@cython.cclass
class Thumb(Machine):
    profile: i64

    def __init__(self, profile: i64, has_far_jumps: bool) -> None:
        super().__init__(thumb_forms.NAMES, thumb.PRESERVED)
        self.profile, self.has_far_jumps = profile, has_far_jumps
        self.link, self.frame_pointer, self.offset_type = 1 << LINK, 1 << 7, arm.ABS32
        self.padding, self.code_label, self.branch_bias = _encode(0x46C0), b"$t", 4
        self.movable_types = frozenset(ABSOLUTE)
        self.branch_types = frozenset(
            [arm.THM_CALL, arm.THM_JUMP24, arm.THM_JUMP19, THM_JUMP11, THM_JUMP8, arm.THM_JUMP6]
        )

    @cython.ccall
    def length_of(self, halfword: i64) -> i64:
        return 4 if halfword >= 0xE800 else 2

    def lower(self, code: bytes, address: int) -> op.Path | None:
        if code[1] == 0xBF and code[0] & 15:  # The decoder takes `it` only with its block.
            return (op.Clobber(()),)
        decoded = thumb.decode(code, address, self.profile)
        return decoded[0].paths[0] if decoded else None

    def refine(self, shape: Shape, is_exact: bool) -> bool:
        first: i64 = read16(span_of(shape.code).data)
        if len(shape.code) == 2:
            self.refine_narrow(shape, first)
        else:
            self.refine_wide(shape, first, read16(span_of(shape.code).data + 2), is_exact)
        names_place = shape.kind in (items.BRANCH, items.JUMP, items.LOAD, items.ADDRESS)
        if (names_place or shape.flags & items.OWN_ADDRESS) and not shape.forms:
            return False
        shape.flags &= ~items.OWN_ADDRESS
        return True

    @cython.cfunc
    def refine_narrow(self, shape: Shape, bits: i64) -> None:
        if shape.kind == items.JUMP and bits >> 11 == 0x1C:
            shape.forms = JUMPS[:1]
        elif shape.kind == items.BRANCH and bits >> 12 == 0xD:
            shape.forms = (Form(_encode(bits & 0xFF00), THM_JUMP8),)
        elif shape.kind == items.BRANCH:  # cbz and cbnz
            shape.forms = (Form(_encode(bits & 0xFD07), arm.THM_JUMP6),)
        elif bits >> 11 in (0x09, 0x14):
            shape.kind = items.LOAD if bits >> 11 == 0x09 else items.ADDRESS
            shape.forms = (Form(_encode(bits & 0xFF00), arm.THM_PC8),)
        elif bits >> 10 == 0x11 and (bits & 0x78 == 0x78 or bits & 0xFE87 == 0x4487):
            shape.flags |= items.OWN_ADDRESS  # A source is the program counter.
        elif bits >> 8 == 0xBF and bits & 15:
            shape.covers = 4 if bits & 1 else 3 if bits & 2 else 2 if bits & 4 else 1
        elif bits >> 8 in (0xB6, 0xBF):  # cps, and hints such as wfi.
            shape.flags |= items.FIXED

    @cython.cfunc
    def refine_wide(self, shape: Shape, first: i64, second: i64, is_exact: bool) -> None:
        bits: i64 = first << 16 | second
        register: i64 = second >> 12
        if first >> 11 == 0x1E and second >> 15:
            self.refine_control(shape, bits)
            return
        if not is_exact and LINK in (first & 15, register, second >> 8 & 15, second & 15):
            shape.reads |= self.link
        if bits & 0xFFFF_FFE0 == 0xE8DF_F000:  # tbb and tbh
            shape.kind, shape.width = items.TABLE_JUMP, 1 + (second >> 4 & 1)
            shape.flags |= items.FIXED
        elif first & 0xFF7F == 0xF85F and register < 15:
            narrow = (Form(_encode(0x4800 | register << 8), arm.THM_PC8),) if register < 8 else ()
            shape.forms = (*narrow, Form(_encode(0xF8DF_0000 | register << 12), arm.THM_PC12))
        elif first & 0xFBFF in (0xF20F, 0xF2AF):
            shape.kind = items.ADDRESS
            shape.forms = (Form(_encode(0xF20F_0000 | second & 0xF00), arm.THM_ALU_PREL),)
        elif shape.kind == items.LOAD and (first == 0xE9DF or first & 0xFFBF == 0xED9F):
            if shape.width > 2:  # ldrd and vldr, forwards. Their field is like a narrow load's.
                shape.forms = (Form(_encode(bits & ~0xFF), arm.THM_PC8, 2),)
        elif first & 0xFF60 == 0xE840:
            # Among these are table branches whose table lies elsewhere.
            shape.flags |= items.OWN_ADDRESS if shape.kind == items.INDIRECT else items.EXCLUSIVE
        elif first & 15 == 15 and (first >> 9 in (0x74, 0x7C) or first & 0xEE00 == 0xEC00):
            shape.flags |= items.OWN_ADDRESS
        elif not is_exact and self.profile == thumb_forms.V8_1_M:
            # Helium's instructions have blocks of their own, and shorter fields for registers.
            shape.flags |= items.FIXED
            shape.reads |= self.link
        elif first & 0xEC00 == 0xEC00 and second >> 9 & 7 != 5:  # A coprocessor, and not the FPU.
            shape.flags |= items.FIXED

    @cython.cfunc
    def refine_control(self, shape: Shape, bits: i64) -> None:
        if shape.kind == items.CALL:
            shape.forms = CALLS
        elif shape.kind == items.JUMP:
            shape.forms = JUMPS
        elif shape.kind == items.BRANCH and not bits & 0x4000:
            condition: i64 = bits >> 22 & 15
            narrow = Form(_encode(0xD000 | condition << 8), THM_JUMP8)
            shape.forms = (narrow, Form(_encode(0xF000_8000 | condition << 22), arm.THM_JUMP19))
        else:  # Barriers, hints and special registers. Some of those sign the link register.
            shape.flags |= items.FIXED
            if bits >> 16 & 15 == LINK or bits >> 16 == 0xF3AF or bits & 0x4000:
                shape.reads |= self.link

    def table_of(self, callee: bytes) -> tuple[int, bool] | None:
        for text, entries in SWITCHES.items():
            if callee.startswith(b"".join([_encode(int(each, 16)) for each in text.split()])):
                return entries
        return None

    def jump_forms(self, short: bool) -> tuple[Form, ...]:
        return JUMPS if self.has_far_jumps else JUMPS[:1]

    def call_forms(self, link: int, short: bool) -> tuple[Form, ...]:
        return CALLS

    def return_through(self, link: int, short: bool) -> bytes:
        return _encode(0x4770)

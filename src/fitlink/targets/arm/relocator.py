"""What the table of Arm's relocations cannot say (AAELF32, "Relocation").

Bit 0 of a function's address says whether it is Thumb or A32. A call becomes BL or BLX to suit,
and a branch that cannot change state asks for a veneer. A label that is not a function says
nothing, so a branch to it goes on in the state that its instruction chose.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, SectionRef, address_of
from cython.cimports.fitlink.native.bits import sign_extend
from cython.cimports.fitlink.native.bytes import read16, read32, write16, write32
from cython.cimports.fitlink.native.types import Bytes, Index, i64, u8, u16, u32, u64
from cython.cimports.fitlink.targets.arm import constants as arm
from cython.cimports.fitlink.targets.arm.descriptors import relax_descriptor, rewrite_sequence
from cython.cimports.fitlink.targets.arm.groups import group_addend, group_of, write_group
from cython.cimports.fitlink.targets.relocate import (
    HowtoRef,
    Relocator,
    SiteRef,
    Table,
    in_range,
    retype,
)

from fitlink.model.options import Options

STAYS_THUMB = cython.declare(u16, 0x1000)  # The bit that makes a Thumb call BL and not BLX,
ADDS_OFFSET = cython.declare(u16, 0x80)  # the one that makes LDR add to the PC,
SUBTRACTS = cython.declare(u16, 0xA0)  # and those that make ADR subtract from it.

BL = cython.declare(u32, 0xEB00_0000)
BLX = cython.declare(u32, 0xFA00_0000)  # Bit 24 is bit 1 of the offset.
CONDITION = cython.declare(u32, 0xF000_0000)
MOVE = cython.declare(u32, 0x01A0_0000)  # mov r0, r0
MOVE_TO_PC = cython.declare(u32, 0x01A0_F000)
BX = cython.declare(u32, 0x012F_FF10)
REGISTER = cython.declare(u32, 15)


@cython.final
@cython.cclass
class ArmRelocator(Relocator):
    target1: Index
    target2: Index
    thumb_only: cython.bint
    uses_blx: cython.bint
    # What r9 holds in code whose data can move: the start of that data.
    static_base = cython.declare(u64, visibility="public")

    def __init__(self, graph: Graph, options: Options, word_size: u8, table: Table) -> None:
        super().__init__(graph, options, word_size, table)
        self.code_bit = 1
        self.target1 = arm.REL32 if options.target1_relative else arm.ABS32

    def configure(self, table: Table, target2: str, *, thumb_only: bool, uses_blx: bool) -> None:
        """Take what is known only once the objects have been read."""
        self.table = table
        self.target2 = {"rel": arm.REL32, "abs": arm.ABS32, "got-rel": arm.GOT_PREL}[target2]
        self.thumb_only, self.uses_blx = thumb_only, uses_blx

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def takes_own_address(self, section: SectionRef) -> cython.bint:
        """Whether an ADR reaches back to the section's start, with or without the Thumb bit."""
        for end in range(4, section.size + 1, 2):
            first, second = read16(section.data + end - 4), read16(section.data + end - 2)
            distance = (first >> 10 & 1) << 11 | (second >> 12 & 7) << 8 | second & 0xFF
            if first & 0xFBFF == 0xF2AF and (end & ~3) - distance in (0, 1):
                return True
            is_a32_adr: cython.bint = not (self.thumb_only or end & 3) and second & 0xFFF == 0x24F
            if is_a32_adr:
                start: i64 = end + 4 + group_addend(arm.ALU_SB_G0_NC, section.data + end - 4)
                if start <= 1:  # With ADRL, a second subtraction follows.
                    return True
        return False

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def is_call(self, site: SiteRef) -> cython.bint:
        return site.howto.type != arm.PREL31 and Relocator.is_call(self, site)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def relax_type(self, site: SiteRef) -> cython.int:
        kind = site.howto.type
        if site.howto.subject == kinds.TLS_DESCRIPTOR:
            return relax_descriptor(self, site)
        if kind in (arm.TARGET1, arm.TARGET2):
            retype(self, site, self.target1 if kind == arm.TARGET1 else self.target2)
        elif kind == arm.BASE_ABS and self.position_independent:
            self.report(site, kinds.NOT_POSITION_INDEPENDENT)
        if site.symbol.type == elf.STT_FUNC and site.howto.subject <= kinds.CALLEE:
            # The ABI ORs bit 0 into the sum, so a hand-written `handler + 1` does not carry.
            ignored: u64 = 1 if _omits_thumb_bit(kind) else site.addend & 1
            site.addend -= address_of(self.graph, site.symbol) & ignored
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def needs_thunk(self, site: SiteRef) -> cython.bint:
        if site.howto.subject != kinds.CALLEE:
            return site.howto.subject == kinds.TLS_DESCRIPTOR
        code = read32(site.section.data + site.offset)
        if self.switches_state(site, code):
            if not self.can_switch(site, code):
                return True
            _align_blx(site)
        return not in_range(site.howto, site.value)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def switches_state(self, site: SiteRef, code: u32) -> cython.bint:
        from_a32 = _is_a32_branch(site.howto.type)
        if site.value & 1 or (self.thumb_only and not from_a32):
            return from_a32
        if site.symbol.type == elf.STT_FUNC or site.symbol.flags & kinds.NEEDS_PLT:
            return not from_a32
        return _is_blx(site.howto.type, code)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def can_switch(self, site: SiteRef, code: u32) -> cython.bint:
        kind = site.howto.type
        is_bl: cython.bint = kind == arm.THM_CALL or (_is_a32_branch(kind) and code >> 24 == 0xEB)
        return _is_blx(kind, code) or (is_bl and self.uses_blx)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def patch(self, site: SiteRef, contents: Bytes) -> cython.int:
        kind, place = site.howto.type, contents + site.offset
        if kind >= arm.TO_THUMB:
            site.value |= 1
        elif site.howto.subject == kinds.CALLEE:
            return self.patch_branch(site, place)
        elif kind == arm.DESC_CODE:
            return rewrite_sequence(self, site, place)
        elif kind == arm.V4BX:
            code = read32(place)
            if code & ~(CONDITION | REGISTER) == BX:
                write32(place, code & (CONDITION | REGISTER) | MOVE_TO_PC)
            return True
        elif site.howto.subject == kinds.TLS_DESCRIPTOR:  # No veneer could be put in its reach.
            self.report(site, arm.NO_VENEER)
        else:
            return self.patch_offset(site, place)
        return False

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def patch_offset(self, site: SiteRef, place: Bytes) -> cython.int:
        kind = site.howto.type
        if site.howto.flags & kinds.PAGE_OFFSET:
            site.value = sign_extend(site.value - self.static_base, 32)
        if not in_range(site.howto, site.value):
            return False
        group = group_of(kind)
        if group:
            if not write_group(group, place, site.value):
                self.report(site, arm.LEFT_OVER)
            return True
        if kind in (arm.THM_PC12, arm.THM_ALU_PREL):
            # These instructions hold an unsigned distance, and other bits give its direction.
            bits = ADDS_OFFSET if kind == arm.THM_PC12 else SUBTRACTS
            wanted: cython.bint = (site.value < 0) == (kind == arm.THM_ALU_PREL)
            write16(place, read16(place) & ~bits | (bits if wanted else 0))
            site.value = -site.value if site.value < 0 else site.value
        return False

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def patch_branch(self, site: SiteRef, place: Bytes) -> cython.int:
        kind = site.howto.type
        code: u32 = read32(place) if site.howto.size == 4 else 0
        switches: cython.bint = False
        if site.symbol.section == kinds.NOWHERE and not site.symbol.flags & kinds.NEEDS_PLT:
            if _skip_call(kind, place):
                return True
            site.value = site.howto.size - 4
        elif self.switches_state(site, code):
            if not self.can_switch(site, code):
                is_far: cython.bint = site.howto.flags & kinds.BRANCH
                self.report(site, arm.NO_VENEER if is_far else arm.WRONG_STATE)
                return True
            switches = True
            _align_blx(site)
        if not in_range(site.howto, site.value):
            return False
        if _is_a32_branch(kind):
            if switches:
                write32(place, BLX | (site.value & 2) << 23)
                site.value &= ~3
            elif _is_blx(kind, code):
                write32(place, BL)
        elif kind in (arm.THM_CALL, arm.THM_JUMP24):
            if switches and site.value & 3:
                retype(self, site, arm.CALL)  # For the error: A32 code is at a multiple of 4.
                return False
            write16(place + 2, code >> 16 & ~STAYS_THUMB | (0 if switches else STAYS_THUMB))
            site.value = _flip_high_bits(site.value)
            retype(self, site, arm.THM_JUMP24)  # The same field, with limits for the flipped bits.
        return False

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def implicit_addend(self, howto: HowtoRef, place: Bytes) -> i64:
        kind = howto.type
        if howto.flags & kinds.WHOLE and howto.size == 4:
            return sign_extend(read32(place), 32)
        addend = Relocator.implicit_addend(self, howto, place)
        if kind in (arm.THM_CALL, arm.THM_JUMP24):
            return _flip_high_bits(addend)
        if _is_a32_branch(kind):
            return addend | (place[3] & 1) << 1 if _is_blx(kind, read32(place)) else addend
        if kind in (arm.THM_PC8, arm.THM_JUMP6):  # These go forwards, so their greatest means -4.
            return (addend + 4 & (0x3FF if kind == arm.THM_PC8 else 0x7F)) - 4
        if kind == arm.THM_PC12:
            return addend & 0xFFF if read16(place) & ADDS_OFFSET else -(addend & 0xFFF)
        if kind == arm.THM_ALU_PREL:
            return -(addend & 0xFFF) if read16(place) & SUBTRACTS else addend & 0xFFF
        # Each instruction that takes a part of an address holds the whole addend.
        is_based: cython.bint = arm.MOVW_BREL_NC <= kind <= arm.THM_MOVW_BREL
        if is_based or arm.MOVW_ABS <= kind <= arm.THM_MOVT_PREL:
            return sign_extend(addend >> howto.slices[0].source, 16)
        if arm.THM_ALU_ABS_G0 <= kind <= arm.THM_ALU_ABS_G3:
            return place[0]
        group = group_of(kind)
        return group_addend(group, place) if group else addend


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _is_a32_branch(kind: Index) -> cython.bint:
    return kind in (arm.CALL, arm.JUMP24, arm.PLT32, arm.PC24)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _is_blx(kind: Index, code: u32) -> cython.bint:
    if kind == arm.THM_CALL:
        return not code >> 16 & STAYS_THUMB
    return _is_a32_branch(kind) and code >> 25 == BLX >> 25


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _align_blx(site: SiteRef) -> cython.void:
    """Thumb's BLX counts from its address rounded down to a multiple of 4."""
    site.value += site.section.address + site.offset & 2


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _omits_thumb_bit(kind: Index) -> cython.bint:
    if kind in (arm.ABS16, arm.ABS8, arm.ABS32_NOI, arm.REL32_NOI):
        return True
    return kind in (arm.THM_ABS5, arm.THM_PC8, arm.THM_PC12) or group_of(kind) >= arm.LDR_SB_G0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _skip_call(kind: Index, place: Bytes) -> cython.bint:
    """Skip a missing weak function. A Thumb branch may end an IT block, so it stays one."""
    if _is_a32_branch(kind):
        write32(place, BL & CONDITION | MOVE)
    elif kind == arm.THM_JUMP6:
        write16(place, 0xBF00)  # nop
    elif kind == arm.THM_CALL:
        write32(place, 0xBF00_E000)  # b next; nop
    else:
        return False
    return True


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _flip_high_bits(offset: i64) -> i64:
    """Bits 22 and 23 of a forward branch are stored inverted, for the sake of Thumb-1's BL."""
    return offset ^ 0xC0_0000 if offset >= 0 else offset

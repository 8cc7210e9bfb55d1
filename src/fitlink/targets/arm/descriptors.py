"""TLS descriptors (Oliva and Costa, "Thread-Local Storage Descriptors for the ARM platform").

        ldr r0, constant
    1:  bl x(tlscall)                   or inline: add r0, pc, r0; ldr r1, [r0, #4]; blx r1
        ...
    constant: .word x(tlsdesc) + (. - 1b)       plus 1 in Thumb

In a library the constant leads to the descriptor, and the call goes to a veneer that does what the
inline form does. In an executable the constant is the variable's offset (local exec) or, for a
library's variable, leads to a GOT slot with that offset (initial exec), and nothing is called.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.native.bytes import fits, read16, read32, write16, write32
from cython.cimports.fitlink.native.types import Bytes, i64, u16, u32, u64
from cython.cimports.fitlink.targets.arm import constants as arm
from cython.cimports.fitlink.targets.relocate import Relocator, SiteRef, retype

MOVE = cython.declare(u32, 0xE1A0_0000)  # mov r0, r0
LOAD_FROM_PC = cython.declare(u32, 0xE79F_0000)  # ldr r0, [pc, r0]
THUMB_MOVE = cython.declare(u16, 0x4600)  # mov r0, r0
THUMB_LOAD_FROM_PC = cython.declare(u32, 0x6800_4478)  # add r0, pc; ldr r0, [r0]


def relax_descriptor(relocator: Relocator, site: SiteRef) -> cython.int:
    kind = site.howto.type
    if kind == arm.TLS_GOTDESC:
        return _relax_constant(relocator, site)
    if not relocator.shared:
        retype(relocator, site, arm.DESC_CODE)
    elif site.symbol.type == elf.STT_FUNC and site.section.state & kinds.DIRECT_SYMBOLS:
        retype(relocator, site, arm.CALL if kind == arm.TLS_CALL else arm.THM_CALL)  # Its veneer.
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(-1)
def _relax_constant(relocator: Relocator, site: SiteRef) -> cython.int:
    """Make the constant count from the register that its sequence adds to it: LR or the PC."""
    if not (relocator.shared or site.symbol.flags & kinds.PREEMPTIBLE):
        retype(relocator, site, arm.DESC_TO_LE)
        site.addend = 0
        return 0
    thumb: i64 = site.addend & 1
    start: u64 = site.offset - (site.addend - thumb)
    if not fits(start, 4, site.section.size):
        return relocator.report(site, kinds.UNEXPECTED_CODE)
    code = read32(site.section.data + start)
    is_call: cython.bint = code >> 11 & 31 == 30 if thumb else code >> 25 & 7 == 5
    if not relocator.shared:
        retype(relocator, site, arm.DESC_TO_IE)
    if is_call and relocator.shared:
        site.addend -= 4 + 2 * thumb
    else:
        site.addend -= 5 if thumb else 8
    return 0


def rewrite_sequence(relocator: Relocator, site: SiteRef, place: Bytes) -> cython.int:
    """Replace an instruction of a sequence in an executable."""
    kind = site.relocation.type
    from_slot: cython.bint = site.symbol.flags & kinds.PREEMPTIBLE
    if kind == arm.TLS_CALL:
        write32(place, LOAD_FROM_PC if from_slot else MOVE)
    elif kind == arm.THM_TLS_CALL:
        write32(place, THUMB_LOAD_FROM_PC if from_slot else THUMB_MOVE << 16 | THUMB_MOVE)
    elif not (
        _rewrite_a32(place, from_slot)
        if kind == arm.TLS_DESCSEQ
        else _rewrite_thumb(place, from_slot)
    ):
        relocator.report(site, kinds.UNEXPECTED_CODE)
    return True


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _rewrite_a32(place: Bytes, from_slot: cython.bint) -> cython.bint:
    code = read32(place)
    if code >> 4 & 0xFFF_F0FF == 0xE08_F000:  # add rx, pc, ry
        write32(place, code if from_slot else MOVE | code & 0xFFFF)
    elif code >> 20 == 0xE59 and code & 0xFFF == 4:  # ldr rx, [ry, #4]
        write32(place, code & ~4 if from_slot else MOVE | code & 0xF000 | code >> 16 & 15)
    elif code >> 4 == 0xE12_FFF3:  # blx rx
        write32(place, MOVE | code & 15)
    else:
        return False
    return True


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _rewrite_thumb(place: Bytes, from_slot: cython.bint) -> cython.bint:
    code = read16(place)
    if code & 0xFF78 == 0x4478:  # add rx, pc
        write16(place, code if from_slot else THUMB_MOVE)
    elif code & 0xFFC0 == 0x6840:  # ldr rx, [ry, #4]
        write16(place, code & ~0x40 if from_slot else THUMB_MOVE | code & 0x3F)
    elif code & 0xFF87 == 0x4780:  # blx rx
        write16(place, THUMB_MOVE | code & 0x78)
    else:
        return False
    return True

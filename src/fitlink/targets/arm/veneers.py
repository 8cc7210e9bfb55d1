"""Veneers: the code that takes a branch further than it reaches, or into the other state.

A veneer may overwrite ip, and on the M profile may use eight bytes of stack (AAELF32, "Call and
Jump relocations"). It uses only what the core has: Thumb-1 can load no high register, Armv4T
changes state only with BX, and execute-only code can load no constant at all.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.native.bytes import read32
from cython.cimports.fitlink.native.types import i64, u32
from cython.cimports.fitlink.targets.arm import constants as arm
from cython.cimports.fitlink.targets.islands import StubChooser
from cython.cimports.fitlink.targets.relocate import SiteRef

from fitlink.targets.arm.attributes import Attributes
from fitlink.targets.base import Stub

# Half the reach of A32's B. If the layout outgrows that, B gets a veneer too.
NEAR = cython.declare(i64, 1 << 24)


class Shape:
    """Code that starts in Thumb or A32. Each relocation is an offset, a type and an addend."""

    def __init__(self, state: bytes, code: str, *relocations: tuple[int, int, int]) -> None:
        self.state, self.code, self.relocations = state, code, relocations

    def stub(self, *, to_thumb: bool, from_thumb: bool) -> Stub:
        """If a Thumb branch enters A32 code, the stub begins with bx pc; nop."""
        prefix = "7847 c046" if from_thumb and self.state == b"$a" else ""
        start, twin = 4 * bool(prefix), arm.TO_THUMB if to_thumb else arm.TO_CALLEE
        labels = [(0, b"$t")] * bool(prefix) + [(start, self.state)]
        rows = []
        for at, kind, addend in self.relocations:
            labels += [(start + at, b"$d")] * (kind in (arm.ABS32, arm.REL32))
            rows.append((start + at, kind if kind == arm.JUMP24 else twin + kind, "symbol", addend))
        return Stub(prefix + self.code, *rows, labels=labels, code_bit=labels[0][1] == b"$t")


# ldr.w pc, [pc]
LOAD = Shape(b"$t", "dff800f0 00000000", (4, arm.ABS32, 0))
# movw ip, #low; movt ip, #high; bx ip
MOVE = Shape(b"$t", "40f2000c c0f2000c 6047", (0, arm.THM_MOVW_ABS, 0), (4, arm.THM_MOVT_ABS, 0))
THUMB_DISTANCE = (0, arm.THM_MOVW_PREL, -12), (4, arm.THM_MOVT_PREL, -8)
# movw ip, #low; movt ip, #high; add pc, ip
RELATIVE_MOVE = Shape(b"$t", "40f2000c c0f2000c e744", *THUMB_DISTANCE)
# movw ip, #low; movt ip, #high; add ip, pc; bx ip
RELATIVE_MOVE_BX = Shape(b"$t", "40f2000c c0f2000c fc44 6047", *THUMB_DISTANCE)
# push {r0, r1}; ldr r0, [pc, #4]; str r0, [sp, #4]; pop {r0, pc}
NARROW_LOAD = Shape(b"$t", "03b4 0148 0190 01bd 00000000", (8, arm.ABS32, 0))
# The same, with movs r0, #byte and three times lsls r0, #8; adds r0, #byte for the load.
NARROW_MOVE = Shape(
    b"$t",
    "03b4 0020 0002 0030 0002 0030 0002 0030 0190 01bd",
    *[(2 + 4 * step, arm.THM_ALU_ABS_G3 - step, 0) for step in range(4)],
)
# push {r0}; ldr r0, [pc, #8]; mov ip, r0; pop {r0}; add pc, ip; nop
NARROW_RELATIVE = Shape(b"$t", "01b4 0248 8446 01bc e744 00bf 00000000", (12, arm.REL32, 0))

# b
A32_JUMP = Shape(b"$a", "000000ea", (0, arm.JUMP24, -8))
# ldr pc, [pc, #-4]
A32_LOAD = Shape(b"$a", "04f01fe5 00000000", (4, arm.ABS32, 0))
# ldr ip, [pc]; bx ip
A32_LOAD_BX = Shape(b"$a", "00c09fe5 1cff2fe1 00000000", (8, arm.ABS32, 0))
# ldr ip, [pc]; add pc, pc, ip
A32_RELATIVE = Shape(b"$a", "00c09fe5 0cf08fe0 00000000", (8, arm.REL32, -4))
# ldr ip, [pc, #4]; add ip, pc, ip; bx ip
A32_RELATIVE_BX = Shape(b"$a", "04c09fe5 0cc08fe0 1cff2fe1 00000000", (12, arm.REL32, 0))
# movw ip, #low; movt ip, #high; bx ip
A32_MOVE = Shape(b"$a", "00c000e3 00c040e3 1cff2fe1", (0, arm.MOVW_ABS, 0), (4, arm.MOVT_ABS, 0))
# movw ip, #low; movt ip, #high; add ip, pc, ip; bx ip
A32_RELATIVE_MOVE = Shape(
    b"$a", "00c000e3 00c040e3 0cc08fe0 1cff2fe1", (0, arm.MOVW_PREL, -16), (4, arm.MOVT_PREL, -12)
)

# add r0, lr, r0; ldr r1, [r0, #4]; bx r1
DESCRIPTOR_CALLS = {
    arm.TLS_CALL: Stub("00008ee0 041090e5 11ff2fe1", labels=[(0, b"$a")]),
    arm.THM_TLS_CALL: Stub("7044 4168 0847", labels=[(0, b"$t")], code_bit=1),
}


@cython.final
@cython.cclass
class Veneers(StubChooser):
    core: Attributes
    is_relative: cython.bint
    execute_only_flag: u32
    stubs: dict[tuple[Shape, bool, bool], Stub]

    def __init__(self, core: Attributes, execute_only_flag: int, *, is_relative: bool) -> None:
        self.core, self.execute_only_flag, self.is_relative = core, execute_only_flag, is_relative
        self.stubs = {}

    @cython.cfunc
    def thunk(self, site: SiteRef) -> Stub | None:
        """The smallest veneer that the core can run."""
        kind = site.relocation.type
        if kind in (arm.TLS_CALL, arm.THM_TLS_CALL):
            return DESCRIPTOR_CALLS[kind]
        from_thumb: bool = kind in (arm.THM_CALL, arm.THM_JUMP24, arm.THM_JUMP19)
        to_thumb = self.leads_to_thumb(site, from_thumb)
        readable = not site.section.flags & self.execute_only_flag
        shape: Shape | None
        if from_thumb and not to_thumb and -NEAR < site.value < NEAR:
            shape = A32_JUMP
        elif from_thumb and (self.core.has_movw or (to_thumb and not self.core.has_a32)):
            shape = self.in_thumb(to_thumb, readable)
        else:
            shape = self.in_a32(to_thumb, readable)
        if shape is None:
            return None
        key = shape, to_thumb, from_thumb and not (kind == arm.THM_CALL and self.core.uses_blx)
        if key not in self.stubs:
            self.stubs[key] = shape.stub(to_thumb=to_thumb, from_thumb=key[2])
        return self.stubs[key]

    @cython.cfunc
    def leads_to_thumb(self, site: SiteRef, from_thumb: bool) -> bool:
        """This decides as the relocator does for a branch that goes straight there."""
        if site.value & 1 or (from_thumb and self.core.thumb_only):
            return True
        if site.symbol.type == elf.STT_FUNC or site.symbol.flags & kinds.NEEDS_PLT:
            return False
        instruction = read32(site.section.data + site.offset)
        if from_thumb:
            return site.relocation.type != arm.THM_CALL or bool(instruction >> 28 & 1)  # Not BLX.
        return instruction >> 25 == 0x7D  # BLX

    @cython.cfunc
    def in_thumb(self, to_thumb: bool, readable: bool) -> Shape | None:
        if not self.core.has_movw:
            if self.is_relative:
                return NARROW_RELATIVE if readable else None
            return NARROW_LOAD if readable else NARROW_MOVE
        if self.is_relative:
            return RELATIVE_MOVE if to_thumb else RELATIVE_MOVE_BX
        return LOAD if self.core.has_thumb2 and readable else MOVE

    @cython.cfunc
    def in_a32(self, to_thumb: bool, readable: bool) -> Shape | None:
        if not readable:
            if not self.core.has_movw:
                return None
            return A32_RELATIVE_MOVE if self.is_relative else A32_MOVE
        if self.is_relative:
            return A32_RELATIVE_BX if to_thumb else A32_RELATIVE
        return A32_LOAD_BX if to_thumb and not self.core.loads_switch_state else A32_LOAD

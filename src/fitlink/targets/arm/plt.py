"""The PLT (AAELF32, "PLT Sequences and Usage Models"), in A32 unless the core has only Thumb.

An entry leaves its slot's address in ip. The header saves lr and points it at the third word of
.got.plt, so the lazy resolver finds the slot's number from the two. Entries reach any address.
"""

from cython.cimports.fitlink.targets.arm import constants as arm

from fitlink.targets.base import Stub

# push {lr}; ldr lr, [pc, #4]; add lr, pc, lr; ldr pc, [lr, #8]!; .word slots - .
A32_HEADER = Stub(
    "04e02de5 04e09fe5 0ee08fe0 08f0bee5 00000000",
    (16, arm.REL32, "slots", 0),
    labels=[(0, b"$a"), (16, b"$d")],
)
# add ip, pc, #bits 28 up; add ip, ip, #bits 20 up; add ip, ip, #bits 12 up; ldr pc, [ip, #rest]!
A32_ENTRY = Stub(
    "00c28fe2 00c68ce2 00ca8ce2 00f0bce5",
    *[(4 * step, arm.SLOT_G0 + step, "symbol", 4 * step - 8) for step in range(4)],
    labels=[(0, b"$a")],
)
# On Armv4T only BX enters Thumb code. After the same additions: push {r0}; ldr r0, [ip, #rest]!;
# tst r0, #1; pop {r0}; ldreq pc, [ip]; ldr ip, [ip]; bx ip
V4T_ENTRY = Stub(
    "00c28fe2 00c68ce2 00ca8ce2 04002de5 0000bce5 010010e3 04009de4 00f09c05 00c09ce5 1cff2fe1",
    *A32_ENTRY.relocations[:3],
    (16, arm.SLOT_G0 + 3, "symbol", 8),
    labels=[(0, b"$a")],
)
# push {lr}; movw lr, #low; movt lr, #high; add lr, pc; ldr.w pc, [lr, #8]!
THUMB_HEADER = Stub(
    "00b5 40f2000e c0f2000e fe44 5ef808ff",
    (2, arm.THM_MOVW_PREL, "slots", -12),
    (6, arm.THM_MOVT_PREL, "slots", -8),
    labels=[(0, b"$t")],
    code_bit=1,
)
# movw ip, #low; movt ip, #high; add ip, pc; ldr.w pc, [ip]; nop
THUMB_ENTRY = Stub(
    "40f2000c c0f2000c fc44 dcf800f0 00bf",
    (0, arm.THM_SLOT_LOW, "symbol", -12),
    (4, arm.THM_SLOT_HIGH, "symbol", -8),
    labels=[(0, b"$t")],
    code_bit=1,
)

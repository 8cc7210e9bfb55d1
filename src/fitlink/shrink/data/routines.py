"""The routines that unpack, for Armv6-M and RV32E and so for all later cores.

`elf.packed_data` describes the stream. Each routine ends with the addresses of the stream and of
its destination. One that is called leaves its first argument alone, as `memcpy` returns that.
"""

from fitlink.elf.packed_data import DESTINATION, PACKED
from fitlink.shrink.helper_objects import Routine

UNPACK, RESET = b"fitlink_unpack_data", b"__shrink_reset"

# r0 is in the stream, and r1 in the destination.
_THUMB_LOOP = (
    0x7802,  # 1: ldrb r2, [r0]
    0x7844,  #    ldrb r4, [r0, #1]
    0x7885,  #    ldrb r5, [r0, #2]
    0x00A4,  #    lsls r4, r4, #2
    0x1B0C,  #    subs r4, r1, r4
    0xE003,  #    b    3f
    0xCC48,  # 2: ldm  r4!, {r3, r6}
    0x195B,  #    adds r3, r3, r5
    0x1976,  #    adds r6, r6, r5
    0xC148,  #    stm  r1!, {r3, r6}
    0x3A02,  # 3: subs r2, #2
    0xD5F9,  #    bpl  2b
    0xC810,  #    ldm  r0!, {r4}
    0x0E22,  #    lsrs r2, r4, #24
    0xE001,  #    b    5f
    0xC808,  # 4: ldm  r0!, {r3}
    0xC108,  #    stm  r1!, {r3}
    0x3A01,  # 5: subs r2, #1
    0xD5FB,  #    bpl  4b
    0x2C00,  #    cmp  r4, #0
    0xD1EA,  #    bne  1b
)
_THUMB = (
    0xB471,  # push {r0, r4-r6}
    0x480C,  # ldr  r0, =stream
    0x490C,  # ldr  r1, =destination
    *_THUMB_LOOP,
    0xBC71,  # pop  {r0, r4-r6}
    0x4770,  # bx   lr
)
_THUMB_RESET = (
    0xB580,  # push {r7, lr}
    0xB47F,  # push {r0-r6}, in case a boot loader passes something
    0x480D,  # ldr  r0, =stream
    0x490E,  # ldr  r1, =destination
    *_THUMB_LOOP,
    0xBC7F,  # pop  {r0-r6}
    0xF7FF,  # bl   handler, since Armv6-M has no long jump
    0xFFFE,
    0xBD80,  # pop  {r7, pc}
)
R_ARM_THM_CALL = 10
# a1 is in the stream, and a2 in the destination.
_RISCV = (
    0x00000617,  #    auipc a2, 0
    0x06C62583,  #    lw    a1, 108(a2)
    0x07062603,  #    lw    a2, 112(a2)
    0x0005C683,  # 1: lbu   a3, 0(a1)
    0x0015C703,  #    lbu   a4, 1(a1)
    0x0025C783,  #    lbu   a5, 2(a1)
    0x00271713,  #    slli  a4, a4, 2
    0x40E60733,  #    sub   a4, a2, a4
    0x02068063,  # 2: beqz  a3, 3f
    0x00072303,  #    lw    t1, 0(a4)
    0x00F30333,  #    add   t1, t1, a5
    0x00662023,  #    sw    t1, 0(a2)
    0x00470713,  #    addi  a4, a4, 4
    0x00460613,  #    addi  a2, a2, 4
    0xFFF68693,  #    addi  a3, a3, -1
    0xFE5FF06F,  #    j     2b
    0x0005A703,  # 3: lw    a4, 0(a1)
    0x01875693,  #    srli  a3, a4, 24
    0x00458593,  # 4: addi  a1, a1, 4
    0x00068C63,  #    beqz  a3, 5f
    0x0005A303,  #    lw    t1, 0(a1)
    0x00662023,  #    sw    t1, 0(a2)
    0x00460613,  #    addi  a2, a2, 4
    0xFFF68693,  #    addi  a3, a3, -1
    0xFE9FF06F,  #    j     4b
    0xFA0714E3,  # 5: bnez  a4, 1b
    0x00008067,  #    ret
)


def unpacker(*, is_thumb: bool) -> Routine:
    return Routine(UNPACK, _THUMB if is_thumb else _RISCV, (PACKED, DESTINATION))


def unpacker_at_reset(handler: bytes) -> Routine:
    call = 2 * _THUMB_RESET.index(0xF7FF), R_ARM_THM_CALL, handler
    return Routine(RESET, _THUMB_RESET, (PACKED, DESTINATION), (call,))

"""Stand-ins for what picolibc's printf calls on RV32.

It divides a 64-bit number by the base, for which libgcc's general routines take 1.9 KB. A divisor
of at most 16 bits needs only three 32-bit divisions: of the high word, and then of each half of the
low one with the remainder so far. The number is in a1:a0 and the base in a2.
"""

from fitlink.shrink.helper_objects import Routine

QUOTIENT = Routine(
    b"__shrink_digit_quotient",
    (
        0x02C5F6B3,  # remu a3, a1, a2
        0x02C5D5B3,  # divu a1, a1, a2
        0x01069693,  # slli a3, a3, 16
        0x01055713,  # srli a4, a0, 16
        0x00E6E6B3,  # or   a3, a3, a4
        0x02C6D733,  # divu a4, a3, a2
        0x02C6F6B3,  # remu a3, a3, a2
        0x01069693,  # slli a3, a3, 16
        0x01051513,  # slli a0, a0, 16
        0x01055513,  # srli a0, a0, 16
        0x00D56533,  # or   a0, a0, a3
        0x02C55533,  # divu a0, a0, a2
        0x01071713,  # slli a4, a4, 16
        0x00E56533,  # or   a0, a0, a4
        0x00008067,  # ret
    ),
)
REMAINDER = Routine(
    b"__shrink_digit_remainder",
    (
        0x02C5F5B3,  # remu a1, a1, a2
        0x01059593,  # slli a1, a1, 16
        0x01055713,  # srli a4, a0, 16
        0x00E5E5B3,  # or   a1, a1, a4
        0x02C5F5B3,  # remu a1, a1, a2
        0x01059593,  # slli a1, a1, 16
        0x01051513,  # slli a0, a0, 16
        0x01055513,  # srli a0, a0, 16
        0x00B56533,  # or   a0, a0, a1
        0x02C57533,  # remu a0, a0, a2
        0x00000593,  # li   a1, 0
        0x00008067,  # ret
    ),
)
UNREACHABLE = Routine(b"__shrink_unreachable", (0xC0001073,))  # unimp
ROUTINES = (QUOTIENT, REMAINDER, UNREACHABLE)

"""The frames that call frame information describes, as far as it follows the stack pointer.

The format is that of DWARF 5, section 6.4, with the Linux Standard Base's changes for `.eh_frame`.
It is only a cross-check, so reading ends quietly at whatever is damaged or not known.
"""

from __future__ import annotations

from contextlib import suppress

import cython
from cython.cimports.fitlink.native.bits import sign_extend
from cython.cimports.fitlink.native.types import i64, u64

ADVANCE, OFFSET = 1, 2  # In the top two bits of an instruction.
SET_LOCATION, REMEMBER_STATE, RESTORE_STATE = 0x01, 0x0A, 0x0B
DEFINE, DEFINE_REGISTER, DEFINE_OFFSET, DEFINE_EXPRESSION = 0x0C, 0x0D, 0x0E, 0x0F
DEFINE_SIGNED, DEFINE_SIGNED_OFFSET = 0x12, 0x13
# What follows each of the others: so many bytes, so many LEB128 numbers, and whether a block.
OPERANDS = {
    **dict.fromkeys((0x00, 0x2C, 0x2D), (0, 0, False)),
    0x02: (1, 0, False),
    0x03: (2, 0, False),
    0x04: (4, 0, False),
    **dict.fromkeys((0x06, 0x07, 0x08, 0x2E), (0, 1, False)),
    **dict.fromkeys((0x05, 0x09, 0x11, 0x14, 0x15, 0x2F), (0, 2, False)),
    **dict.fromkeys((0x10, 0x16), (0, 1, True)),
}
POINTER_SIZES = {2: 2, 3: 4, 4: 8}  # By the low three bits of an encoding.
SIGNED, RELATIVE = 0x08, 0x10
LONGEST_CIE = 256  # Of its instructions, which are read again for each FDE.


@cython.final
@cython.cclass
class FrameTable:
    data: bytes
    address: int
    word: u64
    stack_pointer: i64
    is_eh_frame: cython.bint
    at: u64
    # From the CIE of the FDE that is being read.
    factor: i64
    encoding: u64
    is_augmented: cython.bint
    # The rule for the canonical frame address.
    register: i64
    offset: i64

    def __init__(
        self, data: bytes, address: int, word: int, stack_pointer: int, *, is_eh_frame: bool
    ) -> None:
        self.data, self.address, self.word = data, address, word
        self.stack_pointer, self.is_eh_frame = stack_pointer, is_eh_frame

    def frames(self) -> dict[tuple[int, int], int]:
        """The largest frame of the code in each range of addresses."""
        found: dict[tuple[int, int], int] = {}
        self.at = 0
        with suppress(LookupError):
            while length := self.fixed(4):
                body: u64 = self.at
                link: u64 = self.fixed(4)
                if link != (0 if self.is_eh_frame else 0xFFFF_FFFF):
                    self.read_cie(body - link if self.is_eh_frame else link)
                    self.at = body + 4
                    start, size = self.pointer(self.encoding), self.pointer(self.encoding & 15)
                    if self.is_augmented:
                        self.skip(self.number())
                    found[start, start + size] = self.run(body + length)
                self.at = body + length
        return found

    @cython.cfunc
    def read_cie(self, start: u64) -> None:
        self.at = start
        end: u64 = start + 4 + self.fixed(4)
        self.skip(4)
        version: u64 = self.fixed(1)
        letters = b""
        while letter := self.fixed(1):
            letters += bytes([letter])
            if len(letters) > len(b"zPLRSBG"):
                raise LookupError
        self.skip(2 if version >= 4 else 0)
        self.number()
        self.factor = self.signed_number()
        if version == 1:
            self.skip(1)
        else:
            self.number()
        self.encoding, self.is_augmented = 0, letters.startswith(b"z")
        if self.is_augmented:
            size: u64 = self.number()
            instructions: u64 = self.at + size
            for letter in letters:
                if letter == ord("P"):
                    self.pointer(self.fixed(1))
                elif letter == ord("R"):
                    self.encoding = self.fixed(1)
                elif letter == ord("L"):
                    self.skip(1)
            self.at = instructions
        self.register, self.offset = -1, 0
        self.run(min(end, self.at + LONGEST_CIE))

    @cython.cfunc
    def run(self, end: u64) -> i64:
        """Carry out instructions, and return the largest offset from the stack pointer."""
        largest: i64 = 0
        remembered: list[tuple[int, int]] = []
        while self.at < end:
            code: u64 = self.fixed(1)
            if code >> 6 == ADVANCE or 0 < code <= 4:
                largest = max(largest, self.frame())
            if code >> 6:
                if code >> 6 == OFFSET:
                    self.number()
            elif code in (DEFINE, DEFINE_SIGNED, DEFINE_REGISTER):
                self.register = self.number()
            elif code == REMEMBER_STATE:
                remembered.append((self.register, self.offset))
            elif code == RESTORE_STATE:
                self.register, self.offset = remembered.pop()
            elif code == DEFINE_EXPRESSION:
                self.register = -1
                self.skip(self.number())
            elif code == SET_LOCATION:
                self.pointer(self.encoding)
            elif code not in (DEFINE_OFFSET, DEFINE_SIGNED_OFFSET):
                size, numbers, has_block = OPERANDS[code]
                self.skip(size)
                for _ in range(numbers):
                    self.number()
                self.skip(self.number() if has_block else 0)
            if code in (DEFINE, DEFINE_OFFSET):
                self.offset = self.number()
            elif code in (DEFINE_SIGNED, DEFINE_SIGNED_OFFSET):
                self.offset = self.signed_number() * self.factor
        return max(largest, self.frame())

    @cython.cfunc
    def frame(self) -> i64:
        return self.offset if self.register == self.stack_pointer else 0

    @cython.cfunc
    def skip(self, size: u64) -> u64:
        """Returns where the bytes begin."""
        if self.at > len(self.data) or size > len(self.data) - self.at:
            raise LookupError
        self.at += size
        return self.at - size

    @cython.cfunc
    def fixed(self, size: u64) -> u64:
        start: u64 = self.skip(size)
        value: u64 = 0
        for index in range(size):
            value = value << 8 | self.data[start + size - 1 - index]
        return value

    @cython.cfunc
    def number(self) -> i64:
        value: i64 = 0
        shift: i64
        for shift in range(0, 63, 7):
            byte: i64 = self.fixed(1)
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise LookupError

    @cython.cfunc
    def signed_number(self) -> i64:
        start: u64 = self.at
        value: i64 = self.number()
        return sign_extend(value, 7 * (self.at - start))

    def pointer(self, encoding: int) -> int:
        size = POINTER_SIZES[encoding & 7] if encoding & 7 else self.word
        start: int = self.skip(size)
        value = int.from_bytes(self.data[start : self.at], "little", signed=bool(encoding & SIGNED))
        return value + self.address + start if encoding & 0x70 == RELATIVE else value

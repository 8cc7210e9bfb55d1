"""RV32 and RV64. Shared code is called through ra where that is free, and otherwise through t0."""

import cython
from cython.cimports.fitlink.native.bits import bit
from cython.cimports.fitlink.native.bytes import read16, read32, span_of
from cython.cimports.fitlink.native.types import i64
from cython.cimports.fitlink.shrink.code import items
from cython.cimports.fitlink.shrink.code.items import Form, Shape
from cython.cimports.fitlink.shrink.code.machine import Machine
from cython.cimports.fitlink.targets.riscv import constants as rv

from fitlink.shrink.code.machine import merged_attributes
from fitlink.stack.frames import operations as op
from fitlink.stack.machines import riscv
from fitlink.targets.base import Target
from fitlink.targets.riscv import attributes

RA, T0, S0 = 1, 5, 8
ADD32, SUB32 = 35, 39  # Types of relocation.
COMPRESSED = 1  # EF_RISCV_RVC
# The opcodes whose instructions compute, load or store, and do nothing else.
WITH_RESULT = (
    riscv.LOAD,
    riscv.IMMEDIATE,
    riscv.IMMEDIATE_32,
    riscv.REGISTER,
    riscv.REGISTER_32,
    riscv.LUI,
)
WITHOUT_RESULT = (
    riscv.STORE,
    riscv.FLOAT,
    *riscv.MULTIPLY_ADD,
    riscv.BRANCH,
    riscv.JAL,
    riscv.JALR,
)


def _encode(bits: int) -> bytes:
    return bits.to_bytes(4 if bits & 3 == 3 else 2, "little")


def machine_for(target: Target) -> Machine | None:
    stated = merged_attributes(target, attributes.VENDOR, attributes.form_of)
    text = stated.get(attributes.ARCHITECTURE)
    if not isinstance(text, bytes):
        return None
    names = {name for name, _ in attributes.extensions_in(text[4:].decode("latin-1").lower())}
    return Riscv(riscv.named_extensions(names, target.word_size))


@cython.final
@cython.cclass
class Riscv(Machine):
    extensions: riscv.Extensions

    def __init__(self, extensions: riscv.Extensions) -> None:
        super().__init__(tuple(riscv.NAMES), frozenset(riscv.SAVED))
        self.extensions = extensions
        self.link, self.spare_link, self.frame_pointer = 1 << RA, 1 << T0, 1 << S0
        self.offset_type, self.difference_types = rv.ABS32, (ADD32, SUB32)
        self.padding = _encode(rv.C_NOP)
        self.movable_types = frozenset([rv.HI20, rv.LO12_I, rv.LO12_S, rv.RELAX])
        self.marker_types = frozenset([*range(rv.GOT_HI20, rv.TPREL_ADD + 1), rv.ALIGN, rv.RELAX])
        self.call_pairs = (rv.CALL, rv.CALL_PLT)
        self.branch_types = frozenset(
            [*range(rv.BRANCH, rv.CALL_PLT + 1), rv.RVC_BRANCH, rv.RVC_JUMP]
        )
        self.alignment_type, self.relax_type, self.high_part_type = rv.ALIGN, rv.RELAX, rv.HI20
        self.label_types = frozenset([rv.PCREL_LO12_I, rv.PCREL_LO12_S])

    @cython.ccall
    def length_of(self, halfword: i64) -> i64:
        return 4 if halfword & 3 == 3 else 2

    def lower(self, code: bytes, address: int) -> op.Path | None:
        decoded = riscv.decode(code, address, self.extensions)
        if len(code) < 8:
            return decoded[0].paths[0] if decoded else None
        high, low = read32(span_of(code).data), read32(span_of(code).data + 4)
        is_pair = high & 0x7F == riscv.AUIPC and low & 0x7F == riscv.JALR and len(decoded) == 2
        if not is_pair or high >> 7 & 31 != low >> 15 & 31:
            return None
        # Relaxation may drop the first half, so what that writes is only perhaps written.
        return op.Clobber((riscv.NAMES[high >> 7 & 31],)), riscv.transfer(low >> 7 & 31, address)

    def refine(self, shape: Shape, is_exact: bool) -> bool:
        code = span_of(shape.code)
        if code.size == 8:
            link: i64 = read32(code.data + 4) >> 7 & 31
            shape.forms = (*self.transfer_forms(link, True)[:-1], Form(shape.code, rv.CALL_PLT))
        elif code.size == 4:
            self.refine_word(shape, read32(code.data), is_exact)
        else:
            self.refine_compressed(shape, read16(code.data))
        return True

    @cython.cfunc
    def refine_word(self, shape: Shape, bits: i64, is_exact: bool) -> None:
        opcode, function, result = bits & 0x7F, bits >> 12 & 7, bits >> 7 & 31
        left, right = bits >> 15 & 31, bits >> 20 & 31
        if not is_exact:
            shape.reads |= bit(left) | bit(right)
        if opcode == riscv.JAL:
            shape.forms = self.transfer_forms(result, True)
        elif opcode == riscv.BRANCH:
            shape.forms = (Form(_encode(bits & 0x01FF_F07F), rv.BRANCH),)
            if function < 2 and not right and 8 <= left < 16:
                short = _encode(0xC001 | function << 13 | left - 8 << 7)
                shape.forms = (Form(short, rv.RVC_BRANCH), *shape.forms)
        elif opcode == riscv.AUIPC:
            shape.flags |= items.FIXED | items.OWN_ADDRESS
        elif opcode == riscv.ATOMIC:
            shape.flags |= items.EXCLUSIVE
            shape.reads |= bit(result)
        elif opcode == riscv.SYSTEM and not function and bits not in (riscv.EBREAK, *riscv.WAITS):
            shape.flags |= items.FIXED
            shape.reads |= self.link | self.spare_link  # A system call, or a return from a trap.
        elif opcode in (riscv.LOAD_FLOAT, riscv.STORE_FLOAT):
            shape.flags |= 0 if 1 <= function <= 4 else items.FIXED  # The others are of vectors.
        elif not (opcode in WITHOUT_RESULT or (opcode in WITH_RESULT and result)):
            shape.flags |= items.FIXED  # One with no result is a hint, as round a semihosting call.

    @cython.cfunc
    def refine_compressed(self, shape: Shape, bits: i64) -> None:
        if shape.kind == items.BRANCH:
            shape.forms = (Form(_encode(bits & 0xE383), rv.RVC_BRANCH),)
        elif shape.kind in (items.JUMP, items.CALL) and bits & 3 == 1:
            shape.forms = (Form(_encode(bits & 0xE003), rv.RVC_JUMP),)
        elif shape.kind == items.PLAIN and not shape.writes & ~1 and not shape.reads & ~1:
            shape.flags |= items.FIXED
        elif shape.writes & 1 or bits & 0xF07F == 0x6001:  # Hints, and those of Zcmop.
            shape.flags |= items.FIXED
            shape.reads |= self.link | self.spare_link

    def transfer_forms(self, link: int, short: bool) -> tuple[Form, ...]:
        """`link` is a register's number, and 0 for a jump."""
        far = Form(_encode(riscv.JAL | link << 7), rv.JAL)
        if short and (link == 0 or (link == RA and self.extensions.word == 4)):
            return Form(_encode(rv.C_JAL if link else rv.C_J), rv.RVC_JUMP), far
        return (far,)

    def jump_forms(self, short: bool) -> tuple[Form, ...]:
        return self.transfer_forms(0, short)

    def call_forms(self, link: int, short: bool) -> tuple[Form, ...]:
        return self.transfer_forms(link.bit_length() - 1, short)

    def return_through(self, link: int, short: bool) -> bytes:
        number = link.bit_length() - 1
        return _encode(0x8002 | number << 7 if short else riscv.JALR | number << 15)

    def allows_short_forms(self, file_flags: int) -> bool:
        return bool(file_flags & COMPRESSED)

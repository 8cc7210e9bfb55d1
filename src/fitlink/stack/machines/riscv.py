"""RV32 and RV64, with the standard calling convention.

The bits are read here, because capstone 5 lacks the bit-manipulation and code-size extensions that
firmware is built with. The base formats say which register an instruction writes, so most
extensions need no knowledge of their own.
"""

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Literal

from fitlink.elf.image import Image
from fitlink.stack.frames import operations as op
from fitlink.stack.frames.operations import SCRATCH, SP, Operand, Operation, Path, signed

ARGUMENTS = tuple(f"a{number}" for number in range(8))
SAVED = [f"s{number}" for number in range(12)]
TEMPORARIES = tuple(f"t{number}" for number in range(7))
NAMES = ["zero", "ra", SP, "gp", "tp", *TEMPORARIES[:3], *SAVED[:2], *ARGUMENTS, *SAVED[2:]]
NAMES += TEMPORARIES[3:]

LOAD, LOAD_FLOAT, FENCE, IMMEDIATE, AUIPC, IMMEDIATE_32 = 0x03, 0x07, 0x0F, 0x13, 0x17, 0x1B
STORE, STORE_FLOAT, ATOMIC, REGISTER, LUI, REGISTER_32 = 0x23, 0x27, 0x2F, 0x33, 0x37, 0x3B
FLOAT, VECTOR, BRANCH, JALR, JAL, SYSTEM = 0x53, 0x57, 0x63, 0x67, 0x6F, 0x73
MULTIPLY_ADD = (0x43, 0x47, 0x4B, 0x4F)
NOP, MRET, SRET, ECALL, EBREAK, UNIMP = 0x13, 0x30200073, 0x10200073, 0x73, 0x100073, 0xC0001073
# stvec, mtvec, sepc and mepc.
SIGNALS: dict[int, Literal["trap-vector", "trap-return"]] = {
    **dict.fromkeys((0x105, 0x305), "trap-vector"),
    **dict.fromkeys((0x141, 0x341), "trap-return"),
}
# The top five bits of the floating-point instructions that write an integer register.
FLOAT_TO_INTEGER = (0x14, 0x18, 0x1C)
RELATIONS: dict[int, op.Relation] = {0: "==", 1: "!=", 6: "<", 7: ">="}
# By funct7 and funct3.
OPERATORS: dict[tuple[int, int], op.Operator] = {
    (0x00, 0): "+",
    (0x20, 0): "-",
    (0x01, 0): "*",
    (0x00, 1): "<<",
    (0x00, 5): ">>",
    (0x00, 6): "|",
    (0x00, 7): "&",
}
SHIFT_AND_ADD = 0x10

# Where the bits of an immediate lie: the manual's lists, from the instruction's bit 12 or 31 down.
SMALL = "5 - - - - - 4:0"
JUMP = "11 4 9:8 10 6 7 3:1 5"
SCALED = {4: "5:3 - - - 2 6", 8: "5:3 - - - 7:6"}
LOADED_FROM_STACK = {4: "5 - - - - - 4:2 7:6", 8: "5 - - - - - 4:3 8:6"}
STORED_ON_STACK = {4: "5:2 7:6", 8: "5:3 8:6"}


def describe(image: Image) -> op.Decoder:
    preserved = frozenset({*SAVED, "gp", "tp"})
    attributes = image.section(b".riscv.attributes")
    zcmp = attributes is not None and b"_zcmp" in bytes(image.contents(attributes))
    decoder = partial(decode, word=image.word_size, zcmp=zcmp)
    return op.Decoder(decoder, image.word_size, "ra", ARGUMENTS, preserved, TEMPORARIES)


def decode(code: bytes, address: int, word: int, zcmp: bool) -> Iterator[op.Instruction]:
    position = 0
    while position + 2 <= len(code):
        size = 4 if code[position] & 3 == 3 else 2
        if position + size > len(code):
            return
        bits = int.from_bytes(code[position : position + size], "little")
        here = address + position
        if size == 2:
            moves = bits & 3 == 1 and bits >> 13 in (1, 5, 6, 7)
            path = lower_compressed(bits, here if moves else 0, word, zcmp)
        else:
            path = lower(bits, here if bits & 0x7F in (AUIPC, BRANCH, JAL) else 0)
        following = int.from_bytes(code[position + 4 : position + 8], "little")
        if bits & 0xFFF in (LUI | 2 << 7, AUIPC | 2 << 7) and following & 0xFFFFF == 0x10113:
            # `la sp, top`, whose second half must not be taken for a frame.
            top = signed(bits & ~0xFFF, 32) + signed(following >> 20, 12)
            path, size = (op.Copy(SP, top + (here if bits & 0x7F == AUIPC else 0)),), 8
        position += size
        yield op.Instruction(here, address + position, (path,))


def gather(bits: int, layout: str, top: int = 12) -> int:
    value = 0
    for field in layout.split():
        high, _, low = field.partition(":")
        width = int(high) - int(low) + 1 if low else 1
        top -= width
        if field != "-":
            value |= (bits >> top + 1 & (1 << width) - 1) << int(low or high)
    return value


def source(number: int) -> Operand:
    return NAMES[number] if number else 0


def transfer(link: int, target: Operand, through: int = 0) -> Operation:
    return op.Call(target, NAMES[link]) if link else op.Jump(target, returns=through == 1)


@lru_cache(maxsize=1 << 14)
def lower(bits: int, pc: int) -> Path:
    opcode, function = bits & 0x7F, bits >> 12 & 7
    target, left, right = NAMES[bits >> 7 & 31], source(bits >> 15 & 31), source(bits >> 20 & 31)
    immediate = signed(bits >> 20, 12)
    if bits == NOP:
        return op.PADDING[0]
    if opcode in (IMMEDIATE, REGISTER, IMMEDIATE_32, REGISTER_32):
        if opcode in (IMMEDIATE, REGISTER):
            return lower_arithmetic(bits, target, left, right)
        path = (
            op.Compute(SCRATCH, left, "truncate", 32),
            *lower_arithmetic(bits, target, SCRATCH, right),
        )
        is_wide = opcode == REGISTER_32 and bits >> 25 == SHIFT_AND_ADD
        return path if is_wide else (*path, op.Compute(target, target, "extend", 32))
    if opcode in (LUI, AUIPC):
        return (op.Copy(target, pc + signed(bits & ~0xFFF, 32), may_be_address=False),)
    if opcode == LOAD:
        return (op.Load(target, left, immediate, 1 << (function & 3), function < 4),)
    if opcode == STORE or (opcode == STORE_FLOAT and 1 <= function <= 4):
        offset = signed(bits >> 25 << 5 | bits >> 7 & 31, 12)
        return (op.Store(right if opcode == STORE else None, left, offset, 1 << function),)
    if opcode == BRANCH:
        offset = signed(gather(bits, "12 10:5" + " -" * 13 + " 4:1 11", 31), 13)
        return (op.Compare(left, right), op.Branch(pc + offset, RELATIONS.get(function, "")))
    if opcode == JAL:
        return (transfer(bits >> 7 & 31, pc + signed(gather(bits, "20 10:1 11 19:12", 31), 21)),)
    if opcode == JALR:
        jump = transfer(bits >> 7 & 31, SCRATCH, 0 if immediate else bits >> 15 & 31)
        return (op.Compute(SCRATCH, left, "+", immediate), jump)
    if opcode == SYSTEM:
        return lower_system(bits, target)
    return lower_other(bits, target)


def lower_arithmetic(bits: int, target: str, left: Operand, right: Operand) -> Path:
    group, function = bits >> 25, bits >> 12 & 7
    if bits & 0x7F in (IMMEDIATE, IMMEDIATE_32):
        shifts = function in (1, 5)
        group, right = (group & ~1, bits >> 20 & 63) if shifts else (0, signed(bits >> 20, 12))
    elif group == SHIFT_AND_ADD and function in (2, 4, 6):
        return (
            op.Compute(SCRATCH, left, "<<", function // 2),
            op.Compute(target, right, "+", SCRATCH),
        )
    if (group, function) in OPERATORS:
        return (op.Compute(target, left, OPERATORS[group, function], right),)
    return (op.Clobber((target,), tuple(name for name in (left, right) if isinstance(name, str))),)


def lower_system(bits: int, target: str) -> Path:
    if bits in (MRET, SRET, UNIMP):
        return (op.Stop(),)
    if bits in (ECALL, EBREAK):
        return (op.Trap(ARGUMENTS[:2]),)
    if bits >> 20 in SIGNALS and bits >> 12 & 7 == 1:
        return (op.Signal(SIGNALS[bits >> 20], NAMES[bits >> 15 & 31]), op.Clobber((target,)))
    return (op.Clobber((target,)),)


def lower_other(bits: int, target: str) -> Path:
    opcode, function = bits & 0x7F, bits >> 12 & 7
    sources = (NAMES[bits >> 15 & 31], NAMES[bits >> 20 & 31])
    if opcode in (ATOMIC, STORE_FLOAT):
        results = (target,) if opcode == ATOMIC else ()
        return (op.Clobber((SCRATCH, *results), sources), op.Store(None, SCRATCH, 0, 8))
    if opcode == FLOAT:
        return (op.Clobber((target,) if bits >> 27 in FLOAT_TO_INTEGER else ()),)
    if opcode == VECTOR:
        writes_integer = function == 7 or (function == 2 and bits >> 26 == 0x10)
        return (op.Clobber((target,) if writes_integer else ()),)
    if opcode in (LOAD_FLOAT, FENCE, *MULTIPLY_ADD):
        return (op.Clobber(()),)
    return (op.Stop(f"the instruction {bits:#010x}"),)


@lru_cache(maxsize=1 << 14)
def lower_compressed(bits: int, pc: int, word: int, zcmp: bool) -> Path:
    function = bits >> 13
    if bits <= 1:
        return op.PADDING[0] if bits else (op.Stop(),)
    if bits & 3 == 1:
        return lower_quadrant_1(bits, pc, word)
    if bits & 3 == 2 and function == 5 and zcmp:
        return tuple(lower_push_or_pop(bits, word))
    if function & 3:
        return lower_compressed_transfer(bits, word)
    if bits & 3 == 2:
        return lower_quadrant_2(bits)
    register, base = NAMES[8 + (bits >> 2 & 7)], NAMES[8 + (bits >> 7 & 7)]
    if function == 0:
        return (op.Compute(register, SP, "+", gather(bits, "5:4 9:6 2 3")),)
    size = 2 if bits >> 10 & 1 else 1  # Zcb's bytes and halves.
    offset = gather(bits, "0 1", 6) & -size
    return (op.Store(register, base, offset, size) if bits >> 11 & 1 else op.Clobber((register,)),)


def lower_compressed_transfer(bits: int, word: int) -> Path:
    kind, stores = bits >> 13 & 3, bits >> 15
    size = {1: 8, 2: 4, 3: word}[kind]
    is_integer = kind == 2 or (kind == 3 and word == 8)
    if bits & 3 == 0:
        number, base, layout = 8 + (bits >> 2 & 7), NAMES[8 + (bits >> 7 & 7)], SCALED
    elif stores:
        number, base, layout = bits >> 2 & 31, SP, STORED_ON_STACK
    else:
        number, base, layout = bits >> 7 & 31, SP, LOADED_FROM_STACK
    offset = gather(bits, layout[size])
    if stores:
        return (op.Store(source(number) if is_integer else None, base, offset, size),)
    return (op.Load(NAMES[number], base, offset, size, True) if is_integer else op.Clobber(()),)


def lower_quadrant_1(bits: int, pc: int, word: int) -> Path:
    function, target, small = bits >> 13, NAMES[bits >> 7 & 31], signed(gather(bits, SMALL), 6)
    if function == 0:
        return (op.Compute(target, target, "+", small),)
    if function == 1 and word == 8:
        return (op.Compute(target, target, "+", small), op.Compute(target, target, "extend", 32))
    if function in (1, 5):
        return (transfer(int(function == 1), pc + signed(gather(bits, JUMP), 12)),)
    if function == 3 and target == SP:
        return (op.Compute(SP, SP, "+", signed(gather(bits, "9 - - - - - 4 6 8:7 5"), 10)),)
    if function in (2, 3):
        return (op.Copy(target, small if function == 2 else small << 12, may_be_address=False),)
    if function in (6, 7):
        return (op.Branch(pc + signed(gather(bits, "8 4:3 - - - 7:6 2:1 5"), 9)),)
    target, other = NAMES[8 + (bits >> 7 & 7)], NAMES[8 + (bits >> 2 & 7)]
    match bits >> 10 & 3, bits >> 12 & 1, bits >> 5 & 3:
        case 0, _, _:
            return (op.Compute(target, target, ">>", small & 63),)
        case 2, _, _:
            return (op.Compute(target, target, "&", small),)
        case 3, 0, 0:
            return (op.Compute(target, target, "-", other),)
        case 3, 0, 3:
            return (op.Compute(target, target, "&", other),)
    return (op.Clobber((target,), (target, other)),)


def lower_quadrant_2(bits: int) -> Path:
    first, second, variant = bits >> 7 & 31, bits >> 2 & 31, bits >> 12 & 1
    target = NAMES[first]
    if bits >> 13 == 0:
        return (op.Compute(target, target, "<<", gather(bits, SMALL)),)
    if second:
        other = NAMES[second]
        return (op.Compute(target, target, "+", other) if variant else op.Copy(target, other),)
    return (transfer(variant, target, first) if first else op.Trap(ARGUMENTS[:2]),)


def lower_push_or_pop(bits: int, word: int) -> Iterator[Operation]:
    """Zcmp, which takes the encodings of `c.fsdsp`."""
    kind, last = bits >> 8 & 31, bits >> 4 & 15
    if bits >> 10 & 7 == 3:
        for argument, saved in zip(ARGUMENTS, (bits >> 7 & 7, bits >> 2 & 7), strict=False):
            yield (
                op.Copy(argument, SAVED[saved]) if bits & 0x40 else op.Copy(SAVED[saved], argument)
            )
        return
    if kind not in (0x18, 0x1A, 0x1C, 0x1E) or last < 4:
        yield op.Stop(f"the instruction {bits:#06x}")
        return
    registers = ["ra", *SAVED[: 12 if last == 15 else last - 4]]
    size = (len(registers) * word + 15 & ~15) + 16 * (bits >> 2 & 3)
    for number, register in enumerate(reversed(registers), 1):
        if kind == 0x18:
            yield op.Store(register, SP, -number * word, word)
        else:
            yield op.Load(register, SP, size - number * word, word)
    yield op.Compute(SP, SP, "+", -size if kind == 0x18 else size)
    if kind >= 0x1C:
        yield op.Clobber(("a0",) if kind == 0x1C else ())
        yield op.Jump("ra", returns=True)

"""RV32 and RV64, with the standard calling convention.

The base formats say which register an instruction writes, so most standard extensions need only be
recognised. Where extensions give one encoding different meanings, the image's attributes decide.
Each `lower` function gives None for what it does not know.
"""

from collections.abc import Iterator
from functools import lru_cache, partial

import cython
from cython.cimports.fitlink.native.bits import sign_extend
from cython.cimports.fitlink.native.bytes import read16, read32, span_of
from cython.cimports.fitlink.native.types import Span, i64

from fitlink.elf.image import Image
from fitlink.stack.frames import operations as op
from fitlink.stack.frames.operations import SCRATCH, SP, Operand, Operation, Path
from fitlink.stack.hints import Literal, NamedTuple
from fitlink.stack.machines.stated import stated_attributes
from fitlink.targets.riscv import attributes as riscv

ARGUMENTS = tuple(f"a{number}" for number in range(8))
SAVED = [f"s{number}" for number in range(12)]
TEMPORARIES = tuple(f"t{number}" for number in range(7))
NAMES = ["zero", "ra", SP, "gp", "tp", *TEMPORARIES[:3], *SAVED[:2], *ARGUMENTS, *SAVED[2:]]
NAMES += TEMPORARIES[3:]

LOAD, LOAD_FLOAT, FENCE, IMMEDIATE, AUIPC, IMMEDIATE_32 = 0x03, 0x07, 0x0F, 0x13, 0x17, 0x1B
STORE, STORE_FLOAT, ATOMIC, REGISTER, LUI, REGISTER_32 = 0x23, 0x27, 0x2F, 0x33, 0x37, 0x3B
FLOAT, VECTOR, BRANCH, JALR, JAL, SYSTEM = 0x53, 0x57, 0x63, 0x67, 0x6F, 0x73
MULTIPLY_ADD = (0x43, 0x47, 0x4B, 0x4F)
NOP, ECALL, EBREAK = 0x13, 0x73, 0x100073
# sret, mret, mnret, dret, unimp and SiFive's cease.
LAST_INSTRUCTIONS = (0x10200073, 0x30200073, 0x70200073, 0x7B200073, 0xC0001073, 0x30500073)
# wfi, the waits of Zawrs, and the fences of Svinval that name no register.
WAITS = (0x10500073, 0x00D00073, 0x01D00073, 0x18000073, 0x18100073)
# The funct7 of the fences on address translation, and of SiFive's on the data cache.
SYSTEM_FENCES = (0x09, 0x0B, 0x11, 0x13, 0x31, 0x33, 0x7E)
FIRST_TABLE_CALL = 32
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
# The funct3 values that the ratified extensions define, by funct7.
REGISTER_FUNCTIONS = {
    **dict.fromkeys((0x00, 0x01), range(8)),
    0x04: (4, 7),
    0x05: range(1, 8),
    0x07: (5, 7),
    0x10: (2, 4, 6),
    0x14: (1, 2, 4),
    0x20: (0, 4, 5, 6, 7),
    0x24: (1, 5),
    0x30: (1, 5),
    0x34: (1,),
}
WORD_FUNCTIONS = {
    0x00: (0, 1, 5),
    0x01: (0, 4, 5, 6, 7),
    0x04: (0, 4),
    0x10: (2, 4, 6),
    0x20: (0, 5),
    0x30: (1, 5),
}
# The same for the shifts by a constant and the unary operations, without funct7's lowest bit.
SHIFT_FUNCTIONS = {
    **dict.fromkeys((0x00, 0x04, 0x14, 0x24, 0x30, 0x34), (1, 5)),
    0x08: (1,),
    0x18: (1,),
    0x20: (5,),
}
# The top five bits of the atomic operations.
ATOMICS = (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 16, 20, 24, 28)
COMPARE_AND_SWAP = 5

# Where the bits of an immediate lie: the manual's lists, from the instruction's bit 12 or 31 down.
SMALL = "5 - - - - - 4:0"
JUMP = "11 4 9:8 10 6 7 3:1 5"
SCALED = {4: "5:3 - - - 2 6", 8: "5:3 - - - 7:6"}
LOADED_FROM_STACK = {4: "5 - - - - - 4:2 7:6", 8: "5 - - - - - 4:3 8:6"}
STORED_ON_STACK = {4: "5:2 7:6", 8: "5:3 8:6"}


class Extensions(NamedTuple):
    """The extensions that change what an encoding means."""

    word: int
    zcmp: bool = False  # Pushes and pops, where `c.fsdsp` would be.
    zcmt: bool = False  # Jumps through a table, there too.
    zcd: bool = False  # Compressed loads and stores of doubles.
    zcf: bool = False  # The same for floats.
    zilsd: bool = False  # Loads and stores of pairs, on RV32.
    zclsd: bool = False  # Those, where Zcf's would be.
    zfinx: bool = False  # Floating point in the integer registers.
    jump_table: tuple[int, ...] = ()


def describe(image: Image) -> op.Decoder:
    preserved = frozenset({*SAVED, "gp", "tp"})
    decoder = partial(decode, extensions=extensions_of(image))
    word = image.word_size
    return op.Decoder(decoder, word, "ra", ARGUMENTS, preserved, TEMPORARIES, numbered=NAMES)


def extensions_of(image: Image) -> Extensions:
    stated = stated_attributes(image, b".riscv.attributes", riscv.VENDOR, riscv.form_of)
    text = stated.get(riscv.ARCHITECTURE)
    if isinstance(text, bytes):
        names = {name for name, _ in riscv.extensions_in(text[4:].decode("latin-1").lower())}
    else:  # The calling convention shows the least that the processor has.
        names = {*"fd"[: (image.flags & riscv.FLOAT_ABI) >> 1]}
    extensions = named_extensions(names, image.word_size)
    table = image.section(b".riscv.jvt")
    if table is None or not extensions.zcmt:
        return extensions
    data = image.contents(table)[: table.size - table.size % image.word_size]
    entries = tuple([entry & ~1 for (entry,) in image.layouts.word.iter_unpack(data)])
    return extensions._replace(jump_table=entries)


def jump_target(data: bytes, address: int, word: int) -> int | None:
    """Where the first of these instructions leads, if it is a plain jump."""
    for instruction in decode(data, address, Extensions(word))[:1]:
        for operation in instruction.paths[0]:
            if isinstance(operation, op.Jump) and isinstance(operation.target, int):
                return operation.target
    return None


def named_extensions(names: set[str], word: int) -> Extensions:
    zcmp, zcmt = bool(names & {"zcmp", "zce"}), bool(names & {"zcmt", "zce"})
    zcd = bool(names & {"d", "g"}) and not (zcmp or zcmt)
    zcf = bool(names & {"f", "d", "g"}) and "zclsd" not in names
    zfinx = bool(names & {"zfinx", "zdinx", "zhinx", "zhinxmin"})
    return Extensions(word, zcmp, zcmt, zcd, zcf, "zilsd" in names, "zclsd" in names, zfinx)


def decode(data: bytes, address: int, extensions: Extensions) -> list[op.Instruction]:
    """The instructions up to the first that is not known."""
    code: Span = span_of(data)
    instructions = []
    at: i64 = 0
    while at + 2 <= len(data):
        size: i64 = 4 if data[at] & 3 == 3 else 2
        if at + size > len(data):
            break
        bits: i64 = read32(code.data + at) if size == 4 else read16(code.data + at)
        here = address + at
        if size == 2:
            moves = bits & 3 == 1 and bits >> 13 in (1, 5, 6, 7)
            path = lower_compressed(bits, here if moves else 0, extensions)
        else:
            path = lower(bits, here if bits & 0x7F in (AUIPC, BRANCH, JAL) else 0, extensions)
        if path is None:
            break
        following: i64 = read32(code.data + at + 4) if at + 8 <= len(data) else 0
        if bits & 0xFDF == 0x117 and following & 0xFFFFF == 0x10113:
            # `la sp, top`, whose second half must not be taken for a frame.
            top = sign_extend(bits & ~0xFFF, 32) + sign_extend(following >> 20, 12)
            path, size = (op.Copy(SP, top + (here if bits & 0x7F == AUIPC else 0)),), 8
        at += size
        instructions.append(op.Instruction(here, address + at, (path,)))
    return instructions


@lru_cache
def fields_of(layout: str, top: int) -> list[tuple[int, int, int]]:
    """Each field's place in the instruction, its mask, and its place in the value."""
    fields = []
    for field in layout.split():
        high, _, low = field.partition(":")
        width = int(high) - int(low) + 1 if low else 1
        top -= width
        if field != "-":
            fields.append((top + 1, (1 << width) - 1, int(low or high)))
    return fields


@cython.cfunc
def gather(bits: i64, layout: str, top: int = 12) -> i64:
    value: i64 = 0
    for start, mask, place in fields_of(layout, top):
        value |= (bits >> start & mask) << place
    return value


def pair_from(number: int) -> tuple[str, ...]:
    return tuple(NAMES[number : number + 2]) if number else ()


def transfer_pair(number: int, base: Operand, offset: int, *, stores: bool) -> Path | None:
    if number & 1:
        return None
    if not stores:
        return (op.Clobber(pair_from(number)),)
    upper = source(number and number + 1)
    return op.Store(source(number), base, offset, 4), op.Store(upper, base, offset + 4, 4)


def source(number: int) -> Operand:
    return NAMES[number] if number else 0


def transfer(link: int, target: Operand, through: int = 0) -> Operation:
    return op.Call(target, NAMES[link]) if link else op.Jump(target, returns=through == 1)


@lru_cache(maxsize=1 << 14)
def lower(bits: i64, pc: int, extensions: Extensions) -> Path | None:
    opcode, function = bits & 0x7F, bits >> 12 & 7
    target, left, right = NAMES[bits >> 7 & 31], source(bits >> 15 & 31), source(bits >> 20 & 31)
    immediate = sign_extend(bits >> 20, 12)
    if bits == NOP:
        return op.PADDING[0]
    if opcode in (IMMEDIATE, REGISTER, IMMEDIATE_32, REGISTER_32):
        if not is_arithmetic(bits, extensions.word):
            return None
        if opcode in (IMMEDIATE, REGISTER):
            return lower_arithmetic(bits, target, left, right)
        path = (
            op.Compute(SCRATCH, left, "truncate", 32),
            *lower_arithmetic(bits, target, SCRATCH, right),
        )
        is_wide = opcode == REGISTER_32 and bits >> 25 == SHIFT_AND_ADD
        return path if is_wide else (*path, op.Compute(target, target, "extend", 32))
    if opcode in (LUI, AUIPC):
        return (op.Copy(target, pc + sign_extend(bits & ~0xFFF, 32), may_be_address=False),)
    if opcode in (LOAD, STORE) or (opcode == STORE_FLOAT and 1 <= function <= 4):
        return lower_transfer(bits, extensions)
    if opcode == BRANCH and function not in (2, 3):
        offset = sign_extend(gather(bits, "12 10:5" + " -" * 13 + " 4:1 11", 31), 13)
        return (op.Compare(left, right), op.Branch(pc + offset, RELATIONS.get(function, "")))
    if opcode == JAL:
        return (
            transfer(bits >> 7 & 31, pc + sign_extend(gather(bits, "20 10:1 11 19:12", 31), 21)),
        )
    if opcode == JALR and not function:
        jump = transfer(bits >> 7 & 31, SCRATCH, 0 if immediate else bits >> 15 & 31)
        return (op.Compute(SCRATCH, left, "+", immediate), jump)
    if opcode == SYSTEM:
        return lower_system(bits, target)
    return lower_other(bits, target, extensions)


@cython.cfunc
def is_arithmetic(bits: i64, word: int) -> bool:
    opcode, function, group = bits & 0x7F, bits >> 12 & 7, bits >> 25
    if opcode == REGISTER:
        is_cipher = function == 0 and (group & 0x10 != 0 or group >> 3 == 5)
        return is_cipher or function in REGISTER_FUNCTIONS.get(group, ())
    if opcode != IMMEDIATE and word == 4:
        return False
    if opcode == REGISTER_32:
        return function in WORD_FUNCTIONS.get(group, ())
    if function in (1, 5):
        return function in SHIFT_FUNCTIONS.get(group & ~1, ())
    return opcode == IMMEDIATE or not function


@cython.cfunc
def lower_transfer(bits: i64, extensions: Extensions) -> Path | None:
    opcode, function, base = bits & 0x7F, bits >> 12 & 7, source(bits >> 15 & 31)
    stores = opcode != LOAD
    number: i64 = (bits >> 20 if stores else bits >> 7) & 31
    offset: i64 = sign_extend(bits >> 25 << 5 | bits >> 7 & 31 if stores else bits >> 20, 12)
    if opcode == STORE_FLOAT:
        return (op.Store(None, base, offset, 1 << function),)
    if function == 3 and extensions.word == 4:
        return transfer_pair(number, base, offset, stores=stores) if extensions.zilsd else None
    if function > (3 if stores else 5 if extensions.word == 4 else 6):
        return None
    if stores:
        return (op.Store(source(number), base, offset, 1 << function),)
    return (op.Load(NAMES[number], base, offset, 1 << (function & 3), function < 4),)


@cython.cfunc
def lower_arithmetic(bits: i64, target: str, left: Operand, right: Operand) -> Path:
    group, function = bits >> 25, bits >> 12 & 7
    if bits & 0x7F in (IMMEDIATE, IMMEDIATE_32):
        shifts = function in (1, 5)
        group = group & ~1 if shifts else 0
        right = bits >> 20 & 63 if shifts else sign_extend(bits >> 20, 12)
    elif group == SHIFT_AND_ADD and function in (2, 4, 6):
        return (
            op.Compute(SCRATCH, left, "<<", function // 2),
            op.Compute(target, right, "+", SCRATCH),
        )
    if (group, function) in OPERATORS:
        return (op.Compute(target, left, OPERATORS[group, function], right),)
    return (op.Clobber((target,), tuple([one for one in (left, right) if isinstance(one, str)])),)


@cython.cfunc
def lower_system(bits: i64, target: str) -> Path | None:
    if bits in LAST_INSTRUCTIONS:
        return (op.Stop(),)
    if bits in (ECALL, EBREAK):
        return (op.Trap(ARGUMENTS[:2]),)
    if not bits >> 12 & 7:
        is_fence = bits >> 25 in SYSTEM_FENCES and target == "zero"
        return (op.Clobber(()),) if is_fence or bits in WAITS else None
    if bits >> 20 in SIGNALS and bits >> 12 & 7 == 1:
        return (op.Signal(SIGNALS[bits >> 20], NAMES[bits >> 15 & 31]), op.Clobber((target,)))
    return (op.Clobber((target,)),)


@cython.cfunc
def lower_other(bits: i64, target: str, extensions: Extensions) -> Path | None:
    opcode, function = bits & 0x7F, bits >> 12 & 7
    sources = (NAMES[bits >> 15 & 31], NAMES[bits >> 20 & 31])
    if opcode == STORE_FLOAT or (opcode == ATOMIC and function < 5 and bits >> 27 in ATOMICS):
        results: tuple[str, ...] = (target,) if opcode == ATOMIC else ()
        if results and bits >> 27 == COMPARE_AND_SWAP and 1 << function > extensions.word:
            results = pair_from(bits >> 7 & 31)
        return (op.Clobber((SCRATCH, *results), sources), op.Store(None, SCRATCH, 0, 8))
    if extensions.zfinx and (opcode == FLOAT or opcode in MULTIPLY_ADD):
        is_double = extensions.word == 4 and bits >> 25 & 3 == 1
        is_pair = is_double and (opcode != FLOAT or bits >> 27 not in FLOAT_TO_INTEGER)
        return (op.Clobber(pair_from(bits >> 7 & 31) if is_pair else (target,)),)
    if opcode == FLOAT:
        return (op.Clobber((target,) if bits >> 27 in FLOAT_TO_INTEGER else ()),)
    if opcode == VECTOR:
        writes_integer = function == 7 or (function == 2 and bits >> 26 == 0x10)
        return (op.Clobber((target,) if writes_integer else ()),)
    if opcode == FENCE and function == 2 and target == "zero":  # `cbo.zero` is a store.
        return (op.Clobber((SCRATCH,), sources[:1]), op.Store(None, SCRATCH, 0, 8))
    if opcode == LOAD_FLOAT or opcode in MULTIPLY_ADD or (opcode == FENCE and function < 2):
        return (op.Clobber(()),)
    return None


@lru_cache(maxsize=1 << 14)
def lower_compressed(bits: i64, pc: int, extensions: Extensions) -> Path | None:
    function = bits >> 13
    if bits <= 1:
        return op.PADDING[0] if bits else (op.Stop(),)
    if bits & 3 == 1:
        return lower_quadrant_1(bits, pc, extensions.word)
    if bits & 3 == 2 and function == 5 and not extensions.zcd:
        if not bits & 0x1C00:
            return lower_table_jump(bits >> 2 & 0xFF, extensions) if extensions.zcmt else None
        return (
            (tuple(lower_push_or_pop(bits, extensions.word)) or None) if extensions.zcmp else None
        )
    if function & 3:
        return lower_compressed_transfer(bits, extensions)
    if bits & 3 == 2:
        return lower_quadrant_2(bits)
    if (function == 0 and not bits & 0x1FE0) or (function == 4 and bits & 0x1000):
        return None
    register, base = NAMES[8 + (bits >> 2 & 7)], NAMES[8 + (bits >> 7 & 7)]
    if function == 0:
        return (op.Compute(register, SP, "+", gather(bits, "5:4 9:6 2 3")),)
    size = 2 if bits >> 10 & 1 else 1  # Zcb's bytes and halves.
    offset = gather(bits, "0 1", 6) & -size
    return (op.Store(register, base, offset, size) if bits >> 11 & 1 else op.Clobber((register,)),)


def lower_table_jump(index: int, extensions: Extensions) -> Path:
    if index >= len(extensions.jump_table):
        return (op.Stop("a jump through a table that `.riscv.jvt` does not hold"),)
    return (transfer(int(index >= FIRST_TABLE_CALL), extensions.jump_table[index]),)


@cython.cfunc
def lower_compressed_transfer(bits: i64, extensions: Extensions) -> Path | None:
    kind, stores = bits >> 13 & 3, bits >> 15
    is_integer = kind == 2 or (kind == 3 and extensions.word == 8)
    is_pair = kind == 3 and extensions.zclsd
    if not (is_integer or is_pair or (extensions.zcd if kind == 1 else extensions.zcf)):
        return None
    size = 8 if kind == 1 or is_pair else 4 if kind == 2 else extensions.word
    if bits & 3 == 0:
        number, base, layout = 8 + (bits >> 2 & 7), NAMES[8 + (bits >> 7 & 7)], SCALED
    elif stores:
        number, base, layout = bits >> 2 & 31, SP, STORED_ON_STACK
    else:
        number, base, layout = bits >> 7 & 31, SP, LOADED_FROM_STACK
    offset = gather(bits, layout[size])
    if is_pair:
        return transfer_pair(number, base, offset, stores=stores != 0)
    if stores:
        return (op.Store(source(number) if is_integer else None, base, offset, size),)
    return (op.Load(NAMES[number], base, offset, size, True) if is_integer else op.Clobber(()),)


@cython.cfunc
def lower_quadrant_1(bits: i64, pc: int, word: int) -> Path:
    function, target, small = bits >> 13, NAMES[bits >> 7 & 31], sign_extend(gather(bits, SMALL), 6)
    if function == 0:
        return (op.Compute(target, target, "+", small),)
    if function == 1 and word == 8:
        return (op.Compute(target, target, "+", small), op.Compute(target, target, "extend", 32))
    if function in (1, 5):
        return (transfer(int(function == 1), pc + sign_extend(gather(bits, JUMP), 12)),)
    if function == 3 and target == SP:
        return (op.Compute(SP, SP, "+", sign_extend(gather(bits, "9 - - - - - 4 6 8:7 5"), 10)),)
    if function == 3 and not small:  # Zcmop, which writes nothing.
        return (op.Clobber(()),)
    if function in (2, 3):
        return (op.Copy(target, small if function == 2 else small << 12, may_be_address=False),)
    if function in (6, 7):
        return (op.Branch(pc + sign_extend(gather(bits, "8 4:3 - - - 7:6 2:1 5"), 9)),)
    target, other = NAMES[8 + (bits >> 7 & 7)], NAMES[8 + (bits >> 2 & 7)]
    if bits >> 10 & 3 == 0:
        return (op.Compute(target, target, ">>", small & 63),)
    if bits >> 10 & 3 == 2:
        return (op.Compute(target, target, "&", small),)
    if bits & 0x1C60 in (0x0C00, 0x0C60):
        return (op.Compute(target, target, "&" if bits & 0x60 else "-", other),)
    if bits & 0x1C7F == 0x1C61:  # c.zext.b
        return (op.Compute(target, target, "&", 0xFF),)
    return (op.Clobber((target,), (target, other)),)


@cython.cfunc
def lower_quadrant_2(bits: i64) -> Path:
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
    if bits >> 10 & 7 == 3 and bits & 0x20:
        for argument, saved in zip(ARGUMENTS, (bits >> 7 & 7, bits >> 2 & 7), strict=False):
            yield (
                op.Copy(argument, SAVED[saved]) if bits & 0x40 else op.Copy(SAVED[saved], argument)
            )
        return
    if kind not in (0x18, 0x1A, 0x1C, 0x1E) or last < 4:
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

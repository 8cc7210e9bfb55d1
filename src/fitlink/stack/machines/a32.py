"""A32, the instructions of Arm state, from Armv4T to Armv8-A and Armv8-R.

The encodings are those of the Armv7-A and Armv7-R Architecture Reference Manual, chapter A5. Each
`lower` function gives None for what it does not know. The coprocessor space is Thumb's.

Neighbours that depend on one condition are lowered together, as an `it` block is.
"""

import cython
from cython.cimports.fitlink.native.bits import bit, sign_extend
from cython.cimports.fitlink.native.bytes import read32, span_of
from cython.cimports.fitlink.native.types import Span, i64

from fitlink.stack.frames import operations as op
from fitlink.stack.frames.operations import ADDRESS, FORGET_FLAGS, SCRATCH, SP, Operand, Path
from fitlink.stack.machines import arm_modes as modes
from fitlink.stack.machines import thumb_forms as forms
from fitlink.stack.machines.thumb_forms import ARGUMENTS, NAMES, access, clobber
from fitlink.stack.machines.thumb_vector import lower_coprocessor, lower_neon_transfer

AND, EOR, SUB, RSB, ADD, ADC, SBC, RSC, TST, TEQ, CMP, CMN, ORR, MOV, BIC, MVN = range(16)
OPERATORS: dict[int, op.Operator] = {AND: "&", ORR: "|", ADD: "+", SUB: "-"}
SHIFTS: tuple[op.Operator, ...] = ("<<", ">>")
ALWAYS = 14
LONGEST_BLOCK = 8
SETS_LINK = 0x01A0_E00F  # mov lr, pc
PADDING = (0x0320_F000, 0x01A0_0000)  # nop, and mov r0, r0
# Bits of loads and stores.
BEFORE, UP, WRITE_BACK, LOADS = 1 << 24, 1 << 23, 1 << 21, 1 << 20
SETS_FLAGS = 1 << 20


def decode(data: bytes, address: i64) -> list[op.Instruction]:
    """The instructions up to the first that is not known."""
    code: Span = span_of(data)
    instructions: list[op.Instruction] = []
    at: i64 = 0
    while at + 4 <= len(data):
        start: i64 = at
        first: i64 = read32(code.data + at) >> 28
        block: list[tuple[bool, Path]] = []
        while at + 4 <= len(data) and len(block) < LONGEST_BLOCK:
            word: i64 = read32(code.data + at)
            path = lower(word, address + at + 8) if word >> 29 == first >> 1 else None
            if path is None:
                break
            at += 4
            if word & 0x0FFF_FFFF == SETS_LINK and at + 4 <= len(data):
                following: i64 = read32(code.data + at)
                if following >> 28 == word >> 28 and (call := as_call(following, address + at + 8)):
                    path, at = call, at + 4
            block.append((word >> 28 == first, path))
            if first >= ALWAYS or ends_block(path):
                break
        if not block:
            break
        instructions.append(op.Instruction(address + start, address + at, paths_of(first, block)))
    return instructions


@cython.cfunc
def as_call(word: i64, pc: i64) -> Path:
    """Before Armv5, a call through a pointer is `mov lr, pc` and then a jump."""
    path = lower(word, pc)
    last = path[-1] if path else None
    return (*path[:-1], op.Call(last.target, "lr")) if path and isinstance(last, op.Jump) else ()


def ends_block(path: Path) -> bool:
    return any(isinstance(one, op.Compare | op.Jump | op.Call | op.Trap | op.Stop) for one in path)


def paths_of(condition: int, block: list[tuple[bool, Path]]) -> tuple[Path, ...]:
    first = block[0][1]
    if condition >= ALWAYS:
        return (first,)
    holds, fails = forms.RELATIONS.get(condition, ""), forms.RELATIONS.get(condition ^ 1, "")
    if len(first) == 1 and isinstance(first[0], op.Jump) and isinstance(first[0].target, int):
        return ((op.Branch(first[0].target, holds),),)
    return (
        (op.Assume(fails), *[one for is_then, path in block if not is_then for one in path]),
        (op.Assume(holds), *[one for is_then, path in block if is_then for one in path]),
    )


@cython.cfunc
def lower(word: i64, pc: i64) -> Path | None:
    group: i64 = word >> 25 & 7
    if word >> 28 == 15:
        return lower_unconditional(word, pc)
    if word & 0x0FFF_FFFF in PADDING:
        return op.PADDING[0]
    if group == 0 and word & 0x90 == 0x90:
        return lower_narrow_transfer(word, pc) if word & 0x60 else lower_product_or_exclusive(word)
    if group < 2 and word & 0x0190_0000 == 0x0100_0000:  # A comparison that would set no flags.
        return lower_wide_constant(word) if group else lower_miscellaneous(word, pc)
    if group < 2:
        return lower_arithmetic(word, pc)
    if group == 3 and word & 0x10:
        return lower_media(word)
    if group < 4:
        return lower_word_transfer(word, pc)
    if group == 4:
        return lower_list(word)
    if group == 5:
        target = pc + 4 * sign_extend(word, 24) & 0xFFFF_FFFF
        return (op.Call(target, "lr") if word & 1 << 24 else op.Jump(target),)
    if word >> 24 & 15 == 15:
        return (op.Trap(ARGUMENTS),)
    return lower_coprocessor(0xE000 | word >> 16 & 0xFFF, word & 0xFFFF, pc, forms.APPLICATION)


@cython.cfunc
def lower_unconditional(word: i64, pc: i64) -> Path | None:
    group: i64 = word >> 25 & 7
    if group == 1 or word & 0x0F10_0000 == 0x0400_0000:  # Neon.
        moved = lower_neon_transfer(word >> 16, word & 0xFFFF)
        return (op.Signal("floating-point"),) if group == 1 else moved
    if word & 0x0FF1_FE20 == 0x0100_0000:
        return modes.change_state(word >> 18 & 3, word >> 6 & 3, word & 31, word & 1 << 17 != 0)
    if word & 0x0C30_F000 == 0x0410_F000 or word & 0x0FFF_FF00 == 0x057F_F000:
        return clobber(())  # Hints to preload, and barriers.
    if word & 0x0E5F_FFE0 == 0x084D_0500:
        return modes.save_return(word & 31, descends=not word & UP, moves=word & WRITE_BACK != 0)
    if word & 0x0E50_FFFF == 0x0810_0A00:
        step: i64 = (8 if word & UP else -8) if word & WRITE_BACK else 0
        return modes.load_return(word >> 16 & 15, step)
    if group == 5:
        return (op.Call(pc + 4 * sign_extend(word, 24) + (word >> 23 & 2) & 0xFFFF_FFFF, "lr"),)
    if group > 5 and word >> 24 & 15 != 15:
        return lower_coprocessor(word >> 16, word & 0xFFFF, pc, forms.APPLICATION)
    return None


# Arithmetic


@cython.cfunc
def rotated(word: i64) -> i64:
    rotation: i64 = word >> 7 & 30
    return ((word & 0xFF) >> rotation | (word & 0xFF) << 32 - rotation) & 0xFFFF_FFFF


@cython.cfunc
def shifted(word: i64, pc: i64) -> tuple[Path, Operand]:
    """The operations that shift a register, and where they leave it."""
    source: Operand = pc if word & 15 == 15 else NAMES[word & 15]
    kind: i64 = word >> 5 & 3
    if not word & 0xFF0:
        return (), source
    if kind > 1:
        return (op.Clobber((SCRATCH,), (NAMES[word & 15],)),), SCRATCH
    amount: Operand = NAMES[word >> 8 & 15] if word & 0x10 else (word >> 7 & 31) or 32
    if word & 0x10:  # Only the lowest byte of the register counts.
        lowest = op.Compute(SCRATCH, amount, "&", 0xFF)
        return (lowest, op.Compute(SCRATCH, source, SHIFTS[kind], SCRATCH)), SCRATCH
    return (op.Compute(SCRATCH, source, SHIFTS[kind], amount),), SCRATCH


@cython.cfunc
def lower_arithmetic(word: i64, pc: i64) -> Path:
    kind: i64 = word >> 21 & 15
    is_constant: cython.bint = word & 1 << 25 != 0
    target = NAMES[word >> 12 & 15]
    left: Operand = pc if word >> 16 & 15 == 15 else NAMES[word >> 16 & 15]
    before, right = ((), rotated(word)) if is_constant else shifted(word, pc)
    if TST <= kind <= CMN:
        return *before, op.Compare(left, right) if kind == CMP else FORGET_FLAGS
    path = *before, combine(kind, target, left, right, is_constant)
    if target != "pc":
        return (*path, FORGET_FLAGS) if word & SETS_FLAGS else path
    if word & SETS_FLAGS:
        return *path, *modes.EXCEPTION_RETURN
    return *path, op.Jump("pc", returns=kind == MOV and right == "lr")


@cython.cfunc
def combine(
    kind: i64, target: str, left: Operand, right: Operand, is_constant: cython.bint
) -> op.Operation:
    if kind == MOV:
        return op.Copy(target, right, not is_constant)
    if kind in OPERATORS:
        return op.Compute(target, left, OPERATORS[kind], right)
    if kind == RSB:
        return op.Compute(target, right, "-", left)
    if isinstance(right, int) and kind == BIC:
        return op.Compute(target, left, "&", ~right)
    if isinstance(right, int) and kind == MVN:
        return op.Copy(target, ~right, may_be_address=False)
    sources = (right,) if kind == MVN else (left, right)
    return op.Clobber((target,), tuple([one for one in sources if isinstance(one, str)]))


@cython.cfunc
def lower_wide_constant(word: i64) -> Path | None:
    """`movw`, `movt`, `msr` with a constant, and hints."""
    target, value = NAMES[word >> 12 & 15], word >> 4 & 0xF000 | word & 0xFFF
    if word & 1 << 21:
        if not word & 0x4F_0000:
            return clobber(())
        return modes.write_status(rotated(word), word >> 16 & 15, is_saved=word & 1 << 22 != 0)
    if target == "pc":
        return None
    if not word & 1 << 22:
        return (op.Copy(target, value, may_be_address=False),)
    return op.Compute(SCRATCH, target, "&", 0xFFFF), op.Compute(target, SCRATCH, "|", value << 16)


@cython.cfunc
def lower_miscellaneous(word: i64, pc: i64) -> Path | None:
    row: i64 = word >> 21 & 3
    column: i64 = word >> 4 & 15
    high, middle, low = word >> 16 & 15, word >> 12 & 15, word & 15
    source: Operand = pc if low == 15 else NAMES[low]
    if column >= 8:  # Products of halfwords.
        return clobber((high, middle if row == 2 else high), (low, word >> 8 & 15, middle))
    if column == 0 and word & 0x200:
        banked: i64 = word >> 4 & 0x10 | high
        if row & 1:
            return modes.write_banked(banked, low, is_saved=row == 3)
        return clobber((middle,))
    if column == 0:
        if row & 1:
            return modes.write_status(source, high, is_saved=row == 3)
        return modes.read_status(middle, is_saved=row == 2)
    if row == 1 and column in (1, 3) and word & 0xF_FF00 == 0xF_FF00:
        return (op.Jump(source, returns=source == "lr") if column == 1 else op.Call(source, "lr"),)
    if column in (4, 5) or (row == 3 and column == 1):  # crc32, saturating sums and clz
        return clobber((middle,), (low,))
    if column == 7 and row:  # bkpt, hvc and smc
        return (op.Trap(ARGUMENTS),)
    return modes.HYPERVISOR_RETURN if row == 3 and column == 6 else None


@cython.cfunc
def lower_media(word: i64) -> Path | None:
    row: i64 = word >> 20 & 31
    high, middle, low = word >> 16 & 15, word >> 12 & 15, word & 15
    if row == 31 and word & 0xF0 == 0xF0:  # udf
        return (op.Stop(),)
    if 16 <= row <= 24:  # Products and divisions.
        return clobber((high, middle if row == 20 else high), (low, word >> 8 & 15, middle))
    if middle == 15:
        return None
    target, source = NAMES[middle], NAMES[low]
    if word & 0x0FEF_0FF0 == 0x06EF_0070:  # uxtb and uxth
        return (op.Compute(target, source, "&", 0xFFFF if row & 1 else 0xFF),)
    if row >= 30 and word & 0x70 == 0x50:  # ubfx
        ones: i64 = bit((word >> 16 & 31) + 1) - 1
        shift = op.Compute(SCRATCH, source, ">>", word >> 7 & 31)
        return shift, op.Compute(target, SCRATCH, "&", ones)
    other = (
        middle if row >> 1 == 14 else high if row < 10 else low
    )  # Else it is a constant's field.
    return clobber((middle,), (low, other))


@cython.cfunc
def lower_product_or_exclusive(word: i64) -> Path | None:
    row: i64 = word >> 20 & 31
    high, middle, low = word >> 16 & 15, word >> 12 & 15, word & 15
    if high == 15:
        return None
    if row < 16:
        flags = (FORGET_FLAGS,) if row & 1 else ()
        product = op.Compute(SCRATCH, NAMES[low], "*", NAMES[word >> 8 & 15])
        if row < 2:
            return product, op.Copy(NAMES[high], SCRATCH), *flags
        if row < 4:
            return product, op.Compute(NAMES[high], NAMES[middle], "+", SCRATCH), *flags
        path = clobber((high, high if row == 6 else middle), (low, word >> 8 & 15, middle))
        return path and (*path, *flags)
    base, is_pair = NAMES[high], row >> 1 == 13
    size: i64 = 1 if row in (20, 28, 29) else 2 if row > 29 else 4
    if row > 24 and row & 1:
        if is_pair or middle == 15:
            return clobber((middle, middle | 1))
        return (op.Load(NAMES[middle], base, 0, size),)
    if row >= 24 and not word & 0x200:  # stl
        return (op.Store(NAMES[low], base, 0, size),)
    if (row < 24 and row & 3) or middle == 15:
        return None
    sources = (NAMES[low], NAMES[low | 1]) if is_pair else (NAMES[low],)
    return forms.conditional_store(base, sources, middle)  # It covers `swp` too.


# Loads and stores


@cython.cfunc
def lower_word_transfer(word: i64, pc: i64) -> Path | None:
    before, offset = shifted(word, pc) if word & 1 << 25 else ((), word & 0xFFF)
    path = transfer(word, pc, offset, 1 if word & 1 << 22 else 4, word & LOADS != 0, False)
    if path is None or not word & LOADS or word >> 12 & 15 != 15:
        return path and (*before, *path)
    return *before, *path, op.Jump("pc", returns=word >> 16 & 15 == 13 and not word & BEFORE)


@cython.cfunc
def lower_narrow_transfer(word: i64, pc: i64) -> Path | None:
    """Halfwords, signed bytes and pairs."""
    kind: i64 = word >> 5 & 3
    offset: Operand = word >> 4 & 0xF0 | word & 15 if word & 1 << 22 else NAMES[word & 15]
    if word >> 12 & 15 == 15:
        return None
    if word & LOADS or kind == 1:
        return transfer(word, pc, offset, 1 if kind == 2 else 2, word & LOADS != 0, kind > 1)
    is_pair = not word & 0x1000 and word >> 12 & 15 != 14
    return transfer(word, pc, offset, 8, kind == 2, False) if is_pair else None


@cython.cfunc
def transfer(
    word: i64, pc: i64, offset: Operand, size: i64, loads: bool, signed: bool
) -> Path | None:
    base, number = NAMES[word >> 16 & 15], word >> 12 & 15
    moves: cython.bint = word & WRITE_BACK != 0 or not word & BEFORE
    sign: op.Operator = "+" if word & UP else "-"
    registers = NAMES[number : number + 2 if size == 8 else number + 1]
    size = min(size, 4)
    if base == "pc" and moves:
        return None
    if base == "pc" and loads and isinstance(offset, int):
        start = pc + offset if word & UP else pc - offset
        parts = enumerate(registers)
        return tuple([forms.literal(name, start + 4 * n, size, signed=signed) for n, name in parts])
    source: Operand = pc if base == "pc" else base
    if not moves and len(registers) == 1 and (word & UP or isinstance(offset, int)):
        offset = -offset if isinstance(offset, int) and not word & UP else offset
        return (access(registers[0], source, offset, size, loads=loads, signed=signed),)
    path: list[op.Operation] = [op.Compute(ADDRESS, source, sign, offset)]
    if not word & BEFORE:
        path = [op.Copy(ADDRESS, base), op.Compute(base, base, sign, offset)]
    elif moves:
        path.append(op.Copy(base, ADDRESS))
    for index, name in enumerate(registers):
        path.append(access(name, ADDRESS, 4 * index, size, loads=loads, signed=signed))
    return tuple(path)


@cython.cfunc
def lower_list(word: i64) -> Path | None:
    loads, descends, moves = word & LOADS != 0, not word & UP, word & WRITE_BACK != 0
    base, mask = NAMES[word >> 16 & 15], word & 0xFFFF
    skips = (word & BEFORE != 0) != descends
    path = forms.multiple(base, mask, loads=loads, descends=descends, moves=moves, skips=skips)
    if path is None or not word & 1 << 22:
        return path
    if loads and mask & 0x8000:
        return *path[:-1], *modes.EXCEPTION_RETURN
    # These are user mode's registers, so its sp and lr are not those in use.
    if moves:
        return None
    return tuple(
        [one for one in path if not (isinstance(one, op.Load) and one.target in (SP, "lr"))]
    )

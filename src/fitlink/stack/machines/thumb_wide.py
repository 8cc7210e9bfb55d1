"""Thumb's 32-bit integer instructions. `first` and `second` are the two halfwords."""

import cython
from cython.cimports.fitlink.native.bits import bit, sign_extend
from cython.cimports.fitlink.native.types import i64

from fitlink.stack.frames import operations as op
from fitlink.stack.frames.operations import ADDRESS, FORGET_FLAGS, SCRATCH, SP, Operand, Path
from fitlink.stack.machines import arm_modes as modes
from fitlink.stack.machines import thumb_forms as forms
from fitlink.stack.machines.thumb_forms import NAMES, access, clobber, conditional_store, indexed
from fitlink.stack.machines.thumb_vector import lower_coprocessor, lower_neon_transfer

AND, BIC, ORR, ORN, EOR, PACK, ADD, ADC, SBC, SUB, RSB = 0, 1, 2, 3, 4, 6, 8, 10, 11, 13, 14
OPERATORS: dict[int, op.Operator] = {AND: "&", ORR: "|", ADD: "+", SUB: "-"}
SHIFTS: tuple[op.Operator, ...] = ("<<", ">>")
MSP, PSP = 8, 9
SECURE_GATEWAY = 0xE97F
# pacbti and pac, which are hints that write r12.
SIGNING_HINTS = (0x0D, 0x1D)
# The values of bits 7 to 4 that each row of the long multiplications and divisions has.
LONG_PRODUCTS = ((0,), (), (0,), (), (0, 8, 9, 10, 11, 12, 13), (12, 13), (0, 6), ())
# The number of variants in each row of the short ones.
SHORT_PRODUCTS = (2, 4, 2, 2, 2, 2, 2, 1)


def lower_wide(first: i64, second: i64, pc: i64, profile: i64) -> Path | None:
    if first & 0x0C00 == 0x0C00 and first >> 11 != 0x1E:
        return lower_coprocessor(first, second, pc, profile)
    if first >> 9 == 0x74:
        return lower_pair(first, second, pc) if first & 0x40 else lower_list(first, second, profile)
    if first >> 9 == 0x75:
        return lower_shifted(first, second, profile)
    if first >> 11 == 0x1E:
        if second & 0x8000:
            return lower_control(first, second, pc, profile)
        if first & 0x200:
            return lower_plain_immediate(first, second, pc)
        return lower_arithmetic(first, second, expand_immediate(first, second))
    if first & 0xFF10 == 0xF900:
        return lower_neon_transfer(first, second) if profile == forms.APPLICATION else None
    if first >> 9 == 0x7C:
        return lower_transfer(first, second, pc)
    if first >> 8 == 0xFA:
        return lower_registers(first, second)
    return lower_product(first, second, profile)


# Loads and stores


@cython.cfunc
def lower_list(first: i64, second: i64, profile: i64) -> Path | None:
    if first == 0xE89F and profile == forms.V8_1_M and not second & 0x2000:  # clrm
        cleared = [NAMES[number] for number in range(15) if second >> number & 1]
        return op.Clobber(tuple(cleared)), FORGET_FLAGS
    if profile == forms.APPLICATION and first >> 7 & 3 in (0, 3):
        if first & 0x1F == 0x0D and second & 0xFFE0 == 0xC000:
            return modes.save_return(
                second & 31, descends=not first & 0x100, moves=first & 0x20 != 0
            )
        step: i64 = (8 if first & 0x100 else -8) if first & 0x20 else 0
        return modes.load_return(first & 15, step) if first & 0x10 and second == 0xC000 else None
    if first >> 7 & 3 not in (1, 2) or second & 0x2000:
        return None
    loads, descends, moves = first & 0x10 != 0, first & 0x100 != 0, first & 0x20 != 0
    return forms.multiple(NAMES[first & 15], second, loads=loads, descends=descends, moves=moves)


@cython.cfunc
def lower_pair(first: i64, second: i64, pc: i64) -> Path | None:
    if not first & 0x120:
        return lower_exclusive(first, second, pc)
    if first == second == SECURE_GATEWAY:
        return clobber(())
    base, one, other = NAMES[first & 15], NAMES[second >> 12], NAMES[second >> 8 & 15]
    offset: i64 = (4 if first & 0x80 else -4) * (second & 0xFF)
    loads = first & 0x10 != 0
    if "pc" in (one, other) or (base == "pc" and first & 0x30 != 0x10):
        return None
    if base == "pc":
        return forms.literal(one, (pc & ~3) + offset), forms.literal(other, (pc & ~3) + offset + 4)
    place: Path = (op.Compute(ADDRESS, base, "+", offset),)
    if first & 0x20:
        place = indexed(base, offset, before=first & 0x100 != 0)
    return (
        *place,
        access(one, ADDRESS, 0, 4, loads=loads),
        access(other, ADDRESS, 4, 4, loads=loads),
    )


@cython.cfunc
def lower_exclusive(first: i64, second: i64, pc: i64) -> Path | None:
    """Exclusive and ordered accesses, and the table branches and `tt` that lie among them."""
    base, register, other = NAMES[first & 15], NAMES[second >> 12], NAMES[second >> 8 & 15]
    loads, kind = first & 0x10 != 0, second >> 4 & 15
    if first & 0x90 == 0x90 and second & 0xFFE0 == 0xF000:
        return (
            op.Compute(SCRATCH, NAMES[second & 15], "*", kind + 1),
            op.Load(SCRATCH, pc if base == "pc" else base, SCRATCH, kind + 1),
            op.Compute(SCRATCH, SCRATCH, "<<", 1),
            op.Compute(SCRATCH, SCRATCH, "+", pc),
            op.Jump(SCRATCH),
        )
    if first & 0x90 == 0 and second & 0xF03F == 0xF000:
        return clobber((second >> 8 & 15,))
    if "pc" in (base, register):
        return None
    if not first & 0x80:
        offset = 4 * (second & 0xFF)
        if loads:
            return (op.Load(register, base, offset, 4),)
        return conditional_store(base, (register,), second >> 8 & 15, offset)
    if kind < 4 or kind in (6, 11):
        return None
    if loads and kind & 3 == 3:
        return clobber((second >> 12, second >> 8 & 15))
    if loads or not kind & 4:
        return (access(register, base, 0, 1 << (kind & 3), loads=loads),)
    return conditional_store(base, (register, other) if kind & 3 == 3 else (register,), second & 15)


@cython.cfunc
def lower_transfer(first: i64, second: i64, pc: i64) -> Path | None:
    base, register = NAMES[first & 15], NAMES[second >> 12]
    size: i64 = 1 << (first >> 5 & 3)
    loads, signed = first & 0x10 != 0, first & 0x100 != 0
    if size == 8 or (signed and size == 4) or (not loads and "pc" in (base, register)):
        return None
    before: Path = ()
    offset: Operand = second & 0xFFF
    moves = False
    if base == "pc":
        offset = second & 0xFFF if first & 0x80 else -(second & 0xFFF)
    elif not first & 0x80 and second & 0xFC0 == 0:
        offset = NAMES[second & 15]
        if second & 0x30:
            before, offset = (op.Compute(SCRATCH, offset, "<<", second >> 4 & 3),), SCRATCH
    elif not first & 0x80:
        if not second & 0x800 or not second & 0x500:
            return None
        step: i64 = second & 0xFF if second & 0x200 else -(second & 0xFF)
        offset, moves = step, second & 0x100 != 0
        if moves:
            before, offset = indexed(base, step, before=second & 0x400 != 0), 0
    if register == "pc" and size < 4:  # A hint to preload.
        return None if moves else clobber(())
    if base == "pc":
        result = op.Load(register, pc & ~3, offset, size, signed, literal=True)
        path: Path = (result,)
    else:
        place = ADDRESS if moves else base
        path = *before, access(register, place, offset, size, loads=loads, signed=signed)
    if register == "pc":
        return *path, op.Jump("pc", returns=base == SP and moves and not second & 0x400)
    return path


# Arithmetic


@cython.cfunc
def twelve_bits(first: i64, second: i64) -> i64:
    return (first >> 10 & 1) << 11 | (second >> 12 & 7) << 8 | second & 0xFF


@cython.cfunc
def expand_immediate(first: i64, second: i64) -> i64:
    field: i64 = twelve_bits(first, second)
    byte: i64 = field & 0xFF
    if field >= 0x400:
        return (byte | 0x80) << 32 - (field >> 7)
    if field < 0x100:
        return byte
    return byte * (0x1010101 if field >= 0x300 else 0x1000100 if field >= 0x200 else 0x10001)


@cython.cfunc
def lower_shifted(first: i64, second: i64, profile: i64) -> Path | None:
    if first & 0xFFF0 == 0xEA50 and (second & 0x8000 or second & 13 == 13):
        return lower_select_or_long_shift(first, second) if profile == forms.V8_1_M else None
    if second & 0x8000 or second & 15 == 15:
        return None
    source, kind = NAMES[second & 15], second >> 4 & 3
    amount: i64 = second >> 10 & 0x1C | second >> 6 & 3
    if first >> 5 & 15 == PACK:
        is_known = not (first | second) & 0x10
        return clobber((second >> 8 & 15,), (first & 15, second & 15)) if is_known else None
    if not kind and not amount:
        return lower_arithmetic(first, second, source)
    rest = lower_arithmetic(first, second, SCRATCH)
    if kind < 2:
        return rest and (op.Compute(SCRATCH, source, SHIFTS[kind], amount or 32), *rest)
    return rest and (op.Clobber((SCRATCH,), (source,)), *rest)


@cython.cfunc
def lower_select_or_long_shift(first: i64, second: i64) -> Path | None:
    target: i64 = second >> 8 & 15
    if second & 15 == 13 or not second & 0x8000:
        if not target & 1:
            return None
        shifted = (first & 15, first & 15) if target == 15 else (first & 14, target)
        return clobber(shifted, shifted)
    if second & 0x4000 or target in (13, 15):
        return None
    # Number 15 reads as zero here.
    left: Operand = 0 if first & 15 == 15 else NAMES[first & 15]
    right: Operand = 0 if second & 15 == 15 else NAMES[second & 15]
    name, kind = NAMES[target], second >> 12 & 3
    if kind == 0:
        return (op.Compute(name, left, "either", right),)
    if kind == 1 and left == right == 0:  # cset
        return op.Clobber((name,)), op.Compute(name, name, "&", 1)
    return clobber((target,), (first & 15, second & 15))


@cython.cfunc
def lower_arithmetic(first: i64, second: i64, right: Operand) -> Path | None:
    """The operations that take either an immediate or a shifted register."""
    kind: i64 = first >> 5 & 15
    target, left = NAMES[second >> 8 & 15], NAMES[first & 15]
    flags = (FORGET_FLAGS,) if first & 0x10 else ()
    sources = (left, right) if isinstance(right, str) else (left,)
    if target == "pc":
        if not flags or kind not in (AND, EOR, ADD, SUB):
            return None
        return (
            (op.Compare(left, right),) if kind == SUB else (op.Clobber((SCRATCH,), sources), *flags)
        )
    if left == "pc" and kind not in (ORR, ORN):
        return None
    if left == "pc" and kind == ORR:
        return op.Copy(target, right, isinstance(right, str)), *flags
    if kind in OPERATORS:
        return op.Compute(target, left, OPERATORS[kind], right), *flags
    if kind == RSB:
        return op.Compute(target, right, "-", left), *flags
    if isinstance(right, int) and kind == BIC:
        return op.Compute(target, left, "&", ~right), *flags
    if isinstance(right, int) and left == "pc":
        return op.Copy(target, ~right, may_be_address=False), *flags
    if kind not in (BIC, ORN, EOR, ADC, SBC):
        return None
    return op.Clobber((target,), sources), *flags


@cython.cfunc
def lower_plain_immediate(first: i64, second: i64, pc: i64) -> Path | None:
    kind: i64 = first >> 4 & 31
    value: i64 = twelve_bits(first, second)
    target, source = NAMES[second >> 8 & 15], NAMES[first & 15]
    if target == "pc":
        return None
    if kind in (0, 10) and source == "pc":  # adr
        return (op.Copy(target, (pc & ~3) + (-value if kind else value)),)
    if kind in (0, 10):
        return (op.Compute(target, source, "-" if kind else "+", value),)
    if kind == 4:
        return (op.Copy(target, (first & 15) << 12 | value, may_be_address=False),)
    if kind == 12:
        upper: i64 = ((first & 15) << 12 | value) << 16
        return op.Compute(SCRATCH, target, "&", 0xFFFF), op.Compute(target, SCRATCH, "|", upper)
    if kind < 16 or kind & 1 or kind == 30 or first & 0x400 or second & 0x20:
        return None
    lowest: i64 = value >> 6
    ones: i64 = bit((second & 31) + 1) - 1
    if kind == 28:  # ubfx
        return op.Compute(SCRATCH, source, ">>", lowest), op.Compute(target, SCRATCH, "&", ones)
    if kind == 22 and source == "pc":  # bfc
        return (op.Compute(target, target, "&", ~(ones >> lowest << lowest)),)
    return (op.Clobber((target,), (source, target) if kind == 22 else (source,)),)


@cython.cfunc
def lower_registers(first: i64, second: i64) -> Path | None:
    row: i64 = first >> 4 & 15
    column: i64 = second >> 4 & 15
    target, left, right = NAMES[second >> 8 & 15], NAMES[first & 15], NAMES[second & 15]
    if second >> 12 != 15 or target == "pc":
        return None
    other = op.Clobber((target,), (left, right))
    if row < 8 and column == 0:
        shift = op.Compute(target, left, SHIFTS[row >> 1], right) if row < 4 else other
        return (shift, FORGET_FLAGS) if row & 1 else (shift,)
    if row in (1, 5) and column == 8 and left == "pc":
        return (op.Compute(target, right, "&", 0xFFFF if row == 1 else 0xFF),)
    if row < 8:  # Extensions.
        is_known = row < 6 and column >> 2 == 2
    elif column < 8:  # Parallel sums.
        is_known = row & 3 != 3 and column & 3 != 3
    else:  # Saturating sums, reversals, sel, clz and crc32.
        is_known = column == 8 if row in (10, 11) else row < 14 and column < 12
    return (other,) if is_known else None


@cython.cfunc
def lower_product(first: i64, second: i64, profile: i64) -> Path | None:
    row: i64 = first >> 4 & 7
    column: i64 = second >> 4 & 15
    result, extra, sources = second >> 8 & 15, second >> 12, (first & 15, second & 15)
    if first & 0x80:
        if row in (1, 3) and column == extra == 15:  # A division.
            return clobber((result,), sources)
        if column not in LONG_PRODUCTS[row]:
            return None
        if row < 4:
            return clobber((extra, result), sources)
        return clobber((extra, result), (first & 15, second & 15, extra, result))
    if column >= SHORT_PRODUCTS[row]:
        return None
    left, right = NAMES[first & 15], NAMES[second & 15]
    if result == 15:
        if row != 5 or profile != forms.V8_1_M:
            return None
        return (op.Jump(left, returns=left == "lr"),) if column else clobber(())  # bxaut and autg
    if row or column:
        return clobber((result,), (first & 15, second & 15, extra))
    if extra == 15:
        return (op.Compute(NAMES[result], left, "*", right),)
    product = op.Compute(SCRATCH, left, "*", right)
    return product, op.Compute(NAMES[result], NAMES[extra], "+", SCRATCH)


# Branches and system instructions


@cython.cfunc
def lower_control(first: i64, second: i64, pc: i64, profile: i64) -> Path | None:
    sign: i64 = first >> 10 & 1
    changes_state = second & 0x5001 == 0x4000
    if second & 0x1000 or (changes_state and profile == forms.APPLICATION):
        upper: i64 = (second >> 12 & 2 | second >> 11 & 1) ^ (0 if sign else 3)
        halfwords: i64 = sign << 23 | upper << 21 | (first & 0x3FF) << 11 | second & 0x7FF
        target = (pc & ~3 if changes_state else pc) + 2 * sign_extend(halfwords, 24)
        return (op.Call(target, "lr") if second & 0x4000 else op.Jump(target),)
    if changes_state:
        return (op.Stop("a call to code in Arm state"),)
    if second & 0x4000:
        return lower_loop(first, second, pc) if profile == forms.V8_1_M else None
    if first >> 7 & 7 == 7:
        path = lower_mode(first, second) if profile == forms.APPLICATION else None
        return path or lower_system(first, second)
    upper = second >> 10 & 2 | second >> 13 & 1
    halfwords = sign << 19 | upper << 17 | (first & 0x3F) << 11 | second & 0x7FF
    relation = forms.RELATIONS.get(first >> 6 & 15, "")
    return (op.Branch(pc + 2 * sign_extend(halfwords, 20), relation),)


@cython.cfunc
def lower_loop(first: i64, second: i64, pc: i64) -> Path | None:
    """Armv8.1-M's loops, which count in lr."""
    if first > 0xF04F:
        return None
    counter = op.Clobber(("lr",))
    distance: i64 = (second & 0x7FE) << 1 | second >> 10 & 2
    if second == 0xE801 or (first, second) == (0xF00F, 0xE001):  # vctp and lctp
        return (op.Signal("floating-point"),) if first < 0xF040 else None
    if second & 0x2000:  # dls
        return (counter,) if second == 0xE001 and first & 15 != 15 else None
    if first & 15 != 15:  # wls
        return counter, op.Branch(pc + distance)
    if first == 0xF02F:  # le, with no count
        return (op.Branch(pc - distance),)
    return (counter, op.Branch(pc - distance)) if first < 0xF020 else None


@cython.cfunc
def lower_mode(first: i64, second: i64) -> Path | None:
    """The system instructions that the A and R profiles have, or read otherwise."""
    field, is_saved = second >> 8 & 15, first & 0x10 != 0
    if second & 0x2000:
        return None
    if first >> 5 == 0x79C and second & 0x20:
        return modes.write_banked(second & 0x10 | field, first & 15, is_saved=is_saved)
    if first >> 5 == 0x79C:
        return modes.write_status(NAMES[first & 15], field, is_saved=is_saved)
    if first >> 5 == 0x79F:
        return clobber((field,)) if second & 0x20 else modes.read_status(field, is_saved=is_saved)
    if first == 0xF3AF and field & 7:
        return modes.change_state(field >> 1 & 3, second >> 5 & 3, second & 31, field & 1 != 0)
    if first == 0xF3DE and field == 15:
        return op.Compute("pc", "lr", "-", second & 0xFF), *modes.EXCEPTION_RETURN
    return (op.Trap(forms.ARGUMENTS),) if first >> 5 == 0x7BF else None  # hvc and smc


@cython.cfunc
def lower_system(first: i64, second: i64) -> Path | None:
    special: i64 = second & 0xFF
    if first >> 4 == 0xF7F and second >> 12 == 10:  # udf
        return (op.Stop(),)
    if second & 0x2000:
        return None
    if first >> 4 == 0xF38:  # msr
        return (op.Copy(SP, NAMES[first & 15]) if special == MSP else FORGET_FLAGS,)
    if first == 0xF3EF and second >> 8 & 15 != 15:  # mrs
        target = NAMES[second >> 8 & 15]
        if special == PSP:
            return (op.Signal("process-stack", target),)
        return (op.Copy(target, SP) if special == MSP else op.Clobber((target,)),)
    if first == 0xF3AF and second >> 8 == 0x80:
        return clobber((12,) if special in SIGNING_HINTS else ()) if special else op.PADDING[0]
    if first == 0xF3BF and second >> 8 == 0x8F and special >> 4 in (2, 4, 5, 6):  # Barriers.
        return clobber(())
    if first == 0xF3DE and second >> 8 == 0x8F:  # subs pc, lr
        return op.Compute("pc", "lr", "-", special), op.Jump("pc", returns=True)
    return None

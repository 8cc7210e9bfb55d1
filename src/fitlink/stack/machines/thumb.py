"""Thumb from Armv6-M to Armv8.1-M, with the calling convention of the AAPCS.

The encodings are those of the Armv8-M Architecture Reference Manual, chapter C2. This module reads
the 16-bit ones. Each `lower` function gives None for what it does not know.

An `it` block is lowered as one instruction with a path for each outcome of its condition, because
`addeq sp, #8; popeq {pc}` is wrong if the two are allowed to go separate ways.
"""

from functools import lru_cache, partial

import cython
from cython.cimports.fitlink.native.bits import sign_extend
from cython.cimports.fitlink.native.bytes import read16, span_of
from cython.cimports.fitlink.native.types import Span, i64
from cython.cimports.fitlink.stack.frames.operations import Instruction

from fitlink.elf.image import Image
from fitlink.stack.firmware import has_clear_vectors
from fitlink.stack.frames import operations as op
from fitlink.stack.frames.operations import FORGET_FLAGS, SP, Operand, Path
from fitlink.stack.machines import thumb_forms as forms
from fitlink.stack.machines.stated import stated_attributes
from fitlink.stack.machines.thumb_forms import ARGUMENTS, NAMES, access, multiple
from fitlink.stack.machines.thumb_wide import lower_wide
from fitlink.targets.arm import attributes as arm

PRESERVED = frozenset(NAMES[4:12])
ALWAYS = 14
TO_ARM_STATE = 0x4778  # bx pc
# `blxns` keeps the return address and part of the status on the secure stack.
PUSHED_BY_BLXNS = 8
OPERATORS: dict[int, op.Operator] = {0: "&", 2: "<<", 3: ">>", 12: "|", 13: "*"}
# The sizes of str, strh, strb, ldrsb, ldr, ldrh, ldrb and ldrsh.
INDEXED_SIZES = (4, 2, 1, 1, 4, 2, 1, 2)


def describe(image: Image) -> op.Decoder:
    profile = profile_of(image)
    machine = op.Decoder(partial(decode, profile=profile), 4, "lr", ARGUMENTS, PRESERVED, ("ip",))
    machine = machine._replace(numbered=forms.NAMES)
    if profile != forms.APPLICATION:
        return machine
    from fitlink.stack.machines import a32

    return machine._replace(decode_arm=a32.decode)


def profile_of(image: Image) -> int:
    stated = stated_attributes(image, b".ARM.attributes", arm.VENDOR, arm.form_of)
    architecture = stated.get(arm.ARCHITECTURE)
    if architecture == arm.V8_1M:
        return forms.V8_1_M
    if architecture in (arm.V8M_BASE, arm.V8M_MAIN):
        return forms.V8_M
    if stated.get(arm.PROFILE) in (*b"ARS",):
        return forms.APPLICATION
    if architecture in (arm.V6M, arm.V6SM, arm.V7EM) or stated.get(arm.PROFILE) == ord("M"):
        return forms.V7_M
    # An assembler that is told of no processor names an old one, even for a Cortex-M.
    has_arm_code = any(one.name.startswith(b"$a") for one in image.symbols)
    if has_arm_code and not has_clear_vectors(image):
        return forms.APPLICATION
    return forms.V7_M if architecture == arm.V7 else forms.UNSTATED


def decode(data: bytes, address: i64, profile: i64) -> list[Instruction]:
    """The instructions up to the first that is not known."""
    code: Span = span_of(data)
    instructions: list[Instruction] = []
    at: i64 = 0
    while at + 2 <= len(data):
        start: i64 = at
        first: i64 = read16(code.data + at)
        is_block: cython.bint = first >> 8 == 0xBF and first & 15 != 0
        at += 2 * is_block
        paths: tuple[Path, ...] = ()
        for _ in range(block_length(first) if is_block else 1):
            size: i64 = 4 if at + 2 <= len(data) and read16(code.data + at) >= 0xE800 else 2
            if at + size > len(data):
                return instructions
            path = lower_at(code, at, address + at + 4, profile, is_block)
            if path is None:
                return instructions
            paths += (path,)
            at += size
        if is_block and not (paths := lower_block(first, paths)):
            break
        instructions.append(Instruction(address + start, address + at, paths))
    return instructions


@cython.cfunc
def block_length(head: i64) -> i64:
    return 4 if head & 1 else 3 if head & 2 else 2 if head & 4 else 1


@cython.cfunc
def lower_at(code: Span, at: i64, pc: i64, profile: i64, in_block: cython.bint) -> Path | None:
    """Most instructions mean the same at any address, and are lowered once."""
    first: i64 = read16(code.data + at)
    if first >= 0xE800:
        second: i64 = read16(code.data + at + 2)
        reads_pc = first & 15 == 15 or (first >> 11 == 0x1E and second >> 15 != 0)
        if reads_pc:
            return lower_wide(first, second, pc, profile)
        return lower_once(first | second << 16 | profile << 32)
    reads_pc = (
        first >= 0xD000
        or first >> 11 in (0x09, 0x14)
        or first & 0xF500 == 0xB100
        or (first >> 10 == 0x11 and (first & 0x78 == 0x78 or first & 0x87 == 0x87))
    )
    if reads_pc:
        return lower_short(first, pc, profile, in_block)
    return lower_once(first | (in_block != 0) << 16 | profile << 32)


@lru_cache(maxsize=1 << 15)
def lower_once(key: i64) -> Path | None:
    """One number is the quickest key: two halfwords, and then the profile. For a narrow
    instruction, the second says whether it is in a block."""
    first, second, profile = key & 0xFFFF, key >> 16 & 0xFFFF, key >> 32
    if first >= 0xE800:
        return lower_wide(first, second, 0, profile)
    return lower_short(first, 0, profile, second != 0)


@cython.cfunc
def lower_short(first: i64, pc: i64, profile: i64, in_block: cython.bint) -> Path | None:
    if profile == forms.APPLICATION and first == TO_ARM_STATE:
        return (op.Jump(pc & ~3),)
    if profile == forms.APPLICATION and first & 0xFFF8 == 0xB660 and first & 3:  # cpsie
        return (op.Signal("interrupts"),)
    # In a block, narrow arithmetic leaves the flags alone.
    return lower_narrow(first, pc, () if in_block else (FORGET_FLAGS,))


@cython.cfunc
def lower_block(head: i64, block: tuple[Path, ...]) -> tuple[Path, ...]:
    condition: i64 = head >> 4 & 15
    if condition > ALWAYS:
        return ()
    ways: list[tuple[bool, Path]] = [(True, ())]
    if condition != ALWAYS:
        ways.append((False, ()))
    for number, operations in enumerate(block):
        is_then = (head >> 4 - number & 1) == condition & 1
        sets_flags = condition != ALWAYS and op.Compare in map(type, operations)
        before, ways = ways, []
        for holds, path in before:
            if holds != is_then:
                ways.append((holds, path))
            else:
                outcomes = (True, False) if sets_flags else (holds,)
                ways += [(outcome, path + operations) for outcome in outcomes]
    paths: list[Path] = []
    for _, path in ways:
        if path not in paths:
            paths.append(path)
    return tuple(paths)


@cython.cfunc
def lower_narrow(bits: i64, pc: i64, flags: Path) -> Path | None:
    group: i64 = bits >> 11
    low, middle, high = NAMES[bits & 7], NAMES[bits >> 3 & 7], NAMES[bits >> 8 & 7]
    byte: i64 = bits & 0xFF
    if group < 8:
        return lower_shift_or_sum(bits, flags)
    if group == 8:
        return lower_high(bits, pc) if bits & 0x400 else lower_two_registers(bits, flags)
    if group == 9:
        return (forms.literal(high, (pc & ~3) + 4 * byte),)
    if group < 12:
        kind: i64 = bits >> 9 & 7
        index, width = NAMES[bits >> 6 & 7], INDEXED_SIZES[kind]
        return (access(low, middle, index, width, loads=kind > 2, signed=kind & 3 == 3),)
    if group < 18:
        size: i64 = 4 if group < 14 else 1 if group < 16 else 2
        return (access(low, middle, size * (bits >> 6 & 31), size, loads=group & 1 == 1),)
    if group < 20:
        return (access(high, SP, 4 * byte, 4, loads=group == 19),)
    if group == 20:
        return (op.Copy(high, (pc & ~3) + 4 * byte),)
    if group == 21:
        return (op.Compute(high, SP, "+", 4 * byte),)
    if group < 24:
        return lower_miscellaneous(bits, pc)
    if group < 26:
        moves = group == 24 or not byte >> (bits >> 8 & 7) & 1
        return multiple(high, byte, loads=group == 25, descends=False, moves=moves)
    if group == 28:
        return (op.Jump(pc + 2 * sign_extend(bits, 11)),)
    if bits >> 8 >= 0xDE:
        return (op.Trap(ARGUMENTS) if bits & 0x100 else op.Stop(),)
    return (op.Branch(pc + 2 * sign_extend(bits, 8), forms.RELATIONS.get(bits >> 8 & 15, "")),)


@cython.cfunc
def lower_shift_or_sum(bits: i64, flags: Path) -> Path:
    group: i64 = bits >> 11
    low, middle, high = NAMES[bits & 7], NAMES[bits >> 3 & 7], NAMES[bits >> 8 & 7]
    amount: i64 = bits >> 6 & 31
    if group == 0 and amount == 0:
        return op.Copy(low, middle), FORGET_FLAGS
    if group < 2:
        return op.Compute(low, middle, ">>" if group else "<<", amount or 32), *flags
    if group == 2:
        return op.Clobber((low,), (middle,)), *flags
    if group == 3:
        right: Operand = amount & 7 if bits & 0x400 else NAMES[amount & 7]
        return op.Compute(low, middle, "-" if bits & 0x200 else "+", right), *flags
    if group == 4:
        return op.Copy(high, bits & 0xFF, may_be_address=False), *flags
    if group == 5:
        return (op.Compare(high, bits & 0xFF),)
    return op.Compute(high, high, "+" if group == 6 else "-", bits & 0xFF), *flags


@cython.cfunc
def lower_two_registers(bits: i64, flags: Path) -> Path:
    kind: i64 = bits >> 6 & 15
    target, other = NAMES[bits & 7], NAMES[bits >> 3 & 7]
    if kind in OPERATORS:
        return op.Compute(target, target, OPERATORS[kind], other), *flags
    if kind == 9:
        return op.Compute(target, 0, "-", other), *flags
    if kind == 10:
        return (op.Compare(target, other),)
    if kind in (8, 11):  # tst and cmn
        return op.Clobber((op.SCRATCH,), (target, other)), FORGET_FLAGS
    return op.Clobber((target,), (other,) if kind == 15 else (target, other)), *flags


@cython.cfunc
def lower_high(bits: i64, pc: i64) -> Path | None:
    """The instructions that can name any register."""
    kind: i64 = bits >> 8 & 3
    target, other = NAMES[bits >> 4 & 8 | bits & 7], NAMES[bits >> 3 & 15]
    left: Operand = pc if target == "pc" else target
    right: Operand = pc if other == "pc" else other
    if kind == 3:
        return lower_exchange(bits, other)
    if kind == 1:
        return (op.Compare(left, right),)
    if bits == 0x46C0:  # mov r8, r8
        return op.PADDING[0]
    result = op.Copy(target, right) if kind == 2 else op.Compute(target, left, "+", right)
    return (result, op.Jump("pc", returns=other == "lr")) if target == "pc" else (result,)


@cython.cfunc
def lower_exchange(bits: i64, target: str) -> Path | None:
    if bits & 3:
        return None
    if target == "pc":
        return (op.Stop("a change to Arm state"),)
    security = (op.Signal("non-secure"),) if bits & 4 else ()
    if not bits & 0x80:
        return *security, op.Jump(target, returns=target == "lr")
    if not security:
        return (op.Call(target, "lr"),)
    # The callee runs on the other state's stack, and comes back here only through a secure entry.
    return (
        *security,
        op.Compute(SP, SP, "-", PUSHED_BY_BLXNS),
        op.Compute(SP, SP, "+", PUSHED_BY_BLXNS),
        op.Trap((*ARGUMENTS, "ip", "lr")),
    )


@cython.cfunc
def lower_miscellaneous(bits: i64, pc: i64) -> Path | None:
    kind: i64 = bits >> 8 & 15
    low, middle = NAMES[bits & 7], NAMES[bits >> 3 & 7]
    if kind == 0:
        return (op.Compute(SP, SP, "-" if bits & 0x80 else "+", 4 * (bits & 0x7F)),)
    if kind & 5 == 1:  # cbz and cbnz
        return (op.Branch(pc + (bits >> 3 & 0x40 | bits >> 2 & 0x3E)),)
    if kind == 2 and bits & 0x80:
        return (op.Compute(low, middle, "&", 0xFF if bits & 0x40 else 0xFFFF),)
    if kind == 2 or (kind == 10 and bits >> 6 & 3 != 2):  # Sign extensions and reversals.
        return (op.Clobber((low,), (middle,)),)
    if kind & 6 == 4:
        loads = kind > 8
        mask: i64 = bits & 0xFF | (bits & 0x100) << (7 if loads else 6)
        return multiple(SP, mask, loads=loads, descends=not loads, moves=True)
    if kind == 14:
        return (op.Trap(ARGUMENTS),)
    if bits == 0xBF00:
        return op.PADDING[0]
    is_hint = kind == 15 and bits & 15 == 0
    return forms.clobber(()) if is_hint or bits & 0xFFE8 == 0xB660 else None  # The other is cps.

"""Thumb's coprocessor space: floating point, Helium, Neon and the coprocessors themselves.

Only the core registers and memory matter here. Helium takes the encodings of coprocessors 14 and
15, so the architecture decides what those mean.
"""

import cython
from cython.cimports.fitlink.native.types import i64

from fitlink.stack.frames import operations as op
from fitlink.stack.frames.operations import ADDRESS, FORGET_FLAGS, SCRATCH, Path
from fitlink.stack.machines import thumb_forms as forms
from fitlink.stack.machines.thumb_forms import NAMES, clobber, indexed

USES_FPU = op.Signal("floating-point")
SETS_VBAR = (0xEE0C, 0x0F10)
VECTOR_SIZE = 16
LAZY_FRAME_SIZE = 0x88  # What `vlstm` may store.


def lower_coprocessor(first: i64, second: i64, pc: i64, profile: i64) -> Path | None:
    unit: i64 = second >> 8 & 15
    has_vectors = profile in (forms.V8_1_M, forms.APPLICATION)
    if first & 0x300 == 0x300:
        # Helium has only eight registers, so the bits that would name others are clear.
        is_known = profile == forms.APPLICATION or not (first & 0x40 or second & 0x1001)
        path = clobber(()) if has_vectors and is_known else None
    elif unit == 8 and first & 0x1000 and has_vectors:  # Complex arithmetic.
        path = clobber(())
    elif unit in (10, 11) or (unit == 9 and has_vectors):
        path = lower_floating(first, second, pc)
    elif unit >= 14 and profile == forms.V8_1_M:
        path = lower_helium(first, second) if first & 0x200 else lower_helium_memory(first, second)
    elif profile == forms.APPLICATION and (first, second & 0xFFF) == SETS_VBAR:
        return (op.Signal("trap-vector", NAMES[second >> 12]),)
    elif unit < 8 or (unit >= 14 and profile != forms.UNSTATED):
        return lower_generic(first, second, unit < 8 and profile in (forms.V8_M, forms.V8_1_M))
    else:
        return None
    return None if path is None else (USES_FPU, *path)


@cython.cfunc
def transfer(first: i64, base: i64, step: i64, size: i64) -> Path | None:
    """A load or a store whose bits 8, 7, 5 and 4 say: index first, add, write back, and load."""
    offset: i64 = step if first & 0x80 else -step
    if not first & 0x20:
        start: i64 = offset if first & 0x100 else 0
        return () if first & 0x10 else (op.Store(None, NAMES[base], start, size),)
    if base == 15:
        return None
    place = indexed(NAMES[base], offset, before=first & 0x100 != 0)
    return place if first & 0x10 else (*place, op.Store(None, ADDRESS, 0, size))


@cython.cfunc
def scattered_store(base: i64) -> Path:
    return op.Clobber((SCRATCH,), (NAMES[base],)), op.Store(None, SCRATCH, 0, 8)


@cython.cfunc
def move_pair(one: i64, other: i64, to_core: cython.bint) -> Path | None:
    return clobber((one, other)) if to_core else clobber((), (one, other))


@cython.cfunc
def move_one(first: i64, second: i64) -> Path | None:
    if not first & 0x10:
        return clobber((), (second >> 12,))
    return (FORGET_FLAGS,) if second >> 12 == 15 else clobber((second >> 12,))


@cython.cfunc
def lower_floating(first: i64, second: i64, pc: i64) -> Path | None:
    if first & 0x200:
        if not second & 0x10:
            return ()
        is_stray = second >> 12 == 15 and first != 0xEEF1  # Only `vmrs` names the flags so.
        return None if first & 0x1000 or is_stray else move_one(first, second)
    base: i64 = first & 15
    size: i64 = 1 << (second >> 8 & 3)
    step: i64 = min(size, 4) * (second & 0xFF)
    if first & 0x1000:
        return None
    if first & 0x1E0 == 0x40:
        return move_pair(second >> 12, base, first & 0x10) if second & 0xD0 == 0x10 else None
    if first & 0x1E0 == 0x20 and second & 0xFF7F == 0x0A00:  # vlldm and vlstm
        return () if first & 0x10 else (op.Store(None, NAMES[base], 0, LAZY_FRAME_SIZE),)
    if first & 0x13F == 0x11F:  # The literal may be the addresses of functions.
        place: i64 = (pc & ~3) + (step if first & 0x80 else -step)
        return tuple([forms.literal("vector", place + offset) for offset in range(0, size, 4)])
    if first & 0x120 == 0x100:
        return transfer(first, base, step, size)
    is_list = first >> 7 & 3 in (1, 2) and size > 2
    return transfer(first, base, step, step) if is_list else None


@cython.cfunc
def lower_helium_memory(first: i64, second: i64) -> Path | None:
    base: i64 = first & 15
    scale: i64 = second >> 7 & 3
    if first & 0x1000 and second & 0x1000:
        if first & 0x100:  # A vector of addresses.
            return () if first & 0x10 else (op.Store(None, "vector", 0, 8),)
        if not first & 0x80:
            return None
        size: i64 = VECTOR_SIZE * (4 if second & 1 else 2)  # Interleaved.
        return transfer(first, base, size, size)
    if not first & 0x120:
        if first & 0x80 and not second & 0x1000:  # A vector of offsets.
            return () if first & 0x10 else scattered_store(base)
        is_move = not first & 0x10C0 and second & 0x1FE0 == 0x0F00
        return move_pair(second & 15, base, not first & 0x10) if is_move else None
    if scale == 3:  # A system register.
        return None if second & 0x1000 else transfer(first, base, 4 * (second & 0x7F), 4)
    if first & 0x40:
        return None
    if second & 0x1000:
        return transfer(first, base, (second & 0x7F) << scale, VECTOR_SIZE)
    width: i64 = base >> 3  # Bytes or halfwords in memory, and wider lanes.
    if scale <= width:
        return None
    return transfer(first, base & 7, (second & 0x7F) << width, VECTOR_SIZE << width >> scale)


@cython.cfunc
def lower_helium(first: i64, second: i64) -> Path | None:
    if second & 0x10:
        return None
    if first & 0x80 and not second & 0x40:
        return lower_reduction(first, second)
    if first & 0xFFE0 == 0xEEA0 and second & 0x1FF0 == 0x0FC0:  # vshlc
        return clobber((second & 15,), (second & 15,))
    if first & 0xFFC1 == 0xEE01 and first & 0x30 != 0x30 and second & 0x0F70 == 0x0F60:
        return clobber((first & 14,), (first & 14,))  # vidup and its like
    has_scalar = not first & 0x80 and second & 0x40
    return clobber((), (second & 15,)) if has_scalar else ()


@cython.cfunc
def lower_reduction(first: i64, second: i64) -> Path | None:
    """The sums and extremes across a vector, which go to one core register or to a pair."""
    upper: i64 = first >> 3 & 14 | 1
    is_vabav = upper < 8 and second & 0x101 == 0x101
    if upper == 13 or is_vabav:
        return clobber((second >> 12,), (second >> 12,))
    results = (second >> 12 & 14, second >> 12 & 14 if upper == 15 else upper)
    return clobber(results, results if second & 0x20 else ())


@cython.cfunc
def lower_generic(first: i64, second: i64, may_be_custom: cython.bint) -> Path | None:
    """Nothing in a file says which coprocessors run custom instructions, so cover both readings."""
    if first & 0x3E0 == 0x40:
        return move_pair(second >> 12, first & 15, first & 0x10)
    if not first & 0x200:
        if not first & 0x1A0:
            return None
        moved = clobber((first & 15,) if first & 0x20 else (), (first & 15,))
        return moved and (*scattered_store(first & 15), *moved)
    path = move_one(first, second) if second & 0x10 else clobber(())
    if path is None or not may_be_custom:
        return path
    result: i64 = second & 15 if first & 0x80 else second >> 12
    results = {result, result | 1 if second & 0x40 else result}
    written = tuple([NAMES[number] for number in sorted(results - {13, 15})])
    return *path, op.Clobber(written, written), FORGET_FLAGS


def lower_neon_transfer(first: i64, second: i64) -> Path | None:
    base: i64 = first & 15
    moved = clobber(() if second & 15 == 15 else (base,), (base,))
    stored = () if first & 0x20 else scattered_store(base)
    return moved and (USES_FPU, *stored, *moved)

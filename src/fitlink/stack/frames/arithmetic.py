"""Arithmetic on what is known of values.

An address wraps round, as it does in the processor. An offset in the frame or a stride must not,
so one that grows too large is given up for a value that says less.
"""

from __future__ import annotations

import cython
from cython.cimports.fitlink.native.bits import bit, sign_extend
from cython.cimports.fitlink.native.types import i64, u64
from cython.cimports.fitlink.stack.frames.arithmetic import (
    product_overflows,
    signed_product_overflows,
)
from cython.cimports.fitlink.stack.frames.rows import (
    ARGUMENT,
    BIASED,
    CHOICE,
    FOREIGN,
    FRAME,
    IN_FRAME,
    LONGEST_RANGE,
    MISALIGNMENT,
    NUMBER,
    PROCESS_STACK,
    SERIES,
    STATUS,
    TABLE_CURSOR,
    TABLE_ENTRY,
    UNKNOWN,
    UPPER_HALF,
    ValueRef,
    ValueRows,
    bias_of,
    first_member,
    is_below,
    magnitude,
    points_to_frame,
)
from cython.cimports.fitlink.stack.frames.values import (
    ADD,
    AND,
    EXTEND,
    MULTIPLY,
    OR,
    SHIFT_LEFT,
    SHIFT_RIGHT,
    SUBTRACT,
    TRUNCATE,
    fold_words,
)

LARGEST_ALIGNMENT = cython.declare(i64, 16)
LARGEST_FRAME = cython.declare(u64, 1 << 60)


def compute(rows: ValueRows, left: ValueRef, operator: cython.int, right: ValueRef) -> ValueRef:
    if left.kind == NUMBER:
        if right.kind == NUMBER:
            return rows.number(fold_words(left.base, operator, right.base))
        if operator == SUBTRACT and left.base == 0 and not points_to_frame(right):
            return rows.biased(-1)
        if operator in (ADD, MULTIPLY, AND) or (operator == OR and right.kind == STATUS):
            left, right = right, left
    if right.kind == NUMBER:
        return with_constant(rows, left, operator, sign_extend(right.base, rows.bits))
    if left.kind == FRAME and right.kind == MISALIGNMENT:
        aligned: i64 = right.offset - cython.cast(i64, right.count)  # At worst.
        if operator == SUBTRACT and left.offset == right.offset:
            return rows.at_offset(FRAME, aligned)
        if operator == ADD and left.offset == aligned:
            return rows.at_offset(FRAME, right.offset)
    if points_to_frame(left) or points_to_frame(right):
        if operator == SUBTRACT and left.kind == FRAME and right.kind == FRAME:
            return rows.anything
        pointer = left if points_to_frame(left) else right
        return rows.at_offset(IN_FRAME, pointer.offset) if pointer.kind == FRAME else pointer
    return add_unknowns(rows, left, right) if operator == ADD else rows.anything


@cython.cfunc
def with_constant(
    rows: ValueRows, value: ValueRef, operator: cython.int, constant: i64
) -> ValueRef:
    is_positive: cython.bint = constant > 0
    if operator == SUBTRACT:
        operator, constant = ADD, -constant
    elif operator == SHIFT_LEFT and 0 <= constant < rows.bits:
        operator, constant, is_positive = MULTIPLY, bit(constant), True
    if (constant == 0 and operator in (ADD, OR)) or (constant == 1 and operator == MULTIPLY):
        return value
    if value.kind == CHOICE:
        chosen: ValueRef = cython.NULL
        right = rows.number(constant)
        while value:
            chosen = rows.choose(chosen, compute(rows, first_member(value), operator, right))
            value = value.rest
        return chosen
    if operator == ADD:
        return displace(rows, value, constant)
    if value.kind == STATUS and operator in (AND, OR):
        status = rows.like(value)
        status.keeps &= constant if operator == AND else ~constant
        status.ones = value.ones & constant if operator == AND else value.ones | constant
        return status
    if operator in (EXTEND, TRUNCATE):
        return narrow(rows, value, constant, operator == EXTEND)
    if points_to_frame(value):
        return align(rows, value, constant) if operator == AND else rows.in_frame
    if operator == MULTIPLY and is_positive:
        return multiply(rows, value, constant)
    is_shift: cython.bint = operator == SHIFT_RIGHT and 0 < constant < rows.bits
    if is_below(value, 1 << 16) and value.base < 256:
        # The size of a variable array is rounded in these ways. No table has so low an address.
        most: i64 = value.base + value.stride * (value.count - 1)
        if operator == AND and (constant < 0 or (constant > most and not constant & 1)):
            step: u64 = constant & -constant
            return rows.series(0, step, most // step + 1)
        if is_shift:
            return rows.series(0, 1, (most >> constant) + 1)
    if operator == AND:
        return mask(rows, value, constant)
    if is_shift and bit(rows.bits - constant) <= LONGEST_RANGE:
        return rows.series(0, 1, bit(rows.bits - constant))
    # Setting the lowest bit marks Thumb code, and moves nothing.
    is_marked = operator == OR and constant == 1 and value.kind == TABLE_ENTRY
    return value if is_marked else rows.anything


@cython.cfunc
def align(rows: ValueRows, pointer: ValueRef, bits: i64) -> ValueRef:
    """Keep some bits of an address in the frame."""
    if pointer.kind == FRAME and bits < 0:
        return move_in_frame(rows, pointer, min(0, bits + rows.word))  # Aligned down, at worst.
    if pointer.kind != FRAME or pointer.offset % rows.word or bits >= LARGEST_ALIGNMENT:
        return rows.in_frame
    low_bits = rows.at_offset(MISALIGNMENT, pointer.offset)
    low_bits.count = bits & -rows.word
    return low_bits


@cython.cfunc
def move_in_frame(rows: ValueRows, pointer: ValueRef, distance: i64) -> ValueRef:
    if magnitude(distance) > LARGEST_FRAME or magnitude(pointer.offset + distance) > LARGEST_FRAME:
        return rows.in_frame
    return rows.at_offset(pointer.kind, pointer.offset + distance)


@cython.cfunc
def displace(rows: ValueRows, value: ValueRef, distance: i64) -> ValueRef:
    kind = value.kind
    if kind in (ARGUMENT, IN_FRAME) and not value.is_exact:
        return value
    if kind in (FRAME, IN_FRAME):
        return move_in_frame(rows, value, distance)
    if kind in (UNKNOWN, FOREIGN) and magnitude(distance) < LONGEST_RANGE:
        moved = rows.add(BIASED)
        moved.bias, moved.other, moved.offset = value.bias + distance, value, distance
    elif kind in (ARGUMENT, TABLE_ENTRY, PROCESS_STACK):
        moved = rows.like(value)
        moved.offset += distance
    elif kind == BIASED and value.is_exact:
        moved = rows.at_offset(BIASED, value.offset + distance)
        moved.bias = value.bias + distance
    elif kind == UPPER_HALF:
        moved = rows.number(value.base + distance)
    elif kind == SERIES:
        moved = rows.like(value)
        moved.base = value.base + distance & rows.ones
        if magnitude(distance) > magnitude(sign_extend(value.anchor, rows.bits)):
            moved.anchor = distance & rows.ones
    elif kind == TABLE_CURSOR:
        if magnitude(distance) > value.count + value.offset:
            return rows.anything
        moved = rows.like(value)
        moved.offset = max(0, value.offset - max(0, distance))
    else:
        moved = rows.biased(bias_of(value) + distance)
    return moved


@cython.cfunc
def multiply(rows: ValueRows, value: ValueRef, factor: u64) -> ValueRef:
    if value.kind == TABLE_ENTRY:
        product = rows.like(value)
        product.offset *= factor
    elif value.kind == SERIES:
        product = rows.series(value.base * factor, value.stride, value.count)
        product.bias = value.bias
    else:
        product = rows.series(0, 1, 0)
        product.bias = bias_of(value)
        product.starts_negative = value.kind == BIASED and value.is_exact and value.offset < 0
    if product_overflows(product.stride, factor, cython.address(product.stride)):
        return rows.anything
    if signed_product_overflows(product.bias, factor, cython.address(product.bias)):
        return rows.anything
    return product


@cython.cfunc
def mask(rows: ValueRows, value: ValueRef, bits: i64) -> ValueRef:
    if not 0 < bits < LONGEST_RANGE:
        return rows.anything
    if bits & bits + 1 == 0 and is_below(value, bits + 1):
        return value
    step: i64 = bits & -bits
    return rows.series(0, step, bits // step + 1)


@cython.cfunc
def narrow(rows: ValueRows, value: ValueRef, bits: i64, has_sign: cython.bint) -> ValueRef:
    """Keep the low bits. A 32-bit index is taken to be the whole of it, as compilers take it."""
    if bits <= 0:
        return rows.anything
    if is_below(value, bit(min(bits - has_sign, 63))):
        return value
    if value.kind == TABLE_ENTRY and value.stride == 1 and value.offset == 0:
        if 8 * value.size == bits:
            return rows.entry(value.other, value.size, has_sign)
        return value if 8 * value.size < bits else rows.anything
    if bits >= 32:
        is_unbounded = value.kind == SERIES and not value.count
        is_index = is_unbounded or value.kind in (UNKNOWN, FOREIGN, BIASED, ARGUMENT, TABLE_CURSOR)
        return value if is_index else rows.anything
    return rows.anything if has_sign else mask(rows, value, bit(bits) - 1)


@cython.cfunc
def add_unknowns(rows: ValueRows, left: ValueRef, right: ValueRef) -> ValueRef:
    if left.kind == SERIES and right.kind == SERIES:
        stride, rest = left.stride, right.stride
        while rest:  # Their greatest common divisor.
            stride, rest = rest, stride % rest
        total = rows.series(left.base + right.base, stride, 0, max(left.anchor, right.anchor))
        total.bias = left.bias + right.bias
        return total
    pointer, index = left, right
    if left.kind == SERIES:
        pointer, index = right, left
    if index.kind != SERIES or index.stride == 1 or pointer.kind not in (ARGUMENT, CHOICE):
        return rows.anything
    if pointer.kind == ARGUMENT:
        return rows.argument(pointer.register, False)
    chosen: ValueRef = cython.NULL
    while pointer:
        if first_member(pointer).kind != NUMBER:
            return rows.anything
        total = rows.like(index)
        total.base += first_member(pointer).base
        chosen, pointer = rows.choose(chosen, total), pointer.rest
    return chosen

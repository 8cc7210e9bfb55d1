"""Recognising code that counts cycles, whose instructions and alignment must stay as they are.

A compiler pads only before a label, and drops a loop that does nothing but count. So other no-ops,
and such a loop, are there to take time.
"""

import cython
from cython.cimports.fitlink.native.types import i64, u32
from cython.cimports.fitlink.shrink.code import items
from cython.cimports.fitlink.shrink.code.items import Code, Item, is_data
from cython.cimports.fitlink.shrink.code.program import Program

LONGEST_DELAY_LOOP = cython.declare(i64, 32)  # In bytes.
# Without optimisation gcc keeps a frame pointer, and leaves up to this many no-ops in a row.
MOST_UNOPTIMISED = cython.declare(i64, 2)


def check_timing(program: Program, code: Code) -> str:
    """Return the reason for leaving the section as it is, if there is one."""
    no_ops: i64 = 0
    allowed: i64 = 0
    item: Item
    for item in code.items:
        if item.flags & (items.ENTRY | items.SETS_FRAME):
            allowed = MOST_UNOPTIMISED if item.flags & items.SETS_FRAME else 0
        if item.kind == items.PADDING:
            no_ops += 1
            continue
        is_padded = is_data(item) or item.flags & items.LABEL or item.shape.kind == items.PADDING
        if no_ops > allowed and not is_padded:
            return f"the no-ops before {item.offset:#x} may be a delay"
        no_ops = 0
        if item.kind in (items.BRANCH, items.JUMP) and _closes_delay_loop(program, item):
            return f"the loop that ends at {item.offset:#x} may be a delay"
    return ""


@cython.cfunc
def _closes_delay_loop(program: Program, branch: Item) -> cython.bint:
    """Whether its loop touches no memory, and only steps one register."""
    item = program.item_named(branch.rows[0]) if branch.rows else branch.target
    if item is None or item.home is not branch.home:
        return False
    if not 0 < branch.offset - item.offset <= LONGEST_DELAY_LOOP:
        return False
    counter: u32 = 0
    while item is not None and item is not branch:
        is_simple = item.kind in (items.PLAIN, items.PADDING, items.BRANCH)
        if not is_simple or item.flags & (items.LOADS | items.STORES):
            return False
        if item.shape.writes:
            if counter or item.shape.reads != item.shape.writes:
                return False
            counter = item.shape.writes
        item = item.home.at(item.offset + item.length)
    return counter != 0

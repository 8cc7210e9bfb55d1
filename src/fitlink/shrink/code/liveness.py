"""What limits the moving of each instruction: its function, its link registers, and its loops.

A call to shared code overwrites a link register, so the register's value must not be needed. That
is worked out for the whole program, and not taken from the calling convention: gcc keeps values in
temporary registers across calls to functions that it has seen leave them alone.
"""

import cython
from cython.cimports.fitlink.native.types import i64, u32
from cython.cimports.fitlink.shrink.code import items
from cython.cimports.fitlink.shrink.code.items import Code, Item, is_data, is_exit
from cython.cimports.fitlink.shrink.code.machine import Machine
from cython.cimports.fitlink.shrink.code.program import Program

from fitlink.shrink.code.unread import may_read, note_spare_link_uses

LONGEST_LOOP = cython.declare(i64, 200)  # In bytes. A call adds little to a round of a longer one.


def find_limits(program: Program) -> None:
    code: Code
    item: Item
    for code in program.codes:
        function: list[Item] = []
        for item in code.items:
            if item.flags & items.ENTRY and function:
                _limit_function(program.machine, function)
                function = []
            if not item.flags & items.REMOVED and not is_data(item):
                function.append(item)
        if function:
            _limit_function(program.machine, function)
    if program.machine.spare_link:
        note_spare_link_uses(program)
    _find_busy_links(program)
    if program.machine.spare_link:
        _reserve_spare_link(program)


@cython.cfunc
def _limit_function(machine: Machine, function: list[Item]) -> None:
    first: Item = function[0]
    last: Item = function[-1]
    is_atomic = refers_out = has_frame_pointer = uses_link = False
    unannounced: u32 = 0  # Registers that are saved, where call frame information may not say so.
    item: Item
    for item in function:
        shape = item.shape
        is_atomic |= item.flags & items.EXCLUSIVE != 0
        uses_link |= shape.writes & machine.link != 0 or item.kind in (items.CALL, items.RETURN)
        if item.forms and item.kind < items.LOAD:
            target: Item | None = item.target if item.callee is item.home else None
            if target is None or not first.offset <= target.offset <= last.offset:
                refers_out = True
            elif 0 <= item.offset - target.offset < LONGEST_LOOP:
                _mark_loop(target, item)
        has_frame_pointer |= item.flags & items.SETS_FRAME != 0
        # A compiler may describe a save as late as the next change to a saved register.
        if shape.writes & unannounced:
            item.flags |= items.LABEL
        if shape.writes & unannounced or item.kind != items.PLAIN:
            unannounced = 0
        item.flags |= items.SAVING if unannounced & machine.link else 0
        unannounced |= shape.saves & (machine.preserved | machine.link) if machine.spare_link else 0
    # A function that needs nothing else may be copied by its address, as routines for flash are.
    is_fixed = is_atomic or (first.flags & items.ADDRESSED and not refers_out)
    for item in function:
        if is_fixed or (has_frame_pointer and item.shape.writes & machine.frame_pointer):
            item.flags |= items.FIXED
        if not uses_link:  # Nothing needs the return address, but a backtrace would.
            item.flags |= items.SAVING


@cython.cfunc
def _mark_loop(head: Item, branch: Item) -> None:
    """A branch backwards closes a loop if its target leads to it again."""
    if branch.kind == items.CALL:
        return
    code = head.home
    reached: set[Item | None] = {head}
    body = []
    falls: cython.bint = False
    item: Item | None = head
    while item is not None and item.offset <= branch.offset:
        if falls or item in reached:
            body.append(item)
            falls = not is_exit(item)
            reached.update(item.cases or (item.target,))
        item = code.at(item.offset + item.length)
    if body[-1] is branch:
        for item in body:
            item.flags |= items.IN_LOOP


@cython.cfunc
def _find_busy_links(program: Program) -> None:
    """Go backwards through each section until nothing changes in it or in what it leads to."""
    callers: dict[Code, dict[Code, bool]] = {}  # As sets that keep their order.
    code: Code
    item: Item
    for code in program.codes:
        for item in code.items:
            if item.target is not None and item.target.home is not code:
                callers.setdefault(item.target.home, {})[code] = True
    pending = {each: True for each in program.codes if each.items}
    while pending:
        code = pending.popitem()[0]
        changes: u32 = 0
        while found := _propagate(program.machine, code):
            changes |= found
        if changes & items.ENTERED:
            pending.update(callers.get(code, {}))


@cython.cfunc
def _propagate(machine: Machine, code: Code) -> u32:
    """Return the flags of the labels at which something became busy."""
    links: u32 = machine.link | machine.spare_link
    changes: u32 = 0
    after: u32 = 0
    item: Item
    case: Item
    for item in reversed(code.items):
        if is_data(item):
            after = 0
            continue
        busy: u32 = 0 if is_exit(item) else after
        if item.kind == items.INDIRECT:
            busy |= machine.link | code.busy_labels
        elif item.cases is not None:
            for case in item.cases:
                busy |= case.busy
        elif item.kind < items.LOAD and item.target is not None:
            busy |= item.target.busy
        elif item.kind < items.LOAD and item.forms:  # To code that has not been read.
            is_beside = item.callee is not None and item.callee.file == code.file
            busy |= links if is_beside or not item.shape.kills & machine.link else 0
            if not is_beside and item.kind != items.CALL:
                busy = busy & ~machine.spare_link | (0 if is_exit(item) else after)
            busy |= item.busy & machine.spare_link
        busy &= ~item.shape.kills
        after = (busy | item.shape.reads | (after if item.flags & items.CONDITIONAL else 0)) & links
        if after & ~item.busy:
            item.busy |= after
            changes |= item.flags & (items.LABEL | items.ENTERED)
            if item.flags & items.ADDRESSED:
                code.busy_labels |= after
    return changes


@cython.cfunc
def _reserve_spare_link(program: Program) -> None:
    """A value that lives across a call must survive the callee, and all that that calls."""
    spare: u32 = program.machine.spare_link
    code: Code
    item: Item
    pending = []
    for code in program.codes:
        after: u32 = 0
        for item in reversed(code.items):
            if item.kind == items.CALL and after & spare and item.callee is not None:
                item.callee.reserved = spare
            after = item.busy
    for code in program.codes:
        # A compiler that saw both functions may know which registers the callee leaves alone.
        if not code.items and code.neighbours and may_read(program, code, spare):
            code.reserved = spare
        if code.reserved:
            pending.append(code)
    while pending:
        code = pending.pop()
        callee: Code | None
        for callee in [*code.neighbours, *[cython.cast(Item, each).callee for each in code.items]]:
            if callee is not None and not callee.reserved:
                callee.reserved = spare
                pending.append(callee)

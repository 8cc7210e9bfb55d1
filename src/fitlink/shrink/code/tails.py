"""Tail merging: of two runs of instructions that leave in the same way, one jumps to the other.

A tail holds no call, so no return address ever lies in the wrong function. Nor does it end in an
indirect jump, whose targets depend on the function. A tail that is only a far jump is worth sharing
too, if a short jump reaches another like it.
"""

import cython
from cython.cimports.fitlink.native.types import i64
from cython.cimports.fitlink.shrink.code import items
from cython.cimports.fitlink.shrink.code.items import Code, Form, Item, is_exit
from cython.cimports.fitlink.shrink.code.program import Program

from fitlink.shrink.code.sharing import replace_run

LONGEST_TAIL = cython.declare(i64, 32)  # In instructions.


@cython.final
@cython.cclass
class Tail:
    """A node of the tree of all tails, which are read from their ends."""

    host: Item  # The latest place at which it starts.
    longer: dict[int, "Tail"]

    def __init__(self) -> None:
        self.longer = {}


def merge_tails(program: Program) -> None:
    code: Code
    item: Item
    for group in program.groups:
        program.measure(group)
        root = Tail()
        for code in group:
            run: list[Item] = []
            for item in code.items:
                if item.flags & items.REMOVED:
                    continue
                if item.token and is_exit(item) and item.kind != items.INDIRECT:
                    run.append(item)
                    _merge_or_add(program, root, run[-LONGEST_TAIL:])
                if item.token and item.kind in (items.PLAIN, items.LOAD):
                    run.append(item)
                elif run:
                    run = []


@cython.cfunc
def _merge_or_add(program: Program, root: Tail, run: list[Item]) -> None:
    last: Item = run[-1]
    forms = program.machine.jump_forms(last.home.has_short_forms)
    best_gain: i64 = 0
    best_count: i64 = 0
    best_host: Item | None = None
    size: i64 = 0
    node: Tail = root
    item: Item
    for count, item in enumerate(reversed(run), 1):
        if item.token not in node.longer:
            break
        node = node.longer[item.token]
        size += program.likely_cost(item)
        if not item.flags & items.CONDITIONAL:
            gain = size - _jump_size(program, forms, item, node.host)
            if gain > best_gain and not (item.flags & items.IN_LOOP):
                best_gain, best_count, best_host = gain, count, node.host
        if item.flags & items.LABEL:
            break
    if best_host is not None:
        tail = run[-best_count:]
        best_host.flags |= items.LABEL
        best_host.home.reserved |= last.home.reserved
        replace_run(tail, tail[0], items.JUMP, forms, best_host, "tails")
        return
    node = root
    for item in reversed(run):
        if item.token not in node.longer:
            node.longer[item.token] = Tail()
        node = node.longer[item.token]
        node.host = item


@cython.cfunc
def _jump_size(program: Program, forms: tuple[Form, ...], start: Item, host: Item) -> i64:
    form: Form
    for form in forms:
        if program.spans(form, start, host) and not host.flags & items.CONDITIONAL:
            return len(form.code)
    return 1 << 30

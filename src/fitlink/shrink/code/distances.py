"""What depends on the distances in a group: constants that are shared, and the forms of branches.

This comes after all that adds code. From here on items only shrink, so a distance that is short
enough once stays so.
"""

import cython
from cython.cimports.fitlink.native.types import Index
from cython.cimports.fitlink.shrink.code import items
from cython.cimports.fitlink.shrink.code.items import Code, Form, Item, target_of
from cython.cimports.fitlink.shrink.code.program import Program

MOST_ROUNDS = 4  # Each brings a few more branches within reach.


def share_literals(program: Program) -> None:
    """A constant goes if all its loads reach an equal one further on."""
    code: Code
    item: Item
    for group in program.groups:
        program.measure(group)
        loads: dict[Item, list[Item]] = {}
        for code in group:
            for item in code.items:
                if item.kind == items.LOAD and item.size:
                    loads.setdefault(target_of(item), []).append(item)
        kept: dict[int, Item] = {}
        for code in reversed(group):
            for item in reversed(code.items):
                if item.kind == items.LITERAL and item.token and item in loads:
                    twin = kept.get(item.token)
                    if twin is None or not _move_loads(program, loads[item], twin):
                        kept[item.token] = item
                    else:
                        item.remove("literals")


@cython.cfunc
def _move_loads(program: Program, loads: list[Item], twin: Item) -> cython.bint:
    load: Item
    for load in loads:
        form: Form = load.forms[load.form]
        if load.flags & items.FIXED or not program.spans(form, load, twin):
            return False
    for load in loads:
        load.target = twin
    return True


def shorten_branches(program: Program, all_of_them: bool) -> None:
    """Give the branches that the linker made their shortest forms, and perhaps the others too."""
    code: Code
    item: Item
    for group in program.groups:
        pending = []
        for code in group:
            for item in code.items:
                is_wanted = all_of_them or item.flags & items.NEW
                if item.form and item.size and is_wanted and item.target is not None:
                    pending.append(item)
        for _ in range(MOST_ROUNDS):
            program.measure(group)
            count = len(pending)
            pending = [each for each in pending if not _shorten(program, each)]
            if len(pending) == count:
                break


@cython.cfunc
def _shorten(program: Program, item: Item) -> cython.bint:
    shortest: Index = 0
    if not program.spans(item.forms[shortest], item, target_of(item)):
        return False
    relaxes: cython.bint = item.slack != 0
    item.take_form(shortest)
    if relaxes and not item.cause:
        item.first_cost = item.cost  # Relaxation would have done the same.
    item.cause = item.cause or "branches"
    return True

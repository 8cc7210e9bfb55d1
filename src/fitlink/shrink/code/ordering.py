"""Putting functions beside their callers, so that more calls have their short form."""

import cython
from cython.cimports.fitlink.native.types import i64
from cython.cimports.fitlink.shrink.code.items import Code, Item
from cython.cimports.fitlink.shrink.code.program import Program

from fitlink.passes.sections.call_order import cluster_calls
from fitlink.targets.base import Target


def order_code(program: Program, target: Target) -> int:
    """Return the bytes that this is likely to save. Only sections that have been read may move."""
    before = _likely_size(program)
    movable: set[int] = set()
    for output in program.outputs:
        for rule in output.rules:
            codes = [program.code_of(number) for number in rule.members.to_list()]
            groups = {None if code is None else code.group for code in codes}
            if len(groups) == 1 and groups.isdisjoint([None, *program.rigid]):
                movable.update([code.section for code in codes if code is not None and code.items])
    cluster_calls(target, program.outputs, movable)
    members = [
        each
        for output in program.outputs
        for rule in output.rules
        for each in rule.members.to_list()
    ]
    ranks = {number: rank for rank, number in enumerate(members)}
    for group in program.groups:
        group.sort(key=lambda code: ranks[code.section])
    return before - _likely_size(program)


@cython.cfunc
def _likely_size(program: Program) -> i64:
    size: i64 = 0
    code: Code
    item: Item
    for group in program.groups:
        program.measure(group)
        for code in group:
            for item in code.items:
                size += program.likely_cost(item) if item.size else 0
    return size

"""Finding the items that mean the same, and turning one into a branch to shared code."""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.native.types import Index, i64
from cython.cimports.fitlink.shrink.code import items
from cython.cimports.fitlink.shrink.code.items import Code, Form, Item, is_data, target_of
from cython.cimports.fitlink.shrink.code.program import Program
from cython.cimports.fitlink.targets.relocate import target_address


def assign_tokens(program: Program) -> None:
    """Items with the same token can stand in for each other anywhere in a group."""
    code: Code
    item: Item
    for code in program.codes:
        for item in reversed(code.items):  # Constants mostly follow their loads.
            if not item.flags & (items.REMOVED | items.FIXED):
                meaning = _meaning(program, item)
                item.token = 0 if meaning is None else program.number(meaning)


@cython.cfunc
def _meaning(program: Program, item: Item) -> object:
    if is_data(item) and item.kind != items.LITERAL:
        return None
    if not item.forms:
        if not item.rows:
            return (item.code, None) if is_data(item) else item.code
        if item.rows[0][1] == program.machine.high_part_type and _may_be_near(program, item):
            item.cost = item.first_cost = 0
        values = tuple([_value_of(program, row) for row in item.rows])
        # A whole word is overwritten, and an addend that it holds is in the row.
        is_address = item.kind == items.LITERAL and item.length == 4
        return None if None in values else (b"" if is_address else item.code, values)
    own: Form = item.forms[-1]
    if item.kind == items.LOAD:
        literal = target_of(item)
        is_whole = literal.token and literal.length == item.shape.width
        return (own.code, literal.token) if is_whole else None
    if item.kind not in (items.CALL, items.JUMP) or item.callee is None:
        return None
    if item.callee.group != item.home.group and (item.kind == items.JUMP or item.length == 8):
        return None
    place = item.target if item.target is not None else _value_of(program, item.rows[0])
    return None if place is None else (item.kind, item.shape.kills, place)


@cython.cfunc
def _may_be_near(program: Program, item: Item) -> cython.bint:
    """Whether it is the high part of an address that gp may reach."""
    symbol = program.graph.symbols + cython.cast(Index, item.rows[0][2])
    return program.graph.sections[symbol.section].flags & elf.SHF_WRITE != 0


@cython.cfunc
def _value_of(program: Program, row: tuple[int, int, int, int]) -> tuple[int, ...] | None:
    """No section has an address yet, so what is found is an offset."""
    symbol = program.graph.symbols + cython.cast(Index, row[2])
    section = program.graph.sections + symbol.section
    if symbol.section == kinds.DISCARDED or symbol.state < kinds.COMMON:
        return None  # A message about it should name the function that it came from.
    if symbol.flags & kinds.SCRIPTED or section.type == elf.SHT_NULL:
        return row
    holder: Index = section.pieces.holder if section.pieces else symbol.section
    offset: i64 = target_address(program.relocator, symbol, row[3])
    return row[0], row[1], holder, offset, symbol.type in (elf.STT_FUNC, elf.STT_GNU_IFUNC)


def replace_run(
    run: list[Item],
    stays: Item,
    kind: cython.int,
    forms: tuple[Form, ...],
    target: Item,
    cause: str,
) -> None:
    """Put a branch to `target` in the place of one item of a run, and remove the others."""
    item: Item
    for item in run:
        if item.kind == items.LOAD:
            literal: Item = target_of(item)
            literal.users -= 1
            if not literal.users:
                literal.remove(cause)
        item.token = 0
        if item is not stays:
            item.remove(cause)
    make_branch(stays, kind, forms, target)
    stays.cause = cause


def make_branch(item: Item, kind: cython.int, forms: tuple[Form, ...], target: Item) -> None:
    item.kind, item.forms, item.rows, item.inner = kind, forms, (), 0
    item.target, item.callee = target, target.home
    item.flags |= items.NEW
    item.take_form(len(forms) - 1)

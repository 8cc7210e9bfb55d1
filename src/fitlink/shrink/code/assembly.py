"""Writing edited sections back into the link.

Every instruction that names a place gets a relocation, so the relocation engine fills in each
distance and checks its range. No distance within a section grows: where alignment needs padding, it
takes the place of something that was saved. So the forms that reached before still do, and debug
information can be corrected where it lies.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.native.types import Index, i64
from cython.cimports.fitlink.shrink.code import items
from cython.cimports.fitlink.shrink.code.items import (
    Code,
    Form,
    Item,
    is_data,
    is_named_entry,
    target_of,
)
from cython.cimports.fitlink.shrink.code.program import Program
from cython.cimports.fitlink.shrink.moves import Moves

from fitlink.model.handles import SectionHandle, add_local, add_section

HELPER_SECTION = b".text.shared"
# Compilers name the code that they outline in this way, and the stack analysis knows it.
HELPER_NAME = b"OUTLINED_FUNCTION_shared_%d"
# In a smaller section, padding before the last constants cannot put them out of a load's reach.
SMALL_SECTION = cython.declare(i64, 1000)
MOST_FOR_SPEED = 16  # A function with a greater alignment keeps it.


def assemble(program: Program, moves: Moves, realigns: bool) -> dict[str, int]:
    """Return the bytes that each technique saved."""
    saved: dict[str, int] = {}
    code: Code
    item: Item
    edited = [each for each in program.codes if each.items]
    for code in edited:
        _lay_out(program, code)
        for item in code.items:
            if change := item.first_cost - item.cost - item.filler:
                cause = item.cause or "align"
                saved[cause] = saved.get(cause, 0) + change
    for number, code in enumerate([each for each in edited if each.helper_of]):
        _add_helper(program, code, number)
    for code in edited:
        code.anchor = add_local(program.graph, b"", code.section, 0, elf.STT_SECTION).id
    for code in edited:
        _write(program, code)
        if not code.helper_of:
            _record_moves(code, moves)
            _drop_symbols(program, code)
            if realigns:
                _relax_alignment(program, code)
    _insert_helpers(program)
    return saved


@cython.cfunc
def _lay_out(program: Program, code: Code) -> None:
    """Decide the padding, and give each item its offset."""
    size: i64 = 0
    count: Index = len(code.items)
    item: Item
    last_code: Index = 0
    keeps_entries: cython.bint = code.alignment >= 4
    for i in range(count):
        item = code.items[i]
        last_code = i if item.size and not is_data(item) else last_code
        keeps_entries &= not (item.rows and item.rows[0][1] == program.machine.alignment_type)
    for i in range(count):
        item = code.items[i]
        is_aligned = item.flags & items.ALIGNED or (keeps_entries and is_named_entry(item))
        if is_aligned and size - item.offset & 2:
            if code.helper_of or (i > last_code and code.size < SMALL_SECTION):
                before: Item = code.items[i - 1]
                before.filler += 2
            else:
                _give_back(code, i)
            size += 2
        size += item.size
    size = 0
    for item in code.items:
        item.new_offset = size
        size += item.size + item.filler


@cython.cfunc
def _give_back(code: Code, end: i64) -> None:
    """Undo two bytes of the last saving before an item."""
    spare: i64 = 0
    item: Item
    for i in range(end - 1, -1, -1):
        item = code.items[i]
        spare += item.length - item.size - item.filler
        if spare >= 2:
            if item.size == 2 and item.form + 1 < len(item.forms) and item.length == 4:
                item.take_form(item.form + 1)
            else:
                item.filler += 2
            return
    raise AssertionError("an item has moved, though nothing before it has shrunk")


@cython.cfunc
def _add_helper(program: Program, code: Code, number: int) -> None:
    graph, label = program.graph, program.machine.code_label
    flags = code.section_flags & ~elf.SHF_GROUP
    code.section = add_section(graph, HELPER_SECTION, elf.SHT_PROGBITS, flags, code.alignment).id
    graph.sections[
        code.section
    ].state &= ~kinds.SYNTHETIC  # It is relaxed and unwound as inputs are.
    item: Item = code.items[-1]
    code.size = item.new_offset + item.size
    start = 1 if label else 0
    add_local(graph, HELPER_NAME % number, code.section, start, elf.STT_FUNC).size = code.size
    if label:
        add_local(graph, label, code.section, 0)
    for item in code.items:
        if is_data(item):
            add_local(graph, b"$d", code.section, item.new_offset)
            graph.sections[code.section].alignment = 2
            break


@cython.cfunc
def _write(program: Program, code: Code) -> None:
    parts: list[bytes] = []
    rows: list[tuple[int, int, int, int]] = []
    item: Item
    for item in code.items:
        if not item.size:
            pass
        elif item.forms:
            parts.append(_encode(program, item, rows))
        else:
            parts.append(_table(item) if item.kind == items.TABLE else item.code)
            for offset, kind, symbol, addend in item.rows:
                rows.append((item.new_offset + offset, kind, symbol, addend))
        if item.filler:
            parts.append(program.machine.padding * (item.filler // 2))
    section = SectionHandle(program.graph, code.section)
    section.contents = b"".join(parts)
    section.relocations = rows


@cython.cfunc
def _encode(program: Program, item: Item, rows: list[tuple[int, int, int, int]]) -> bytes:
    form: Form = item.forms[item.form]
    place: i64 = item.new_offset + form.field
    if item.size == 8:
        rows += [(place, *row[1:]) for row in item.rows]
    elif item.rows:
        rows.append((place, form.relocation, *item.rows[0][2:]))
    else:
        addend: i64 = target_of(item).new_offset + item.inner - program.bias_of(form.relocation)
        if form.field and place & ~3 != item.new_offset & ~3:
            addend += 4  # The relocation counts from a later word than the instruction does.
        rows.append((place, form.relocation, target_of(item).home.anchor, addend))
    return form.code


@cython.cfunc
def _table(table: Item) -> bytes:
    entries = []
    case: Item
    for case in table.cases or ():
        distance = int(case.new_offset - table.new_offset >> 1)
        entries.append(distance.to_bytes(table.shape.width, "little", signed=distance < 0))
    return b"".join(entries).ljust(table.size, b"\0")


@cython.cfunc
def _record_moves(code: Code, moves: Moves) -> None:
    offsets = moves.add_section(code.section, code.size)
    item: Item
    for item in code.items:
        is_same: cython.bint = item.size == item.length and not item.flags & items.NEW
        for i in range(item.length >> 1):
            # A place inside an instruction that has changed goes to its start.
            offsets[(item.offset >> 1) + i] = item.new_offset + (2 * i if is_same else 0)
    offsets[code.size >> 1] = item.new_offset + item.size + item.filler


@cython.cfunc
def _drop_symbols(program: Program, code: Code) -> None:
    """Those of the functions and constants that are gone would seem to name what follows."""
    for symbols in (code.functions, code.mappings):
        starts = sorted({start for start, _, _ in symbols})
        ends = dict(zip(starts, [*starts[1:], code.size], strict=False))
        for start, _, number in symbols:
            if start < code.size and _is_gone(code, start, ends[start]):
                program.graph.symbols[cython.cast(Index, number)].section = kinds.DISCARDED


@cython.cfunc
def _is_gone(code: Code, start: i64, end: i64) -> cython.bint:
    item = code.at(start)
    while item is not None and item.offset < end:
        is_padding = item.shape is not None and item.shape.kind == items.PADDING
        if (item.size and not is_padding) or (
            item.flags & items.ENTRY and item.flags & items.REACHED
        ):
            return False
        if is_data(item) and item.filler:
            return False
        item = code.at(item.offset + item.length)
    return True


@cython.cfunc
def _relax_alignment(program: Program, code: Code) -> None:
    """Instructions need two bytes, and constants four. Compilers ask for more to gain speed."""
    needed: Index = 1 if code.has_short_forms else 2
    item: Item
    for item in code.items:
        if item.rows and item.rows[0][1] == program.machine.alignment_type:
            return
        if is_named_entry(item) and not item.offset:
            return
        if item.flags & items.ALIGNED or is_named_entry(item):
            needed = 2
    section = program.graph.sections + code.section
    if code.alignment <= MOST_FOR_SPEED:
        section.alignment = min(section.alignment, needed)


@cython.cfunc
def _insert_helpers(program: Program) -> None:
    after: dict[int, list[int]] = {}
    code: Code
    for group in program.groups:
        for code in group:
            if not code.helper_of:
                host: Index = code.section
            else:
                after.setdefault(host, []).append(code.section)
                program.graph.sections[code.section].output = program.graph.sections[host].output
                program.graph.sections[code.section].rule = program.graph.sections[host].rule
    for output in program.outputs:
        for rule in output.rules:
            members = rule.members.to_list()
            if not after.keys().isdisjoint(members):
                rule.members.replace(
                    [each for one in members for each in (one, *after.get(one, ()))]
                )

"""Where control can go in the code that has been read, and what follows from that.

`follow_references` finds each place that is named from outside its own function, and gives up on
the sections whose flow is not all known. `remove_unreached` drops dead code and padding.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import SectionRef, symbol_of
from cython.cimports.fitlink.native.types import Index, i64
from cython.cimports.fitlink.shrink.code import items
from cython.cimports.fitlink.shrink.code.items import Code, Item, is_data, is_exit, target_of
from cython.cimports.fitlink.shrink.code.program import Program, is_short

from fitlink.model.handles import SectionHandle
from fitlink.shrink.code.timing import check_timing
from fitlink.shrink.dead_data import is_plain_data

INDEX_ENTRY_SIZE = 8  # In .ARM.exidx.


def follow_references(
    program: Program, wanted: set[int], tables: dict[int, list[Item]]
) -> list[Item]:
    """Return the functions of `wanted` sections, and what is named by those left as they are.

    The cases of a `switch` go in `tables` instead, by the section of data that lists them.
    """
    graph = program.graph
    named: list[tuple[Code | None, Item]] = []  # Each with the section that names it.
    for number in range(kinds.FIRST_SECTION, graph.section_count):
        section = graph.sections + number
        if section.state & kinds.LIVE and section.flags & elf.SHF_ALLOC:
            if section.state & kinds.UNWIND:
                continue
            if section.parent and section.type in program.unwind_types:
                _check_index(program, section)
            else:
                _follow_section(program, number, named, tables)
    code: Code
    item: Item
    for code in program.codes:
        # An FDE for no code would share its address with the next, and might hide it.
        is_wanted = code.section in wanted
        for item in code.items if is_wanted or graph.sections[code.section].frames else ():
            if item.flags & items.ENTRY:
                item.flags |= items.ADDRESSED if is_wanted else 0
                named.append((None, item))
        if code.items:
            _check_section(program, code)
    for code in program.codes:
        _link_branches(program, code)
    for table in _used_otherwise(program, tables, wanted) if tables else ():
        named += [(None, each) for each in tables.pop(table)]
    return [item for source, item in named if item.home.items and not (source and source.items)]


@cython.cfunc
def _check_section(program: Program, code: Code) -> None:
    if obstacle := _check_frames(program, code) or _check_flow(code) or check_timing(program, code):
        code.leave(obstacle)
    if code.is_open_ended:
        _leave_next(program, code)


@cython.cfunc
def _used_otherwise(program: Program, tables: dict[int, list[Item]], wanted: set[int]) -> set[int]:
    """The tables that are kept, or that something names whose flow is not known."""
    graph = program.graph
    found = wanted.intersection(tables)
    for number in range(kinds.FIRST_SECTION, graph.section_count):
        section, code = graph.sections + number, program.code_of(number)
        is_loaded = section.state & kinds.LIVE and section.flags & elf.SHF_ALLOC
        if not is_loaded or (code is not None and code.items):
            continue
        if number in tables and not is_plain_data(SectionHandle(graph, number)):
            found.add(number)
        for i in range(section.relocation_count):
            named = graph.symbols[symbol_of(graph, section, section.relocations + i)].section
            if named in tables:
                found.add(named)
    return found


@cython.cfunc
def _follow_section(
    program: Program,
    number: Index,
    named: list[tuple[Code | None, Item]],
    tables: dict[int, list[Item]],
) -> None:
    graph, table, machine = program.graph, program.relocator.table, program.machine
    section = graph.sections + number
    source = program.code_of(number)
    reader: Code | None = None  # The last section that was found to use this one as its table.
    for i in range(section.relocation_count):
        row = section.relocations + i
        symbol_id: Index = symbol_of(graph, section, row)
        symbol = graph.symbols + symbol_id
        code = program.code_of(symbol.section)
        if code is None or row.type >= table.public_count:
            continue
        howto = table.rows + row.type
        is_relative: cython.bint = howto.origin != kinds.FROM_ZERO
        if is_short(howto) and source is not None and source is not code:
            program.rigid.update((code.group, source.group))
        if source is not None and symbol.file == section.file and row.type in machine.branch_types:
            source.neighbours.append(code)
        if not code.items or row.type in machine.label_types:
            continue
        offset = program.place_of(symbol_id, row.type, row.addend) & ~1
        item = code.at(offset)
        if item is None or item.offset != offset or is_data(item) or item.flags & items.CONDITIONAL:
            if offset == code.size and source is code:
                _leave_next(program, code)
            code.leave(f"a relocation names {offset:#x}, where no instruction starts")
            continue
        item.flags |= items.LABEL
        if row.type in machine.branch_types:
            item.flags |= items.ENTERED if source is not code else 0
        elif is_relative and row.addend and symbol.type != elf.STT_SECTION:
            code.leave("the distance to it is part of an addend")
        elif item.flags & items.ENTRY:
            item.flags |= items.ADDRESSED
        elif not section.flags & elf.SHF_EXECINSTR and not (
            code is reader or _refers_to(program, code, number)
        ):  # A fault handler may look in the table for this very instruction.
            code.leave(f"a table that it does not use names the label at {offset:#x}")
        elif not is_relative and _is_in_table(section, source, row.offset):
            item.flags |= items.ADDRESSED
            reader = code
            if not section.flags & elf.SHF_EXECINSTR:
                tables.setdefault(number, []).append(item)
                continue
        else:  # Code may add distances to such an address, and no relocation would show them.
            code.leave(f"code takes the address of the label at {offset:#x}")
        if source is not code:
            named.append((source, item))


@cython.cfunc
def _refers_to(program: Program, code: Code, table: Index) -> cython.bint:
    graph = program.graph
    section = graph.sections + code.section
    for i in range(section.relocation_count):
        if graph.symbols[symbol_of(graph, section, section.relocations + i)].section == table:
            return True
    return False


@cython.cfunc
def _is_in_table(section: SectionRef, source: Code | None, offset: i64) -> cython.bint:
    if not section.flags & elf.SHF_EXECINSTR:
        return True
    holder: Item | None = source.at(offset) if source is not None else None
    return holder is not None and holder.kind == items.DATA


@cython.cfunc
def _leave_next(program: Program, code: Code) -> None:
    group = program.groups[code.group]
    for following in group[group.index(code) + 1 :][:1]:
        following.leave("the section before it may run on into it")


@cython.cfunc
def _check_index(program: Program, index: SectionRef) -> None:
    """An entry of .ARM.exidx may point to an exception table, which holds distances in the code."""
    code = program.code_of(index.parent)
    if code is None:
        return
    code.is_indexed = True
    for i in range(index.relocation_count):
        if index.relocations[i].offset % INDEX_ENTRY_SIZE and index.relocations[i].type:
            code.leave("it has an exception table")


@cython.cfunc
def _check_frames(program: Program, code: Code) -> str:
    """The same for a record of .eh_frame, whose other relocations all name the code."""
    graph = program.graph
    frames = graph.objects[code.file].frames.data - 1
    position: Index = graph.sections[code.section].frames
    while position:
        frame = frames + position
        table = graph.sections + frame.section
        for i in range(frame.first_relocation, frame.first_relocation + frame.relocation_count):
            named = graph.symbols[symbol_of(graph, table, table.relocations + i)].section
            if named != code.section and table.relocations[i].type:
                return "it has an exception table"
        position = frame.next
    return ""


@cython.cfunc
def _link_branches(program: Program, code: Code) -> None:
    item: Item
    for item in code.items:
        if not item.forms:
            continue
        item.callee = code
        if item.rows:
            symbol = program.graph.symbols + cython.cast(Index, item.rows[0][2])
            is_plain = symbol.type != elf.STT_GNU_IFUNC and not symbol.flags & kinds.SCRIPTED
            item.callee = program.code_of(symbol.section) if is_plain else None
            item.target = program.item_named(item.rows[0]) if is_plain else None
        is_near = item.callee is not None and item.callee.group == code.group
        if item.length == 8 and len(item.rows) > 1 and program.relocator.relax:
            item.slack = 4 if is_near else 0
            item.cost = item.first_cost = 4


@cython.cfunc
def _check_flow(code: Code) -> str:
    """All its code must be reached by known paths. The rest could be slots that hardware enters."""
    has_unknown_jumps = has_plain_data = False
    slots: i64 = 0
    item: Item
    for item in code.items:
        if item.flags & items.ENTRY:
            is_slot = item.kind == items.JUMP and (slots or item.flags & items.ADDRESSED)
            slots = slots + 1 if is_slot else 0
            has_unknown_jumps = has_plain_data = False
            if slots > 1:
                return "it may be a table of jumps"
        has_unknown_jumps |= item.kind == items.INDIRECT
        if item.kind == items.ADDRESS:
            has_plain_data |= target_of(item).size >= 4 * len(target_of(item).rows) + 4
        if has_unknown_jumps and has_plain_data:
            return "it may jump by a table of distances"
    falls: cython.bint = False
    may_end: cython.bint = False
    for item in code.items:
        if is_data(item):
            if falls and not may_end:
                return f"it runs into the data at {item.offset:#x}"
            falls = False
        elif item.shape.kind == items.PADDING:
            if item.flags & items.LABEL:
                falls, may_end = True, False
        elif falls or item.flags & items.LABEL:
            falls = not is_exit(item)
            may_end = item.kind == items.CALL or item.flags & items.TRAPS
        else:
            return f"nothing in the link reaches the code at {item.offset:#x}"
    code.is_open_ended = bool(falls and not may_end)
    return "it may run on into the next section" if code.is_open_ended else ""


def all_entries(program: Program) -> list[Item]:
    ways = []
    code: Code
    item: Item
    for code in program.codes:
        for item in code.items:
            if item.flags & (items.ENTRY | items.ADDRESSED | items.ENTERED):
                ways.append(item)
    return ways


def remove_unreached(
    program: Program, roots: list[Item], tables: dict[int, list[Item]], drops_padding: bool
) -> set[int]:
    """Return the sections that the dead code named."""
    pending = list(roots)
    opened: set[Code] = set()
    named: set[int] = set()
    item: Item
    while pending:
        item = pending.pop()
        if item.flags & items.REACHED:
            continue
        code: Code = item.home
        if code.is_indexed and code not in opened:
            # An unwind entry for no code would share its address with the next, and might hide it.
            opened.add(code)
            pending += [each for each in code.items if cython.cast(Item, each).flags & items.ENTRY]
        _reach_from(program, item, pending, tables)
    for code in program.codes:
        _sweep(code, drops_padding)
        for item in code.items:
            if item.rows and not item.size:
                named.update(
                    [program.graph.symbols[cython.cast(Index, row[2])].section for row in item.rows]
                )
    return named


@cython.cfunc
def _reach_from(
    program: Program, item: Item | None, pending: list[Item], tables: dict[int, list[Item]]
) -> None:
    machine = program.machine
    while item is not None and not item.flags & items.REACHED:
        item.flags |= items.REACHED
        if item.target is not None:
            pending.append(item.target)
        if item.rows and not item.forms:
            for row in item.rows:
                is_label = row[1] in machine.label_types
                if not is_label and (named := program.item_named(row)) is not None:
                    pending.append(named)
                pending += tables.pop(program.graph.symbols[cython.cast(Index, row[2])].section, ())
        if item.cases is not None:
            pending += item.cases
        if is_data(item) or is_exit(item):
            return
        item = item.home.at(item.offset + item.length)
        if item is not None and is_data(item):
            return


@cython.cfunc
def _sweep(code: Code, drops_padding: cython.bint) -> None:
    item: Item
    at_end: cython.bint = True  # Whether no instruction follows. Then a call cannot return.
    for item in reversed(code.items):
        if item.flags & items.REMOVED:
            if not drops_padding:
                item.flags &= ~items.REMOVED
                item.size = item.cost = item.length
        elif item.kind == items.PADDING:
            if drops_padding and (at_end or not item.flags & items.REACHED):
                item.remove("align")
        elif not item.flags & items.REACHED and (is_data(item) or item.shape.kind != items.PADDING):
            if item.kind in (items.LOAD, items.ADDRESS):
                constant: Item = target_of(item)
                constant.users -= 1
            item.remove("dead-code")
        if item.kind != items.PADDING:
            at_end = is_data(item)

"""Calls from code that was compiled with -fsplit-stack to code that was not.

A split-stack function checks that its own frame fits, and calls libgcc's `__morestack` for a new
piece of stack if not. An ordinary function checks nothing, and would run off the end of a piece.
So its caller is changed to ask for far more, from `__morestack_non_split`. gold and lld do the
same, and GNU ld leaves the program to crash.
"""

from bisect import bisect_left

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, ObjectRef, defining_section, symbol_of
from cython.cimports.fitlink.native.bytes import compare_text, span_of
from cython.cimports.fitlink.native.types import Bytes, Index, Text
from cython.cimports.fitlink.targets.relocate import Relocator

from fitlink.diagnostics import Diagnostic, show
from fitlink.model.handles import SectionHandle, SymbolHandle, find_symbol
from fitlink.targets.base import Target

SPLIT_NOTE = b".note.GNU-split-stack"
MIXED_NOTE = b".note.GNU-no-split-stack"  # Some functions of the object have no check.
MORE_STACK, MUCH_MORE_STACK = b"__morestack", b"__morestack_non_split"
LONGEST_CHECK = 16

Functions = dict[tuple[int, int], int]  # A symbol for each start and end in a section.


def adjust_split_stacks(target: Target) -> list[Diagnostic]:
    graph: Graph = target.graph
    count: Index = len(graph.files)
    is_split = bytes([_has_section(graph.objects + i, SPLIT_NOTE) for i in range(count)])
    objects = [i for i in range(count) if graph.objects[i].relocatable]
    if target.options.relocatable:
        return _check_unmixed(target, objects, is_split)
    problems: list[Diagnostic] = []
    # libgcc's own object has the note, so that calls of it are not taken for ordinary ones.
    more_stack = find_symbol(graph, MORE_STACK)
    runtime = more_stack.file.number if more_stack and more_stack.defined else 0
    number: Index
    for number in [each for each in objects if is_split[each] and each != runtime]:
        file = graph.objects + number
        failed = []
        for section, functions in _functions_of(file).items():
            if calls := _ordinary_calls(target.relocator, section, span_of(is_split).data):
                may_lack_check = bool(_has_section(file, MIXED_NOTE))
                failed += _adjust(target, section, functions, calls, may_lack_check)
        problems += [_refusal(graph, number, function) for function in failed[:1]]
    return problems


def _check_unmixed(target: Target, objects: list[int], is_split: bytes) -> list[Diagnostic]:
    """The output of -r has one note, so the final link would take all of its code to be split."""
    files = target.graph.files
    split = [files[each] for each in objects if is_split[each]]
    others = [files[each] for each in objects if not is_split[each]]
    ordinary = next(filter(target.has_code, others), None)
    if not split or ordinary is None:
        return []
    message = f"-r cannot join this code to that of {split[0]}, which has a split stack"
    return [Diagnostic("split-stack", message, place=str(ordinary))]


@cython.cfunc
def _has_section(file: ObjectRef, name: bytes) -> cython.bint:
    names, text = file.view.section_names, cython.cast(Text, name)
    for index in range(file.view.section_count):
        offset = file.view.headers[index].name
        if offset < names.size and not compare_text(names.data + offset, text):
            return True
    return False


@cython.cfunc
def _functions_of(file: ObjectRef) -> dict[int, Functions]:
    """By section. They include those whose names another file has won."""
    found: dict[int, Functions] = {}
    for index in range(1, file.view.symbol_count):
        entry = file.view.symbols + index
        if entry.info & 15 == elf.STT_FUNC and entry.section != elf.SHN_UNDEF:
            section = defining_section(file, index)
            if section >= kinds.FIRST_SECTION:
                extent = entry.value, entry.value + entry.size
                found.setdefault(section, {})[extent] = file.symbol_ids[index]
    return found


@cython.cfunc
def _ordinary_calls(relocator: Relocator, number: Index, is_split: Bytes) -> list[int]:
    """The offsets, in order, at which a section calls an ordinary function or takes its address."""
    graph, table = relocator.graph, relocator.table
    section, more_stack = graph.sections + number, graph.lookup(MORE_STACK)
    offsets = []
    for i in range(section.relocation_count):
        row = section.relocations + i
        callee = symbol_of(graph, section, row)
        symbol = graph.symbols + callee
        if symbol.state == kinds.UNDEFINED:
            subject = table.rows[row.type if row.type < table.count else 0].subject
            if subject in (kinds.CALLEE, kinds.GOT_SLOT) and callee != more_stack:
                offsets.append(row.offset)
        elif symbol.type in (elf.STT_FUNC, elf.STT_GNU_IFUNC) and not is_split[symbol.file]:
            offsets.append(row.offset)
    return sorted(offsets)


def _adjust(
    target: Target, number: int, functions: Functions, calls: list[int], may_lack_check: bool
) -> list[int]:
    """Change the functions of a section that make these calls. Return those that cannot be."""
    graph, section = target.graph, SectionHandle(target.graph, number)
    more_stack, much_more = graph.lookup(MORE_STACK), find_symbol(graph, MUCH_MORE_STACK)
    code, rows = bytearray(section.contents), section.relocations
    requests = sorted([(row[0], i) for i, row in enumerate(rows) if row[2] == more_stack])
    failed = []
    for (start, end), function in functions.items():
        if bisect_left(calls, start) == bisect_left(calls, end):
            continue
        check = target.enlarge_stack_check(bytes(code[start : min(end, start + LONGEST_CHECK)]))
        own = requests[bisect_left(requests, (start, 0)) : bisect_left(requests, (end, 0))]
        if check and own and much_more:
            code[start : start + len(check)] = check
            for offset, i in own:
                rows[i] = offset, rows[i][1], much_more.id, rows[i][3]
            much_more.mark(kinds.REFERENCED | kinds.REQUIRED)
        elif check or not may_lack_check:
            failed.append(function)
    section.contents, section.relocations = bytes(code), rows
    return failed


def _refusal(graph: Graph, file: int, function: int) -> Diagnostic:
    name = show(SymbolHandle(graph, function).name)
    return Diagnostic(
        "split-stack",
        f"{name} calls code that has no split stack, and cannot be made to reserve room for it",
        place=str(graph.files[file]),
        notes=["that needs x86 code, not of -mcmodel=large, and libgcc's __morestack_non_split"],
        symbol=name,
    )

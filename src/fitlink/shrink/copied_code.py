"""Finding the functions that a program may copy or sum by the distance to a later one.

    memcpy(buffer, write_flash, (char *)write_flash_end - (char *)write_flash);

That works only while the functions between the two stay in their order and branch to nothing else.
So a run of one object's functions counts if no branch leaves it, and the addresses of both its ends
are taken by one function, or by data that names no other function.
"""

from bisect import bisect_right
from collections.abc import Iterator

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph, symbol_of
from cython.cimports.fitlink.native.types import Index, i64
from cython.cimports.fitlink.targets.relocate import Relocator

from fitlink.targets.base import Target


def copied_sections(target: Target) -> set[int]:
    """The sections of each such run, with that of the function that marks its end."""
    functions = Functions(target.relocator)
    return {
        functions.starts[number][0]
        for named in functions.named_together()
        for first in named
        for number in range(first, functions.end_of_run(first, named))
    }


@cython.final
@cython.cclass
class Functions:
    """The live functions, numbered in the order of their objects, and what they refer to."""

    graph: Graph
    starts: list[tuple[int, int]]  # The section and the offset of each.
    callees: dict[int, set[int]]  # -1 stands for code that is no function.
    named_by_code: dict[int, set[int]]  # The addresses that each function takes,
    named_by_data: dict[int, set[int]]  # and that each section of data holds.

    def __init__(self, relocator: Relocator) -> None:
        self.graph = graph = relocator.graph
        self.callees, self.named_by_code, self.named_by_data = {}, {}, {}
        starts = set()
        for number in range(graph.symbol_count):
            symbol = graph.symbols + number
            if symbol.type == elf.STT_FUNC and self.is_code(symbol.section):
                starts.add((symbol.section, symbol.value & ~1))
        self.starts = sorted(starts)
        for number in range(kinds.FIRST_SECTION, graph.section_count):
            section = graph.sections + number
            is_unwind_table: cython.bint = section.state & kinds.UNWIND or section.parent
            if section.state & kinds.LIVE and section.flags & elf.SHF_ALLOC and not is_unwind_table:
                self.add_references(relocator, number)

    @cython.cfunc
    def is_code(self, number: Index) -> cython.bint:
        section = self.graph.sections + number
        return section.state & kinds.LIVE and section.flags & elf.SHF_EXECINSTR

    @cython.cfunc
    def holding(self, section: Index, offset: i64) -> i64:
        """The last function that starts at or before a place in its section, or -1."""
        number: i64 = bisect_right(self.starts, (section, offset)) - 1
        return number if number >= 0 and self.starts[number][0] == section else -1

    @cython.cfunc
    def add_references(self, relocator: Relocator, number: Index) -> None:
        graph, table = self.graph, relocator.table
        section = graph.sections + number
        for i in range(section.relocation_count):
            row = section.relocations + i
            symbol = graph.symbols + symbol_of(graph, section, row)
            is_branch = row.type < table.count and table.rows[row.type].subject == kinds.CALLEE
            if not is_branch and not self.is_code(symbol.section):
                continue
            offset: i64 = symbol.value
            offset += max(row.addend, 0) if symbol.type == elf.STT_SECTION else 0
            user, named = self.holding(number, row.offset), self.holding(symbol.section, offset)
            if is_branch:
                self.callees.setdefault(user, set()).add(named)
            elif named >= 0 and named != user and self.starts[named][1] == offset & ~1:
                if user >= 0:
                    self.named_by_code.setdefault(user, set()).add(named)
                else:
                    self.named_by_data.setdefault(number, set()).add(named)

    def named_together(self) -> Iterator[set[int]]:
        yield from [each for each in self.named_by_code.values() if len(each) > 1]
        yield from [each for each in self.named_by_data.values() if len(each) == 2]

    @cython.cfunc
    def file_of(self, function: i64) -> Index:
        return self.graph.sections[cython.cast(Index, self.starts[function][0])].file

    def end_of_run(self, first: int, named: set[int]) -> int:
        """The number after the `named` function that ends a run from `first`, or else `first`."""
        furthest = first
        for number in range(first + 1, len(self.starts)):
            callees = self.callees.get(number - 1, {first})
            if min(callees) < first or self.file_of(number) != self.file_of(first):
                break
            furthest = max(furthest, *callees)
            if number in named and furthest < number:
                return number + 1
        return first

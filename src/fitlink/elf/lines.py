"""The line of source at each address, from DWARF's `.debug_line`."""

from __future__ import annotations

import io
import itertools
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import partial
from operator import itemgetter
from typing import Any, Generic, TypeVar

from fitlink.diagnostics import show

Value = TypeVar("Value")


class Ranges(Generic[Value]):
    """Values for ranges of numbers. Where ranges overlap, the one that starts last counts."""

    def __init__(self, rows: Iterable[tuple[int, int, Value]]) -> None:
        self.rows = sorted(rows, key=itemgetter(0))
        self.furthest = list(itertools.accumulate(self.rows, partial(max, key=itemgetter(1))))

    def at(self, number: int) -> Value | None:
        last = bisect_right(self.rows, number, key=itemgetter(0)) - 1
        candidates = (self.rows[last], self.furthest[last]) if last >= 0 else ()
        return next((value for _, end, value in candidates if number < end), None)


def line_rows(data: bytes) -> Iterator[tuple[int, int, str]]:
    from elftools.elf.elffile import ELFFile

    dwarf: Any = ELFFile(io.BytesIO(data)).get_dwarf_info(follow_links=False)
    for unit in dwarf.iter_CUs():
        program = dwarf.line_program_for_CU(unit)
        if not program:
            continue
        rows = [entry.state for entry in program.get_entries() if entry.state]
        for row, following in itertools.pairwise(rows):
            if not row.end_sequence and row.address < following.address:
                file = program["file_entry"][row.file - (program["version"] < 5)]
                yield row.address, following.address, f"{show(file.name)}:{row.line}"

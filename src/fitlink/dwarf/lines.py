"""The line of source at each address."""

from __future__ import annotations

import itertools
from bisect import bisect_right
from collections.abc import Container, Iterable
from functools import partial
from operator import itemgetter
from typing import Generic, TypeVar

from fitlink.diagnostics import show
from fitlink.dwarf.line_program import line_rows
from fitlink.dwarf.sections import Sections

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


def source_lines(sections: Sections, starts: Container[int] | None = None) -> Ranges[str]:
    """With `starts`, only the rows that begin at one of those addresses, which is much quicker."""
    return Ranges(
        (start, end, f"{show(file)}:{line}")
        for start, end, file, line in line_rows(sections, starts)
        if file and line
    )

"""Sharing each item's bytes among source files.

A function's bytes go to the files of their lines, so inlined code counts for the file where it was
written. A variable goes whole to the file that declares it. Padding and what the linker made are
no file's, even where a line table runs over them.
"""

import cython
from cython.cimports.fitlink.dwarf.sources import SourceFiles, SourceRun, SourceRunVectorRef
from cython.cimports.fitlink.native.bytes import to_bytes
from cython.cimports.fitlink.native.types import Index, u64
from cython.cimports.fitlink.reports import item_kinds as kinds
from cython.cimports.fitlink.reports.rows import RowRef, RowTable, row_at


@cython.final
@cython.cclass
class Attribution:
    items: RowTable
    files: SourceFiles
    by_item: cython.bint
    totals: dict[tuple[int, int, int, int], int]
    # The bytes that have not yet been added to the totals, since more of their kind may follow.
    pending: u64
    row: RowRef
    source: Index

    def __init__(self, items: RowTable, files: SourceFiles) -> None:
        self.items, self.files = items, files

    def settle_address_zero(self, section: Index) -> None:
        """Of all that claims to be at 0, keep what agrees with the items of the section there."""
        first = row_at(self.items, self.items.start_of(section))
        files = self.files
        if first.kind == kinds.VARIABLE:
            name = to_bytes(first.name.data, first.name.size)
            sources = {source for each, source in files.variables_at_zero if _names(name, each)}
            if len(sources) == 1:
                files.add_run(cython.address(files.variables), SourceRun(0, 0, sources.pop()))
                files.sort(cython.address(files.variables))
        elif first.kind == kinds.FUNCTION:
            fitting: dict[int, set[tuple[tuple[int, int, int], ...]]] = {}
            for runs in filter(None, files.sequences_at_zero):
                end = runs[len(runs) - 1][1]
                last = row_at(self.items, self.items.position_at(section, max(end, 1) - 1))
                is_clear = not files.code.count or end <= files.code.data[0].start
                if is_clear and end == last.address + last.size:
                    fitting.setdefault(end, set()).add(tuple(runs))
            if fitting and len(fitting[max(fitting)]) == 1:
                for start, end, source in fitting[max(fitting)].pop():
                    files.add_run(cython.address(files.code), SourceRun(start, end, source))
                files.sort(cython.address(files.code))

    def of(self, section: Index, by_item: bool) -> dict[tuple[int, int, int, int], int]:
        """A section's bytes by owner, kind, source and, if asked for, the item's position.

        Padding has no name and no source, so its position is always 0.
        """
        self.totals, self.by_item, self.row = {}, by_item, cython.cast(RowRef, cython.NULL)
        code, variables = cython.address(self.files.code), cython.address(self.files.variables)
        first, last = self.items.start_of(section), self.items.start_of(section + 1)
        run: Index = _first_from(code, row_at(self.items, first).address) if first < last else 0
        for position in range(first, last):
            row = row_at(self.items, position)
            done: u64 = row.address
            end: u64 = row.address + row.size
            variable = _first_from(variables, done)
            is_declared: cython.bint = (
                variable < variables.count and variables.data[variable].start == done
            )
            if row.kind == kinds.VARIABLE and is_declared:
                self.add(row, variables.data[variable].source, row.size)
                continue
            has_lines: cython.bint = row.kind in (kinds.FUNCTION, kinds.UNNAMED, kinds.VARIABLE)
            while has_lines and run < code.count and code.data[run].start < end:
                start: u64 = max(code.data[run].start, done)
                stop: u64 = min(code.data[run].end, end)
                if start < stop:
                    self.add(row, 0, start - done)
                    self.add(row, code.data[run].source, stop - start)
                    done = stop
                if code.data[run].end > end:
                    break
                run += 1
            self.add(row, 0, end - done)
        self.flush()
        return self.totals

    @cython.cfunc
    def add(self, row: RowRef, source: Index, size: u64) -> cython.int:
        if not size:
            return 0
        is_alike: cython.bint = row == self.row
        if self.pending and not self.by_item:
            is_alike = row.owner == self.row.owner and row.kind == self.row.kind
        if not is_alike or source != self.source:
            self.flush()
        self.row, self.source = row, source
        self.pending += size
        return 0

    @cython.cfunc
    def flush(self) -> cython.int:
        if self.pending:
            is_apart: cython.bint = self.by_item and self.row.kind != kinds.PADDING
            position: Index = self.row - row_at(self.items, 0) if is_apart else 0
            key = self.row.owner, self.row.kind, self.source, position
            self.totals[key] = self.totals.get(key, 0) + self.pending
        self.pending = 0
        return 0


@cython.cfunc
@cython.exceptval(check=False)
def _first_from(runs: SourceRunVectorRef, address: u64) -> Index:
    """The first run that starts at or above an address."""
    low: Index = 0
    high: Index = runs.count
    while low < high:
        middle: Index = low + (high - low) // 2
        if runs.data[middle].start < address:
            low = middle + 1
        else:
            high = middle
    return low


def _names(symbol: bytes, variable: bytes) -> bool:
    """Whether a symbol, which may be mangled or have a suffix, is for a variable of this name."""
    return symbol.partition(b".")[0] == variable or b"%d%s" % (len(variable), variable) in symbol

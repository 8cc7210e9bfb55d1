"""A section of code as a list of items, each an instruction or a piece of data.

A technique edits items and never bytes. An item that is removed stays in its list with no size, so
every old offset still has a place, and a branch to it arrives at whatever follows.
"""

from __future__ import annotations

import cython
from cython.cimports.fitlink.native.types import Index, i64, u32
from cython.cimports.fitlink.shrink.code.items import ALIGNED, CONDITIONAL, REMOVED


class Form:
    """One encoding of an instruction that names a place. A relocation fills in the distance."""

    def __init__(self, code: bytes, relocation: Index, field: i64 = 0) -> None:
        self.code = code
        self.relocation = relocation
        self.field = field  # Where in the instruction the relocation applies.


class Shape:
    """What an encoding does, wherever it stands. A set of registers has a bit for each number."""

    def __init__(self, code: bytes) -> None:
        self.code = code
        self.kind = 0
        self.flags: u32 = 0
        self.forms: tuple[Form, ...] = ()  # From the shortest that could serve, to its own.
        self.reads: u32 = 0  # The registers that it may read,
        self.writes: u32 = 0  # may write,
        self.kills: u32 = 0  # is sure to write,
        self.saves: u32 = 0  # and stores on the stack.
        self.distance: i64 = 0  # To the place that it names, if it stands at a multiple of 4.
        self.width: i64 = 0  # Of the constant that it loads, or of an entry of its table.
        self.covers: i64 = 0  # How many instructions after it are conditional.


class Item:
    def __init__(self, home: Code, offset: i64, code: bytes, kind: cython.int) -> None:
        self.home, self.code, self.kind = home, code, kind
        self.offset, self.length = offset, len(code)  # In the input.
        self.shape: Shape
        self.flags: u32 = 0
        self.rows: tuple[tuple[int, int, int, int], ...] = ()  # Its relocations, from its start.
        self.forms: tuple[Form, ...] = ()
        self.form: Index = 0
        self.target: Item | None = None  # The item that it names, if that has been read,
        self.inner: i64 = 0  # and the offset in that.
        self.callee: Code | None = None  # The section that it branches to, read or not.
        self.cases: list[Item] | None = None  # Where a table's entries lead.
        self.busy: u32 = 0  # The link registers whose values are needed just before it.
        self.token: i64 = 0  # Items that mean the same have the same one. 0 equals nothing.
        self.users: i64 = 0  # How many instructions load it.

        self.size: i64 = len(code)  # As it will be written,
        self.slack: i64 = 0  # of which relaxation is sure to take this much.
        self.filler: i64 = 0  # Padding after it.
        self.cost: i64 = len(code)  # What it is likely to take in the image,
        self.first_cost: i64 = len(code)  # and would have taken unchanged.
        self.cause = ""  # The technique that changed it.
        self.position: i64 = 0  # In its group. No distance is greater than positions make it.
        self.new_offset: i64 = 0

    def copy(self, home: Code) -> Item:
        twin = Item(home, 0, self.code, self.kind)
        twin.shape, twin.rows, twin.forms = self.shape, self.rows, self.forms
        twin.form, twin.size, twin.slack, twin.cost = self.form, self.size, self.slack, self.cost
        twin.target, twin.inner, twin.callee = self.target, self.inner, self.callee
        twin.flags = self.flags & (CONDITIONAL | ALIGNED)
        twin.first_cost = 0
        return twin

    def remove(self, cause: str) -> cython.int:
        self.flags = self.flags & ~ALIGNED | REMOVED
        self.size = self.slack = self.cost = 0
        self.cause = cause
        return 0

    def take_form(self, form: Index) -> cython.int:
        chosen: Form = self.forms[form]
        self.form, self.slack = form, 0
        self.size = self.cost = len(chosen.code)
        return 0


class Code:
    """An input section in a group, or a helper that the linker adds to one."""

    def __init__(self, section: Index, file: Index, size: i64, alignment: i64, group: i64) -> None:
        self.section, self.file, self.size, self.alignment = section, file, size, alignment
        self.group = group
        self.section_flags: u32 = 0
        self.items: list[Item] = []  # Empty if it is left as it is.
        self.obstacle = ""  # Why that is.
        self.helper_of = ""  # The technique that made it.
        self.by_offset: list[Item | None] = []  # For each halfword, the item that holds it.
        self.functions: list[tuple[int, int, int]] = []  # The start, size and id of each symbol.
        self.mappings: list[tuple[int, bool, int]] = []  # Each with whether data starts there.
        self.neighbours: list[Code] = []  # What it calls in its own file, read or not.
        self.anchor: Index = 0  # A symbol for its start.
        self.reserved: u32 = 0  # The link registers that some caller expects it to leave alone.
        self.busy_labels: u32 = 0  # Those that are busy wherever an indirect jump may lead.
        self.is_indexed = False  # Whether .ARM.exidx has entries for it.
        self.is_open_ended = False  # It may run on into the next section.
        self.has_short_forms = False  # Whether its file may use two-byte instructions.

    def at(self, offset: i64) -> Item | None:
        return self.by_offset[offset >> 1] if 0 <= offset >> 1 < len(self.by_offset) else None

    def leave(self, obstacle: str) -> None:
        """Give up on it. This also breaks the cycles among its items."""
        item: Item
        for item in self.items:
            item.target = item.callee = item.cases = None
        self.obstacle = self.obstacle or obstacle
        self.items, self.by_offset = [], []

"""What a report calls its items, one at a time or as columns of many."""

from __future__ import annotations

import cython
from cython.cimports.fitlink.native.bytes import to_bytes
from cython.cimports.fitlink.native.types import Index, u8
from cython.cimports.fitlink.reports import item_kinds
from cython.cimports.fitlink.reports.rows import RowTable, row_at

from fitlink.diagnostics import demangle, show

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

KIND_NAMES: dict[int, str] = {
    item_kinds.FUNCTION: "function",
    item_kinds.VARIABLE: "variable",
    item_kinds.UNNAMED: "unnamed",
    item_kinds.VENEER: "veneer",
    item_kinds.TABLE: "table",
    item_kinds.SCRIPT_DATA: "script data",
    item_kinds.RESERVED: "reserved",
    item_kinds.PADDING: "padding",
    item_kinds.OVERLAP: "overlap",
}
STAND_INS = {kind: f"({word})" for kind, word in KIND_NAMES.items()}
STAND_INS[item_kinds.UNNAMED] = "(no symbol)"


def item_name(name: bytes, kind: u8) -> str:
    return demangle(name) if _is_symbol(name, kind) else _description(name, kind)


@cython.cfunc
def _is_symbol(name: bytes, kind: u8) -> cython.bint:
    if kind == item_kinds.VENEER:
        return name.startswith(b"__")
    return kind in (item_kinds.FUNCTION, item_kinds.VARIABLE)


@cython.cfunc
def _description(name: bytes, kind: u8) -> str:
    if kind == item_kinds.RESERVED and name.startswith(b"(. + ") and not name[5:6].isdigit():
        return f"(reserved for {show(name[5:-1])})"  # Its name is the counter's new value.
    is_gap: cython.bint = kind in (item_kinds.PADDING, item_kinds.RESERVED)
    return f"({show(name)})" if name and not is_gap else STAND_INS[kind]


@cython.final
@cython.cclass
class Columns:
    """A list for each field of some items. An item that is no symbol has None among `symbols`."""

    names = cython.declare(list[str], visibility="readonly")
    symbols = cython.declare(list[object], visibility="readonly")
    kinds: list[int] = cython.declare(list, visibility="readonly")
    addresses: list[int] = cython.declare(list, visibility="readonly")
    sizes: list[int] = cython.declare(list, visibility="readonly")
    owners: list[int] = cython.declare(list, visibility="readonly")

    def __init__(
        self, rows: RowTable, positions: range, spell: Callable[[bytes], str] = demangle
    ) -> None:
        self.names, self.symbols, self.kinds = [], [], []
        self.addresses, self.sizes, self.owners = [], [], []
        first: Index = positions.start
        end: Index = min(positions.stop, rows.vector.count)
        for position in range(first, end):
            row = row_at(rows, position)
            name = to_bytes(row.name.data, row.name.size)
            is_symbol = _is_symbol(name, row.kind)
            self.names.append(spell(name) if is_symbol else _description(name, row.kind))
            self.symbols.append(show(name) if is_symbol else None)
            self.kinds.append(row.kind)
            self.addresses.append(row.address)
            self.sizes.append(row.size)
            self.owners.append(row.owner)

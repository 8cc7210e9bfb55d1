"""Which variables a function can name. A constant is folded only into the address of one of those.

Only its own unit names a static variable, unless the units were optimized together. gcc then
describes the code and the variables in units of their own. clang's DWARF does not show that.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from typing import TYPE_CHECKING

from fitlink.elf import constants as elf
from fitlink.stack.program import Executable
from fitlink.stack.signatures import declarations as dwarf

if TYPE_CHECKING:
    from fitlink.stack.signatures.matching import Types

EXTERNAL = 0x3F  # An attribute (DWARF 5, section 7.5.4).


class Scopes:
    """A unit is the offset of its first entry."""

    def __init__(self, program: Executable, types: Types) -> None:
        self.types, self.declarations = types, types.declarations
        named = (one for one in program.image.symbols if one.name[:1] not in (b"", b"$"))
        self.symbols = sorted(named, key=lambda one: one.address)
        self.addresses = [one.address for one in self.symbols]

    def of_function(self, start: int) -> int | None:
        found = self.types.entry_at(start)
        return self.declarations.unit_of(found[0]).offset if found else None

    def of_variable(self, start: int, end: int) -> int | None:
        """The one unit that can name these bytes. An alias or a script's label lets others in."""
        declared = self.declarations
        entries = declared.statics.get(start, [])
        if len(entries) != 1 or not self.has_one_name(start, end):
            return None
        both = entries[0], declared.referred(entries[0], dwarf.SPECIFICATION)
        is_static = not any(EXTERNAL in one.attributes for one in both)
        unit = declared.unit_of(entries[0])
        return unit.offset if is_static and dwarf.producer(unit).startswith(b"GNU C") else None

    def has_one_name(self, start: int, end: int) -> bool:
        first, last = bisect_left(self.addresses, start), bisect_right(self.addresses, end)
        symbols = [one for one in self.symbols[first:last] if one.address < end or not one.size]
        return [(one.binding, one.size) for one in symbols] == [(elf.STB_LOCAL, end - start)]

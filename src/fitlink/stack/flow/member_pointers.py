"""Calls through pointers to member functions (Itanium C++ ABI, section 2.3).

Such a pointer is two words: a function or an offset in a virtual table, and an adjustment that the
call adds to `this`. Taken for an index, the adjustment would mix up all the object's members. It is
zero unless some class has a base that does not begin where the class does.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

from fitlink.stack.flow.reader import FunctionReader
from fitlink.stack.flow.terms import Term
from fitlink.stack.signatures import declarations as dwarf

if TYPE_CHECKING:
    from fitlink.stack.signatures.matching import Types

POINTER_TO_MEMBER = 0x1F  # A tag (DWARF 5, section 7.5.3).
# The mangled names of the C++ library's own functions.
LIBRARY = ("_ZSt", "_ZNSt", "_ZNKSt", "_ZN9__gnu_cxx", "_ZN10__cxxabiv1", "_Zn", "_Zd")


def are_zero(types: Types | None) -> bool:
    """Whether DWARF describes all the program's C++, and no class in it needs an adjustment."""
    if types is None:
        return False
    declared, program = types.declarations, types.facts.program
    for name, starts in program.addresses.items():
        is_own = name.startswith("_Z") and not name.startswith(LIBRARY)
        if is_own and any(one in program.sized and one not in declared.functions for one in starts):
            return False
    entries = declared.entries.values()
    bases = (one for one in entries if one.tag == dwarf.INHERITANCE)
    has_pointers = any(one.tag == POINTER_TO_MEMBER for one in entries)
    return has_pointers and all(one.attributes.get(dwarf.OFFSET) == 0 for one in bases)


def find_adjustments(reader: FunctionReader) -> dict[Hashable, int]:
    """The additions of adjustments in a function that has been read, and which operand is `this`.

    The call is of `first` or of `*(*(this + second) + first)`, where the two words are adjacent.
    """
    targets = [target for target, *_ in reader.calls.values() if len(target) > 1]
    if not targets:
        return {}
    words, found = Words(reader), dict[Hashable, int]()
    for target in targets:
        called = {one.source for one in target if one == Term(one.source)}
        for summed in map(words.addends, called):
            firsts = [one for one in summed if any(words.are_same(one, other) for other in called)]
            for table in summed if firsts else ():
                for second in words.addends(table):
                    if any(words.follows(second, first) for first in firsts):
                        found |= words.additions(second, table)
    return found


class Words:
    """A function's variables, as the arguments or the loads that give them."""

    def __init__(self, reader: FunctionReader) -> None:
        self.reader, self.word = reader, reader.program.word
        self.addresses = {
            min(value).source: address
            for address, value, size, is_store, is_direct in reader.accesses.values()
            if size == self.word and not is_store and not is_direct
        }

    def unshifted(self, term: Term) -> set[int]:
        """Arm shifts the adjustment, to drop the bit that says that the member is virtual."""
        inputs = self.reader.arithmetic.inputs.get(term.source) if term.role == "mixed" else None
        return {one.source for one in inputs or [term]}

    def addends(self, variable: int) -> set[int]:
        """What was summed to make the address of a load."""
        terms = (one for one in self.addresses.get(variable, ()) if one.stride == 1)
        return set[int]().union(*map(self.unshifted, terms))

    def are_same(self, first: int, second: int) -> bool:
        """Without optimization, each use of a word has its own load."""
        return self.addresses.get(first, first) == self.addresses.get(second, second)

    def follows(self, second: int, first: int) -> bool:
        if first not in self.addresses or second not in self.addresses:
            return 0 < second == first + 1 < len(self.reader.machine.arguments)
        moved = {(one.source, one.offset + self.word) for one in self.addresses[first]}
        return moved == {(one.source, one.offset) for one in self.addresses[second]}

    def additions(self, second: int, table: int) -> dict[Hashable, int]:
        """Those that add a word to the object that a virtual table is read from."""
        objects, found = {one.source for one in self.addresses[table]}, dict[Hashable, int]()
        for point, operands in self.reader.sums.items():
            for side, this in enumerate(operands):
                added = set[int]().union(*map(self.unshifted, operands[1 - side]))
                is_object = all(
                    any(self.are_same(one.source, other) for other in objects) for one in this
                )
                if is_object and all(self.are_same(one, second) for one in added):
                    found[point] = side
        return found

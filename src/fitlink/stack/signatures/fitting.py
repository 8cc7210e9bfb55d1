"""Ruling out, by its type, a function that only a stray index or a rebuilt pointer leads to.

C lets a call reach only a function of its own type. That is its pointer's type, unless it casts the
pointer back to what it was cast from.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

from fitlink.stack.signatures.calls import CallTypes
from fitlink.stack.signatures.declarations import NO_ENTRY, SUBROUTINE, Signature
from fitlink.stack.signatures.registers import CallRegisters, Usage

if TYPE_CHECKING:
    from fitlink.stack.indexes.ranges import Ranges
    from fitlink.stack.signatures.matching import Types


class Prototype(NamedTuple):
    parameters: Signature
    has_result: bool


def prototype(types: Types, offset: int) -> Prototype | None:
    declared = types.declarations
    entry = declared.entries.get(offset, NO_ENTRY)
    parameters = declared.signature(entry) if entry.tag == SUBROUTINE else None
    has_result = declared.type_of(entry) is not NO_ENTRY
    return None if parameters is None else Prototype(parameters, has_result)


def fits(types: Types, call: set[Prototype], start: int) -> bool:
    found = types.entry_at(start)
    has_result = found and types.declarations.type_of(found[0]) is not NO_ENTRY
    alike = frozenset(one.parameters for one in call if has_result in (None, one.has_result))
    return bool(alike) and types.may_fit(alike, start, is_strict=True)


class Fitting:
    def __init__(self, ranges: Ranges) -> None:
        self.pointers, self.ranges = ranges.pointers, ranges
        self.types_in, self.usages_in = cache(self.read_types), cache(self.read_usages)

    def test_of(
        self, start: int, site: int, reached: Collection[int]
    ) -> Callable[[int], bool] | None:
        """Whether a function may be of a call's type. What it has `reached` must bear that out."""
        test = self.best_test(start, site) if reached else None
        return cache(test) if test and all(map(test, reached)) else None

    def best_test(self, start: int, site: int) -> Callable[[int], bool] | None:
        if (types := self.pointers.types) is None:
            return None
        if call := self.types_in(start).get(site):
            return partial(fits, types, call)
        usage = self.usages_in(start).get(site)
        return usage and partial(CallRegisters(types).may_fit, usage)

    def cast(
        self,
        calls: Iterable[tuple[int, int, frozenset[int]]],
        variables: Iterable[tuple[int, frozenset[int]]],
    ) -> set[int]:
        """The functions that are called through a pointer of another type, or kept in one."""
        if (types := self.pointers.types) is None:
            return set()
        uses = [(self.types_in(start).get(site), functions) for start, site, functions in calls]
        for address, functions in variables:
            kind = prototype(types, types.declarations.pointee(self.ranges.type_at(address)))
            uses.append((kind and {kind}, functions))
        return {one for kind, held in uses for one in held if kind and not fits(types, kind, one)}

    def read_usages(self, start: int) -> dict[int, Usage]:
        assert self.pointers.types
        return CallRegisters(self.pointers.types).usages(start)

    def read_types(self, start: int) -> dict[int, set[Prototype]]:
        """By the address of each call whose types are certain."""
        types, ranges = self.pointers.types, self.ranges
        if not (types and (found := types.entry_at(start))):
            return {}
        variables = types.declarations.variables(*found)
        reader = CallTypes(types.functions, start, types.declarations, variables)
        reader.objects = ranges.objects
        reader.stays_inside = partial(ranges.stays_in_one_type, start)
        reader.read()
        known = {}
        for address, offsets in reader.sure_types().items():
            if all(kinds := [prototype(types, offset) for offset in offsets]):
                known[address] = set(filter(None, kinds))
        return known

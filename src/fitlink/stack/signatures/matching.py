"""Whether a function has the type of the pointer that a call goes through."""

from __future__ import annotations

from functools import cache
from typing import TypeAlias

from fitlink.dwarf.tree import Entry
from fitlink.stack.facts import Facts
from fitlink.stack.frames.functions import Functions
from fitlink.stack.signatures.calls import CallTypes
from fitlink.stack.signatures.declarations import Declarations, Signature, agree
from fitlink.stack.signatures.locations import Locations

Signatures: TypeAlias = frozenset[Signature]


class Types:
    """Raises `LinkError` if the DWARF is damaged."""

    def __init__(self, facts: Facts, functions: Functions) -> None:
        self.facts, self.functions = facts, functions
        self.declarations = Declarations(facts.program)
        self.declared = [one for one in self.declarations.pointer_signatures() if one is not None]
        self.of_function, self.of_calls = cache(self.find_signatures), cache(self.read_calls)

    def of_call(self, start: int, address: int) -> Signatures:
        """The types of a call in a function. There are none unless all are known."""
        found = self.of_calls(start).get(address, set())
        return frozenset(one for one in found if one is not None and None not in found)

    def may_fit(self, call: Signatures, callee: int | None, *, is_strict: bool = False) -> bool:
        own = self.of_function(callee) if call and callee is not None else {None}
        return any(
            one is None or any(agree(one, other, is_strict=is_strict) for other in call)
            for one in own
        )

    def entry_at(self, start: int) -> tuple[Entry, Locations] | None:
        """Functions of different types may have been folded into one, and DWARF may put those that
        were dropped at address 0. A library's reserved name that has no definition is an alias."""
        found = self.declarations.functions.get(start, []) if start else []
        names = self.facts.names_at(start)
        if len(names) > 1 and self.facts.is_in_c_library(start):
            defined = self.declarations.definitions
            names = [one for one in names if not one.startswith("__") or one.encode() in defined]
        return found[0] if len(found) == 1 == len(names) else None

    def find_signatures(self, start: int) -> set[Signature | None]:
        """Of all that were folded into a function. gcc describes its copies without addresses."""
        if found := self.entry_at(start):
            return {self.signature(found[0], start)}
        names = (name.partition(".")[0].encode() for name in self.facts.names_at(start))
        named = [self.declarations.definitions.get(name, []) for name in names]
        if not named or not all(named):
            return {None}
        return {self.signature(entry, start) for entries in named for entry in entries}

    def signature(self, function: Entry, start: int) -> Signature | None:
        """A function of a type that no pointer has must have been cast, perhaps to any. But if it
        never returns, then it is what start-up code jumps to."""
        signature = self.declarations.signature(function)
        if signature is None or not self.functions[start].returns:
            return signature
        return signature if any(agree(signature, one) for one in self.declared) else None

    def read_calls(self, start: int) -> dict[int, set[Signature | None]]:
        if not (found := self.entry_at(start)):
            return {}
        variables = self.declarations.variables(*found)
        return CallTypes(self.functions, start, self.declarations, variables).read()

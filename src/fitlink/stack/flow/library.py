"""Calls of the functions that `library.toml` describes, each with constraints of its own."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Callable, Collection, Sequence
from fnmatch import translate
from typing import Literal, NamedTuple

from fitlink.stack.facts import Facts
from fitlink.stack.flow.constraints import Access, Call, Step
from fitlink.stack.flow.overlap import UNLIMITED
from fitlink.stack.flow.regions import Place, Region
from fitlink.stack.flow.solver import Solver
from fitlink.stack.flow.terms import CONSTANT, FRAME, Term
from fitlink.stack.frames.functions import Functions
from fitlink.stack.program import Executable

# A longer copy mixes the fields that it copies.
LONGEST_EXACT_COPY = 256
LARGEST_ALLOCATION = 1 << 16


class Behaviour(NamedTuple):
    result: Literal["number", "new", "same", "inside", "caught"]
    argument: int = 0
    passes: Sequence[int] = ()
    copies: bool = False
    throws: bool = False
    is_read: bool = True


class Known(NamedTuple):
    behaviours: dict[int, Behaviour]
    text: set[int]  # The functions whose bytes are never parts of pointers.
    saves_context: set[int]  # Those that return again, with what another function gives them.


def find_known(facts: Facts) -> Known:
    with open(__file__.rpartition(".")[0] + ".toml", "rb") as file:
        tables = tomllib.load(file)
    addresses = facts.program.addresses

    def find(patterns: list[str]) -> list[tuple[str, int]]:
        names = filter(re.compile("|".join(map(translate, patterns))).match, addresses)
        return [(name, start) for name in names for start in addresses[name]]

    text = {one for _, one in find(tables["text"]) if facts.may_be_in_c_library(one)}
    known = Known({}, text, {one for _, one in find(tables["saves_context"])})
    for library in ("c", "other"):
        for row in tables[library]:
            beside = row.pop("beside", None)
            if beside and not find(beside):
                continue
            for name, start in find(row.pop("names")):
                # A copy such as `free.constprop.0` has other arguments.
                if "." not in name and (library != "c" or facts.may_be_in_c_library(start)):
                    known.behaviours[start] = Behaviour(**row)
    return known


def without_shared_pools(
    behaviours: dict[int, Behaviour],
    functions: Functions,
    live: Collection[int],
    arrays: Callable[[int], set[Region]],
) -> dict[int, Behaviour]:
    """Leave out each allocator that names an array which other code names too. That code may reach
    an object by its place in the array, and not by the pointer that was returned."""
    known = {start for start in behaviours if start in live}
    allocators = (one for one in known if behaviours[one].result == "new")
    pools = {one: arrays(one) for one in allocators if behaviours[one].is_read}
    if not any(pools.values()):
        return behaviours
    pending = list(known)
    while pending:
        fresh = set(functions[pending.pop()].direct_callees()) - known
        known |= fresh
        pending += fresh
    shared = set[Region]().union(*(arrays(one) for one in live if one not in known))
    kept = (one for one in behaviours if shared.isdisjoint(pools.get(one, ())))
    return {start: behaviours[start] for start in kept}


def leads_to_text(program: Executable, term: Term) -> bool:
    """In a function of formatted input or output, whether an address is that of characters."""
    if term.source == CONSTANT:
        is_function = program.function_at(term.offset) is not None
        return term.role == "pointer" and program.is_constant(term.offset) and not is_function
    return term.offset < 0 if term.source == FRAME else term.offset % program.word != 0


def is_self_contained(functions: Functions, start: int) -> bool:
    """Whether a function and its callees name no variable and call no pointer."""
    program = functions.listing.program
    seen, pending = {start}, [start]
    while pending:
        summary = functions[pending.pop()]
        callees = summary.direct_callees()
        named = filter(program.section_at, summary.constants)
        if len(callees) < len(summary.sites) or not all(map(program.is_constant, named)):
            return False
        pending += set(callees) - seen - program.outside.keys()
        seen.update(callees)
    return True


def add_known_call(solver: Solver, base: int, call: Call, behaviour: Behaviour) -> None:
    """Give a call its result, and make its copy."""
    arguments, result = [base + variable for _, variable in call.arguments], base + call.results[0]
    if behaviour.result == "new":
        region = Region(0, LARGEST_ALLOCATION, "heap", result)
        solver.add(result, solver.bit(Place(region, 0)))
    if behaviour.argument:
        stride = int(behaviour.result == "inside")
        solver.add_step(0, Step(result, arguments[behaviour.argument - 1], 0, stride))
    if behaviour.throws:
        # A handler gets any base of the object, or its value if it is a pointer.
        value, word = solver.allocate(1), solver.program.word
        solver.add_access(0, Access(arguments[0], value, word, is_store=False))
        for thrown in (arguments[0], value):
            solver.add_step(0, Step(solver.thrown, thrown, 0, word))
    if behaviour.result == "caught":
        solver.copy(result, solver.thrown)
    if behaviour.copies:
        add_copy(solver, arguments[0], arguments[1], call)


def add_copy(solver: Solver, target: int, source: int, call: Call) -> None:
    word, size = solver.program.word, call.size
    span = size if size is not None and size > 0 else UNLIMITED
    pieces = [(0, word, word)]
    if size is not None and 0 <= size <= LONGEST_EXACT_COPY:
        pieces = [(offset, 0, min(word, size - offset)) for offset in range(0, size, word)]
    for offset, stride, length in pieces:
        value = solver.allocate(3)
        for address, pointer, is_store in ((value + 1, source, False), (value + 2, target, True)):
            solver.add_step(0, Step(address, pointer, offset, stride, span * bool(stride)))
            solver.add_access(0, Access(address, value, length, is_store, False, call.site, True))

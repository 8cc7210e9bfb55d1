"""Calls of the functions that `library.toml` describes, each with constraints of its own."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Callable, Sequence
from fnmatch import translate
from itertools import product
from typing import Literal, NamedTuple

from fitlink.stack.facts import Facts
from fitlink.stack.flow.constraints import Access, Call, Step
from fitlink.stack.flow.overlap import UNLIMITED
from fitlink.stack.flow.regions import Place, Region
from fitlink.stack.flow.solver import Solver
from fitlink.stack.flow.terms import CONSTANT, FRAME, Term
from fitlink.stack.frames.functions import Functions
from fitlink.stack.frames.summary import Summary, SummarySource
from fitlink.stack.program import Executable

# A longer copy mixes the fields that it copies.
LONGEST_EXACT_COPY = 256
LARGEST_ALLOCATION = 1 << 16
LONGEST_FORMAT = 1024
CONVERSION, WIDE = (
    re.compile(rb"%[-+ #'$.*0-9hljztL]*.", re.DOTALL),
    re.compile(rb"ll|[jLaAeEfFgG]"),
)


class Behaviour(NamedTuple):
    result: Literal["number", "parsed", "new", "same", "inside", "caught"]
    argument: int = 0
    passes: Sequence[int] = ()
    copies: bool = False
    throws: bool = False
    is_read: bool = True
    copies_text: bool = False
    converts: bool = False
    prints: int = 0
    scans: int = 0
    takes_list: bool = False


class Known(NamedTuple):
    behaviours: dict[int, Behaviour]
    text: set[int]  # The functions whose bytes are never parts of pointers.
    saves_context: set[int]  # Those that return again, with what another function gives them.
    is_librarys: Callable[[int], bool]


def find_known(facts: Facts, functions: SummarySource) -> Known:
    """A program's own function is read like any other, whatever it is called."""
    with open(__file__.rpartition(".")[0] + ".toml", "rb") as file:
        tables = tomllib.load(file)
    addresses = facts.program.addresses

    def find(patterns: list[str]) -> list[tuple[str, int]]:
        names = filter(re.compile("|".join(map(translate, patterns))).match, addresses)
        return [(name, start) for name in names for start in addresses[name]]

    named: dict[int, Behaviour] = {}
    for row in tables["functions"]:
        # A copy such as `free.constprop.0` has other arguments.
        starts = [start for name, start in find(row.pop("names")) if "." not in name]
        named |= dict.fromkeys(starts, Behaviour(**row))
    text = {start for _, start in find(tables["text"])}
    own = {start for start in (*named, *text) if not facts.is_in_c_library(start)}
    # Nor is anything known of the library's `strdup`, if it calls the program's `malloc`.
    kept = (one for one in named if not own or own.isdisjoint(beneath(functions, one)))
    behaviours = {start: named[start] for start in kept}
    return Known(
        behaviours,
        text - own,
        {start for _, start in find(tables["saves_context"])},
        facts.is_in_c_library,
    )


def beneath(functions: SummarySource, start: int) -> set[int]:
    """A function, and those that it leads to by direct calls."""
    found, pending = {start}, [start]
    while pending:
        fresh = set(functions[pending.pop()].direct_callees()) - found
        found |= fresh
        pending += fresh
    return found


def leads_to_text(program: Executable, term: Term) -> bool:
    """In a function of formatted input or output, whether an address is that of characters."""
    if term.source == CONSTANT:
        is_function = program.function_at(term.offset) is not None
        return term.role == "pointer" and program.is_constant(term.offset) and not is_function
    return term.offset < 0 if term.source == FRAME else term.offset % program.word != 0


def is_self_contained(functions: Functions, start: int) -> bool:
    """Whether a function and its callees name no variable and call no pointer."""
    program = functions.listing.program
    for summary in (functions[one] for one in beneath(functions, start) - program.outside.keys()):
        named = filter(program.section_at, summary.constants)
        is_direct = len(summary.direct_callees()) == len(summary.sites)
        if not is_direct or not all(map(program.is_constant, named)):
            return False
    return True


def add_known_call(solver: Solver, base: int, call: Call, behaviour: Behaviour) -> None:
    """Give a call its result, and make its copy."""
    arguments, result = [base + variable for _, variable in call.arguments], base + call.results[0]
    if is_new := behaviour.result == "new":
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
    if behaviour.result == "parsed":
        for variable in call.results[:2]:
            solver.copy(base + variable, solver.parsed)
    if behaviour.copies_text:
        add_text_copy(solver, *([result, arguments[0]] if is_new else arguments[:2]))
    if behaviour.converts:
        for variable, argument in product(call.results[:2], arguments[:4]):
            solver.carry(base + variable, argument)
    if behaviour.copies:
        add_copy(solver, arguments[0], arguments[1], call)


def format_of(
    program: Executable, caller: Summary, call: Call, behaviour: Behaviour
) -> bytes | None:
    """The format that a call prints or scans by, if that is one constant."""
    index = (behaviour.prints or behaviour.scans) - 2
    given = [site.arguments[index:][:1] for site in caller.sites if site.address == call.site]
    address = given[0][0] if given[0] and given.count(given[0]) == len(given) else None
    if not isinstance(address, int) or not program.is_constant(address):
        return None
    text, end, _ = program.bytes_at(address, LONGEST_FORMAT).partition(b"\0")
    return text if end else None


def add_format(
    solver: Solver, base: int, call: Call, behaviour: Behaviour, text: bytes | None
) -> None:
    """Digits are pieces of the value that they were printed from."""
    *registers, stacked = [base + variable for _, variable in call.arguments]
    first, word = (behaviour.prints or behaviour.scans) - 1, solver.program.word
    end, conversions = UNLIMITED, CONVERSION.findall(text or b"%s")
    if text is not None and not behaviour.takes_list:
        # A value of two words may begin at the next even register.
        end = first + sum(one.count(b"*") + (3 if WIDE.search(one) else 1) for one in conversions)
    values, listed, pieces = [solver.allocate(1) for _ in range(3)]
    for argument in () if behaviour.takes_list else registers[first:end]:
        solver.copy_as_piece(values, argument)
    if end > len(registers):
        solver.copy_as_piece(pieces, registers[first] if behaviour.takes_list else stacked)
        solver.add_step(0, Step(listed, pieces, 0, word))
        solver.add_access(0, Access(listed, values, word, is_store=False))
    if behaviour.scans:
        solver.add_access(0, Access(values, solver.parsed, word, is_store=True))
    else:
        has_string = any(one.endswith(b"s") for one in conversions)
        strings = values if has_string else solver.allocate(1)
        solver.carry(add_text_copy(solver, registers[0], strings), values)


def add_text_copy(solver: Solver, target: int, source: int) -> int:
    """Characters may be pieces of an address. Returns the variable that stands for them."""
    string, loaded_from, stored_to, characters = [solver.allocate(1) for _ in range(4)]
    solver.copy_as_piece(string, source)
    for address, pointer, is_store in ((loaded_from, string, False), (stored_to, target, True)):
        solver.add_step(0, Step(address, pointer, 0, 1, UNLIMITED))
        solver.add_access(0, Access(address, characters, 1, is_store))
    return characters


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

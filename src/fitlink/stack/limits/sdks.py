"""The facts for an SDK, whose code is built with the program.

Its file in `libraries` has a plan's `frames`, `calls` and `recursion`, and these:

- `symbols` are all in a program that uses it.
- `files` are its sources. A fact about a static function applies only if that is from one of them.
- `before_switches` are the instructions after which it writes the stack pointer only to move
  between its one stack and a saved context. The depth is counted on from where it was.
- `drivers.callers` call its drivers, and `drivers.nesting` of those calls are under way at most.
- `called_from_afar` are called through a register by its assembly, and so have their addresses
  taken. If nothing else takes them, no other pointer leads to them.
- `rom.tables` are the variables in which it keeps the addresses of the ROM's routines. Code that
  names one calls those routines, which use at most `rom.bytes`, or the `rom.substitutes`. Those may
  go to parts of the routines, at fixed addresses below `rom.end`.
- `rom.exceptions` is the most that the chip with this ROM can have active at once.
- `rom.lookups` find such routines. They have no fact if other code calls them too, since that code
  may look up a routine that goes deeper.
"""

from __future__ import annotations

import os
import tomllib
from collections.abc import Iterator
from typing import Any

from fitlink.diagnostics import show
from fitlink.elf import constants as elf
from fitlink.stack.facts import FOLDER, Fact, Facts
from fitlink.stack.graph import CallGraph
from fitlink.stack.pointers import Pointers
from fitlink.stack.program import Executable

# Each by one of its symbols, so that other programs need not read its file.
SDKS = {"hold_non_core0_in_bootrom": "pico-sdk", "plat_panic_handler": "tf-a"}


def add_sdk_facts(pointers: Pointers) -> None:
    """A plan's own facts come first."""
    program = pointers.program
    for name in (SDKS[symbol] for symbol in SDKS if symbol in program.addresses):
        with open(f"{FOLDER}/libraries/{name}.toml", "rb") as file:
            sdk = tomllib.load(file)
        if all(symbol in program.addresses for symbol in sdk["symbols"]):
            add_sdk(pointers, sdk, name)


def add_sdk(pointers: Pointers, sdk: dict[str, Any], source: str) -> None:
    facts, program = pointers.facts, pointers.program
    own = facts.globals.union(statics_of(program, sdk["files"]))
    add_listed_facts(facts, own, sdk, source)
    for start in (one for name in sdk["drivers"]["callers"] for one in facts.find(name)):
        if start in own:
            facts.drivers[start] = Fact(sdk["drivers"]["nesting"], source)
    if "rom" in sdk:
        add_rom(pointers, sdk["rom"], source)
        add_jumps_into_rom(pointers, sdk["rom"], source)
    starts = (start for name in sdk.get("called_from_afar", ()) for start in facts.find(name))
    pointers.only_called |= {start for start in starts if is_only_called(pointers, start)}
    for start in pointers.live:
        summary = pointers.source[start]
        before = {(one.kind, program.read(one.address - 4, 4)) for one in summary.problems}
        if before and before <= {("switch", one) for one in sdk.get("before_switches", ())}:
            facts.frames.setdefault(start, Fact(summary.frame, source))


def add_listed_facts(facts: Facts, own: set[int], sdk: dict[str, Any], source: str) -> None:
    tables: dict[str, dict[int | str, Fact[Any]]] = {
        "frames": facts.frames,
        "calls": facts.calls,
        "recursion": facts.recursion,
    }
    for key, table in tables.items():
        for name, value in sdk.get(key, {}).items():
            for start in own.intersection(facts.find(name)):
                table.setdefault(start, Fact(value, source))


def statics_of(program: Executable, files: list[str]) -> Iterator[int]:
    """A file's symbol comes before its local ones."""
    is_listed = False
    for symbol in program.image.symbols:
        if symbol.type == elf.STT_FILE:
            is_listed = os.path.basename(show(symbol.name)) in files
        elif is_listed and symbol.binding == elf.STB_LOCAL:
            yield symbol.address & ~program.thumb_bit


def add_rom(pointers: Pointers, rom: dict[str, Any], source: str) -> None:
    facts, program = pointers.facts, pointers.program
    tables = {program.labels[name] for name in rom["tables"] if name in program.labels}
    tables |= {table.start for name in rom["tables"] for table in program.objects_named(name)}
    users = {one for one in pointers.live if not tables.isdisjoint(pointers.source[one].constants)}
    facts.elsewhere.add(rom["name"])
    facts.frames[rom["name"]] = Fact(rom["bytes"], source)
    if users:
        facts.most_exceptions = Fact(rom["exceptions"], source)
    for start in users:
        facts.calls.setdefault(start, Fact([rom["name"], *rom["substitutes"]], source))
    lookups = {start for name in rom["lookups"] for start in facts.find(name)}
    callers = {caller for start in lookups for caller, _ in pointers.callers.get(start, ())}
    if callers <= users | lookups:
        for start in lookups:
            facts.calls.setdefault(start, Fact([rom["name"]], source))


def add_jumps_into_rom(pointers: Pointers, rom: dict[str, Any], source: str) -> None:
    facts = pointers.facts
    substitutes = pointers.live & {one for name in rom["substitutes"] for one in facts.find(name)}
    for start in substitutes:
        summary = pointers.source[start]
        if summary.problems and all(one.address < rom["end"] for one in summary.problems):
            facts.frames.setdefault(start, Fact(summary.frame + rom["bytes"], source))
    for start, calls in pointers.callers.items():
        if start < rom["end"] and substitutes.issuperset(caller for caller, _ in calls):
            facts.frames.setdefault(start, Fact(rom["bytes"], source))


def is_only_called(pointers: Pointers, function: int) -> bool:
    """Whether each use of an address is by assembly, which has no size, and which calls it."""
    program, pointer = pointers.program, function | pointers.program.thumb_bit
    users = [one for one in pointers.live if pointer in pointers.source[one].constants]
    if any(
        one in program.sized or function not in pointers.source[one].direct_callees()
        for one in users
    ):
        return False
    places = (place for place, start in program.pointers.items() if start == function)
    return all(program.is_executable(at) and not program.objects.at(at) for at in places)


def limit_driver_calls(graph: CallGraph) -> bool:
    """Whether the graph has changed."""
    drivers = graph.facts.drivers
    for start, (most, source) in drivers.items():
        for node in graph.nodes.get(start, {}).values():
            edges, node.edges = node.edges, []
            for edge in edges:
                if edge in node.through_pointers:
                    graph.add_limited(node, edge, Fact(most, ""), source)
                else:
                    node.edges.append(edge)
            if node.through_pointers:
                text = f"at most {most} calls of an output driver are under way at once ({source})"
                node.assumptions.append(text)
    return bool(drivers)

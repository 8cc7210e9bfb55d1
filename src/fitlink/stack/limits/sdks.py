"""The facts for an SDK, whose code is built with the program.

Its file in `libraries` has a plan's `frames`, `calls` and `recursion`, and these:

- `symbols` are all in a program that uses it.
- `statics` gives the source of each static function. A fact about one applies only to the function
  from that file. With `uses_lto`, it also applies to one whose file has no name.
- `before_switches` are the instructions after which it writes the stack pointer only to move
  between its one stack and a saved context. The depth is counted on from where it was.
- `drivers.callers` call its drivers, and `drivers.nesting` of those calls are under way at most,
  provided that a driver leads back to them only through a `drivers.fatal` function. A driver is a
  structure that is the first argument of one of the `drivers.registrars`.
- `layers.recursion` holds if no table has a function that leads to one of the `layers.entries`,
  other than the `layers.functions`. None of those is called beneath itself.
- `called_from_afar` are called through a register by its assembly, and so have their addresses
  taken. If nothing else takes them, no other pointer leads to them.
- `rom.tables` are the variables in which it keeps the addresses of the ROM's routines, and
  `rom.initializers` fill them. Assembly that names one calls those routines, which use at most
  `rom.bytes`, or the `rom.substitutes`. Those may go to parts of the routines, at fixed addresses
  below `rom.end`.
- `rom.exceptions` is the most that the chip with this ROM can have active at once.
- `rom.lookups` find such routines. They have no fact if other code calls them too, since that code
  may look up a routine that goes deeper.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any

from fitlink.diagnostics import show
from fitlink.elf import constants as elf
from fitlink.stack.facts import FOLDER, Fact, Facts, read_tables
from fitlink.stack.limits.drivers import Drivers
from fitlink.stack.pointers import Pointers
from fitlink.stack.program import Executable

# Each by one of its symbols, so that other programs need not read its file.
SDKS = {"hold_non_core0_in_bootrom": "pico-sdk", "plat_panic_handler": "tf-a"}


def add_sdk_facts(pointers: Pointers) -> list[Drivers]:
    """A plan's own facts come first."""
    program, drivers = pointers.program, []
    for name in (SDKS[symbol] for symbol in SDKS if symbol in program.addresses):
        sdk = read_tables(f"{FOLDER}/libraries/{name}.toml")
        if all(symbol in program.addresses for symbol in sdk["symbols"]):
            code = SdkCode(pointers.facts, sdk)
            add_sdk(pointers, code, sdk, name)
            table = sdk["drivers"]
            lists = (code.find(table[key]) for key in ("callers", "registrars", "fatal"))
            drivers.append(Drivers(name, table["nesting"], code.uses_lto, *lists))
    return drivers


class SdkCode:
    """Tells the SDK's functions from the program's own that have the same names."""

    def __init__(self, facts: Facts, sdk: dict[str, Any]) -> None:
        self.facts, self.files = facts, dict(files_of_statics(facts.program))
        self.statics: dict[str, str] = sdk["statics"]
        self.uses_lto: bool = sdk.get("uses_lto", False)

    def find(self, names: Iterable[str]) -> set[int]:
        return {start for name in names for start in self.facts.find(name) if self.has(name, start)}

    def has(self, name: str, start: int) -> bool:
        file = self.files.get(start)
        if self.uses_lto and file == "":
            return True
        if name not in self.statics:
            return start in self.facts.globals
        return file is not None and fnmatchcase(file, self.statics[name])


def files_of_statics(program: Executable) -> Iterator[tuple[int, str]]:
    """A file's symbol comes before its local ones."""
    file = None
    for symbol in program.image.symbols:
        if symbol.type == elf.STT_FILE:
            file = os.path.basename(show(symbol.name))
        elif file is not None and symbol.binding == elf.STB_LOCAL and symbol.name[:1] != b"$":
            yield symbol.address & ~program.thumb_bit, file


def add_sdk(pointers: Pointers, code: SdkCode, sdk: dict[str, Any], source: str) -> None:
    facts, program = pointers.facts, pointers.program
    add_listed_facts(code, sdk, source)
    if (layers := sdk.get("layers")) and not has_other_layer(pointers, code, layers):
        limits = dict.fromkeys(layers["functions"], 1) | layers["recursion"]
        add_listed_facts(code, {"recursion": limits}, source)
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


def add_listed_facts(code: SdkCode, sdk: dict[str, Any], source: str) -> None:
    facts = code.facts
    tables: dict[str, dict[int | str, Fact[Any]]] = {
        "frames": facts.frames,
        "calls": facts.calls,
        "recursion": facts.recursion,
    }
    for key, table in tables.items():
        for name, value in sdk.get(key, {}).items():
            for start in code.find([name]):
                table.setdefault(start, Fact(value, source))


def has_other_layer(pointers: Pointers, code: SdkCode, layers: dict[str, Any]) -> bool:
    found = pointers.with_callers(code.find(layers["entries"])) - code.find(layers["functions"])
    return not found.isdisjoint(pointers.program.pointers.values())


def add_rom(pointers: Pointers, rom: dict[str, Any], source: str) -> None:
    facts, program = pointers.facts, pointers.program
    tables = {program.labels[name] for name in rom["tables"] if name in program.labels}
    tables |= {table.start for name in rom["tables"] for table in program.objects_named(name)}
    users = {one for one in pointers.live if not tables.isdisjoint(pointers.source[one].constants)}
    # Its assembly has no sizes. Other C code means a variable of its own, or the end of an array.
    users -= program.sized.difference(*map(facts.find, rom["initializers"]))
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
    substitutes -= pointers.program.sized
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

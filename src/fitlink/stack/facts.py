"""What the code cannot show: the plan's facts, and those that fitlink ships for known libraries.

A library's facts are a plan in the folder `libraries`. They apply to a program that has one of
that library's own symbols, and the program's plan overrides them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fnmatch import filter as matching
from functools import cached_property
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from fitlink.diagnostics import demangle, error, suggest
from fitlink.stack.program import Executable

if TYPE_CHECKING:
    from fitlink.plan import Plan, Stack

T = TypeVar("T")

PLAN = "the plan"
BENEATH = " > "
NEWLIB = (b"_impure_ptr", b"_global_impure_ptr")
PICOLIBC = (b"__tls_base", b"__file_str_put", b"__d_vfprintf", b"__f_vfprintf", b"__i_vfprintf")


class Fact(NamedTuple, Generic[T]):
    value: T
    source: str


class Facts:
    """Facts by the address of the function, or for one that another file defines, by its name."""

    def __init__(self, program: Executable) -> None:
        self.program = program
        self.calls: dict[int | str, Fact[Sequence[str]]] = {}
        self.recursion: dict[int | str, Fact[int]] = {}
        self.frames: dict[int | str, Fact[int]] = {}
        # Functions that are never called beneath another: `"outer > inner" = 0`.
        self.barred: dict[int, dict[int, str]] = {}
        self.priorities: dict[int | str, Fact[int]] = {}
        self.task_lists: list[str] = []  # Where a library is given its tasks.
        # gcc's copies of a function, such as `sort.part.0`, go by its name too.
        self.names: dict[str, list[int]] = {}
        for name, starts in program.addresses.items():
            for spelling in {name, name.partition(".")[0]}:
                self.names.setdefault(spelling, []).extend(starts)
        self.imports = program.undefined | {
            value.name for value in program.relocated.values() if not isinstance(value, int)
        }
        self.elsewhere = {*self.imports, *program.outside.values()}

    def add_libraries(self) -> None:
        from pathlib import Path

        from fitlink.plan import load_plan

        for name in self.libraries():
            plan = load_plan(Path(__file__).with_name("libraries") / f"{name}.toml")
            self.add(plan, "the C library" if name == "runtime" else name)

    def libraries(self) -> Iterator[str]:
        image = self.program.image
        symbols = {symbol.name for symbol in image.symbols}
        runtime = self.program.cpu.runtime_library
        if runtime and b"__libc_start_main" not in symbols:
            yield runtime
        if symbols.intersection(NEWLIB):
            yield "newlib"
        elif symbols.intersection(PICOLIBC):
            yield "picolibc"
        if b"xPortStartScheduler" in symbols:
            yield "freertos"

    def add(self, plan: Plan, source: str = PLAN) -> None:
        stack = plan.stack
        if stack is None:
            return
        if source == PLAN:
            self.check_names(stack, plan.path)
        else:
            self.task_lists += stack.entries
        self.calls |= self.by_function(stack.calls, source, lambda one, other: [*one, *other])
        self.recursion |= self.by_function(stack.recursion, source, max)
        self.frames |= self.by_function(stack.frames, source, max)
        self.priorities |= self.by_function(stack.priorities, source, lambda _, later: later)
        for key, count in stack.recursion.items():
            outer, beneath, inner = key.partition(BENEATH)
            if not beneath:
                continue
            if count:
                raise error("bad-plan", f"stack.recursion: `{key}` can only be 0", place=plan.path)
            for start in self.find(outer):
                self.barred.setdefault(start, {}).update(dict.fromkeys(self.find(inner), source))

    def by_function(
        self, table: Mapping[str, T], source: str, combine: Callable[[T, T], T]
    ) -> dict[int | str, Fact[T]]:
        """A function may match several names: a pattern, an alias, or code folded into it."""
        values: dict[int | str, T] = {}
        for name, value in table.items():
            keys: Sequence[int | str] = [*self.find(name), *matching(self.elsewhere, name), name]
            for key in dict.fromkeys(keys):
                values[key] = combine(values[key], value) if key in values else value
        return {key: Fact(value, source) for key, value in values.items()}

    def check_names(self, stack: Stack, path: str) -> None:
        """A misspelt name could silently lower the bound. Only a pattern may match nothing."""
        tables: dict[str, Iterable[str]] = {
            "calls": stack.calls,
            **{f"calls.{caller}": callees for caller, callees in stack.calls.items()},
            "recursion": [name for key in stack.recursion for name in key.split(BENEATH)],
            "frames": stack.frames,
            "priorities": stack.priorities,
        }
        for table, names in tables.items():
            for name in names:
                if not (name.startswith(("<", "0x")) or "*" in name or name in self.elsewhere):
                    self.require(name, f"stack.{table}: ", path)

    def find(self, name: str) -> list[int]:
        if name in self.names:
            return self.names[name]
        if name in self.demangled:
            return self.demangled[name]
        found = matching(self.names, name) if "*" in name else []
        return [start for other in found for start in self.names[other]]

    @cached_property
    def demangled(self) -> dict[str, list[int]]:
        """C++ and Rust functions by their names in the source, with and without parameters."""
        found: dict[str, list[int]] = {}
        for name, starts in self.names.items():
            plain = demangle(name.encode())
            for spelling in {plain, plain.partition("(")[0]} - {name}:
                found.setdefault(spelling, []).extend(starts)
        return found

    def require(self, name: str, prefix: str = "", place: str = "") -> list[int]:
        if found := self.find(name):
            return found
        raise error(
            "unknown-function",
            f"{prefix}{self.program.image.name} has no function {name}",
            place=place,
            notes=suggest(name, self.names),
            name=name,
        )

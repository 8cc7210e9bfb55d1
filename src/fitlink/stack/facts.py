"""What the code cannot show: the plan's facts, and those that fitlink ships for known libraries.

A library's facts are a plan in the folder `libraries`. They apply to a program that has one of
that library's own symbols, and the program's plan overrides them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from fitlink.compiled import IMPORTER, ROOT
from fitlink.diagnostics import demangle, error, suggest
from fitlink.elf import constants as elf
from fitlink.stack.hints import Any, Generic, NamedTuple, TypeVar
from fitlink.stack.program import Executable, matcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.dwarf.lines import Ranges
    from fitlink.plan import Plan, Stack

T = TypeVar("T")

FOLDER = f"{ROOT}fitlink/stack"
PLAN = "the plan"
BENEATH = " > "
C_LIBRARIES = ("the C library", "newlib", "picolibc")
# Its lists are whole, since each that a program can add to is a set such as `<argument 1 of f>`.
CXX_RUNTIME = "libstdc++"
REPLACEABLE = ("_Zn", "_Zd")  # A program may have its own `new` and `delete`.
FREERTOS = (b"xPortStartScheduler", b"pxCurrentTCB")
LIBSTDCXX = (b"__gnu_Unwind_RaiseException", b"__gxx_personality_v0")
NEWLIB = (b"_impure_ptr", b"_global_impure_ptr")
PICOLIBC = (b"__tls_base", b"__file_str_put", b"__d_vfprintf", b"__f_vfprintf", b"__i_vfprintf")


class Fact(NamedTuple, Generic[T]):
    value: T
    source: str


def read_tables(path: str) -> dict[str, Any]:
    """One of the package's TOML files. A wheel's bundle has it parsed, since `tomllib` is slow."""
    tables: dict[str, Any] | None = IMPORTER.unpack(path.removeprefix(ROOT))
    if tables is not None:
        return tables
    import tomllib

    with open(path, "rb") as file:
        return tomllib.load(file)


class Library:
    """The tables of a library's plan. The tests check it, so that a link need not import `plan`."""

    def __init__(self, name: str) -> None:
        tables = read_tables(f"{FOLDER}/libraries/{name}.toml")["stack"]
        self.calls: Mapping[str, Sequence[str]] = tables.get("calls", {})
        self.recursion: Mapping[str, int] = tables.get("recursion", {})
        self.frames: Mapping[str, int] = tables.get("frames", {})
        self.priorities: Mapping[str, int] = tables.get("priorities", {})


def matching(names: Iterable[str], pattern: str) -> list[str]:
    return list(filter(matcher(pattern), names))


class Facts:
    """Facts by the address of the function, or for one that another file defines, by its name."""

    def __init__(self, program: Executable) -> None:
        self.program = program
        self.calls: dict[int | str, Fact[Sequence[str]]] = {}
        self.recursion: dict[int | str, Fact[int]] = {}
        self.frames: dict[int | str, Fact[int]] = {}
        # Functions that are never called beneath another: `"outer > inner" = 0`.
        self.barred: dict[int, dict[int, str]] = {}
        self.most_exceptions: Fact[int] | None = None  # That are active at once, from an SDK.
        self.priorities: dict[int | str, Fact[int]] = {}
        self.ranks: dict[str, int] = {}  # The same by each of a function's names.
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
        for name in self.libraries():
            self.add_tables(Library(name), "the C library" if name == "runtime" else name)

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
        if symbols.intersection(FREERTOS):
            yield "freertos"
        if symbols.issuperset(LIBSTDCXX):
            yield CXX_RUNTIME

    def add(self, plan: Plan | None) -> None:
        if plan and plan.stack:
            self.check_names(plan.stack, plan.path)
            self.add_tables(plan.stack, PLAN, plan.path)

    def add_tables(self, stack: Stack | Library, source: str, path: str = "") -> None:
        self.calls |= self.by_function(stack.calls, source, lambda one, other: [*one, *other])
        self.recursion |= self.by_function(stack.recursion, source, max)
        self.frames |= self.by_function(stack.frames, source, max)
        self.priorities |= self.by_function(stack.priorities, source, lambda _, later: later)
        for pattern, priority in stack.priorities.items():
            self.ranks |= dict.fromkeys(self.spellings(pattern), priority)
        for key, count in stack.recursion.items():
            outer, beneath, inner = key.partition(BENEATH)
            if not beneath:
                continue
            if count:
                raise error("bad-plan", f"stack.recursion: `{key}` can only be 0", place=path)
            for start in self.subjects(outer, source):
                self.barred.setdefault(start, {}).update(dict.fromkeys(self.find(inner), source))

    def by_function(
        self, table: Mapping[str, T], source: str, combine: Callable[[T, T], T]
    ) -> dict[int | str, Fact[T]]:
        """A function may match several names: a pattern, an alias, or code folded into it."""
        values: dict[int | str, T] = {}
        for name, value in table.items():
            starts = self.subjects(name, source)
            keys: Sequence[int | str] = [*starts, *matching(self.elsewhere, name)]
            # A bare name would bring the fact back to a function that only shares it.
            keys = [*keys, name] if starts or not self.find(name) else keys
            for key in dict.fromkeys(keys):
                values[key] = combine(values[key], value) if key in values else value
        return {key: Fact(value, source) for key, value in values.items()}

    def subjects(self, name: str, source: str) -> list[int]:
        """A library's facts are not about the program's own function of the same name."""
        starts, is_library = self.find(name), source in (*C_LIBRARIES, CXX_RUNTIME)
        return list(filter(self.may_be_in_c_library, starts)) if is_library else starts

    def may_be_in_c_library(self, start: int) -> bool:
        """Where nothing says whose code it is, a name that no valid program may define does."""
        if self.program.provenance or self.units.at(start) is not None:
            return self.is_in_c_library(start)
        names = self.names_at(start)
        return any(name.startswith("_") and not name.startswith(REPLACEABLE) for name in names)

    def is_in_c_library(self, start: int) -> bool:
        provenance = self.program.provenance
        return provenance.is_in_c_library(start) if provenance else bool(self.units.at(start))

    @cached_property
    def units(self) -> Ranges[bool]:
        from fitlink.stack.provenance import library_units

        return library_units(self.program.image)

    @cached_property
    def globals(self) -> set[int]:
        symbols = (one for one in self.program.image.symbols if one.binding != elf.STB_LOCAL)
        return {symbol.address & ~self.program.thumb_bit for symbol in symbols}

    def named_callees(self) -> set[int]:
        """What a fact accounts for. A library's own hooks run from its code, or not at all."""
        found: set[int] = set()
        for names, source in {(tuple(fact.value), fact.source) for fact in self.calls.values()}:
            starts = {start for name in names for start in self.find(name)}
            is_known = source in C_LIBRARIES and self.program.provenance
            found |= set(filter(self.is_in_c_library, starts)) if is_known else starts
        return found

    @staticmethod
    def is_closed(fact: Fact[Sequence[str]]) -> bool:
        """Whether a list of callees gives only names, so that a new callback would be missing."""
        return not any(name.startswith("<") for name in fact.value)

    @cached_property
    def aliases(self) -> dict[int, list[str]]:
        found: dict[int, list[str]] = {}
        for name, starts in self.program.addresses.items():
            for start in starts:
                found.setdefault(start, []).append(name)
        return found

    def names_at(self, start: int) -> list[str]:
        return self.aliases.get(start, [])

    def priorities_of(self, start: int) -> dict[str, int]:
        return {name: self.ranks[name] for name in self.names_at(start) if name in self.ranks}

    def spellings(self, pattern: str) -> Iterator[str]:
        """The symbols that a plan's name stands for, without their aliases."""
        for start in self.find(pattern):
            for name in self.names_at(start):
                plain = demangle(name.encode())
                forms = (name, name.partition(".")[0], plain, plain.partition("(")[0])
                if pattern in forms or matching(forms, pattern):
                    yield name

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

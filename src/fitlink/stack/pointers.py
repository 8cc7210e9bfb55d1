"""What pointers to functions there are in a whole program, for the calls that cannot be traced."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from fitlink.diagnostics import LinkError, error, suggest
from fitlink.elf import constants as elf
from fitlink.stack.facts import PLAN, Facts
from fitlink.stack.frames.summary import Site, SummarySource, called_from
from fitlink.stack.frames.tables import call_targets, indexed_places
from fitlink.stack.frames.values import Argument, members
from fitlink.stack.program import Extent
from fitlink.stack.records import CrossChecked

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.dwarf import lines
    from fitlink.stack.flow.answers import Flow
    from fitlink.stack.indexes.ranges import Ranges
    from fitlink.stack.interrupts.hidden import HiddenAddresses
    from fitlink.stack.signatures.matching import Types

ANY, STORED = "<any>", "<stored>"
# The default check has no use for these, and `re` is slow to import.
ARGUMENT = r"<argument ([1-4]) of (.+)>"
MATCHING = r"<any (.+)>"
TABLE = r"<table (0x[0-9a-f]+)>"
ARRAYS = {"<constructors>": ("preinit_array", "init_array"), "<destructors>": ("fini_array",)}


def is_veneer(name: str) -> bool:
    """GNU ld's are called `__f_veneer`, and lld's `__Thumbv7ABSLongThunk_f` and the like."""
    return name.startswith("__") and (name[3:].endswith("_veneer") or "Thunk_" in name[3:])


class Pointers:
    """The first of the roots is where the program starts."""

    def __init__(self, facts: Facts, source: SummarySource, roots: Sequence[int]) -> None:
        self.facts, self.program, self.source, self.roots = facts, facts.program, source, roots
        # What a scheduler starts. It is found from `callers`, before any pointer is followed.
        self.tasks: list[int] = []
        self.only_called: set[int] = set()  # Their addresses are formed only to call them there.

    def named(self, names: Sequence[str]) -> set[int]:
        """The functions in one of a plan's lists."""
        import re

        arguments = [match for name in names if (match := re.fullmatch(ARGUMENT, name))]
        found, is_all = self.passed_to([(match[2], int(match[1]) - 1) for match in arguments])
        found = found if is_all else set(self.address_taken)
        others = (name for name in names if not re.fullmatch(ARGUMENT, name))
        return found.union(*map(self.members, others))

    def members(self, name: str) -> Iterable[int]:
        import re

        if name in (ANY, STORED):
            return self.address_taken if name == ANY else self.stored
        if name in ARRAYS:
            arrays = self.program.start_up_arrays()
            return self.functions_in(array for array in arrays if array.name in ARRAYS[name])
        if match := re.fullmatch(MATCHING, name):
            return self.address_taken.intersection(self.facts.find(match[1]))
        if match := re.fullmatch(TABLE, name):
            return self.functions_in(filter(None, [self.program.tables.at(int(match[1], 16))]))
        if name.startswith("<"):
            notes = suggest(name, [ANY, STORED, *ARRAYS, "<argument 1 of NAME>"])
            raise error("bad-plan", f"stack.calls: there is no set called {name}", notes=notes)
        return self.facts.find(name)

    def functions_in(self, tables: Iterable[Extent]) -> Iterator[int]:
        for table in tables:
            places = self.program.pointers_between(table.start, table.end)
            yield from (self.program.pointers[place] for place in places)

    def passed_to(self, registrars: list[tuple[str, int]]) -> tuple[set[int], bool]:
        """What the program hands to functions that keep it for later, as `atexit` does, and
        whether that is all. A caller that only hands on its own argument is one more registrar."""
        pending = [(start, index) for name, index in registrars for start in self.facts.find(name)]
        given, seen = {start for start, _ in pending}, set(pending)
        positions = {Argument(name): index for index, name in enumerate(self.source.arguments)}
        passed, is_all = set[int](), True
        while pending:
            registrar, index = pending.pop()
            is_all &= registrar not in self.mentioned
            if not positions:  # Summaries that come from records do not know the arguments.
                return passed, False
            for caller, site in self.callers.get(registrar, ()):
                for value in members(site.arguments[index]):
                    if isinstance(value, Argument) and value in positions:
                        pending += {(caller, positions[value])} - seen
                        seen.add((caller, positions[value]))
                    else:
                        targets = call_targets(self.program, value)
                        is_all &= caller in given or not (targets.is_open or targets.doubtful)
                        passed |= targets.functions & self.mentioned
        return passed, is_all

    @cached_property
    def live(self) -> set[int]:
        """Every function that can run, since any of them may be what stores a pointer."""
        program, live = self.program, set[int]()
        pending = [*self.roots, *program.pointers.values(), *program.exported]
        while pending:
            start = pending.pop()
            if start not in live:
                live.add(start)
                summary = self.source[start]
                pending += summary.direct_callees()
                pending += self.functions_among(summary.constants)
        return live

    @cached_property
    def has_indirect_calls(self) -> bool:
        """Whether a call uses a pointer that is no argument, and that no table or fact gives."""
        callers = self.live - self.facts.calls.keys()
        sites = (site for start in callers for site in self.source[start].sites)
        targets = (site.target for site in sites if not isinstance(site.target, int | Argument))
        return any(call_targets(self.program, target).is_open for target in targets)

    @cached_property
    def flow(self) -> Flow | None:
        """Where the addresses of functions go, if the whole program can be followed."""
        if not isinstance(self.source, CrossChecked) or not self.address_taken or not self.ranges:
            return None
        from fitlink.stack.flow.answers import trace_calls
        from fitlink.stack.flow.arrays import Arrays
        from fitlink.stack.flow.calls import Code
        from fitlink.stack.flow.library import find_known

        functions = self.source.functions
        known = {
            start: not set(fact.value) <= ARRAYS.keys()
            for start, fact in self.facts.calls.items()
            if fact.source != PLAN
        }
        arrays = Arrays(lambda: self.types, self.program.word)
        library = find_known(self.facts, functions)
        code = Code(functions, self.mentioned, known, library, arrays, self.ranges)
        return trace_calls(code, self.roots, self.tasks, self.live)

    @cached_property
    def lines(self) -> lines.Ranges[str]:
        from fitlink.dwarf.images import sections_of
        from fitlink.dwarf.lines import Ranges, source_lines

        try:
            return source_lines(sections_of(self.program.image))
        except LinkError:  # The line is a courtesy, and must not hide what it explains.
            return Ranges(())

    @cached_property
    def types(self) -> Types | None:
        """What DWARF declares. Without it, or if it is damaged, types narrow nothing."""
        from fitlink.stack.signatures.matching import Types

        with suppress(LinkError):
            if isinstance(self.source, CrossChecked):
                return Types(self.facts, self.source.functions)
        return None

    @cached_property
    def start_up(self) -> set[int]:
        """The start, and the functions that it leads to by direct calls."""
        return called_from(self.source, self.roots[:1])

    @cached_property
    def callers(self) -> dict[int, list[tuple[int, Site]]]:
        found: dict[int, list[tuple[int, Site]]] = {}
        for start in self.live:
            for site in self.source[start].sites:
                if isinstance(site.target, int):
                    found.setdefault(site.target, []).append((start, site))
        return found

    def with_callers(self, functions: set[int]) -> set[int]:
        """These functions, and all that lead to them by direct calls."""
        found, pending = set(functions), list(functions)
        while pending:
            callers = {caller for caller, _ in self.callers.get(pending.pop(), ())} - found
            found |= callers
            pending += callers
        return found

    def functions_among(self, constants: Iterable[int]) -> list[int]:
        return [start for start in map(self.program.function_at, constants) if start is not None]

    @cached_property
    def constants(self) -> set[int]:
        """The addresses that code forms, but for a veneer's target and the trap vector."""
        makers = (start for start in self.live if not is_veneer(self.program.name_at(start)))
        summaries = [self.source[start] for start in makers]
        return {value for one in summaries for value in one.constants - one.trap_vectors}

    @cached_property
    def mentioned(self) -> set[int]:
        return {*self.program.pointers.values(), *self.functions_among(self.constants)}

    @cached_property
    def address_taken(self) -> set[int]:
        return self.mentioned - self.never_called

    @cached_property
    def never_called(self) -> set[int]:
        """What starts on a stack of its own: reset, whose address is often that of the flash,
        and the tasks that never return. No pointer leads to `only_called` either."""
        start = self.roots[0]
        resets = {start} if self.program.vectors or self.source[start].new_stacks else set()
        endless = {task for task in self.tasks if not self.source[task].returns}
        return resets | endless | self.only_called

    @cached_property
    def stored(self) -> set[int]:
        """The functions that a variable starts out pointing to, or whose address code forms."""
        program = self.program
        initial = (start for at, start in program.pointers.items() if not program.is_constant(at))
        return {*initial, *self.functions_among(self.constants)} - self.never_called

    @cached_property
    def has_unread_code(self) -> bool:
        summaries = (self.source[start] for start in self.live)
        has_gaps = any(problem.kind == "code" for one in summaries for problem in one.problems)
        return has_gaps or bool(self.facts.imports) or not self.program.has_start

    def is_run_time(self, start: int) -> bool:
        """Whether it is one of the C library's inner functions, which index their own arrays, or
        gives that library its heap. A program may use such names too, so one proves nothing."""
        name = self.program.name_at(start)
        if name == "_sbrk":
            return all(isinstance(site.target, int) for site in self.source[start].sites)
        return name.startswith("__") and self.facts.is_in_c_library(start)

    def is_in_data(self, start: int, size: int) -> bool:
        """Whether data holds the address of any of these bytes."""
        program, addresses = self.program, range(start, start + size)
        words = [one.to_bytes(program.word, "little") for one in addresses]
        is_relocated = any(one in program.relocated.values() for one in addresses)
        return is_relocated or any(word in data for data in self.data() for word in words)

    def data(self) -> Iterator[bytes]:
        """All that is loaded but the code, whose pools are seen when they are read."""
        program = self.program
        for section in program.sections:
            gaps = [(section.address, section.address + section.size)]
            if section.flags & elf.SHF_EXECINSTR:
                gaps = list(program.gaps_between_functions(section))
            yield from (program.bytes_at(start, end - start) for start, end in gaps)

    @cached_property
    def ranges(self) -> Ranges | None:
        from fitlink.stack.indexes.ranges import Ranges

        source = self.source
        return Ranges(self, source.functions) if isinstance(source, CrossChecked) else None

    def only_lends(self, start: int, function: int, borrowers: Collection[int]) -> bool:
        """Whether code does nothing with a function's address but pass it to a borrower."""
        from fitlink.stack.flow.answers import only_lends

        source = self.source
        return isinstance(source, CrossChecked) and only_lends(
            source.functions, start, function, borrowers
        )

    @cached_property
    def hidden(self) -> HiddenAddresses | None:
        from fitlink.stack.interrupts.hidden import HiddenAddresses

        if not isinstance(self.source, CrossChecked):
            return None
        return HiddenAddresses(self.source.functions, self.live, self.mentioned, lambda: self.flow)

    def unreferenced(self, tables: set[Extent]) -> list[Extent]:
        """The tables whose own address no code forms, which only a biased index can reach."""
        tables = tables and tables - self.tables_in_use
        return sorted(tables and tables - self.tables_of_dead_code)

    @cached_property
    def tables_in_use(self) -> set[Extent]:
        return self.tables_named_by(self.live)

    @cached_property
    def tables_of_dead_code(self) -> set[Extent]:
        return self.tables_named_by(self.program.functions.keys() - self.live)

    def tables_named_by(self, functions: Iterable[int]) -> set[Extent]:
        addresses: set[int] = set()
        for summary in (self.source[start] for start in functions):
            places = (one for site in summary.sites for one in indexed_places(site.target))
            addresses |= {one.base + one.bias for one in places}
            addresses |= summary.constants
        return set(filter(None, map(self.program.tables.at, addresses)))

"""Closing the world: every function whose address is taken is explained, or else is a handler.

A function is explained if it is a start or a task, if a call through a pointer is traced to it, or
if a fact names it. A guess explains it only where nothing else could run it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property

from fitlink.stack.depth import reach
from fitlink.stack.entries import (
    FIRST_HANDLER,
    entries_of,
    following_arrays,
    handlers_by_shape,
    label_after_vectors,
    vector_target,
)
from fitlink.stack.facts import PLAN
from fitlink.stack.frames.summary import Site
from fitlink.stack.frames.values import members
from fitlink.stack.graph import CallGraph
from fitlink.stack.interrupts.installation import Installations
from fitlink.stack.interrupts.nesting import THREAD, Handler, levels_of, levels_of_reentry
from fitlink.stack.interrupts.omissions import Omissions
from fitlink.stack.interrupts.untraced import UntracedFills
from fitlink.stack.program import CORE_VECTORS, MOST_VECTORS, Extent

MEMORY_ALIGNMENT = 1 << 14
VECTORS_ALIGNMENT = 64  # No CPU takes its vectors from a table that is less aligned.
LARGEST_FLASH = 1 << 24
UNEXPLAINED = "its address is taken, and no call is known to reach it"
INSTALLED = "its address is taken, and the program can change its vectors"
OMITTED = "a library may call it, and it calls that library"
HIDDEN = "its address is taken, so it may be what a fact leaves out"


class HandlerSearch:
    def __init__(self, graph: CallGraph, known: Iterable[int], entries: Iterable[int]) -> None:
        """The graph has been rooted at the `known` handlers, and at the other `entries`."""
        self.graph, self.pointers, self.program = graph, graph.pointers, graph.program
        self.entries = set(entries)
        self.handlers = {start: Handler() for start in known}
        self.summaries = {start: graph.source[start] for start in sorted(self.pointers.live)}
        self.tables = {table for one in self.summaries.values() for table in one.vector_tables}
        self.tables.update(self.copies_at_start_of_ram())
        self.stores = {store for one in self.summaries.values() for store in one.stored_functions}
        self.trap_vectors = {at for one in self.summaries.values() for at in one.trap_vectors}
        self.groups_read: set[Hashable] = set()
        self.guessed: set[int | None] = set()
        self.holders: dict[int, list[int]] = {}
        for place, start in self.program.pointers.items():
            self.holders.setdefault(start, []).append(place)

    def run(self) -> dict[int, Handler]:
        program = self.program
        for base, place in self.vector_places():
            if (start := vector_target(program, place)) is not None:
                self.add(start).vectors.add((place - base) // 4)
        for start in self.trap_handlers():
            self.add(start)
        # A part of a program is called from outside, and records do not show what code forms.
        if program.has_start and not program.cpu.frames_are_recorded:
            omissions = Omissions(self.graph, self.handlers)
            omissions.add()
            self.add_unexplained()
            self.add_omitted(omissions)
            if program.vectors and self.changes_vectors():
                self.share_untraced_vectors()
        return self.handlers

    def add(self, start: int) -> Handler:
        if start in self.entries and start not in self.handlers:
            return Handler()
        self.graph.root(start)
        return self.handlers.setdefault(start, Handler())

    def trap_handlers(self) -> Iterator[int]:
        program, pointers = self.program, self.pointers
        for vector in sorted(self.trap_vectors):
            yield from entries_of(program, vector)
            if program.cpu.trap_register == "mtvec" and vector & 1:
                last = label_after_vectors(program, vector & ~3)
                if last is not None and last not in pointers.live:
                    yield last
        if program.cpu.trap_register:
            # RISC-V adds 1 to the address of a table, to say that it is one.
            tagged = pointers.functions_among(value - 1 for value in pointers.constants)
            for start in sorted(pointers.mentioned.union(tagged)):
                yield from handlers_by_shape(program, start)

    def vector_places(self) -> Iterator[tuple[int, int]]:
        """The table that the processor starts with and each that it is given, word by word."""
        program = self.program
        if not program.vectors:
            return
        moved = (base for base in self.tables if base is not None and program.section_at(base))
        for base in sorted({program.vectors.start, *moved}):
            table = program.vector_table_at(base)
            yield from ((base, place) for place in table[FIRST_HANDLER:])
            for array in following_arrays(program, table):
                if not self.is_programs_own(array):
                    yield from ((base, place) for place in range(array.start, array.end, 4))

    def copies_at_start_of_ram(self) -> Iterator[int]:
        """A variable there that is just as long as the vectors is taken for a remapped copy."""
        program, table = self.program, self.program.vectors
        ends = [table.stop, *(array.end for array in following_arrays(program, table))]
        sizes = {
            end - table.start for end in ends if table and end - table.start > 4 * CORE_VECTORS
        }
        for start, end, _ in program.objects.all:
            is_first = not start % MEMORY_ALIGNMENT and start != table.start
            if is_first and end - start in sizes and not program.is_constant(start):
                yield start

    def is_programs_own(self, array: Extent) -> bool:
        """Whether it only happens to lie after the vectors: code names it, and calls all of it."""
        is_named = self.program.tables.at(array.end - 1) in self.pointers.tables_in_use
        return is_named and self.graph.traced.issuperset(self.pointers.functions_in([array]))

    def is_called_table(self, table: Extent) -> bool:
        functions = set(self.pointers.functions_in([table]))
        return bool(functions & self.graph.traced)

    def changes_vectors(self) -> bool:
        program = self.program
        if any(map(self.may_be_written, self.tables)):
            return True
        # A table that is not declared constant is most often in flash all the same.
        first = program.vectors.start
        if first and not program.is_constant(first) and first in self.pointers.constants:
            return True
        untraced = (place for start, place in self.stores if start not in self.graph.traced)
        places = [place for place in untraced if place is not None] if program.vectors else []
        return any(place in program.vectors or self.may_be_remapped(place) for place in places)

    def may_be_written(self, table: int | None) -> bool:
        """Whether a table that VTOR is given is in RAM. One beside the first is a boot loader's."""
        first = self.program.vectors.start
        if table is None or table == first:
            return table is None
        if self.program.section_at(table):
            return not self.program.is_constant(table)
        return table // LARGEST_FLASH != first // LARGEST_FLASH

    def find_writers(self) -> set[int]:
        """The functions that may write to a vector table."""
        program = self.program
        bases = filter(None, {*self.tables, program.vectors.start})
        writable = (base for base in bases if not program.is_constant(base))
        arrays = set(filter(None, map(program.objects.at, writable)))
        return {
            start
            for start, summary in self.summaries.items()
            if None in summary.vector_tables
            or not arrays.isdisjoint(map(program.objects.at, summary.constants))
        }

    def count_installed(self) -> Counter[int]:
        """How often each function's address is stored by an installer, or passed to one."""
        counts = Counter[int]()
        for start in self.pointers.with_callers(self.find_writers()):
            counts.update(function for function, _ in self.summaries[start].stored_functions)
            for _, site in self.pointers.callers.get(start, ()):
                counts.update(self.passed_at(site))
        return counts

    @cached_property
    def installations(self) -> Installations:
        writers = self.find_writers()
        for start, summary in self.summaries.items():
            places = (place for _, place in summary.stored_functions if place is not None)
            if self.program.vectors and any(map(self.may_be_remapped, places)):
                writers.add(start)
        return Installations(
            self.pointers, writers, self.pointers.with_callers(writers), self.most_vectors()
        )

    def count_repeated(self) -> Counter[int]:
        """How many vectors each function may fill, if one place in the code can fill several."""
        counts = self.installations.count()
        return Counter({start: count for start, count in counts.items() if count > 1})

    def share_untraced_vectors(self) -> None:
        bases = {base for base in (*self.tables, self.program.vectors.start) if base is not None}
        fills = UntracedFills(self.graph, self.installations, bases)
        vectors = {place for _, place in self.vector_places()}
        formed, direct = self.count_formed(), fills.direct_uses()
        for start, handler in self.handlers.items():
            is_kept = formed[start] > direct[start] or not vectors.issuperset(
                self.holders.get(start, ())
            )
            may_be_read = is_kept and (handler.reason == INSTALLED or bool(handler.vectors))
            if start in fills.functions or (fills.is_open and may_be_read):
                # Unless it is a callback, it has a level already for the place that it came from.
                handler.shared_vectors = fills.count - (start not in self.graph.traced)

    def most_vectors(self) -> int:
        """The handlers that the longest table has room for."""
        program, first = self.program, self.program.vectors
        ends = [first.stop, *(array.end for array in following_arrays(program, first))]
        sizes = [max(ends) - first.start]
        for base in filter(None, self.tables):
            if array := program.objects.at(base):
                sizes.append(array.end - base)
            elif self.may_be_written(base):
                sizes.append(4 * MOST_VECTORS)
        words = max(sizes) // 4
        # A table with none of the chip's vectors does not show how many the chip has.
        return (min(words, MOST_VECTORS) if words > CORE_VECTORS else MOST_VECTORS) - FIRST_HANDLER

    def passed_at(self, site: Site) -> set[int]:
        values = (one for value in site.arguments for one in members(value))
        return set(filter(None, map(self.program.function_at, values))) - {site.target}

    def may_be_remapped(self, place: int) -> bool:
        """A Cortex-M0 has no VTOR, so its chip may show the start of RAM at address 0."""
        array = self.program.objects.at(place)
        if array is None:
            return place % MEMORY_ALIGNMENT < 4 * MOST_VECTORS
        return not array.start % MEMORY_ALIGNMENT and array.end - array.start >= 4 * CORE_VECTORS

    # What is left over

    def add_unexplained(self) -> None:
        graph, program = self.graph, self.program
        formed, installs = self.count_formed(), self.changes_vectors()
        installed = self.count_installed() if installs else Counter[int]()
        repeated = self.count_repeated() if installs else Counter[int]()
        explained = self.entries | graph.facts.named_callees() | self.constructors()
        if program.has_modes:  # The address of a table of jumps is taken for VBAR.
            explained.update(self.trap_vectors, program.exception_tables)
        for start in [*sorted(self.holders), *formed]:
            if start in explained or start in self.pointers.never_called:
                continue
            explained.add(start)
            count = formed[start] + len(self.holders.get(start, ()))
            if repeated[start]:
                count = max(count, repeated[start] + len(self.holders.get(start, ())))
                installed[start] = max(installed[start], repeated[start])
            is_kept = formed[start] or not all(map(program.is_constant, self.holders[start]))
            may_be_installed = installs and not graph.facts.is_in_c_library(start)
            if may_be_installed and (is_kept or not self.is_in_called_tables(start)):
                # A known callback is most likely no more than that, unless an installer has it.
                is_callback = start in graph.traced and start not in self.handlers
                self.suspect(start, INSTALLED, installed[start] if is_callback else count)
            elif start in graph.traced or (
                not formed[start] and (self.is_chance(start) or self.is_case(start))
            ):
                continue
            elif self.is_guessed(start):
                if any(map(graph.facts.is_closed, graph.applied_facts)):
                    self.suspect(start, HIDDEN, 0)
            elif not is_kept and self.is_in_called_tables(start):
                if installs or not self.is_never_run(start):
                    self.suspect(start, UNEXPLAINED, 0)
            elif is_kept or installs or not self.is_unused_virtual_function(start):
                self.suspect(start, UNEXPLAINED, count)

    def add_omitted(self, omissions: Omissions) -> None:
        """Count what a fact may leave out on each level that uses such a fact."""
        omitted: set[int] = set()
        omissions.add()
        while fresh := omissions.reentering - omitted - self.entries:
            omitted |= fresh
            for start in sorted(fresh - self.handlers.keys()):
                self.suspect(start, OMITTED, 0)
            omissions.add()
        doubted = {start for start, one in self.handlers.items() if one.reason} - self.graph.traced
        count = max(len(self.levels_with_facts()), 1) if omitted or doubted else 0
        for start in omitted | doubted:
            handler = self.handlers[start]
            # One that nothing explains has a level already, for whatever does run it.
            handler.callback_levels = count - (start not in omitted and not handler.is_callback)

    def levels_with_facts(self) -> set[Hashable]:
        """A callback that a list of callees leaves out may run on each level that uses the list."""
        graph, facts, levels = self.graph, self.graph.facts, set[Hashable]()
        for start in [*self.entries, *self.handlers]:
            root = graph.root(start)
            callers = (node.start for node in (root, *reach(root)) if node.has_open_call)
            lists = filter(None, (facts.calls.get(caller or 0) for caller in callers))
            if not any(map(facts.is_closed, lists)):
                continue
            if handler := self.handlers.get(start):
                levels |= levels_of(start, handler, facts, returns=graph.source[start].returns)
                if (limit := facts.recursion.get(start)) and self.program.cpu.trap_register:
                    levels |= levels_of_reentry(start, limit.value)
            else:
                levels.add(THREAD)
        return levels

    def suspect(self, start: int, reason: str, vectors: int) -> None:
        if start in self.handlers:
            # A handler that is known may be installed again, unless this is how it became known.
            if self.handlers[start].vectors and self.graph.source[start].returns:
                places = self.holders.get(start, ())
                again = vectors - sum(map(self.program.is_constant, places))
                self.handlers[start].other_vectors = max(again, 0)
            return
        handler = self.add(start)
        handler.reason, handler.other_vectors, handler.is_callback = reason, vectors, not vectors

    def count_formed(self) -> Counter[int]:
        """How often code hands on each function's address. One that it only calls is left out."""
        counts = Counter[int]()
        taken = set(self.pointers.functions_among(self.pointers.constants))
        for summary in self.summaries.values():
            formed = taken.intersection(self.pointers.functions_among(summary.constants))
            uses = Counter(start for start, _ in summary.stored_functions)
            for site in summary.sites if formed else ():
                uses.update(formed & self.passed_at(site))
            for start in sorted(formed):
                if uses[start] or start not in summary.direct_callees():
                    counts[start] += max(uses[start], 1)
        for tagged in self.pointers.hidden.surely_tagged() if self.pointers.hidden else ():
            if tagged + 1 not in self.trap_vectors:  # RISC-V's mark of a table.
                counts[tagged] = max(counts[tagged], 1)
        return counts

    def is_guessed(self, start: int) -> bool:
        for names in self.graph.groups.keys() - self.groups_read:
            self.groups_read.add(names)
            self.guessed.update(edge.callee.start for edge in self.graph.groups[names].edges)
        return start in self.guessed

    def is_in_called_tables(self, start: int) -> bool:
        tables = {self.program.tables.at(place) for place in self.holders[start]}
        return all(table and self.is_called_table(table) for table in tables)

    def is_unused_virtual_function(self, start: int) -> bool:
        """A base class's table is in use only while an object is being made."""
        tables = map(self.program.objects.at, self.holders[start])
        is_virtual = all(one and one.name.startswith(("_ZTV", "vtable for ")) for one in tables)
        return is_virtual and self.is_never_run(start)

    def is_never_run(self, start: int) -> bool:
        """Whether the tables that hold an unused function cannot be vectors, and every call that
        might read them was followed."""
        graph, program, vectors = self.graph, self.program, self.program.vectors
        tables = filter(None, map(program.tables.at, self.holders[start]))
        for table in tables:
            is_after = bool(vectors) and table.start >= vectors.start
            may_continue = is_after and not program.code.between(vectors.start, table.start)
            if may_continue or not table.start % VECTORS_ALIGNMENT:
                return False
        moves_vectors = any(table != vectors.start for table in self.tables)
        calls_outside = any(isinstance(name, str) for name in graph.nodes)
        has_plan = any(fact.source == PLAN for fact in graph.applied_facts)
        if moves_vectors or calls_outside or has_plan:
            return False
        if not self.pointers.has_indirect_calls:
            return not graph.applied_facts
        flow = self.pointers.flow
        return flow is not None and None not in flow.answers.values()

    def is_chance(self, start: int) -> bool:
        """Whether it is called by name, and what looks like its address may be text or numbers."""
        places = self.holders[start]
        return start in self.pointers.callers and self.program.doubtful.issuperset(places)

    def is_case(self, start: int) -> bool:
        """Whether it is a label that its own function jumps to, through a constant table."""
        program, owner = self.program, self.program.code.at(start)
        if owner is None or owner.start == start or owner.start not in self.summaries:
            return False
        summary = self.summaries[owner.start]
        for place in self.holders[start]:
            while program.code.at(program.pointers.get(place - program.word, -1)) == owner:
                place -= program.word
            if not (program.is_constant(place) and place in summary.constants):
                return False
        return any(key[0] == start for key in summary.blocks)

    def constructors(self) -> set[int]:
        """These and destructors are run by start-up code, by a loader, or not at all."""
        return set(self.pointers.functions_in(self.program.start_up_arrays()))

"""The vectors that code fills with a value it has read, or hands to an installer through a pointer.

A function counts once for each place that holds its address, which covers a loop that copies one
table to another. Any other fill may put the same function in one more vector each time it runs.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from fitlink.stack.frames import operations as op
from fitlink.stack.frames.listing import Disassembly
from fitlink.stack.frames.summary import Key, Site, Store, Summary
from fitlink.stack.frames.tables import call_targets
from fitlink.stack.frames.values import Argument, Series, TableEntry, Value, is_foreign, members
from fitlink.stack.graph import CallGraph
from fitlink.stack.interrupts.installation import Installations, count_paths, leads_to
from fitlink.stack.machines import machine_for

COPIERS = re.compile(r"(__aeabi_)?mem(cpy|move|set|clr)[48]?")
Parameter = tuple[int, str]  # A function, and the register that it is passed a handler in.


class UntracedFills:
    def __init__(self, graph: CallGraph, installations: Installations, bases: set[int]) -> None:
        """`bases` are the addresses of the vector tables."""
        self.graph, self.program, self.source = graph, graph.program, graph.source
        self.installations, self.bases = installations, bases
        self.listing = Disassembly(self.program, machine_for(self.program.image))
        self.count = 0
        self.functions: set[int] = set()  # What they may store, as far as that is known.
        self.is_open = False  # Whether they may store any function whose address is taken.
        self.writers = self.with_helpers(installations.writers)
        for start in sorted(self.writers):
            for block, stores in self.source[start].stores.items():
                for store in filter(self.may_be_vector, stores):
                    self.add_store(start, block, store)
        self.count = min(self.count, installations.most)

    def with_helpers(self, writers: set[int]) -> set[int]:
        """Add the functions that are handed a table, but for those that copy it as a whole."""
        found, pending = set(writers), list(writers)
        while pending:
            start = pending.pop()
            for site in self.source[start].sites:
                callee, passed = site.target, site.arguments
                if not isinstance(callee, int) or callee in found:
                    continue
                is_given = any(is_foreign(one) or self.is_in_table(one) for one in passed)
                is_given |= start not in writers and any(isinstance(n, Argument) for n in passed)
                if is_given and not COPIERS.fullmatch(self.program.name_at(callee)):
                    found.add(callee)
                    pending.append(callee)
        return found

    def is_in_table(self, place: Value) -> bool:
        if not isinstance(place, int) or not place:
            return False
        if array := self.program.objects.at(place):
            return any(array.start <= base < array.end for base in self.bases)
        return any(0 <= place - base < 4 * (self.installations.most + 2) for base in self.bases)

    def may_be_vector(self, store: Store) -> bool:
        place = store.place
        if isinstance(place, Series) and self.program.objects.at(place.anchor):
            place = place.anchor
        return not isinstance(place, int) or self.is_in_table(place)

    def direct_uses(self) -> Counter[int]:
        """How often each function's address goes straight to a vector, and nowhere else."""
        values: list[Value] = []
        for start in self.writers:
            stores = [one for block in self.source[start].stores.values() for one in block]
            values += {
                (one.value, one.place): one.value for one in stores if self.may_be_vector(one)
            }.values()
            kept = {one.value for one in stores if not self.may_be_vector(one)}
            for value in {one.value for one in stores} - kept:
                if isinstance(value, Argument):
                    values += (passed for _, _, passed in self.passed_for((start, value.register)))
        return Counter(filter(None, map(self.program.function_at, values)))

    def add_store(self, start: int, block: Key, store: Store) -> None:
        turns = self.installations.turns(start, block, store.address)
        for value in members(store.value):
            if isinstance(value, Argument):
                self.add_parameter((start, value.register), turns)
            elif not isinstance(value, int):
                self.add(start, block, store.address, store.register, value, 1)

    def add_parameter(self, first: Parameter, turns: int) -> None:
        installations = self.installations

        def steps(parameter: Parameter) -> Iterator[tuple[Parameter, int]]:
            for caller, site, value in self.passed_for(parameter):
                if isinstance(value, Argument):
                    yield (caller, value.register), installations.calls_at(caller, site)

        for parameter, ways in count_paths(first, steps, installations.most).items():
            for caller, site, value in self.passed_for(parameter):
                is_counted = isinstance(value, int) and isinstance(site.target, int)
                if not is_counted and not isinstance(value, Argument):
                    block = installations.blocks_at(caller, site)[0]
                    self.add(caller, block, site.address, parameter[1], value, ways * turns)

    def passed_for(self, parameter: Parameter) -> Iterator[tuple[int, Site, Value]]:
        start, register = parameter
        if register not in self.source.arguments:
            return
        for caller, site in [*self.graph.pointers.callers.get(start, ()), *self.indirect(start)]:
            for value in members(site.arguments[self.source.arguments.index(register)]):
                yield caller, site, value

    def indirect(self, callee: int) -> Iterator[tuple[int, Site]]:
        """Each call through a pointer in a function that may reach `callee` by one."""
        if callee not in self.graph.pointers.address_taken:
            return
        for start, nodes in self.graph.nodes.items():
            edges = (
                one for node in nodes.values() for one in (*node.edges, *node.through_pointers)
            )
            called = {edge.callee for edge in edges}
            called |= {edge.callee for group in called if not group.name for edge in group.edges}
            if isinstance(start, int) and any(node.start == callee for node in called):
                sites = self.source[start].sites
                yield from ((start, site) for site in sites if not isinstance(site.target, int))

    def add(
        self, start: int, block: Key, address: int, register: str, value: Value, ways: int
    ) -> None:
        """The `value` in `register` at `address` goes to `ways` vectors each time it gets there."""
        targets = call_targets(self.program, value)
        if self.is_from_vectors(value) or not (targets.is_open or targets.functions):
            return
        ways *= self.installations.runs(start)
        if not copies_a_table(self.listing, self.source[start], block, address, register):
            ways *= self.installations.turns(start, block, address)
        elif ways == 1:
            return
        self.count += ways
        self.functions |= targets.functions
        self.is_open |= targets.is_open

    def is_from_vectors(self, value: Value) -> bool:
        if not isinstance(value, TableEntry) or not isinstance(value.places, Series):
            return False
        return value.places.base in self.program.vectors


def copies_a_table(
    listing: Disassembly, summary: Summary, block: Key, use: int, register: str
) -> bool:
    """Whether a block is a whole loop, in no other, that reads `register` for its `use` from a
    place that moves on with each turn."""
    exits = summary.blocks[block].exits
    ends = [address for address, key in exits if key == block]
    if len(ends) != 1 or leads_to(summary, {key for _, key in exits} - {block}, block):
        return False
    steps, origins = Steps(), frozenset[str]()
    address = block[0]
    while address <= ends[0]:
        instruction = listing.at(address)
        for operation in instruction.paths[-1]:
            if address == use and isinstance(operation, op.Store | op.Call):
                origins = steps.read_through.get(register, frozenset())
            steps.follow(operation, listing.machine)
        address = instruction.end
    return any(steps.sum_of(one) == frozenset([one]) and steps.added.get(one) for one in origins)


class Steps:
    """Each register in terms of those at the top of a loop."""

    def __init__(self) -> None:
        self.sums: dict[str, frozenset[str]] = {}  # Those that it is a sum of multiples of.
        self.added: dict[str, int] = {}  # The constant that it has had added.
        self.read_through: dict[str, frozenset[str]] = {}  # Those that its address was a sum of.

    def sum_of(self, *operands: op.Operand) -> frozenset[str]:
        names = (one for one in operands if isinstance(one, str))
        return frozenset(origin for name in names for origin in self.sums.get(name, {name}))

    def follow(self, operation: op.Operation, machine: op.Decoder) -> None:
        match operation:
            case op.Copy(target, str(source)):
                read = self.read_through.get(source, frozenset())
                self.assign(target, self.sum_of(source), self.added.get(source, 0), read)
            case op.Compute(target, str(left), "+" | "-" as sign, int(right)):
                step = right if sign == "+" else -right
                self.assign(target, self.sum_of(left), self.added.get(left, 0) + step)
            case op.Compute(target, left, "+", right) | op.Compute(target, left, "<<", int(right)):
                self.assign(target, self.sum_of(left, right))
            case op.Load(target, base, offset):
                self.assign(target, read_through=self.sum_of(base, offset))
            case op.Copy(target) | op.Compute(target):
                self.assign(target)
            case op.Clobber(targets) | op.Trap(targets):
                for target in targets:
                    self.assign(target)
            case op.Call():
                for target in (*machine.arguments, *machine.temporaries, machine.link):
                    self.assign(target)

    def assign(
        self,
        target: str,
        total: frozenset[str] = frozenset(),
        added: int = 0,
        read_through: frozenset[str] = frozenset(),
    ) -> None:
        self.sums[target], self.added[target] = total, added
        self.read_through[target] = read_through

"""Recursion that a flag stops, as in `if (!crashed) { crashed = 1; report(); }`.

A call is guarded if every path to it has stored a number in a variable, and has found the variable
not to hold that number. If no code stores anything else there, then nothing beneath the call passes
the test again. So all the calls that one flag guards go through a gate that a chain passes once.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from fitlink.stack.depth import ChainSearch, reach
from fitlink.stack.facts import Fact
from fitlink.stack.frames.functions import Functions
from fitlink.stack.graph import CallGraph, Node
from fitlink.stack.limits.variables import Event, Variable, VariableUses
from fitlink.stack.machines.zero_tests import ZERO_TESTS
from fitlink.stack.records import CrossChecked

LARGEST_FLAG = 127  # It reads the same at any width, with or without a sign.
# A Cortex-M3 or M4 has a word at another address for each bit of the first megabyte of its SRAM.
BIT_BAND, BIT_BAND_ALIAS = range(0x2000_0000, 0x2010_0000), 0x2200_0000


def limit_guarded_calls(graph: CallGraph, search: ChainSearch) -> bool:
    """Whether the graph has changed."""
    if not isinstance(graph.source, CrossChecked) or graph.program.cpu.decoder not in ZERO_TESTS:
        return False
    guards = Guards(graph, graph.source.functions)
    on_cycles = (node for node in search.unlimited_cycles if node in search.recursive)
    return bool([node for node in on_cycles if guards.limit(node)])


class Guards:
    def __init__(self, graph: CallGraph, functions: Functions) -> None:
        self.graph, self.program, self.functions = graph, graph.program, functions
        self.uses, self.is_never_cleared = cache(self.read), cache(self.check_stores)

    def read(self, start: int, *given: tuple[str, int]) -> VariableUses:
        return VariableUses(self.functions, start, dict(given))

    def limit(self, node: Node) -> bool:
        if node.start is None or node.has_listed_call or self.functions[node.start].problems:
            return False
        uses = self.uses(node.start)
        guarded: dict[Event, set[int]] = {}
        for address in uses.callees.keys() & uses.points.keys():
            for setting in settings_after_a_test(uses.points[address].events):
                guarded.setdefault(setting, set()).add(address)
        for setting, addresses in sorted(guarded.items()):
            if self.is_never_cleared(setting) and not self.may_restart(node, setting.variable):
                others = (uses.callees[at] for at in uses.callees.keys() - addresses)
                self.add_gate(node, setting.variable, set[int | None]().union(*others))
                return True
        return False

    def may_restart(self, node: Node, flag: Variable) -> bool:
        """Whether start-up code, or code that fills memory as it does, runs beneath a function."""
        starts = {one.start for one in reach(node) if one.start is not None}
        is_filled = (self.spans(self.functions[start].constants, flag) for start in starts)
        return self.graph.pointers.roots[0] in starts or any(is_filled)

    def spans(self, constants: set[int], flag: Variable) -> bool:
        """Whether these give a range between two of the script's labels, with the flag in it."""
        program = self.program
        lows = (one for one in constants & program.labelled if not program.is_constant(one))
        ranges = ((low, end) for low in lows for one in constants for end in (one, low + one))
        return any(low <= flag.address < end and end in program.labelled for low, end in ranges)

    def add_gate(self, node: Node, flag: Variable, unguarded: set[int | None]) -> None:
        """`unguarded` has the functions that are called elsewhere, and None for a pointer."""
        if None in unguarded:
            unguarded |= self.graph.pointers.mentioned
        edges, node.edges = node.edges, []
        for edge in edges:
            is_elsewhere = edge.callee.name and edge.callee.start is None
            if is_elsewhere or edge.callee.start in unguarded:
                node.edges.append(edge)
            else:
                self.graph.add_limited(node, edge, Fact(1, ""), flag)
        variable = self.program.objects.at(flag.address)
        assert variable is not None
        node.assumptions.append(
            f"{variable.name} is cleared only at start-up, so it guards {node.name}"
        )

    def check_stores(self, setting: Event) -> bool:
        flag, program = setting.variable, self.program
        variable = program.objects.at(flag.address)
        if variable is None or (variable.start, variable.end) != (flag.address, sum(flag)):
            return False
        if self.graph.pointers.has_unread_code or self.graph.pointers.is_in_data(*flag):
            return False
        if program.thumb_bit and flag.address in BIT_BAND:
            alias = Variable(BIT_BAND_ALIAS + 32 * BIT_BAND.index(flag.address), 32 * flag.size)
            if self.is_cleared(setting._replace(variable=alias)):
                return False
        return not self.is_cleared(setting)

    def is_cleared(self, setting: Event) -> bool:
        pending = [self.uses(start) for start in self.graph.pointers.live]
        seen: set[tuple[int, str, int]] = set()
        while pending:
            uses = pending.pop()
            if may_clear(uses, setting):
                return True
            fresh = {one for one in uses.passed - seen if setting.variable.overlaps(one[2], 1)}
            seen |= fresh
            pending += [self.uses(callee, (name, address)) for callee, name, address in fresh]
        return False


def settings_after_a_test(events: set[Event]) -> Iterator[Event]:
    for setting in events:
        if setting.relation == "=" and 0 <= setting.number <= LARGEST_FLAG:
            tests = (one for one in events if one.variable == setting.variable)
            if any(
                one.relation == ("!=" if one.number == setting.number else "==") for one in tests
            ):
                yield setting


def may_clear(uses: VariableUses, setting: Event) -> bool:
    """A compiler reaches a variable from a nearby address, which may be the one that was lost."""
    flag = setting.variable
    stores = {store for store in uses.stores if flag.overlaps(*store[0])}
    bases = {
        flag.address - offset + n
        for offset, size in uses.offsets
        for n in range(1 - size, flag.size)
    }
    return bool(stores - {(flag, setting.number)}) or not bases.isdisjoint(uses.lost)

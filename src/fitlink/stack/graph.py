"""The call graph: who may call whom, and with how much on the stack.

A call through a pointer is resolved by the first of these that applies: a constant table, a
constant argument, a fact, or any function whose address is taken. A function that calls its
arguments has a node for each set of them, so that one caller's callback is not charged to another.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol, TypeAlias

from fitlink.diagnostics import error
from fitlink.stack.facts import PLAN, Fact, Facts
from fitlink.stack.program import Extent
from fitlink.stack.summary import Problem, Site, Summary
from fitlink.stack.tables import call_targets, read_field
from fitlink.stack.values import (
    Argument,
    Cursor,
    Entry,
    Field,
    Import,
    Series,
    Value,
    choice,
    members,
)

Binding: TypeAlias = frozenset[tuple[str, Value]]

ARGUMENT = re.compile(r"<argument ([1-4]) of (.+)>")
TABLE = re.compile(r"<table (0x[0-9a-f]+)>")
ARRAYS = {"<constructors>": ("preinit_array", "init_array"), "<destructors>": ("fini_array",)}
# Beside its arguments, a binding may name the function above that bars some calls.
OUTER = "outer function"
# Start-up code may choose its stack in ways that cannot be followed.
START_UP = ("_start", "_mainCRTStartup", "_stack_init")
# Beyond this many nodes for one function, its callbacks are taken to be unknown.
MOST_BINDINGS = 1000
VENEER = re.compile(r"^__.+_veneer$|^__\w+Thunk_")


class Source(Protocol):
    """Where summaries come from: decoded code, or a compiler's records."""

    arguments: tuple[str, ...]

    def __getitem__(self, start: int) -> Summary: ...


class Edge(NamedTuple):
    depth: int
    callee: Node


class Node:
    """A function with its callbacks; or, with no name, a set of functions that many may call."""

    def __init__(self, name: str, start: int | None = None, binding: Binding = frozenset()) -> None:
        self.name = name
        self.start = start
        self.binding = binding
        self.frame = 0
        self.edges: list[Edge] = []
        self.problems: list[Problem] = []
        self.assumptions: list[str] = []
        self.limit: Fact[int] | None = None
        self.has_open_call = False
        self.guessing: list[str] = []  # The functions here whose callees are guessed.


class CallGraph:
    def __init__(self, facts: Facts, source: Source, roots: Iterable[int], guess: bool) -> None:
        self.facts, self.program, self.source = facts, facts.program, source
        self.roots = list(roots)
        self.guess = guess
        self.nodes: dict[int | str, dict[Binding, Node]] = {}
        self.groups: dict[tuple[str, ...], Node] = {}
        self.unexpanded: list[Node] = []

    def root(self, start: int) -> Node:
        node = self.node(start)
        while self.unexpanded:
            self.expand(self.unexpanded.pop())
        return node

    def node(self, start: int, binding: Binding = frozenset()) -> Node:
        if start in self.program.outside:
            return self.imported(self.program.outside[start])
        nodes = self.nodes.setdefault(start, {})
        if binding not in nodes and len(nodes) >= MOST_BINDINGS:
            binding = frozenset()
        if binding not in nodes:
            nodes[binding] = Node(self.program.name_at(start), start, binding)
            self.unexpanded.append(nodes[binding])
        return nodes[binding]

    def imported(self, name: str) -> Node:
        nodes = self.nodes.setdefault(name, {})
        if not nodes:
            node = nodes[frozenset()] = Node(name)
            if fact := self.facts.frames.get(name):
                node.frame = fact.value
                node.assumptions.append(f"{name} needs {fact.value} bytes in all ({fact.source})")
            else:
                node.problems.append(Problem("import", 0, "not in this file"))
        return nodes[frozenset()]

    def expand(self, node: Node) -> None:
        assert node.start is not None
        summary = self.source[node.start]
        node.frame, node.limit = summary.frame, self.facts.recursion.get(node.start)
        node.assumptions += summary.remarks
        for problem in summary.problems:
            if problem.kind == "switch" and self.is_start_up(node):
                node.assumptions.append(f"{node.name} sets up the stack that it runs on")
            elif problem.kind == "hidden call" or not self.frame_fact(node, problem.address):
                node.problems.append(problem)
        least = 0
        for address in (node.start, *(problem.address for problem in summary.problems)):
            if fact := self.frame_fact(node, address):
                least = max(least, fact.value)
                node.assumptions.append(
                    f"{node.name} has a frame of {fact.value} bytes ({fact.source})"
                )
        node.frame = max(node.frame, least)
        for site in summary.sites:
            self.add_site(node, site._replace(depth=max(site.depth, least)))
        fact_of_calls = self.facts.calls.get(node.start)
        if fact_of_calls and fact_of_calls.source == PLAN and not node.has_open_call:
            self.add_fact(node, node.name, node.frame, fact_of_calls)
        node.edges = [edge for edge in dict.fromkeys(node.edges) if not self.is_barred(node, edge)]

    def is_barred(self, node: Node, edge: Edge) -> bool:
        outer = dict(node.binding).get(OUTER)
        if not isinstance(outer, int) or edge.callee.start not in self.facts.barred[outer]:
            return False
        name, source = self.program.name_at(outer), self.facts.barred[outer][edge.callee.start]
        node.assumptions.append(f"{edge.callee.name} is not called beneath {name} ({source})")
        return True

    def is_start_up(self, node: Node) -> bool:
        return node.name in START_UP or node.start == self.roots[0]

    def frame_fact(self, node: Node, address: int) -> Fact[int] | None:
        """The fact may name the function whose code this is, or give a nameless one's address."""
        owner = self.program.code.at(address)
        keys = (node.start, node.name, owner and owner.start)
        return next((self.facts.frames[key] for key in keys if key in self.facts.frames), None)

    # Calls

    def add_site(self, node: Node, site: Site) -> None:
        if isinstance(site.target, int):
            node.edges.append(Edge(site.depth, self.callee(node, site, site.target)))
            return
        targets = call_targets(self.program, self.resolve(node, site.target))
        for start in sorted(targets.functions):
            node.edges.append(Edge(site.depth, self.callee(node, site, start)))
        node.edges += [Edge(site.depth, self.imported(name)) for name in sorted(targets.imports)]
        if not self.guess:
            return
        if targets.is_open:
            self.add_open_site(node, site, ("<any>",))
        elif targets.doubtful and (orphans := sorted(targets.doubtful - self.named_tables)):
            self.add_open_site(node, site, tuple(f"<table {table.start:#x}>" for table in orphans))
        elif targets.is_indexed:
            node.assumptions.append("an index into a table of functions stays within that table")

    def callee(self, caller: Node, site: Site, start: int) -> Node:
        bound = []
        for name in self.source[start].called_arguments:
            value = self.resolve(caller, site.arguments[self.source.arguments.index(name)])
            if all(map(self.is_worth_binding, members(value))):
                bound.append((name, value))
        if OUTER in dict(caller.binding) or start in self.facts.barred:
            bound.append((OUTER, dict(caller.binding).get(OUTER, start)))
        return self.node(start, frozenset(bound))

    def is_worth_binding(self, value: Value) -> bool:
        if isinstance(value, int):
            is_function = self.program.function_at(value) is not None
            return not value or is_function or self.program.tables.at(value) is not None
        return isinstance(value, Entry | Import | Cursor | Series)

    def resolve(self, node: Node, value: Value) -> Value:
        """Put a node's arguments into a value."""
        binding, results = dict(node.binding), set[Value]()
        for one in members(value):
            if isinstance(one, Field):
                pointers = members(binding.get(one.register))
                results |= {read_field(self.program, pointer, one.offset) for pointer in pointers}
            elif isinstance(one, Argument):
                results.add(binding.get(one.register) if one.offset == 0 else None)
            else:
                results.add(one)
        return choice(results) if results else value

    def add_open_site(self, node: Node, site: Site, guess: tuple[str, ...]) -> None:
        owner = self.program.code.at(site.address)
        name = owner.name if owner else node.name
        fact = owner and self.facts.calls.get(owner.start)
        node.has_open_call = True
        if fact := fact or self.facts.calls.get(node.start or 0):
            self.add_fact(node, name, site.depth, fact)
        else:
            node.guessing.append(name)
            whom = "function whose address is taken" if "<any>" in guess else "unused table nearby"
            node.assumptions.append(f"through pointers, {name} may call any {whom}")
            node.edges.append(Edge(site.depth, self.group(guess)))
            if not self.address_taken:
                node.problems.append(Problem("call", site.address, "a call to an unknown address"))

    def add_fact(self, node: Node, name: str, depth: int, fact: Fact[Sequence[str]]) -> None:
        group = self.group(tuple(fact.value))
        node.edges.append(Edge(depth, group))
        callees = ", ".join(sorted({edge.callee.name for edge in group.edges})) or "nothing"
        node.assumptions.append(f"through pointers, {name} calls only {callees} ({fact.source})")

    def group(self, names: tuple[str, ...]) -> Node:
        if names not in self.groups:
            group = self.groups[names] = Node("")
            starts = {start for name in names for start in self.functions_named(name, names)}
            group.edges = [Edge(0, self.node(start)) for start in sorted(starts)]
            imports = {*self.facts.imports, *self.program.outside.values()}.intersection(names)
            if "<any>" in names:
                imports = self.imports_taken
            group.edges += [Edge(0, self.imported(name)) for name in sorted(imports)]
        return self.groups[names]

    def functions_named(self, name: str, names: tuple[str, ...]) -> Iterable[int]:
        if name == "<any>":
            return self.address_taken
        if name == "<stored>":
            return self.stored
        if name in ARRAYS:
            arrays = self.program.start_up_arrays()
            return self.functions_in(array for array in arrays if array.name in ARRAYS[name])
        if match := TABLE.fullmatch(name):
            return self.functions_in(filter(None, [self.program.tables.at(int(match[1], 16))]))
        if match := ARGUMENT.fullmatch(name):
            wrappers = [other[2] for other in map(ARGUMENT.fullmatch, names) if other]
            return self.passed_to(match[2], int(match[1]) - 1, wrappers)
        if name.startswith("<"):
            raise error(
                "bad-plan", f"stack.calls: {name} is not a set of functions that fitlink knows"
            )
        return self.facts.find(name)

    def functions_in(self, tables: Iterable[Extent]) -> Iterator[int]:
        for table in tables:
            places = self.program.pointers_between(table.start, table.end)
            yield from (self.program.pointers[place] for place in places)

    def passed_to(self, name: str, position: int, wrappers: list[str]) -> set[int]:
        """What the program hands to a function that keeps it for later, as `atexit` does."""
        keepers = set(self.facts.find(name))
        skipped = {start for other in wrappers for start in self.facts.find(other)}
        passed: set[int] = set()
        for start in self.live - skipped if keepers else ():
            for site in self.source[start].sites:
                if site.target in keepers:
                    targets = call_targets(self.program, site.arguments[position])
                    if targets.is_open or targets.doubtful:
                        return self.address_taken
                    passed |= targets.functions & self.address_taken
        return self.address_taken if keepers & self.address_taken else passed

    # The whole program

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
                pending += [site.target for site in summary.sites if isinstance(site.target, int)]
                pending += self.functions_among(summary.constants)
        return live

    def functions_among(self, constants: Iterable[int]) -> list[int]:
        return [start for start in map(self.program.function_at, constants) if start is not None]

    @cached_property
    def constants(self) -> set[int]:
        """The addresses that code forms, but for a veneer's target and the trap vector."""
        names = {start: self.program.name_at(start) for start in self.live}
        makers = (start for start, name in names.items() if not VENEER.search(name))
        summaries = [self.source[start] for start in makers]
        return {value for one in summaries for value in one.constants - one.trap_vectors}

    @cached_property
    def address_taken(self) -> set[int]:
        return {
            *self.program.pointers.values(),
            *self.functions_among(self.constants),
        } - self.resets

    @cached_property
    def resets(self) -> set[int]:
        """A reset handler's address is often that of the flash. Calling it starts a new stack."""
        start = self.roots[0]
        return {start} if self.program.vectors or self.source[start].new_stacks else set()

    @cached_property
    def imports_taken(self) -> set[str]:
        """A program that uses another file can be handed pointers to code that is not here."""
        return {"another file's function"} if self.facts.imports else set()

    @cached_property
    def stored(self) -> set[int]:
        """The functions that a variable starts out pointing to, or whose address code forms."""
        program = self.program
        initial = (start for at, start in program.pointers.items() if not program.is_constant(at))
        return {*initial, *self.functions_among(self.constants)} - self.resets

    @cached_property
    def named_tables(self) -> set[Extent]:
        """The tables that the program is seen to use under their own addresses."""
        addresses = set(self.constants)
        for site in (site for start in self.live for site in self.source[start].sites):
            entries = (one.places for one in members(site.target) if isinstance(one, Entry))
            addresses |= {one.base + one.bias for one in entries if isinstance(one, Series)}
        return set(filter(None, map(self.program.tables.at, addresses)))

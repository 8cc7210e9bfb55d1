"""The call graph: who may call whom, and with how much on the stack.

A call through a pointer is resolved by the first of these that applies: a constant table, a
constant argument, a fact, the flow of addresses, or any function whose address is taken. A function
that calls its arguments has a node for each set of them, so that one caller's callback is not
charged to another.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from functools import cached_property

from fitlink.stack.facts import PLAN, Fact, matching
from fitlink.stack.frames.summary import FrameProblem, Site
from fitlink.stack.frames.tables import call_targets, read_field
from fitlink.stack.frames.values import (
    Argument,
    Field,
    Import,
    Series,
    TableCursor,
    TableEntry,
    Value,
    choice,
    is_foreign,
    members,
)
from fitlink.stack.hints import NamedTuple, TypeAlias
from fitlink.stack.pointers import ANY, STORED, Pointers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.stack.flow.answers import Copies
    from fitlink.stack.indexes.doubts import Doubts

Binding: TypeAlias = frozenset[tuple[str, Value]]

# Beside its arguments, a binding may name the function above that bars some calls.
OUTER = "outer function"
# It may also name the copies of the function that the flow of addresses has for this caller.
COPIES = "copies"
# In `[stack.recursion]`, these limit all the calls through pointers together, and all calls.
POINTERS, CALLS = "<pointers>", "<calls>"
# In `[stack.calls]`, this lists the functions that only a call to a computed address reaches.
COMPUTED, COMPUTED_CALL = "<computed>", "a call to a computed address"
# Start-up code may choose its stack in ways that cannot be followed.
START_UP = ("_start", "_mainCRTStartup", "_stack_init")
# Beyond this many nodes for one function, its callbacks are taken to be unknown.
MOST_BINDINGS = 1000


class Edge(NamedTuple):
    depth: int
    callee: Node


class Guess(NamedTuple):
    function: str
    address: int
    depth: int
    callees: list[Node]
    is_traced: bool
    is_certain: bool = False  # The flow of addresses shows no sign of having erred high.
    is_doubt: bool = False  # Nothing shows that these are called, and nothing rules them out.


class Node:
    """A function with its callbacks; or, with no name, a set of functions that many may call,
    or a gate that counts the calls that pass through it."""

    def __init__(self, name: str, start: int | None = None, binding: Binding = frozenset()) -> None:
        self.name = name
        self.start = start
        self.binding = binding
        self.frame = 0
        self.edges: list[Edge] = []
        self.problems: list[FrameProblem] = []
        self.assumptions: list[str] = []
        self.limit: Fact[int] | None = None
        self.counted_as: Hashable = start  # Nodes that have the same share their limit.
        self.through_pointers: set[Edge] = set()
        self.gates: dict[tuple[int, Hashable], Node] = {}  # By depth and by what they count.
        self.has_open_call = self.has_listed_call = False
        # The calls that may reach less than is counted.
        self.guesses: list[Guess] = []

    def copies(self) -> Copies:
        bound = members(dict(self.binding).get(COPIES))
        return frozenset(one for one in bound if isinstance(one, int)) or None


class CallGraph:
    def __init__(self, pointers: Pointers, *, guess: bool) -> None:
        self.pointers, self.source = pointers, pointers.source
        self.facts, self.program = pointers.facts, pointers.program
        self.guess = guess
        self.nodes: dict[int | str, dict[Binding, Node]] = {}
        self.groups: dict[tuple[str, ...], Node] = {}
        self.unexpanded: list[Node] = []
        # The functions that a call through a pointer was traced to, with no guess and no fact.
        self.traced: set[int] = set()
        self.doubted: dict[frozenset[int], Node] = {}
        self.applied_facts: list[Fact[Sequence[str]]] = []  # Those that stood in for tracing.

    @cached_property
    def doubts(self) -> Doubts:
        from fitlink.stack.indexes.doubts import Doubts

        return Doubts(self.pointers)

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
                node.problems.append(FrameProblem("import", 0, "not in this file"))
        return nodes[frozenset()]

    def expand(self, node: Node) -> None:
        assert node.start is not None
        summary = self.source[node.start]
        node.frame, node.limit = summary.frame, self.facts.recursion.get(node.start)
        node.assumptions += summary.remarks
        for problem in summary.problems:
            if problem.kind == "switch" and summary.resumes:
                node.assumptions.append(f"{node.name} goes back to a context that was saved")
            elif problem.kind == "switch" and self.is_start_up(node):
                node.assumptions.append(f"{node.name} sets up the stack that it runs on")
            elif problem.kind == "hidden call" or not self.frame_fact(node, problem.address):
                node.problems.append(problem)
        # An array counts at its largest, unless a fact knows better or only the least is wanted.
        least, arrays = 0, sum(summary.arrays.values())
        unused = 0 if self.guess else arrays
        for address in (node.start, *(problem.address for problem in summary.problems)):
            if fact := self.frame_fact(node, address):
                least, unused = max(least, fact.value), arrays
                node.assumptions.append(
                    f"{node.name} has a frame of {fact.value} bytes ({fact.source})"
                )
        node.frame = max(node.frame - unused, least)
        for site in summary.sites:
            depth = max(site.depth - unused, least)
            self.add_site(node, site if depth == site.depth else site._replace(depth=depth))
        fact_of_calls = self.facts.calls.get(node.start)
        if fact_of_calls and fact_of_calls.source == PLAN and not node.has_open_call:
            self.add_fact(node, node.name, node.frame, fact_of_calls)
        node.edges = [edge for edge in dict.fromkeys(node.edges) if not self.is_barred(node, edge)]
        if node.through_pointers and (nesting := self.facts.recursion.get(POINTERS)):
            limited = [edge for edge in node.edges if edge in node.through_pointers]
            node.edges = [edge for edge in node.edges if edge not in node.through_pointers]
            for edge in limited:
                self.add_limited(node, edge, nesting, POINTERS)

    def add_limited(self, node: Node, edge: Edge, limit: Fact[int], counted_as: Hashable) -> None:
        """Add a call of a kind of which only so many are under way at once."""
        if (gate := node.gates.get((edge.depth, counted_as))) is None:
            gate = node.gates[edge.depth, counted_as] = Node("")
            gate.limit, gate.counted_as = limit, counted_as
            node.edges.append(Edge(edge.depth, gate))
        gate.edges.append(Edge(0, edge.callee))

    def is_barred(self, node: Node, edge: Edge) -> bool:
        outer = dict(node.binding).get(OUTER)
        if not isinstance(outer, int) or edge.callee.start not in self.facts.barred[outer]:
            return False
        name, source = self.program.name_at(outer), self.facts.barred[outer][edge.callee.start]
        node.assumptions.append(f"{edge.callee.name} is not called beneath {name} ({source})")
        return True

    def is_start_up(self, node: Node) -> bool:
        """Start-up code is the start itself, or what that calls and never comes back from."""
        assert node.start is not None
        if node.name in START_UP or not self.program.has_start:
            return node.name in START_UP
        is_one_way = not self.source[node.start].has_exit and node.start in self.pointers.start_up
        return node.start == self.pointers.roots[0] or is_one_way

    def frame_fact(self, node: Node, address: int) -> Fact[int] | None:
        """The fact may name the function whose code this is, or give a nameless one's address."""
        owner = self.program.code.at(address)
        keys = (node.start, node.name, owner and owner.start)
        return next((self.facts.frames[key] for key in keys if key in self.facts.frames), None)

    # Calls

    def add_site(self, node: Node, site: Site) -> None:
        if isinstance(site.target, int):
            node.edges.append(Edge(site.depth, self.callee(node, site, site.target)))
            node.through_pointers.discard(node.edges[-1])
            return
        known = len(node.edges)
        self.add_indirect_site(node, site)
        added = node.edges[known:]
        direct = {one for one in node.edges[:known] if one not in node.through_pointers}
        node.through_pointers.update(one for one in added if one not in direct)

    def add_indirect_site(self, node: Node, site: Site) -> None:
        target = self.resolve(node, site.target)
        targets = call_targets(self.program, target)
        self.traced |= targets.functions
        for start in sorted(targets.functions):
            node.edges.append(Edge(site.depth, self.callee(node, site, start)))
        node.edges += [Edge(site.depth, self.imported(name)) for name in sorted(targets.imports)]
        if not self.guess:
            return
        if targets.is_open:
            self.add_open_site(node, site, (ANY,))
            return
        if reachable := self.pointers.unreferenced(targets.doubtful):
            self.add_open_site(
                node, site, tuple(f"<table {table.start:#x}>" for table in reachable)
            )
        if targets.indexed and node.start is not None and node.start not in self.facts.calls:
            others, is_assumed = self.doubts.of_table(node.start, site, target)
            self.add_doubts(node, node.name, site, others - targets.functions)
            if is_assumed:
                tables = " or ".join(sorted(table.name for table in targets.indexed))
                node.assumptions.append(f"an index in {node.name} stays within the table {tables}")

    def callee(self, caller: Node, site: Site, start: int) -> Node:
        bound = []
        for name in self.source[start].called_arguments:
            value = self.resolve(caller, site.arguments[self.source.arguments.index(name)])
            if all(map(self.is_worth_binding, members(value))):
                bound.append((name, value))
        if copies := self.copies_called(caller, site, start):
            bound.append((COPIES, copies))
        if OUTER in dict(caller.binding) or start in self.facts.barred:
            bound.append((OUTER, dict(caller.binding).get(OUTER, start)))
        return self.node(start, frozenset(bound))

    def copies_called(self, caller: Node, site: Site, start: int) -> Copies:
        if caller.start is None or not self.guess or not self.pointers.has_indirect_calls:
            return None
        if (flow := self.pointers.flow) is None:
            return None
        return flow.copies_called(caller.start, caller.copies(), site.address, start)

    def is_worth_binding(self, value: Value) -> bool:
        if isinstance(value, int):
            is_function = self.program.function_at(value) is not None
            return not value or is_function or self.program.tables.at(value) is not None
        return isinstance(value, TableEntry | Import | TableCursor | Series)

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
            # A library that knows nothing of its hooks leaves them to the flow, if that is needed.
            is_vague = fact.source != PLAN and STORED in fact.value
            if not (
                is_vague and self.pointers.has_indirect_calls and self.add_traced(node, name, site)
            ):
                self.add_fact(node, name, site.depth, fact)
            return
        hidden = self.pointers.hidden
        if is_computed := bool(hidden and hidden.may_be_called(node.start or 0, site.address)):
            if COMPUTED not in self.facts.calls:
                node.problems.append(FrameProblem("call", site.address, COMPUTED_CALL))
                return
            self.add_computed(node, site.depth, self.facts.calls[COMPUTED])
        if ANY not in guess or not self.add_traced(node, name, site):
            callees = [self.group(guess)]
            node.guesses.append(Guess(name, site.address, site.depth, callees, is_traced=False))
            if ANY in guess:
                whom = "functions whose address is taken in this file"
                node.assumptions.append(f"through pointers, {name} calls only {whom}")
            node.edges.append(Edge(site.depth, self.group(guess)))
            if is_foreign(site.target) or not (is_computed or self.pointers.address_taken):
                node.problems.append(
                    FrameProblem("call", site.address, "a call to an unknown address")
                )

    def add_computed(self, node: Node, depth: int, fact: Fact[Sequence[str]]) -> None:
        """Add the functions whose addresses no word shows. The others are found as for any call."""
        node.has_listed_call = True
        node.edges.append(Edge(depth, self.group(tuple(fact.value))))
        others = f" but {', '.join(fact.value)}" if fact.value else ""
        node.assumptions.append(
            f"a computed address leads to no hidden function{others} ({fact.source})"
        )

    def add_traced(self, node: Node, name: str, site: Site) -> bool:
        """Add the functions whose addresses can arrive at a call, if they are known."""
        assert node.start is not None
        flow = None if is_foreign(site.target) else self.pointers.flow
        if not flow or not (traced := flow.targets(node.start, node.copies(), site.address)):
            return False
        # A constant that is called elsewhere may only happen to equal the address of reset.
        starts = sorted(traced.functions - self.pointers.never_called)
        self.traced.update(starts)
        callees = [self.callee(node, site, one) for one in starts if one not in traced.unlike]
        node.edges += [Edge(site.depth, callee) for callee in callees]
        node.guesses.append(Guess(name, site.address, site.depth, callees, True, traced.is_clean))
        self.add_doubts(node, name, site, traced.doubted)
        return True

    def add_doubts(self, node: Node, name: str, site: Site, starts: Collection[int]) -> None:
        if not (key := frozenset(starts) - self.pointers.never_called):
            return
        if key not in self.doubted:
            self.doubted[key] = Node("")
            self.doubted[key].edges = [Edge(0, self.node(start)) for start in sorted(key)]
        group = self.doubted[key]
        node.edges.append(Edge(site.depth, group))
        node.guesses.append(Guess(name, site.address, site.depth, [group], True, is_doubt=True))

    def add_fact(self, node: Node, name: str, depth: int, fact: Fact[Sequence[str]]) -> None:
        self.applied_facts.append(fact)
        node.has_listed_call = True
        group = self.group(tuple(fact.value))
        node.edges.append(Edge(depth, group))
        callees = ", ".join(sorted({edge.callee.name for edge in group.edges}))
        whom = f"only {callees}" if callees else "nothing"
        node.assumptions.append(f"through pointers, {name} calls {whom} ({fact.source})")

    def group(self, names: tuple[str, ...]) -> Node:
        if names not in self.groups:
            group = self.groups[names] = Node("")
            group.edges = [Edge(0, self.node(one)) for one in sorted(self.pointers.named(names))]
            imports = {one for name in names for one in matching(self.facts.elsewhere, name)}
            if ANY in names and self.facts.imports:  # It may be handed a pointer from outside.
                imports.add("another file's function")
            group.edges += [Edge(0, self.imported(name)) for name in sorted(imports)]
        return self.groups[names]

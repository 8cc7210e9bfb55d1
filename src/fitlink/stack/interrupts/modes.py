"""The stack of each mode, on Arm's A and R profiles.

The walk keeps one depth for a function, whichever stacks it pushes on. That is the sum of their
depths, and so bounds each. Here a function's pushes and calls are shared out among the modes.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from fitlink.stack import firmware
from fitlink.stack.depth import reach
from fitlink.stack.frames.operations import AS_ENTERED
from fitlink.stack.frames.summary import Summary
from fitlink.stack.graph import CallGraph, Node
from fitlink.stack.interrupts.exception_vectors import FIQ, IRQ, SUPERVISOR, handlers_of

MODE_NAMES = {
    0x11: "fiq_mode",
    0x12: "irq_mode",
    0x13: "svc_mode",
    0x16: "mon_mode",
    0x17: "abt_mode",
    0x1A: "hyp_mode",
    0x1B: "und_mode",
    0x1F: "sys_mode",
}


class ModeStacks:
    def __init__(self, graph: CallGraph, starts: Iterable[int], handlers: Iterable[int]) -> None:
        self.graph, self.source, self.image = graph, graph.source, graph.program.image
        self.summaries = {start: self.source[start] for start in sorted(graph.pointers.live)}
        self.entered: dict[int, set[int]] = {start: {SUPERVISOR} for start in starts}
        moved = (table for one in self.summaries.values() for table in one.trap_vectors)
        for table in {*graph.program.exception_tables, *moved}:
            for start, mode in handlers_of(self.image, table):
                self.entered.setdefault(start, set()).add(mode)
        # What is in no vector may be installed in any, or called in any mode.
        anywhere = {IRQ}.union(*self.entered.values(), *map(modes_used, self.summaries.values()))
        self.parts = {
            start: self.split(start, self.entered.setdefault(start, anywhere))
            for start in (*starts, *handlers)
        }

    def nodes(self) -> list[Node]:
        return [node for parts in self.parts.values() for node in parts.values()]

    def are_several(self) -> bool:
        return any(mode != SUPERVISOR for parts in self.parts.values() for mode in parts)

    def is_interrupt(self, start: int) -> bool:
        return not self.entered[start].isdisjoint((IRQ, FIQ))

    def on_task_stacks(self, start: int) -> list[Node]:
        """A scheduler's handler saves a task, and may call, in the mode whose stack it changes."""
        summary = self.source[start]
        modes = summary.switch_modes if summary.switches_stack() else set()
        modes = modes | self.entered[start] if AS_ENTERED in modes else modes
        return [part for mode, part in sorted(self.parts[start].items()) if mode in modes]

    def split(self, start: int, entered: set[int]) -> dict[int, Node]:
        """What an entry puts on each stack."""
        root, summary = self.graph.root(start), self.source[start]
        used = modes_used(summary)
        is_plain = not used or root.frame > summary.frame or start in self.graph.facts.calls
        parts = {
            mode: root
            if is_plain
            else self.part(root, summary, {mode, *[AS_ENTERED] * (mode in entered)})
            for mode in entered | used
        }
        # A callee that changes the mode may do so at any depth.
        for node in reach(root):
            if node.start is not None and node is not root:
                parts |= dict.fromkeys(modes_used(self.source[node.start]), root)
        return parts

    def part(self, root: Node, summary: Summary, modes: set[int]) -> Node:
        assert root.start is not None
        node = Node(root.name, root.start)
        node.frame = max(summary.mode_frames.get(mode, 0) for mode in modes)
        node.problems, node.assumptions = list(root.problems), list(root.assumptions)
        node.limit = root.limit
        for site in summary.sites:
            if not modes.isdisjoint(site.modes):
                self.graph.add_site(node, site)
        return node

    def rooms(self) -> Mapping[int, int]:
        """From where code puts each mode's stack, down to the next stack or to data."""
        tops: set[tuple[int, int]] = set()
        for start, summary in self.summaries.items():
            entered = self.entered.get(start, ())
            for mode, top in summary.stack_tops:
                tops.update((one, top) for one in (entered if mode == AS_ENTERED else [mode]))
        rooms: dict[int, int] = {}
        for mode, top in sorted(tops):
            sizes = [top - other for one, other in tops if one != mode and other < top]
            data = firmware.find_room(self.image, top)
            sizes += [data[0]] if data else []
            sizes += [rooms[mode]] if mode in rooms else []
            if near := [size for size in sizes if size < firmware.FARTHEST_DATA]:
                rooms[mode] = min(near)
        return rooms


def modes_used(summary: Summary) -> set[int]:
    """The modes that a function changes to, and then pushes or calls in."""
    return set(summary.mode_frames).union(*(site.modes for site in summary.sites)) - {AS_ENTERED}

"""SHF_LINK_ORDER: such sections stand in the order of those they describe (gABI, "Sections")."""

from cython.cimports.fitlink.model.graph import Graph
from cython.cimports.fitlink.model.members import Members
from cython.cimports.fitlink.native.types import Index, u64

from fitlink.model.statements import OutputSection


def follow_link_order(graph: Graph, outputs: list[OutputSection]) -> bool:
    """Sort them among the places that they hold, and return whether any moved."""
    ordered = [output for output in outputs if output.has_link_order]
    moved = [_sort(graph, [rule.members for rule in output.rules]) for output in ordered]
    return any(moved)


def _sort(graph: Graph, lists: list[Members]) -> bool:
    keyed: list[tuple[int, int, int]] = []
    in_order = True
    latest: u64 = 0
    members: Members
    for members in lists:
        for i in range(members.ids.count):
            number = members.ids.data[i]
            parent: Index = graph.sections[number].parent
            if parent:
                in_order &= graph.sections[parent].address >= latest
                latest = graph.sections[parent].address
                keyed.append((latest, len(keyed), number))
    if in_order:
        return False
    ordered = iter(sorted(keyed))
    for members in lists:
        ids = members.ids.data
        for i in range(members.ids.count):
            if graph.sections[ids[i]].parent:
                ids[i] = next(ordered)[2]
    return True

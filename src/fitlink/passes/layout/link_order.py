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


def _is_sorted(graph: Graph, lists: list[Members]) -> bool:
    latest: u64 = 0
    members: Members
    for members in lists:
        for i in range(members.ids.count):
            parent: Index = graph.sections[members.ids.data[i]].parent
            if parent:
                if graph.sections[parent].address < latest:
                    return False
                latest = graph.sections[parent].address
    return True


def _sort(graph: Graph, lists: list[Members]) -> bool:
    if _is_sorted(graph, lists):
        return False
    keyed: list[tuple[int, int, int]] = []
    members: Members
    for members in lists:
        for i in range(members.ids.count):
            number = members.ids.data[i]
            parent: Index = graph.sections[number].parent
            if parent:
                keyed.append((graph.sections[parent].address, len(keyed), number))
    ordered = iter(sorted(keyed))
    for members in lists:
        ids = members.ids.data
        for i in range(members.ids.count):
            if graph.sections[ids[i]].parent:
                ids[i] = next(ordered)[2]
    return True

"""SHF_LINK_ORDER: such sections stand in the order of those they describe (gABI, "Sections")."""

from __future__ import annotations

from fitlink.model.handles import SectionHandle

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.graph import Graph
    from fitlink.model.statements import OutputSection


def follow_link_order(graph: Graph, outputs: list[OutputSection]) -> bool:
    """Sort them among the places that they hold, and return whether any moved."""
    changed = False
    for output in outputs:
        if not output.has_link_order:
            continue
        lists = [(rule.members, rule.members.to_list()) for rule in output.rules]
        places = {
            number: parent
            for _, ids in lists
            for number in ids
            if (parent := SectionHandle(graph, number).parent)
        }
        ordered = iter(
            sorted(places, key=lambda number: SectionHandle(graph, places[number]).address)
        )
        for members, ids in lists:
            wanted = [next(ordered) if number in places else number for number in ids]
            if wanted != ids:
                members.replace(wanted)
                changed = True
    return changed

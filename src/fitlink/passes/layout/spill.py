"""--enable-non-contiguous-regions: what does not fit in a region goes to a later rule for it.

The last sections of the region that have somewhere else to go are moved, until the rest fit. So
room is also made for what follows them there and cannot move, such as the load image of .data.
Sections only ever move forwards in the script, so the layout settles.
"""

from __future__ import annotations

from fitlink.elf import constants as elf
from fitlink.model import kinds
from fitlink.model.statements import DISCARD
from fitlink.passes.layout.check_regions import occupants
from fitlink.passes.sections.match import Choices
from fitlink.passes.sections.output_sections import sort_rule

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.statements import OutputSection, Region, Rule
    from fitlink.passes.layout.addresses import Layout

# These are parts of a table that was built for their output section.
FIXED_STATES = kinds.SYNTHETIC | kinds.ABSORBED | kinds.UNWIND
FIXED_FLAGS = elf.SHF_LINK_ORDER | elf.SHF_TLS


def spill(layout: Layout) -> bool:
    """Move sections out of the first overflowing region that allows it. Return whether any did."""
    for region, inside in occupants(layout.outputs, layout.regions).items():
        end = max((each.end for each in inside), default=0)
        excess = left = end - region.origin - region.length
        for occupant in reversed(inside):
            if left > 0:
                left -= _move_out(layout, occupant.section, region, left)
        if left < excess:
            return True
    return False


def _move_out(layout: Layout, source: OutputSection, region: Region, wanted: int) -> int:
    """Move about `wanted` bytes out of a section, and return how many there were."""
    graph = layout.graph
    later = layout.outputs[source.number :]
    destinations = [each for each in later if _can_take(each, source, region)]
    choices = Choices(graph, destinations)
    rules = [(destination, rule) for destination in destinations for rule in destination.rules]
    moved: dict[Rule, list[int]] = {}
    freed = 0
    for rule in reversed(source.rules):
        staying = []
        for section in reversed(rule.members.handles()):
            is_movable = not section.state & FIXED_STATES and not section.flags & FIXED_FLAGS
            if freed < wanted and is_movable and (position := choices.rule_for(section.id)):
                destination, new_rule = rules[position - 1]
                moved.setdefault(new_rule, []).append(section.id)
                section.output = destination.number
                freed += section.size
            else:
                staying.append(section.id)
        rule.members.replace(staying[::-1])
    for new_rule, numbers in moved.items():
        new_rule.members.replace(sorted(numbers) + new_rule.members.to_list())
        sort_rule(new_rule, layout.options)
    return freed


def _can_take(destination: OutputSection, source: OutputSection, region: Region) -> bool:
    """A destination must be in another region, and must store the bytes if the source does."""
    if destination.name == DISCARD or destination.orphan or destination.kind == "INFO":
        return False
    is_elsewhere = region not in (destination.region, destination.load_region)
    return is_elsewhere and (destination.kind != "NOLOAD" or not source.stored)

"""The far area: large data moves past `_end`, out from between code and what code must reach.

Sections move because of what refers to them, never because of their names. One that no short
relocation enters or leaves can go anywhere. One that is entered only near its start can go first in
the far area, where its start is still near and its bulk is in nobody's way.
"""

from __future__ import annotations

from fitlink.elf import constants as elf
from fitlink.model import kinds
from fitlink.model.handles import SectionHandle
from fitlink.model.members import Members
from fitlink.model.statements import DOT, Assignment, OutputSection, Rule
from fitlink.script.default import NEXT_PAGE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from fitlink.passes.layout.addresses import Layout
    from fitlink.passes.layout.far_data.distances import Distances

LAST_NEAR_SYMBOL = b"end"
WORTH_MOVING = 1 << 20  # Smaller data stays where tools expect it, unless there is a lot of it.
UNMOVABLE_FLAGS = elf.SHF_EXECINSTR | elf.SHF_TLS | elf.SHF_LINK_ORDER
UNMOVABLE_STATES = kinds.ABSORBED | kinds.UNWIND

UNREFERENCED = "no short relocation enters or leaves it"
AT_THE_EDGE = "short relocations reach only its start"
LARGE = "it is marked as large"


class MovableData:
    """What moves as one: an orphan output section, or one input section of the default layout."""

    def __init__(self, home: OutputSection, sections: list[SectionHandle]) -> None:
        self.home = home
        self.sections = sections
        self.whole = home.orphan
        unit = home if self.whole else sections[0]
        self.name, self.flags = unit.name, unit.flags
        self.address, self.size = unit.address, unit.size
        self.near_part = 0  # The bytes at its start that must stay within reach.
        self.reason = ""


def move_far_data(layout: Layout, distances: Distances | None) -> list[MovableData]:
    """Edit the layout's statements, and return what was moved.

    Without `distances` everything is in reach, and only what the compiler marked as large moves.
    """
    statements, target = layout.script.statements, layout.target
    boundary = 1 + max(
        position
        for position, each in enumerate(statements)
        if isinstance(each, Assignment) and each.name == LAST_NEAR_SYMBOL and not each.place
    )
    before = statements[:boundary]
    near = [each for each in before if isinstance(each, OutputSection) and each.in_memory]
    blocks = [
        block
        for section in near
        if distances or section.flags & target.cpu.large_flag
        for block in _blocks_of(section, layout)
    ]
    for block in blocks:
        block.reason = LARGE if block.flags & target.cpu.large_flag else ""
    if distances:
        size = near[-1].address + near[-1].size - sum(each.size for each in blocks if each.reason)
        _choose([each for each in blocks if not each.reason], distances, size, target.reach)
    moved = sorted((block for block in blocks if block.reason), key=_rank)
    if moved:
        gone = {block.home for block in moved if block.whole}
        kept = [each for each in before if each not in gone]
        statements[:boundary] = [*kept, *_far_statements(moved, layout)]
    return moved


def _blocks_of(section: OutputSection, layout: Layout) -> Iterator[MovableData]:
    """What may move. That excludes what a user has placed, and what symbols or RELRO enclose."""
    protected = (layout.state.relro_start or 0) <= section.address < (layout.state.relro_end or 0)
    plain = section.type in (elf.SHT_PROGBITS, elf.SHT_NOBITS) and not section.flags & elf.SHF_TLS
    bounded = len(section.rules) < len(section.commands)
    if section.place or section.start is not None or protected or bounded or not plain:
        return
    if section.orphan:
        yield MovableData(section, section.inputs())
        return
    for member in section.inputs():
        if member.file.number and not member.state & (UNMOVABLE_STATES | kinds.KEPT):
            yield MovableData(section, [member])


def _choose(blocks: list[MovableData], distances: Distances, size: int, reach: int) -> None:
    """Move the largest first, until the near area of `size` bytes has room to spare."""
    blocks = [block for block in blocks if not block.flags & UNMOVABLE_FLAGS]
    for block in blocks:
        ids = [section.id for section in block.sections] + [block.home.anchor] * block.whole
        block.near_part = max(max(map(distances.short_end, ids)) - block.address, 0)
    for block in sorted(blocks, key=lambda each: -each.size):
        if block.size and not block.near_part and (block.size >= WORTH_MOVING or size > reach // 2):
            block.reason = UNREFERENCED
            size -= block.size
    # Only one block can lie across the edge. Any before it would be as much in the way as now.
    entered = [block for block in blocks if block.near_part]
    if entered and size >= reach:
        block = max(entered, key=lambda each: each.size - each.near_part)
        block.reason = AT_THE_EDGE if block.size - block.near_part >= WORTH_MOVING else ""


def _rank(block: MovableData) -> tuple[bool, bool, bool, bool]:
    """Code comes early, since the unwind tables must reach it. Equal permissions are adjacent."""
    return (
        block.reason != AT_THE_EDGE,
        not block.flags & elf.SHF_EXECINSTR,
        bool(block.flags & elf.SHF_WRITE),
        not block.home.stored,
    )


def far_name(block: MovableData) -> bytes:
    """The output section that a moved block is in."""
    if block.whole:
        return block.name
    return (b".edge" if block.reason == AT_THE_EDGE else b".far") + block.home.name


def _far_statements(
    moved: list[MovableData], layout: Layout
) -> Iterator[Assignment | OutputSection]:
    """Each set of permissions gets pages, and so a segment, of its own."""
    leaving = {block.sections[0].id for block in moved if not block.whole}
    for home in {block.home for block in moved if not block.whole}:
        for rule in home.rules:
            rule.members.replace([each for each in rule.members.to_list() if each not in leaving])

    made: dict[bytes, Rule] = {}
    rank = None
    for block in moved:
        if rank != (rank := _rank(block)):
            yield Assignment(DOT, NEXT_PAGE)
        if block.whole:
            yield block.home
            continue
        name = far_name(block)
        if name not in made:
            made[name] = Rule([])
            made[name].members = Members(layout.graph)
            yield OutputSection(name, [made[name]])
        made[name].members.append(block.sections[0].id)
    yield Assignment(DOT, NEXT_PAGE)

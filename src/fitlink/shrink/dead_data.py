"""Dropping the sections that only dead code referred to."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fitlink.elf import constants as elf
from fitlink.model import kinds
from fitlink.model.handles import SectionHandle, SymbolHandle

if TYPE_CHECKING:
    from fitlink.model.graph import Graph
    from fitlink.model.statements import OutputSection

PLAIN_FLAGS = elf.SHF_ALLOC | elf.SHF_WRITE | elf.SHF_GROUP


def drop_unused(
    graph: Graph, outputs: list[OutputSection], suspects: set[int], wanted: set[int]
) -> int:
    """`suspects` are what dead code named. Return the bytes of the image that are saved."""
    rules = [rule for output in outputs if output.allocated for rule in output.rules]
    loaded = {each.id: each for rule in rules for each in rule.members.handles()}

    def named_by(number: int) -> set[int]:
        return {SymbolHandle(graph, row[2]).section.id for row in loaded[number].relocations}

    unused: set[int] = set()
    pending = sorted(suspects)
    while pending:
        number = pending.pop()
        is_new = number in loaded and number not in unused and number not in wanted
        if is_new and is_plain_data(loaded[number]):
            unused.add(number)
            pending += named_by(number)
    pending = [number for number in loaded if number not in unused]
    while pending and unused:
        used = named_by(pending.pop()) & unused
        unused -= used
        pending += used
    saved = sum(loaded[each].size for each in unused if loaded[each].type != elf.SHT_NOBITS)
    for number in unused:
        loaded[number].drop()
    for rule in rules if unused else ():
        rule.members.replace([each for each in rule.members.to_list() if each not in unused])
    return saved


def is_plain_data(section: SectionHandle) -> bool:
    """Garbage collection keeps such a section only for the relocations that name it."""
    is_root = section.state & (kinds.KEPT | kinds.SYNTHETIC | kinds.UNWIND)
    is_plain = (
        section.type in (elf.SHT_PROGBITS, elf.SHT_NOBITS) and not section.flags & ~PLAIN_FLAGS
    )
    return is_plain and not is_root and section.name.startswith(b".")

"""Ordering variables and constants: to leave no padding, and to have the busiest near gp.

C gives no meaning to the order of separate objects. So what moves is a section that a compiler made
for one object, within a rule that takes all such sections and neither keeps nor sorts them.
"""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from fitlink.elf import constants as elf
from fitlink.model import kinds
from fitlink.model.handles import SectionHandle, SymbolHandle
from fitlink.model.statements import Assignment, OutputSection, Rule
from fitlink.script.evaluator import align_up

if TYPE_CHECKING:
    from collections.abc import Iterator

    from fitlink.targets.base import Target

PREFIXES = (b".rodata", b".srodata", b".data", b".sdata", b".bss", b".sbss")
CATCH_ALLS = {prefix + ending for prefix in PREFIXES for ending in (b"*", b".*")}
NEAR = 4096  # The bytes that gp reaches.


def align_data(outputs: list[OutputSection], excluded: set[int]) -> int:
    """Put the most aligned first, and return the bytes of padding that saves."""
    saved = 0
    for output in outputs:
        for rule in output.rules:
            fixed, movable = _divide(rule, excluded)
            if not movable or any(each.type == elf.SHT_NOBITS for each in movable):
                continue
            movable.sort(key=lambda each: (-each.alignment, each.size % each.alignment != 0))
            saved += _adopt(
                rule, fixed + movable, _extent(rule.members.handles()) - _extent(fixed + movable)
            )
    return saved


def gather_near_gp(target: Target, outputs: list[OutputSection], excluded: set[int]) -> int:
    """Put the variables with the most uses for their size first in each rule that follows gp."""
    uses: Counter[int] | None = None
    saved = 0
    for rule in _rules_after(target.cpu.global_pointer, outputs):
        fixed, movable = _divide(rule, excluded)
        members = rule.members.handles()
        if len(movable) < 2 or _extent(members) < NEAR // 2:
            continue
        counts = uses = uses or _count_uses(target, outputs)
        movable.sort(key=lambda each: -counts[each.id] / (each.size + 1))
        order = [each for each in movable if counts[each.id] and each.size < NEAR // 8]
        early = {each.id for each in order}
        order += [*fixed, *(each for each in movable if each.id not in early)]
        padding = 0 if members[0].type == elf.SHT_NOBITS else _extent(order) - _extent(members)
        gained = _near_uses(order, counts) - _near_uses(members, counts)
        saved += _adopt(rule, order, 4 * gained - padding)
    return saved


def _adopt(rule: Rule, order: list[SectionHandle], gain: int) -> int:
    if gain > 0:
        rule.members.replace([each.id for each in order])
    return max(gain, 0)


def _divide(rule: Rule, excluded: set[int]) -> tuple[list[SectionHandle], list[SectionHandle]]:
    """The sections that keep their order, and those that need not."""
    stems = tuple(
        each.glob.rstrip(b".*") + b"." for each in rule.selectors if each.glob in CATCH_ALLS
    )
    if not stems or rule.keep or rule.file_sort or any(each.sort for each in rule.selectors):
        return [], []
    members = rule.members.handles()
    names = Counter(each.name for each in members)  # Sections that share one may form a table.
    parts: tuple[list[SectionHandle], list[SectionHandle]] = ([], [])
    for each in members:
        is_single = each.name.startswith(stems) and names[each.name] == 1
        is_plain = not each.flags & (elf.SHF_EXECINSTR | elf.SHF_GNU_RETAIN | elf.SHF_LINK_ORDER)
        is_free = not each.state & kinds.KEPT and each.id not in excluded
        parts[is_single and is_plain and is_free].append(each)
    return parts


def _extent(sections: list[SectionHandle]) -> int:
    size = 0
    for each in sections:
        size = align_up(size, each.alignment) + each.size
    return size


def _near_uses(sections: list[SectionHandle], uses: Counter[int]) -> int:
    size = count = 0
    for each in sections:
        size = align_up(size, each.alignment)
        count += uses[each.id] if size < NEAR // 2 else 0
        size += each.size
    return count


def _rules_after(symbol: bytes, outputs: list[OutputSection]) -> Iterator[Rule]:
    has_passed = False
    for output in outputs:
        for command in output.commands:
            if isinstance(command, Assignment):
                has_passed |= command.name == symbol
            elif isinstance(command, Rule) and has_passed and output.flags & elf.SHF_WRITE:
                yield command


def _count_uses(target: Target, outputs: list[OutputSection]) -> Counter[int]:
    return Counter(
        SymbolHandle(target.graph, symbol).section.id
        for output in outputs
        for rule in output.rules
        for section in rule.members.handles()
        if section.flags & elf.SHF_EXECINSTR
        for _, kind, symbol, _ in section.relocations
        if kind in target.cpu.high_parts
    )

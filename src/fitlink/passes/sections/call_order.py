"""Putting functions beside their callers, so that more calls relax to their shortest form.

This is Pettis and Hansen's ordering, with calls counted in the code and not in a run. Starting from
the pair with the most calls between them for their size, it joins runs of sections for as long as
the two ends stay within a short call's reach.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import symbol_of
from cython.cimports.fitlink.native.types import Index
from cython.cimports.fitlink.targets.relocate import Relocator

from fitlink.model.handles import SectionHandle
from fitlink.model.statements import OutputSection, Rule
from fitlink.targets.base import Target

LONGEST_RUN = 256  # In sections. It keeps the cost of a join constant.


def cluster_calls(
    target: Target, outputs: list[OutputSection], movable: set[int] | None = None
) -> None:
    """What a script keeps or sorts stays in its order, and so does each rule's first section.

    If only some sections are `movable`, the others come first. Otherwise, code that may fall
    through stays before the section that follows it.
    """
    for output in outputs:
        if not output.flags & elf.SHF_EXECINSTR:
            continue
        for rule in output.rules:
            if not (rule.keep or rule.file_sort or any([each.sort for each in rule.selectors])):
                _cluster(target, rule, movable)


def _cluster(target: Target, rule: Rule, movable: set[int] | None) -> None:
    members = rule.members.handles()
    if movable is None:
        chains = _chains(target, members)
        last = chains.pop() if len(chains) > 1 else []
        runs = {number: chain for chain in chains[1:] for number in chain}
    else:
        last, runs = [], {each.id: [each.id] for each in members[1:] if each.id in movable}
    sizes = {each.id: each.size for each in members if each.id in runs}

    def gap(first: int, second: int) -> int:
        """The bytes from the middle of one section to the other, if their runs were joined so."""
        before, after = runs[first], runs[second]
        between = before[before.index(first) + 1 :] + after[: after.index(second)]
        return sum([sizes[each] for each in between]) + (sizes[first] + sizes[second]) // 2

    calls = _count_calls(target.relocator, sizes)
    ranked = [(-count / (sizes[a] + sizes[b] + 1), a, b) for (a, b), count in calls.items()]
    for _, a, b in sorted(ranked):
        if runs[a] is runs[b] or len(runs[a]) + len(runs[b]) > LONGEST_RUN:
            continue
        distance, first, second = min((gap(a, b), a, b), (gap(b, a), b, a))
        if distance <= target.short_call_reach:
            joined = runs[first] + runs[second]
            runs.update(dict.fromkeys(joined, joined))
    ordered = [each for number, run in runs.items() if number == run[0] for each in run]
    first_ids = [each.id for each in members[: len(members) - len(last)] if each.id not in runs]
    rule.members.replace(first_ids + ordered + last)


def _chains(target: Target, members: list[SectionHandle]) -> list[list[int]]:
    """Sections that must stay adjacent. The last chain, often empty, falls into the next rule."""
    chains: list[list[int]] = [[]]
    for section in members:
        chains[-1].append(section.id)
        if not (section.flags & elf.SHF_EXECINSTR and target.may_fall_through(section.contents)):
            chains.append([])
    return chains


@cython.cfunc
def _count_calls(relocator: Relocator, sections: dict[int, int]) -> dict[tuple[int, int], int]:
    graph, table = relocator.graph, relocator.table
    calls: dict[tuple[int, int], int] = {}
    caller: Index
    for caller in sections:
        section = graph.sections + caller
        for i in range(section.relocation_count):
            row = section.relocations + i
            if row.type < table.count and table.rows[row.type].subject == kinds.CALLEE:
                callee = graph.symbols[symbol_of(graph, section, row)].section
                if callee != caller and callee in sections:
                    pair = min(caller, callee), max(caller, callee)
                    calls[pair] = calls.get(pair, 0) + 1
    return calls

"""What the page's panel says of an item: its line of source, its stack frame, and why it is live.

Items are known by their positions in the report. A function is known by its item's position and its
offset there, such as "12+0", since an alias may start inside an item.
"""

from __future__ import annotations

from itertools import zip_longest
from typing import TYPE_CHECKING

from fitlink.diagnostics import LinkError, show
from fitlink.dwarf import lines
from fitlink.dwarf.images import sections_of
from fitlink.elf import constants as elf
from fitlink.model import kinds
from fitlink.model.handles import SectionHandle
from fitlink.reports import item_kinds

if TYPE_CHECKING:
    from collections.abc import Iterator

    from fitlink.reports.listings.liveness import Chains
    from fitlink.reports.memories import Section
    from fitlink.reports.model import Report

Aliases = dict[int, list[tuple[int, bytes, int]]]


def source_lines(report: Report, aliases: Aliases) -> dict[str, str]:
    """The line of each function's first instruction."""
    image = report.image
    if not image or not any(each.name.endswith(b"debug_line") for each in image.sections):
        return {}
    functions = dict(_functions(report, aliases))
    try:
        rows = lines.source_lines(sections_of(image), functions).rows
    except LinkError:  # The sizes are right without it.
        return {}
    return {functions[start]: line for start, _, line in rows}


def stack_frames(report: Report, aliases: Aliases) -> dict[str, tuple[int, bool]]:
    """Each function's frame, and whether that is only a least amount."""
    frames = next((part.frames for part in report.parts if part.frames), {})
    functions = _functions(report, aliases) if frames else ()
    return {key: frames[address] for address, key in functions if address in frames}


def _functions(report: Report, aliases: Aliases) -> Iterator[tuple[int, str]]:
    """The address and key of each. Those of overlays are left out, as an address names several."""
    for section in _unshared_code(report):
        for position in report.item_rows.positions(section.number):
            _, address, _, _, kind, _ = report.item_rows[position]
            if kind == item_kinds.FUNCTION:
                yield address, f"{position}+0"
                for start, _, _ in aliases.get(position, ()):
                    yield start, f"{position}+{start - address}"


def _unshared_code(report: Report) -> Iterator[Section]:
    code = [each for each in report.sections if each.extent and each.flags & elf.SHF_EXECINSTR]
    code.sort(key=lambda section: section.address)
    reach = 0
    for section, following in zip_longest(code, code[1:]):
        end = section.address + section.extent
        if reach <= section.address and (following is None or end <= following.address):
            yield section
        reach = max(reach, end)


def liveness(report: Report, chains: Chains | None) -> dict[str, object] | str:
    """The input section of each item, and what keeps each of those; or a sentence for them all.

    Sections are numbered from 1. One's user is the item of its keeper that refers to it, or else
    the keeper's name. A root has no keeper, and its user is the reason why it is one.
    """
    if chains is None:
        return "A linked file does not say. The page from the linker's --report does."
    if not chains.inputs.options.gc_sections:
        return "Nothing was dropped, since --gc-sections was not given."
    graph, rows = chains.graph, report.item_rows
    inputs = rows.input_sections()
    positions: dict[int, list[int]] = {}
    for position, section in enumerate(inputs):
        positions.setdefault(section, []).append(position)

    def user_of(section: int) -> int | str:
        if section not in chains.keepers:
            return chains.reason(SectionHandle(graph, section))
        held = positions.get(chains.keepers[section], [])
        if len(held) == 1:
            return held[0]
        keeper = SectionHandle(graph, chains.keepers[section])
        if held and (use := chains.first_use(section, keeper)):
            return rows.position_at(keeper.output - 1, keeper.address_of(use[0]))
        owner = str(report.owners[keeper.file.number])
        return show(keeper.name) + f" in {owner}" * bool(owner)

    handles = (SectionHandle(graph, section) for section in positions)
    own = (each.id for each in handles if each.file.number and not each.state & kinds.SYNTHETIC)
    order = list(dict.fromkeys([*own, *chains.keepers, *chains.keepers.values()]))
    numbers = {section: number for number, section in enumerate(order, 1)}
    return {
        "sections": [numbers.get(section, 0) for section in inputs],
        "keepers": [0, *(numbers.get(chains.keepers.get(section, 0), 0) for section in order)],
        "users": ["", *map(user_of, order)],
    }

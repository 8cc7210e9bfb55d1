"""Where the indexes join a link: one is given a place before layout, and both are made after it."""

from __future__ import annotations

from fitlink.elf import constants as elf
from fitlink.model.handles import add_section
from fitlink.model.members import Members
from fitlink.passes.debug_info.gdb_index import NAME, make_gdb_index
from fitlink.passes.debug_info.output_dwarf import OutputDwarf

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.diagnostics import Diagnostic
    from fitlink.model.graph import Graph
    from fitlink.model.statements import OutputSection
    from fitlink.targets.base import Target


def reserve_gdb_index(graph: Graph, orphans: dict[bytes, Members]) -> None:
    """It is not loaded, so its true size will move no address."""
    section = add_section(graph, NAME, elf.SHT_PROGBITS, 0, 4)
    section.reserve(4)
    orphans.setdefault(NAME, Members(graph)).append(section.id)


def make_indexes(target: Target, outputs: list[OutputSection]) -> list[Diagnostic]:
    sections = OutputDwarf(target.relocator, outputs)
    if target.options.debug_names:
        from fitlink.passes.debug_info.debug_names import merge_name_indexes

        merge_name_indexes(sections)
    return make_gdb_index(sections) if target.options.gdb_index else []

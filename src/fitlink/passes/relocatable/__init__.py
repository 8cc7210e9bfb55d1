"""The passes that only a partial link (-r) needs."""

from __future__ import annotations

from fitlink.elf import constants as elf
from fitlink.model.handles import add_section

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.passes.inputs.loaded import Inputs
    from fitlink.passes.output.headers import OutputFile
    from fitlink.passes.relocatable.groups import Groups
    from fitlink.passes.relocatable.unscripted_sections import UnscriptedSections


def add_stack_note(inputs: Inputs, unscripted: UnscriptedSections) -> None:
    """Tell the final link whether the stack must be executable, if anything has said."""
    chosen = inputs.options.executable_stack
    if chosen is not None or any(file.has_stack_note for file in inputs.objects):
        asked = any(file.needs_executable_stack for file in inputs.objects)
        flags = elf.SHF_EXECINSTR * (asked if chosen is None else chosen)
        unscripted.add(add_section(inputs.graph, b".note.GNU-stack", elf.SHT_PROGBITS, flags).id)


def finish_object_file(file: OutputFile, groups: Groups) -> None:
    """A group names its signature and its members by index, so it is filled in last."""
    entries = file.number_sections()
    groups.find_symbols(entries)
    table = file.place_sections(entries)
    groups.finish(table, entries)
    file.add_headers(table)

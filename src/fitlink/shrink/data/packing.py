"""The changes that packing a section makes to a link."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from fitlink.diagnostics import error, show
from fitlink.elf import constants as elf
from fitlink.elf.packed_data import DESTINATION, PACKED, pack
from fitlink.model.handles import global_symbol, sections_of
from fitlink.model.statements import DOT, Assignment, Data, flatten
from fitlink.passes.output.write import rendered

if TYPE_CHECKING:
    from collections.abc import Callable

    from fitlink.model.statements import OutputSection, Script
    from fitlink.passes.inputs.loaded import Inputs
    from fitlink.targets.base import Target


class Redirection(NamedTuple):
    """A relocation that gets another symbol, named in a way that holds for every load."""

    file: bytes
    section: int
    offset: int
    old: bytes
    new: bytes


def script_words(script: Script) -> list[Data]:
    return [each for each in flatten(script.statements) if isinstance(each, Data)]


@dataclass(frozen=True)
class Packing:
    """`sections` are the one that is packed, and then any empty ones that were loaded with it."""

    sections: tuple[bytes, ...]
    redirections: tuple[Redirection, ...] = ()
    words: tuple[int, ...] = ()  # Those of the script's that held the load address.
    entry: bytes = b""

    def redirect(self, inputs: Inputs) -> None:
        """Before garbage is collected."""
        words = script_words(inputs.script)
        address = "ADDR", self.sections[0]
        inputs.script.statements.append(Assignment(DESTINATION, address))
        for number in self.words:
            words[number].value = address
        for each in self.redirections:
            _redirect(inputs, each)

    def layout_step(self, inputs: Inputs, target: Target) -> Callable[[], bool]:
        """Once orphans are placed. The packed copy only grows, so that the layout settles."""
        outputs = {each.name: each for each in inputs.script.outputs()}
        for name in self.sections:
            outputs[name].load_region_name, outputs[name].load_start = None, ("ADDR", name)
        section, symbol = outputs[self.sections[0]], global_symbol(inputs.graph, PACKED)
        section.kind = "NOLOAD"
        # Other techniques may drop variables, and the routine writes whole words.
        section.align = ("MAX", section.align or 4, 4)
        section.commands.append(Assignment(DOT, ("ALIGN", 4)))

        def pack_again() -> bool:
            packed, room = pack(_first_values(target, section)), symbol.section.size
            symbol.section.contents = packed.ljust(room, b"\0")
            symbol.size = symbol.section.size
            return len(packed) > room

        return pack_again


def _redirect(inputs: Inputs, change: Redirection) -> None:
    old, new = (global_symbol(inputs.graph, name).id for name in (change.old, change.new))
    files = (file for file in inputs.objects if file.label == change.file)
    found = [
        (section, number)
        for file in files
        for section in sections_of(inputs.graph, file)
        if section.index == change.section
        for number, (offset, _, symbol, _) in enumerate(section.relocations)
        if (offset, symbol) == (change.offset, old)
    ]
    if len(found) != 1:
        message = (
            f"{len(found)} files of this name have the start-up code's use of {show(change.old)}"
        )
        raise error("shrink", message, place=show(change.file))
    [(section, number)] = found
    rows = section.relocations
    rows[number] = (*rows[number][:2], new, rows[number][3])
    section.relocations = rows


def _first_values(target: Target, section: OutputSection) -> bytes:
    section.type, section.offset = elf.SHT_PROGBITS, 0
    try:
        return rendered(target, [section], section.size)
    finally:
        section.type = elf.SHT_NOBITS

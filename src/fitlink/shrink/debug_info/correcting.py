"""Correcting all that each object says of its code."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fitlink.diagnostics import Diagnostic, error, warning
from fitlink.dwarf.sections import Sections
from fitlink.shrink.debug_info.entries import Entries
from fitlink.shrink.debug_info.frames import correct_frames
from fitlink.shrink.debug_info.lines import correct_lines
from fitlink.shrink.debug_info.tables import read_tables

if TYPE_CHECKING:
    from collections.abc import Iterator

    from fitlink.shrink.moves import Moves
    from fitlink.targets.base import Target


def correct_debug_info(target: Target, moves: Moves) -> Iterator[Diagnostic]:
    """This must come before the symbols move."""
    for file in target.graph.files[1:]:
        tables = read_tables(moves, file.number)
        if not tables:
            continue
        sections = Sections({name: table.resolved for name, table in tables.items()}, str(file))
        correct_lines(sections, tables[b".debug_line"])
        for name in (b".debug_frame", b".eh_frame"):
            if not correct_frames(tables[name], target.word_size, name == b".eh_frame"):
                message = "cannot read the call frame information"
                raise error("damaged-input", message, place=f"{file}:({name.decode()})")
        entries = Entries(sections, tables)
        if tables[b".debug_abbrev"].resolved:
            entries.correct()
        if entries.is_split:
            message = "--shrink cannot correct the .dwo file, so its variables may be misplaced"
            yield warning("shrink-split-dwarf", message, place=str(file))
        for table in tables.values():
            table.write_back()

"""Sending the finished image to its sink: a new file, a device or memory."""

from __future__ import annotations

from fitlink.files import copy_file, is_stream
from fitlink.passes import complain
from fitlink.passes.output.write import Writer
from fitlink.synthetic.notes import HEADER_SIZE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import BinaryIO

    from fitlink.model.outcome import Outcome
    from fitlink.passes.output.headers import OutputFile
    from fitlink.synthetic.sections import SyntheticSections


def write_output(file: OutputFile, tables: SyntheticSections, outcome: Outcome) -> None:
    def render(writer: Writer) -> None:
        digests = writer.render(tables.build_id_digest)
        complain.of_relocations(file.target, outcome)
        note, digest = tables.build_id, tables.build_id_digest
        if digest and note.output and (home := file.outputs[note.output - 1]).stored:
            build_id = digest(b"".join(digests))
            note.contents = note.contents[:HEADER_SIZE] + build_id
            writer.overwrite(home.offset + note.address - home.address + HEADER_SIZE, build_id)

    if outcome.options.format in ("", "elf"):
        _send(Writer(file.target, file.parts), file.size, render, outcome)
        return
    if tables.build_id_digest:  # The id is that of the ELF file, which a debugger will be given.
        writer = Writer(file.target, file.parts)
        _scratch = writer.to_memory(file.size)
        render(writer)
    _write_load_image(file, outcome)


def _write_load_image(file: OutputFile, outcome: Outcome) -> None:
    from fitlink.passes.output import flash_formats

    def render(writer: Writer) -> None:
        writer.render(None)
        complain.of_relocations(file.target, outcome)

    def render_binary(writer: Writer) -> None:
        render(writer)
        # Threads write in any order and skip zeros. Of sections that overlap, the last must show.
        shared = flash_formats.overlapping(sections)
        for section in filter(shared.__contains__, file.sections):
            offset, section.offset = section.offset, 0
            alone = Writer(file.target, [section])
            contents = alone.to_memory(section.size)
            alone.render(None)
            writer.overwrite(offset, contents)

    options, sections = outcome.options, flash_formats.stored_sections(file.sections)
    if options.format == "binary":
        size = flash_formats.spread(sections, outcome)
        _send(Writer(file.target, sections), size, render_binary, outcome)
        return
    from fitlink.passes.output.hex_records import as_records

    size = flash_formats.pack(sections)
    writer = Writer(file.target, sections)
    packed = writer.to_memory(size)
    render(writer)
    outcome.image = as_records(options.format, sections, packed, file.entry & 0xFFFF_FFFF)
    if options.output:
        outcome.outputs.write(options.output, outcome.image)


def _send(writer: Writer, size: int, render: Callable[[Writer], None], outcome: Outcome) -> None:
    def stream(file: BinaryIO) -> None:
        writer.to_file(file.fileno(), size)
        render(writer)
        if outcome.options.keeps_image:
            outcome.image = copy_file(file.fileno())

    path = outcome.options.output
    if path and not is_stream(path):
        outcome.outputs.write(path, stream, executable=not outcome.options.relocatable)
        return
    outcome.image = writer.to_memory(size)
    render(writer)
    if path:
        outcome.outputs.write(path, outcome.image)

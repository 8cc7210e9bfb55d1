"""Sending the finished image to its sink: a new file, a device or memory."""

from __future__ import annotations

from fitlink.files import copy_file, is_stream, map_file
from fitlink.native.host import MOVES_MAPPED_FILES
from fitlink.passes.output.write import Writer, rendered
from fitlink.synthetic.notes import HEADER_SIZE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import BinaryIO

    from fitlink.model.outcome import Outcome
    from fitlink.passes.output.headers import OutputFile
    from fitlink.synthetic.sections import SyntheticSections

SMALL_PART = 4096  # If parts are smaller on average, it is quicker to write them all at once.


class Sink:
    """Sends an image where the options say. To put it somewhere else, override `send`."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome, self.options = outcome, outcome.options

    def write(self, file: OutputFile, tables: SyntheticSections, check: Callable[[], None]) -> None:
        """`check` raises if a relocation has failed, before the output gets its name."""

        def render(writer: Writer) -> None:
            digests = writer.render(tables.build_id_digest)
            check()
            note, digest = tables.build_id, tables.build_id_digest
            if digest and note.output and (home := file.outputs[note.output - 1]).stored:
                build_id = digest(b"".join(digests))
                note.contents = note.contents[:HEADER_SIZE] + build_id
                writer.overwrite(home.offset + note.address - home.address + HEADER_SIZE, build_id)

        if self.options.finishes_image:
            self._write_finished(file, render)
            return
        if self.options.format in ("", "elf"):
            self._write_elf(file, render)
            return
        if tables.build_id_digest:  # The id is that of the ELF file, which a debugger is given.
            writer = Writer(file.target, file.parts)
            _scratch = writer.to_memory(file.size)
            render(writer)
        self._write_flash_image(file, check)

    def send(self, writer: Writer, size: int, render: Callable[[Writer], None]) -> None:
        """Give the writer its destination, and then have it render."""
        outcome, options, path = self.outcome, self.options, self.options.output

        def stream(file: BinaryIO) -> None:
            writer.to_file(file.fileno(), size)
            render(writer)
            if options.keeps_image:
                may_map = options.map_inputs and size and MOVES_MAPPED_FILES
                outcome.image = (map_file if may_map else copy_file)(file.fileno())

        if path and not is_stream(path):
            outcome.outputs.write(path, stream, executable=not options.relocatable)
            return
        outcome.image = writer.to_memory(size)
        render(writer)
        if path:
            outcome.outputs.write(path, outcome.image)

    def _write_elf(self, file: OutputFile, render: Callable[[Writer], None]) -> None:
        writer = Writer(file.target, file.parts)
        if self.options.output and file.size < SMALL_PART * len(file.parts):
            image = writer.to_memory(file.size)
            render(writer)
            self._send_whole(file, image)
        else:
            self.send(writer, file.size, render)

    def _send_whole(self, file: OutputFile, image: bytes) -> None:
        self.send(Writer(file.target, []), len(image), lambda writer: writer.overwrite(0, image))

    def _write_finished(self, file: OutputFile, render: Callable[[Writer], None]) -> None:
        from fitlink.passes.output.finishing import finish_image

        writer = Writer(file.target, file.parts)
        elf_file = writer.to_memory(file.size)
        render(writer)
        images = finish_image(file, elf_file, self.outcome)
        self._send_whole(file, images[self.options.format or "elf"])
        for form, path in self.options.extra_outputs:
            self.outcome.outputs.write(path, images[form], executable=form == "elf")

    def _write_flash_image(self, file: OutputFile, check: Callable[[], None]) -> None:
        from fitlink.passes.output import flash_formats

        def render_binary(writer: Writer) -> None:
            writer.render(None)
            check()
            # Threads write in any order and skip zeros. Of overlapping sections the last must show.
            shared = flash_formats.overlapping(sections)
            for section in filter(shared.__contains__, file.sections):
                offset, section.offset = section.offset, 0
                writer.overwrite(offset, rendered(file.target, [section], section.size))

        outcome, options = self.outcome, self.options
        sections = flash_formats.stored_sections(file.sections)
        if options.format == "binary":
            size = flash_formats.spread(sections, outcome)
            self.send(Writer(file.target, sections), size, render_binary)
            return
        from fitlink.passes.output.hex_records import as_records, write_records

        packed = rendered(file.target, sections, flash_formats.pack(sections))
        check()
        image = options.format, sections, packed, file.entry & 0xFFFF_FFFF
        if options.output and not options.keeps_image:
            outcome.outputs.write(options.output, lambda text: write_records(*image, text.write))
            return
        outcome.image = as_records(*image)
        if options.output:
            outcome.outputs.write(options.output, outcome.image)

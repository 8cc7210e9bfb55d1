"""Sending the finished image to its sink: a new file, a device or memory."""

from __future__ import annotations

from fitlink.files import NewFile, is_special, write_file
from fitlink.passes import complain
from fitlink.passes.write import Writer
from fitlink.synthetic.notes import HEADER_SIZE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.outcome import Outcome
    from fitlink.passes.headers import OutputFile
    from fitlink.synthetic.tables import Tables


def write_output(file: OutputFile, tables: Tables, outcome: Outcome) -> None:
    options = file.target.options
    writer = Writer(file.target, file.parts)
    if options.output and not is_special(options.output) and options.format in ("", "elf"):
        with NewFile(options.output, executable=True) as descriptor:
            writer.to_file(descriptor, file.size)
            _render(writer, file, tables, outcome)
        return
    outcome.image = writer.to_memory(file.size)
    _render(writer, file, tables, outcome)
    if options.output:
        write_file(options.output, outcome.image)


def _render(writer: Writer, file: OutputFile, tables: Tables, outcome: Outcome) -> None:
    note, digest = tables.build_id, tables.build_id_digest
    digests = writer.render(digest)
    complain.of_relocations(file.target, outcome)
    if digest and note.output and (home := file.outputs[note.output - 1]).stored:
        offset = home.offset + note.address - home.address + HEADER_SIZE
        writer.overwrite(offset, digest(b"".join(digests)))

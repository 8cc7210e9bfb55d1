"""--compress-debug-sections: each is relocated into memory, and replaced by its compressed form."""

from __future__ import annotations

from fitlink.elf import constants as elf
from fitlink.elf.compression import compress_sections
from fitlink.model.handles import add_section
from fitlink.model.members import Members
from fitlink.passes.headers import part_of
from fitlink.passes.write import Writer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.statements import OutputSection
    from fitlink.targets.base import Target


def compress_debug_sections(target: Target, sections: list[OutputSection]) -> None:
    """Addresses must be final, and the sections must not have their places in the file yet."""
    graph, word = target.graph, target.word_size
    chosen = [
        section
        for section in sections
        if section.name.startswith(b".debug") and section.stored and not section.allocated
    ]
    size = 0
    for section in chosen:
        section.offset = size
        size += section.size
    writer = Writer(target, chosen)
    image = memoryview(writer.to_memory(size))
    writer.render(None)

    plain = [(image[each.offset : each.offset + each.size], each.alignment) for each in chosen]
    packed = compress_sections(plain, target.options.debug_compression, word, graph.threads)
    for section, contents in zip(chosen, packed, strict=True):
        holder = add_section(graph, section.name, section.type, 0)
        holder.contents, holder.address = contents, section.address
        members = Members(graph)
        members.append(holder.id)
        section.commands, section.literals = part_of(members, 0, 0).commands, []
        section.size, section.alignment = len(contents), word
        section.flags |= elf.SHF_COMPRESSED

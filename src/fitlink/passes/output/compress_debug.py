"""--compress-debug-sections: each is relocated into memory, and replaced by its compressed form."""

from __future__ import annotations

from fitlink.elf import constants as elf
from fitlink.elf.compression import compress_sections
from fitlink.passes.output.write import rendered, replace_contents

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.model.graph import Graph
    from fitlink.model.statements import OutputSection
    from fitlink.targets.base import Target


def compress_debug_sections(
    graph: Graph, target: Target, sections: list[OutputSection], algorithm: str
) -> None:
    """Addresses must be final, and the sections must not have their places in the file yet."""
    word = target.word_size
    debugging = (section for section in sections if section.name.startswith(b".debug"))
    chosen = [section for section in debugging if section.stored and not section.allocated]
    size = 0
    for section in chosen:
        section.offset = size
        size += section.size
    image = memoryview(rendered(target, chosen, size))

    plain = [(image[each.offset : each.offset + each.size], each.alignment) for each in chosen]
    packed = compress_sections(plain, algorithm, word, graph.thread_pool)
    for section, contents in zip(chosen, packed, strict=True):
        replace_contents(graph, section, contents)
        section.alignment = word
        section.flags |= elf.SHF_COMPRESSED

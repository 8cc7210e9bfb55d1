"""The kernels of a cubin. The layout is inferred from what `cuobjdump --dump-elf` prints.

A kernel has sections named after it for its code, memories and attributes. Its registers and
stack are in the attributes of the whole file, `.nv.info`, by the index of its symbol.
"""

from __future__ import annotations

from collections.abc import Iterator
from struct import Struct

from fitlink.containers.kernels.kernel import Kernel
from fitlink.diagnostics import show
from fitlink.elf import constants as elf
from fitlink.elf.image import Image, SectionHeader

STO_CUDA_ENTRY = 0x10
ATTRIBUTE = Struct("<BBH")  # format, kind, and a small value or else the size of one that follows
SIZED_FORMAT = 4
PAIR = Struct("<II")
FRAME_SIZE, MIN_STACK_SIZE, REGCOUNT, ANNOTATIONS = 0x11, 0x12, 0x2F, 0x55
SPILL_OR_REFILL = 1
CUDA_VERSION, FIRST_TO_MARK_SPILLS = 0x37, 126  # ptxas 12.6 marks them, and 12.4 does not.
NO_BOUND = 0xFFFF_FFFF
REGISTERS_SHIFT = 24  # Older cubins have the count in the top byte of the code's sh_info.


def read(image: Image) -> Iterator[Kernel]:
    sections = {section.name: section for section in image.sections}
    table = sections.get(b".symtab")
    if not table:
        return
    figures = {
        (kind, index): amount
        for kind, value in _attributes(image, sections.get(b".nv.info"))
        if kind in (FRAME_SIZE, MIN_STACK_SIZE, REGCOUNT)
        for index, amount in _pairs(value)
    }

    def size_of(name: bytes) -> int:
        return sections[name].size if name in sections else 0

    for index, name in _entry_points(image, table):
        text = sections.get(b".text." + name)
        if not text:
            raise image.damaged(f"the kernel {show(name)} has no section of code")
        # Relocatable code has no figure for its stack until its callees are linked.
        stack = figures.get((MIN_STACK_SIZE, index))
        is_bounded = stack not in (None, NO_BOUND)
        frame = figures.get((FRAME_SIZE, index), 0)
        attributes = sections.get(b".nv.info." + name)
        spills = _count_spills(image, attributes)
        may_hide_spills = (frame or stack) and not spills and not _marks_spills(image, attributes)
        yield Kernel(
            symbol=name,
            code=text.size,
            registers=figures.get((REGCOUNT, index), text.info >> REGISTERS_SHIFT),
            shared=size_of(b".nv.shared." + name),
            stack=frame if stack == NO_BOUND else stack or 0,
            stack_is_bounded=is_bounded,
            spills=spills,
            spills_are_counted=not may_hide_spills,
            local=size_of(b".nv.local." + name),
            constant=size_of(b".nv.constant0." + name),
        )


def _entry_points(image: Image, table: SectionHeader) -> Iterator[tuple[int, bytes]]:
    """Most symbols are not kernels, so only st_other is read of each."""
    names, rows = bytes(image.contents(image.linked_section(table))), image.contents(table)
    layout = image.layouts.symbol
    other_at = 5 if image.word_size == 8 else 13
    rows = rows[: len(rows) - len(rows) % layout.size]
    for index, other in enumerate(rows[other_at :: layout.size]):
        if other & STO_CUDA_ENTRY:
            row = rows[index * layout.size :][: layout.size]
            is_defined = any(row[other_at + 1 : other_at + 3])
            if row[other_at - 1] & 15 == elf.STT_FUNC and is_defined:
                start = layout.unpack(row)[0]
                yield index, names[start : names.find(0, start)]


def _attributes(image: Image, section: SectionHeader | None) -> Iterator[tuple[int, memoryview]]:
    """The kind and the value of each attribute that has a size."""
    data, offset = image.contents(section) if section else memoryview(b""), 0
    while offset + ATTRIBUTE.size <= len(data):
        form, kind, size = ATTRIBUTE.unpack_from(data, offset)
        offset += ATTRIBUTE.size
        if form > SIZED_FORMAT or (form == SIZED_FORMAT and offset + size > len(data)):
            raise image.damaged(f"attribute {kind:#x} is cut short, or has an unknown format")
        if form == SIZED_FORMAT:
            yield kind, data[offset : offset + size]
            offset += size


def _pairs(value: memoryview) -> Iterator[tuple[int, int]]:
    return PAIR.iter_unpack(value[: len(value) - len(value) % PAIR.size])


def _marks_spills(image: Image, section: SectionHeader | None) -> bool:
    return any(
        kind == CUDA_VERSION and int.from_bytes(value, "little") >= FIRST_TO_MARK_SPILLS
        for kind, value in _attributes(image, section)
    )


def _count_spills(image: Image, section: SectionHeader | None) -> int:
    if not section or bytes([SIZED_FORMAT, ANNOTATIONS]) not in bytes(image.contents(section)):
        return 0
    return sum(
        annotation == SPILL_OR_REFILL
        for kind, value in _attributes(image, section)
        if kind == ANNOTATIONS
        for annotation, _ in _pairs(value)
    )

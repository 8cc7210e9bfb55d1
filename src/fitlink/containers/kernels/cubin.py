"""The kernels of a cubin. The layout is inferred from what `cuobjdump --dump-elf` prints.

A kernel has sections named after it for its code, memories and attributes. Its registers and
stack are in the attributes of the whole file, `.nv.info`, by the index of its symbol.
"""

from __future__ import annotations

import cython
from cython.cimports.cpython.memoryview import PyMemoryView_GET_BUFFER
from cython.cimports.fitlink.native.bytes import read16, read32
from cython.cimports.fitlink.native.types import Bytes, u8, u32, u64

from fitlink.containers.entry import Entry
from fitlink.containers.kernels.kernel import Kernel
from fitlink.diagnostics import show
from fitlink.elf import constants as elf
from fitlink.elf.image import Image, SectionHeader

STO_CUDA_ENTRY = cython.declare(u8, 0x10)
# An attribute has a format, a kind, and a small value or else the size of one that follows.
ATTRIBUTE_SIZE = cython.declare(u64, 4)
SIZED_FORMAT = cython.declare(u8, 4)
FRAME_SIZE = cython.declare(u8, 0x11)
MIN_STACK_SIZE = cython.declare(u8, 0x12)
REGCOUNT = cython.declare(u8, 0x2F)
CUDA_VERSION = cython.declare(u8, 0x37)
ANNOTATIONS = cython.declare(u8, 0x55)
SPILL_OR_REFILL = cython.declare(u32, 1)
FIRST_TO_MARK_SPILLS = 126  # ptxas 12.6 marks them, and 12.4 does not.
NO_BOUND = 0xFFFF_FFFF
REGISTERS_SHIFT = 24  # Older cubins have the count in the top byte of the code's sh_info.


@cython.final
@cython.cclass
class Attributes:
    """What one section of attributes says."""

    figures: dict[tuple[int, int], int]  # By kind, and by the index of a symbol.
    spills: u64
    marks_spills: cython.bint

    def __init__(self, image: Image, section: SectionHeader | None) -> None:
        self.figures = {}
        contents = image.contents(section) if section else memoryview(b"")
        data = cython.cast(Bytes, PyMemoryView_GET_BUFFER(contents).buf)
        end: u64 = len(contents)
        offset: u64 = 0
        while offset + ATTRIBUTE_SIZE <= end:
            form, kind = data[offset], data[offset + 1]
            size: u64 = read16(data + offset + 2) if form == SIZED_FORMAT else 0
            offset += ATTRIBUTE_SIZE
            if form > SIZED_FORMAT or offset + size > end:
                raise image.damaged(f"attribute {kind:#x} is cut short, or has an unknown format")
            if kind == CUDA_VERSION:
                version = int.from_bytes(contents[offset : offset + size], "little")
                self.marks_spills |= version >= FIRST_TO_MARK_SPILLS
            for pair in range(size // 8):
                self.add_pair(kind, data + offset + 8 * pair)
            offset += size

    @cython.cfunc
    def add_pair(self, kind: u8, pair: Bytes) -> cython.int:
        if kind in (FRAME_SIZE, MIN_STACK_SIZE, REGCOUNT):
            self.figures[kind, read32(pair)] = read32(pair + 4)
        elif kind == ANNOTATIONS and read32(pair) == SPILL_OR_REFILL:
            self.spills += 1
        return 0


def read(image: Image, entry: Entry) -> list[Kernel]:
    sections = {section.name: section for section in image.sections}
    table = sections.get(b".symtab")
    if not table:
        return []
    figures = Attributes(image, sections.get(b".nv.info")).figures
    kernels = []
    for index, name in _entry_points(image, table):
        text = sections.get(b".text." + name)
        if not text:
            raise image.damaged(f"the kernel {show(name)} has no section of code")
        # Relocatable code has no figure for its stack until its callees are linked.
        stack = figures.get((MIN_STACK_SIZE, index))
        frame = figures.get((FRAME_SIZE, index), 0)
        own = Attributes(image, sections.get(b".nv.info." + name))
        kernel = Kernel(
            symbol=name,
            code=text.size,
            registers=figures.get((REGCOUNT, index), text.info >> REGISTERS_SHIFT),
            shared=_size_of(sections.get(b".nv.shared." + name)),
            stack=frame if stack == NO_BOUND else stack or 0,
            stack_is_bounded=stack not in (None, NO_BOUND),
            spills=own.spills,
            spills_are_counted=bool(own.spills or own.marks_spills or not (frame or stack)),
            local=_size_of(sections.get(b".nv.local." + name)),
            constant=_size_of(sections.get(b".nv.constant0." + name)),
            architecture=entry.architecture,
            origin=entry.origin,
        )
        kernels.append(kernel)
    return kernels


def _size_of(section: SectionHeader | None) -> int:
    return section.size if section else 0


def _entry_points(image: Image, table: SectionHeader) -> list[tuple[int, bytes]]:
    names, rows = bytes(image.contents(image.linked_section(table))), image.contents(table)
    data = cython.cast(Bytes, PyMemoryView_GET_BUFFER(rows).buf)
    width: u64 = image.layouts.symbol.size
    other_at: u64 = 5 if image.word_size == 8 else 13
    count: u64 = len(rows) // width
    found = []
    for index in range(count):
        row = data + index * width
        is_entry: cython.bint = row[other_at] & STO_CUDA_ENTRY and read16(row + other_at + 1)
        if is_entry and row[other_at - 1] & 15 == elf.STT_FUNC:
            start = read32(row)
            found.append((index, names[start : names.find(0, start)]))
    return found

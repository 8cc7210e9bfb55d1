"""The kernels of an AMD code object, from its metadata notes, which are in MessagePack.

See "Code Object V3 Metadata" and its successors in LLVM's "User Guide for AMDGPU Backend".
"""

from __future__ import annotations

from collections.abc import Iterator
from struct import Struct
from typing import Annotated

import msgspec

from fitlink.containers.entry import Entry
from fitlink.containers.kernels.kernel import Kernel
from fitlink.diagnostics import show
from fitlink.elf import amdgpu
from fitlink.elf import constants as elf
from fitlink.elf.image import Image

NOTE = Struct("<III")
NOTE_ALIGNMENT = 4
OWNER, NT_AMDGPU_METADATA = b"AMDGPU\0", 32

Count = Annotated[int, msgspec.Meta(ge=0)]


class KernelMetadata(msgspec.Struct, rename=lambda name: f".{name}"):
    symbol: str
    group_segment_fixed_size: Count
    private_segment_fixed_size: Count
    sgpr_count: Count
    vgpr_count: Count
    agpr_count: Count = 0
    sgpr_spill_count: Count = 0
    vgpr_spill_count: Count = 0
    uses_dynamic_stack: bool = False


class Metadata(msgspec.Struct):
    kernels: list[KernelMetadata] = msgspec.field(default=[], name="amdhsa.kernels")


def has_metadata(image: Image) -> bool:
    """Version 2 has it in YAML, and the runtimes for graphics have forms of their own."""
    runtime, version = image.data[amdgpu.OS_ABI]
    return runtime == amdgpu.HSA and version > 0


def read(image: Image, entry: Entry) -> Iterator[Kernel]:
    sizes = {symbol.name: symbol.size for symbol in image.symbols if symbol.type == elf.STT_FUNC}
    for note in _metadata_notes(image):
        try:
            metadata = msgspec.msgpack.decode(note, type=Metadata)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as cause:
            raise image.damaged(f"its metadata cannot be read ({cause})") from None
        for each in metadata.kernels:
            name = each.symbol.removesuffix(".kd").encode()
            if name not in sizes:
                raise image.damaged(f"the kernel {show(name)} has no symbol")
            yield Kernel(
                symbol=name,
                code=sizes[name],
                registers=each.vgpr_count,
                shared=each.group_segment_fixed_size,
                stack=each.private_segment_fixed_size,
                stack_is_bounded=not each.uses_dynamic_stack,
                spills=each.vgpr_spill_count + each.sgpr_spill_count,
                scalar_registers=each.sgpr_count,
                accumulator_registers=each.agpr_count,
                architecture=entry.architecture,
                origin=entry.origin,
            )


def _metadata_notes(image: Image) -> Iterator[memoryview]:
    """A code object that was linked from several objects has a note from each."""
    for section in image.sections:
        data, offset = image.contents(section) if section.type == elf.SHT_NOTE else b"", 0
        while offset + NOTE.size <= len(data):
            name_size, size, kind = NOTE.unpack_from(data, offset)
            name_at = offset + NOTE.size
            start = name_at + name_size + -name_size % NOTE_ALIGNMENT
            if start + size > len(data):
                raise image.damaged("a note runs past the end of its section")
            if (data[name_at : name_at + name_size], kind) == (OWNER, NT_AMDGPU_METADATA):
                yield memoryview(data[start : start + size])
            offset = start + size + -size % NOTE_ALIGNMENT

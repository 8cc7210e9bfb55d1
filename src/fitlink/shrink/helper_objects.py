"""Routines of our own, as an object that goes through the link like any other."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from fitlink.elf import constants as elf
from fitlink.elf.object_writer import ObjectWriter
from fitlink.model.options import Input, Mode
from fitlink.targets.cpus import cpu_of

if TYPE_CHECKING:
    from collections.abc import Iterable

    from fitlink.elf.image import Image

CODE = elf.SHF_ALLOC | elf.SHF_EXECINSTR


class Routine(NamedTuple):
    """`code` is one number for each instruction, and `words` are the symbols of a pool after it."""

    name: bytes
    code: tuple[int, ...]
    words: tuple[bytes, ...] = ()
    calls: tuple[tuple[int, int, bytes], ...] = ()  # Offsets, relocation types and symbols.


def helper_object(
    label: bytes, image: Image, routines: Iterable[Routine], tables: Iterable[bytes] = ()
) -> Input:
    """An object that can be linked with those of an image. `tables` are filled in by the link."""
    cpu = cpu_of(image)
    writer = ObjectWriter(cpu.object_machine(image.flags))
    width = 2 if cpu.code_bit else 4
    sections = {}
    for routine in routines:
        code = b"".join(each.to_bytes(width, "little") for each in routine.code)
        pool = len(code) + (-len(code) % 4 if routine.words else 0)
        data = code.ljust(pool + 4 * len(routine.words), b"\0")
        section = writer.add_section(b".text." + routine.name, CODE, 4, data)
        sections[routine] = section, pool, len(data)
        marks = [(b"$t", 0), (b"$d", len(code))][: 1 + bool(routine.words)]
        for mark, offset in marks if cpu.code_bit else []:
            writer.add_symbol(mark, section, offset, binding=elf.STB_LOCAL)
    symbols = {
        routine.name: writer.add_symbol(routine.name, section, cpu.code_bit, size, elf.STT_FUNC)
        for routine, (section, _, size) in sections.items()
    }
    for name in tables:
        section = writer.add_section(b".rodata." + name, elf.SHF_ALLOC, 4, bytes(4))
        symbols[name] = writer.add_symbol(name, section, 0, 4, elf.STT_OBJECT)
    for routine, (section, pool, _) in sections.items():
        words = ((pool + 4 * n, cpu.pointer_type, name) for n, name in enumerate(routine.words))
        rows = []
        for offset, kind, name in (*routine.calls, *words):
            if name not in symbols:
                symbols[name] = writer.add_symbol(name, elf.SHN_UNDEF)
            rows.append((offset, kind, symbols[name], 0))
        if rows:
            writer.add_relocations(section, rows)
    return Input("file", label, Mode(), writer.to_bytes())

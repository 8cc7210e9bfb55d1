"""The object form, and the few instructions that register a blob at start-up.

Those instructions load the symbol's name, the blob's address and the function to call from a
table of three pointers, and jump. Only full-width relocations then refer to the blob, so the
linker may put it at any distance.
"""

import os

from fitlink.diagnostics import error
from fitlink.elf import constants as elf
from fitlink.elf.object_writer import Machine, ObjectWriter, Wrapper
from fitlink.pack.blob import Blob
from fitlink.pack.embedding import SIZE_WIDTH, Embedding
from fitlink.targets import target_class
from fitlink.targets.cpus import CPUS

# Linkers read what follows an @ as a version, and tools drop names that begin with .L.
VALID_SYMBOL = r"[^\0-\x20\x7f@]+"
RESERVED_SYMBOL = r"\.L.*|\.|\$[atdx](\..*)?"
WRITABLE = elf.SHF_ALLOC | elf.SHF_WRITE
ARRAYS = {elf.SHT_INIT_ARRAY: b".init_array", elf.SHT_FINI_ARRAY: b".fini_array"}


def make_object(embedding: Embedding, machine: Machine) -> Blob:
    embedding.check_symbols(VALID_SYMBOL, RESERVED_SYMBOL, "an ELF file")
    size = embedding.blob.size
    wrapper = Wrapper(machine, size, embedding.section.encode(), embedding.alignment)
    symbol = os.fsencode(embedding.symbol)
    if embedding.register:
        name = wrapper.add_section(b".rodata.name", elf.SHF_ALLOC, 1, symbol + b"\0")
        function, arguments = os.fsencode(embedding.register), (name, Wrapper.BLOB)
        add_call(wrapper, b"register." + symbol, function, arguments, elf.SHT_INIT_ARRAY)
    wrapper.add_symbol(symbol, Wrapper.BLOB, 0, size, elf.STT_OBJECT)
    if embedding.size_symbol:
        value = size.to_bytes(SIZE_WIDTH, "little")
        section = wrapper.add_section(b".rodata.size", elf.SHF_ALLOC, SIZE_WIDTH, value)
        wrapper.add_symbol(
            os.fsencode(embedding.size_symbol), section, 0, SIZE_WIDTH, elf.STT_OBJECT
        )
    return Blob(wrapper.head(), embedding.blob)


def start_of(writer: ObjectWriter, section: int) -> int:
    return writer.add_symbol(b"", section, kind=elf.STT_SECTION, binding=elf.STB_LOCAL)


def add_call(
    writer: ObjectWriter, name: bytes, function: bytes, arguments: tuple[int, int], array_type: int
) -> None:
    """Call a function with the addresses of two sections, from `.init_array` or `.fini_array`."""
    word = writer.machine.word_size
    cpu = CPUS.get((writer.machine.number, word))
    stub = target_class(cpu.machine, word).registration if cpu else None
    if cpu is None or stub is None:
        message = f"cannot write start-up code for ELF machine {writer.machine.number}"
        raise error("unknown-target", message, notes=["the .c and .ll forms suit any target"])

    code = writer.add_section(b".text", elf.SHF_ALLOC | elf.SHF_EXECINSTR, 4, stub.code)
    table = writer.add_section(b".data.rel.ro", WRITABLE, word, bytes(3 * word))
    array = writer.add_section(ARRAYS[array_type], WRITABLE, word, bytes(word), array_type)

    for offset, mark in stub.labels:
        writer.add_symbol(mark, code, offset, binding=elf.STB_LOCAL)
    entry = writer.add_symbol(name, code, cpu.code_bit, len(stub.code), elf.STT_FUNC, elf.STB_LOCAL)
    symbols = {"symbol": start_of(writer, table), "start": entry}
    pointers = [start_of(writer, section) for section in arguments]
    pointers.append(writer.add_symbol(function, elf.SHN_UNDEF))

    writer.add_relocations(
        code, [(at, kind, symbols[to], addend) for at, kind, to, addend in stub.relocations]
    )
    writer.add_relocations(
        table, [(index * word, cpu.pointer_type, to, 0) for index, to in enumerate(pointers)]
    )
    writer.add_relocations(array, [(0, cpu.pointer_type, entry, 0)])

"""The object form, and the few instructions that register a blob at start-up.

Those instructions load the symbol's name, the blob's address and the function to call from a
table of three pointers, and jump. Only full-width relocations then refer to the blob, so the
linker may put it at any distance.
"""

import os

from fitlink.diagnostics import error
from fitlink.elf import constants as elf
from fitlink.elf.object_writer import Machine, Wrapper
from fitlink.pack.blob import Blob
from fitlink.pack.embedding import SIZE_WIDTH, Embedding
from fitlink.targets import target_class
from fitlink.targets.cpus import CPUS

# Linkers read what follows an @ as a version, and tools drop names that begin with .L.
VALID_SYMBOL = r"[^\0-\x20\x7f@]+"
RESERVED_SYMBOL = r"\.L.*|\.|\$[atdx](\..*)?"


def make_object(embedding: Embedding, machine: Machine) -> Blob:
    embedding.check_symbols(VALID_SYMBOL, RESERVED_SYMBOL, "an ELF file")
    size = embedding.blob.size
    wrapper = Wrapper(machine, size, embedding.section.encode(), embedding.alignment)
    symbol = os.fsencode(embedding.symbol)
    if embedding.register:
        add_registration(wrapper, symbol, os.fsencode(embedding.register))
    wrapper.add_symbol(symbol, Wrapper.BLOB, 0, size, elf.STT_OBJECT)
    if embedding.size_symbol:
        value = size.to_bytes(SIZE_WIDTH, "little")
        section = wrapper.add_section(b".rodata.size", elf.SHF_ALLOC, SIZE_WIDTH, value)
        wrapper.add_symbol(
            os.fsencode(embedding.size_symbol), section, 0, SIZE_WIDTH, elf.STT_OBJECT
        )
    return Blob(wrapper.head(), embedding.blob)


def add_registration(wrapper: Wrapper, name: bytes, function: bytes) -> None:
    word = wrapper.machine.word_size
    cpu = CPUS.get((wrapper.machine.number, word))
    stub = target_class(cpu.machine, word).registration if cpu else None
    if cpu is None or stub is None:
        message = f"cannot write start-up code for ELF machine {wrapper.machine.number}"
        raise error("unknown-target", message, notes=["the .c and .ll forms suit any target"])

    def start_of(section: int) -> int:
        return wrapper.add_symbol(b"", section, kind=elf.STT_SECTION, binding=elf.STB_LOCAL)

    writable = elf.SHF_ALLOC | elf.SHF_WRITE
    code = wrapper.add_section(b".text", elf.SHF_ALLOC | elf.SHF_EXECINSTR, 4, stub.code)
    text = wrapper.add_section(b".rodata.name", elf.SHF_ALLOC, 1, name + b"\0")
    table = wrapper.add_section(b".data.rel.ro", writable, word, bytes(3 * word))
    array = wrapper.add_section(b".init_array", writable, word, bytes(word), elf.SHT_INIT_ARRAY)

    for offset, mark in stub.labels:
        wrapper.add_symbol(mark, code, offset, binding=elf.STB_LOCAL)
    entry = wrapper.add_symbol(
        b"register." + name, code, cpu.code_bit, len(stub.code), elf.STT_FUNC, elf.STB_LOCAL
    )
    symbols = {"symbol": start_of(table), "start": entry}
    pointers = [start_of(text), start_of(Wrapper.BLOB), wrapper.add_symbol(function, elf.SHN_UNDEF)]

    wrapper.add_relocations(
        code, [(at, kind, symbols[to], addend) for at, kind, to, addend in stub.relocations]
    )
    wrapper.add_relocations(
        table, [(index * word, cpu.pointer_type, to, 0) for index, to in enumerate(pointers)]
    )
    wrapper.add_relocations(array, [(0, cpu.pointer_type, entry, 0)])

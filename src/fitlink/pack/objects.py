"""The object form, and the few instructions that register a blob at start-up.

Those instructions load the symbol's name, the blob's address and the function to call from a
table of three pointers, and jump. Only full-width relocations then refer to the blob, so the
linker may put it at any distance.
"""

from __future__ import annotations

import os

from fitlink.diagnostics import error
from fitlink.elf import constants as elf
from fitlink.elf.object_writer import Machine, Wrapper
from fitlink.pack.blob import Blob
from fitlink.pack.embedding import SIZE_WIDTH, Embedding

# Linkers read what follows an @ as a version, and tools drop names that begin with .L.
VALID_SYMBOL = r"[^\0-\x20\x7f@]+"
RESERVED_SYMBOL = r"\.L.*|\.|\$[atdx](\..*)?"

R_X86_64_64, R_X86_64_PC32 = 1, 2
R_AARCH64_ABS64, R_AARCH64_ADR_PREL_PG_HI21, R_AARCH64_ADD_ABS_LO12_NC = 257, 275, 277
R_ARM_ABS32, R_ARM_REL32 = 2, 3
R_RISCV_32, R_RISCV_64, R_RISCV_PCREL_HI20, R_RISCV_PCREL_LO12_I = 1, 2, 23, 24
TABLE, CODE = range(2)


class Stub:
    """Start-up code. Each relocation is (offset, type, `TABLE` or `CODE`, addend)."""

    def __init__(
        self,
        instructions: list[str],
        relocations: list[tuple[int, int, int, int]],
        pointer_type: int,
        mapping_symbols: dict[bytes, int] | None = None,
        thumb: bool = False,
    ) -> None:
        self.code = bytes.fromhex("".join(instructions))
        self.relocations = relocations
        self.pointer_type = pointer_type
        self.mapping_symbols = mapping_symbols or {}
        self.thumb = thumb


def riscv_stub(loads: list[str], pointer_type: int) -> Stub:
    return Stub(
        [
            "17030000",  # auipc t1, %pcrel_hi(table)
            "13030300",  # addi t1, t1, %pcrel_lo(code)
            *loads,  # a0, a1 and t1, from t1
            "67000300",  # jr t1
        ],
        [(0, R_RISCV_PCREL_HI20, TABLE, 0), (4, R_RISCV_PCREL_LO12_I, CODE, 0)],
        pointer_type,
    )


STUBS = {
    (elf.EM_X86_64, 8): Stub(
        [
            "488d0500000000",  # lea table(%rip), %rax
            "488b38",  # mov (%rax), %rdi
            "488b7008",  # mov 8(%rax), %rsi
            "ff6010",  # jmp *16(%rax)
        ],
        [(3, R_X86_64_PC32, TABLE, -4)],
        R_X86_64_64,
    ),
    (elf.EM_AARCH64, 8): Stub(
        [
            "10000090",  # adrp x16, table
            "10020091",  # add x16, x16, :lo12:table
            "000640a9",  # ldp x0, x1, [x16]
            "100a40f9",  # ldr x16, [x16, #16]
            "00021fd6",  # br x16
        ],
        [(0, R_AARCH64_ADR_PREL_PG_HI21, TABLE, 0), (4, R_AARCH64_ADD_ABS_LO12_NC, TABLE, 0)],
        R_AARCH64_ABS64,
        {b"$x": 0},
    ),
    (elf.EM_ARM, 4): Stub(
        [
            "014b",  # ldr r3, [pc, #4]
            "7b44",  # add r3, pc
            "07cb",  # ldmia r3!, {r0, r1, r2}
            "1047",  # bx r2
            "02000000",  # .word table - . + 2
        ],
        [(8, R_ARM_REL32, TABLE, 0)],
        R_ARM_ABS32,
        {b"$t": 0, b"$d": 8},
        thumb=True,
    ),
    (elf.EM_RISCV, 4): riscv_stub(["03250300", "83254300", "03238300"], R_RISCV_32),
    (elf.EM_RISCV, 8): riscv_stub(["03350300", "83358300", "03330301"], R_RISCV_64),
}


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
    stub = STUBS.get((wrapper.machine.number, word))
    if stub is None:
        message = f"cannot write start-up code for ELF machine {wrapper.machine.number}"
        raise error("unknown-target", message, notes=["the .c and .ll forms suit any target"])

    def start_of(section: int) -> int:
        return wrapper.add_symbol(b"", section, kind=elf.STT_SECTION, binding=elf.STB_LOCAL)

    writable = elf.SHF_ALLOC | elf.SHF_WRITE
    code = wrapper.add_section(b".text", elf.SHF_ALLOC | elf.SHF_EXECINSTR, 4, stub.code)
    text = wrapper.add_section(b".rodata.name", elf.SHF_ALLOC, 1, name + b"\0")
    table = wrapper.add_section(b".data.rel.ro", writable, word, bytes(3 * word))
    array = wrapper.add_section(b".init_array", writable, word, bytes(word), elf.SHT_INIT_ARRAY)

    for mark, offset in stub.mapping_symbols.items():
        wrapper.add_symbol(mark, code, offset, binding=elf.STB_LOCAL)
    entry = wrapper.add_symbol(
        b"register." + name, code, stub.thumb, len(stub.code), elf.STT_FUNC, elf.STB_LOCAL
    )
    symbols = {TABLE: start_of(table), CODE: entry}
    pointers = [start_of(text), start_of(Wrapper.BLOB), wrapper.add_symbol(function, elf.SHN_UNDEF)]

    wrapper.add_relocations(
        code, [(at, kind, symbols[to], addend) for at, kind, to, addend in stub.relocations]
    )
    wrapper.add_relocations(
        table, [(index * word, stub.pointer_type, to, 0) for index, to in enumerate(pointers)]
    )
    wrapper.add_relocations(array, [(0, stub.pointer_type, entry, 0)])

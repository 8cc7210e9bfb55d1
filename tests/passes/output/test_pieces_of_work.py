"""Passes cut their work into batches, chunks and windows. These links cross the cuts."""

import os
import struct
import sys
from pathlib import Path

from linking import Elf, compile_, drive, ld, linker_folder
from support import run

PEAK = """import os, sys
print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"""


def test_memory_does_not_grow_with_many_sections():
    """They alternate between two output sections, so the file's order is not the input's."""
    count, size = 400, 300 << 10
    parts = [
        f'.section .{("rodata", "data")[n % 2]}.s{n},"{("a", "aw")[n % 2]}"\n'
        f".quad base + {n}\n.fill {size - 8}, 1, {n % 255 + 1}"
        for n in range(count)
    ]
    words = [compile_("a.s", "\n".join(parts)), "--defsym=base=1000", "-e0", "--threads=3"]
    peak = run(sys.executable, "-c", PEAK, f"{linker_folder()}/ld", *words, "-o", "out").stdout
    assert int(peak) << 10 < count * size * 2 // 3
    for first, name in enumerate([".rodata", ".data"]):
        data = Elf("out").file.get_section_by_name(name).data()
        for place, n in enumerate(range(first, count, 2)):
            expected = struct.pack("<Q", 1000 + n) + bytes([n % 255 + 1]) * (size - 8)
            assert data.startswith(expected, place * size), n
    for path in ("a.o", "out"):
        os.remove(path)


def test_the_last_of_many_sections_counts():
    plain = "".join(f'.section .x.{n},"a"\n.byte 1\n' for n in range(9000))
    source = compile_("a.s", f'{plain}.section .x.last,"aw"\n.balign 256\n.byte 2\n')
    Path("a.ld").write_text("SECTIONS { .x 0x1000 : { *(.x.*) } }")
    ld(source, "-Ta.ld", "-e0", "-o", "out")
    header = Elf("out").file.get_section_by_name(".x").header
    assert (header.sh_flags, header.sh_addralign, header.sh_size) == (3, 256, 9216 + 1)


def test_a_dropped_call_is_never_scanned():
    """The lone load moves every later pair of relocations by one, across the scan's batches."""
    pair = ".byte 0x66\nlea x@tlsgd(%rip), %rdi\n.word 0x6666\nrex64 call __tls_get_addr@PLT\n"
    pairs = f"{pair}incl (%rax)\n" * 100
    code = f"main: {pairs}mov x@gottpoff(%rip), %rax\n{pairs}mov (%rax), %eax\nret"
    source = f'.globl main\n{code}\n.section .tbss,"awT",@nobits\nx: .long 0'
    drive(compile_("a.s", source, "-Wa,--noexecstack"), "-Wl,--gc-sections")
    run("./out", status=200)
    assert "__tls_get_addr" not in run("readelf", "-rW", "out").stdout

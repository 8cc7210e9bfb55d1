"""The examples of docs/riscv.md and docs/amdgpu.md."""

from pathlib import Path

from linking import Elf, write
from manual import examples, shell
from support import run


def test_riscv():
    write("hello.c", '#include <stdio.h>\nint main(void) { puts("hello"); }')
    shell(*examples("docs/riscv.md", "sh"))
    assert run("qemu-riscv64", "-L", "/usr/riscv64-linux-gnu", "hello").stdout == "hello\n"
    assert all(b"Linker: fitlink" in Path(name).read_bytes() for name in ("hello", "hello.elf"))


def test_amdgpu():
    write("kernel.c", "int f(void); __attribute__((amdgpu_kernel)) void k(int *p) { *p = f(); }")
    write("library.c", "int f(void) { return 1; }")
    write("kernel.hip", 'extern "C" __attribute__((global)) void k(int *p) { *p = 1; }')
    shell(*examples("docs/amdgpu.md", "sh"))
    for name in ("kernel.hsaco", "kernel.co"):
        assert "k.kd" in Elf(name).symbols
        assert b"Linker: fitlink" in Path(name).read_bytes()

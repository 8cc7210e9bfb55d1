"""The examples of docs/riscv.md and docs/amdgpu.md."""

import re
from pathlib import Path

from linking import Elf, linker_folder, write
from support import ENVIRONMENT, ROOT, run


def run_examples(page):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    folder = linker_folder()
    environment = {**ENVIRONMENT, "PATH": f"{ENVIRONMENT['PATH']}:{folder}"}
    run("sh", "-ec", f"fitlink() {{ echo {folder}; }}\n{''.join(blocks)}", env=environment)


def test_riscv():
    write("hello.c", '#include <stdio.h>\nint main(void) { puts("hello"); }')
    run_examples("riscv.md")
    assert run("qemu-riscv64", "-L", "/usr/riscv64-linux-gnu", "hello").stdout == "hello\n"
    assert all(b"Linker: fitlink" in Path(name).read_bytes() for name in ("hello", "hello.elf"))


def test_amdgpu():
    write("kernel.c", "int f(void); __attribute__((amdgpu_kernel)) void k(int *p) { *p = f(); }")
    write("library.c", "int f(void) { return 1; }")
    write("kernel.hip", 'extern "C" __attribute__((global)) void k(int *p) { *p = 1; }')
    run_examples("amdgpu.md")
    for name in ("kernel.hsaco", "kernel.co"):
        assert "k.kd" in Elf(name).symbols
        assert b"Linker: fitlink" in Path(name).read_bytes()

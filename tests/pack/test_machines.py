"""Objects for each machine, linked by other linkers and run, start-up code included."""

from pathlib import Path

import pytest
from support import run

from fitlink.pack import embed

HOSTED = """
#include <stdio.h>
extern const unsigned long long blob_size;
int announce(const char *name, void *data) {
  return printf("%s=%.*s,", name, (int)blob_size, (char *)data);
}
int main(void) { puts("main"); }
"""
BARE = """
extern const unsigned long long blob_size;
extern void (*__init_array_start[])(void);
static int seen;
int announce(const char *name, const char *data) { return seen = name[1] << 16 | data[1] << 8; }
int start(void) { __init_array_start[0](); return seen | blob_size; }
"""
RISCV = "riscv64-unknown-elf-gcc"


@pytest.mark.parametrize("form", ["o", "so", "c", "cpp", "ll"])
def test_every_form_registers_before_main(form):
    embed(b"abc", f"blob.{form}", symbol="blob", register="announce")
    Path("main.c").write_text(HOSTED)
    run("clang-22", "-fPIC", "main.c", f"./blob.{form}")
    assert run("./a.out").stdout == "blob=abc,main\n"


@pytest.mark.parametrize("form", ["o", "so"])
def test_aarch64(form):
    embed(b"abc", f"blob.{form}", symbol="blob", register="announce", target="aarch64-linux-gnu")
    Path("main.c").write_text(HOSTED)
    run("aarch64-linux-gnu-gcc-12", "main.c", f"./blob.{form}", "-Wl,--fatal-warnings")
    output = run("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "a.out").stdout
    assert output == "blob=abc,main\n"


@pytest.mark.parametrize("linker", ["gnu", "lld"])
@pytest.mark.parametrize(
    ("target", "compiler"),
    [
        ("cortex-m0+", "arm-none-eabi-gcc -mcpu=cortex-m0plus"),
        ("thumbv7em-none-eabihf", "arm-none-eabi-gcc -mcpu=cortex-m4 -mfloat-abi=hard"),
        ("riscv32", f"{RISCV} -march=rv32imac -mabi=ilp32"),
        ("riscv32-ilp32f", f"{RISCV} -march=rv32imafc -mabi=ilp32f"),
        ("riscv64-unknown-elf", f"{RISCV} -march=rv64gc -mabi=lp64d"),
        (None, f"{RISCV} -march=rv32ec -mabi=ilp32e"),
    ],
)
def test_firmware(target, compiler, linker, call_firmware):
    Path("main.c").write_text(BARE)
    run(*compiler.split(), "-O1", "-c", "main.c")
    embed(b"abc", "blob.o", symbol="blob", register="announce", target=target, like="main.o")
    program = ["ld.lld-22"] if linker == "lld" else [compiler.split()[0].replace("gcc", "ld")]
    if linker == "gnu" and "rv" in compiler:
        program += ["--no-relax", *["-melf32lriscv"] * ("rv32" in compiler)]
    run(*program, "-e", "start", "main.o", "blob.o", "--fatal-warnings", "-o", "image")
    assert call_firmware(Path("image").read_bytes()) == ord("l") << 16 | ord("b") << 8 | 3

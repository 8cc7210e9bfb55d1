"""Building and running for i386."""

from linking import compile_
from support import run

GCC, GNU_LD = "i686-linux-gnu-gcc-12", "i686-linux-gnu-ld"
CLANG = ["clang-22", "--target=i686-linux-gnu"]
SYSROOT = "/usr/i686-linux-gnu"


def build(name, source, *flags, compiler=(GCC,)):
    return compile_(name, source, *compiler[1:], *flags, compiler=compiler[0])


def assemble(source, name="a"):
    return build(f"{name}.s", source, "-Wa,--noexecstack")


def emulate(**options):
    return run("qemu-i386", "-L", SYSROOT, "./out", **options).stdout


def word_at(elf, address):
    return int.from_bytes(elf.read(address, 4), "little", signed=True)

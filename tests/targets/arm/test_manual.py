"""The examples of docs/arm.md."""

from linking import Elf, write
from manual import examples, shell
from support import run


def test_examples():
    write("hello.c", '#include <stdio.h>\nint main(void) { puts("hello"); }')
    write("secure.c", "__attribute__((cmse_nonsecure_entry)) void entry(void) {} void start() {}")
    shell(*examples("docs/arm.md", "sh"))
    assert run("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "hello").stdout == "hello\n"
    assert run("qemu-arm", "-L", "/usr/arm-linux-gnueabihf", "hello32").stdout == "hello\n"
    assert b"fitlink" in Elf("hello.elf").sections[".comment"].data()
    assert Elf("v2.o").address("entry") == Elf("v1.o").address("entry") == 0x10100001

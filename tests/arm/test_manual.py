"""The examples of docs/arm.md."""

import re
import shlex
import sys

from linking import Elf, linker_folder, write
from support import ROOT, run


def test_examples():
    write("hello.c", '#include <stdio.h>\nint main(void) { puts("hello"); }')
    write("secure.c", "__attribute__((cmse_nonsecure_entry)) void entry(void) {} void start() {}")
    commands = f"""
    fitlink() {{ echo {shlex.quote(linker_folder())}; }}
    ld.fitlink() {{ {shlex.quote(sys.executable)} -m fitlink link "$@"; }}
    """
    page = (ROOT / "docs" / "arm.md").read_text()
    run("bash", "-ec", commands + "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)))
    assert run("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "hello").stdout == "hello\n"
    assert b"fitlink" in Elf("hello.elf").sections[".comment"].data()
    assert Elf("v2.o").address("entry") == Elf("v1.o").address("entry") == 0x10100001

"""The examples of docs/scripts.md."""

import re
from pathlib import Path

from linking import Elf, compile_, ld, write
from manual import examples, shell

PAGE = "docs/scripts.md"
SOURCE = """int count = 1;
__attribute__((noinline)) int step(int by) { return count += by; }
void reset(void) { for (;;) step(2); }
__attribute__((section(".vectors"))) void *const vectors[] = {(void *)0x20004000, reset};"""


def test_examples():
    for text in examples(PAGE, "ld"):
        if named := re.match(r"/\* (\S+) \*/", text):
            write(named[1], text)
    flags = "-mcpu=cortex-m3", "-O1", "-ffunction-sections"
    compile_("main.c", SOURCE, *flags, compiler="arm-none-eabi-gcc")
    shell(*examples(PAGE, "sh"))
    assert Elf("app.elf").address("count") == 0x20000000
    assert Path("app.hex").read_text().startswith(":020000040800F2")
    assert Elf("banks.elf").address("vectors") < 0x8000 <= Elf("banks.elf").address("reset")

    write("board.ld", Path("board.ld").read_text().replace("AT>FLASH", "AT>FLSH"))
    assert ld("-T", "board.ld", "main.o", status=1).stderr in examples(PAGE, "text")

"""The examples of docs/scripts.md."""

import re
import shlex
from pathlib import Path

from linking import Elf, compile_, ld, linker_folder, write
from support import ROOT, run

SOURCE = """int count = 1;
__attribute__((noinline)) int step(int by) { return count += by; }
void reset(void) { for (;;) step(2); }
__attribute__((section(".vectors"))) void *const vectors[] = {(void *)0x20004000, reset};"""


def test_examples():
    page = (ROOT / "docs" / "scripts.md").read_text()
    for text, name in re.findall(r"```ld\n(/\* (\S+) \*/.*?)```", page, re.DOTALL):
        write(name, text)
    flags = "-mcpu=cortex-m3", "-O1", "-ffunction-sections"
    compile_("main.c", SOURCE, *flags, compiler="arm-none-eabi-gcc")
    alias = f'ld.fitlink() {{ {shlex.quote(linker_folder())}/ld "$@"; }}\n'
    run("bash", "-ec", alias + "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)))
    assert Elf("app.elf").address("count") == 0x20000000
    assert Path("app.hex").read_text().startswith(":020000040800F2")
    assert Elf("banks.elf").address("vectors") < 0x8000 <= Elf("banks.elf").address("reset")

    write("board.ld", Path("board.ld").read_text().replace("AT>FLASH", "AT>FLSH"))
    assert f"```text\n{ld('-T', 'board.ld', 'main.o', status=1).stderr}```" in page

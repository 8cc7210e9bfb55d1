"""The examples in the manual's pages on plans, placement and the AI Engine."""

import re
import shlex
from pathlib import Path

from linking import compile_, ld, write
from manual import blocks, python
from support import command
from targets.aie import peano
from targets.aie.peano import function

PAGES = ("docs/plans.md", "docs/placement.md", "docs/ai-engine.md")
KERNEL = "extern int samples[], spectrum[]; void kernel(void) { spectrum[0] = samples[0]; }"
START_UP = """
    extern char __stack_high[]; void kernel(void);
    __attribute__((section(".vectors"))) void *const vectors[] = {__stack_high, kernel};"""


def examples(language):
    return [text for page in PAGES for each, text in blocks(page) if each == language]


def test_examples():
    for text in examples("toml"):
        write(text.split()[1], text)
    write("tensors.csv", *examples("csv"))
    for name, source in ("kernel.c", KERNEL), ("startup.c", START_UP):
        compile_(name, source, "-mcpu=cortex-m4", compiler="arm-none-eabi-gcc")
    start = function("__start", calls=["main"], uses=["_sp_start_value_DM_stack"])
    write("crt0.o", peano.build([start]))
    write("core.o", peano.build([function("core_0_2", 64, uses=["a_ping", "b_ping"])]))

    lines = [shlex.split(line) for text in examples("sh") for line in text.splitlines()]
    for program, *arguments in lines:
        said = {"ld.fitlink": ld, "fitlink": command}[program](*arguments).stderr
        assert re.fullmatch(r"(fitlink: the stack needs \d+ bytes\n(  assumes: .*\n)+)?", said)
    assert all(Path(name).stat().st_size for name in ("kernel.elf", "banks.html", "low.bcf"))
    for text in examples("python"):
        python(text)

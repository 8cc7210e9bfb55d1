"""A rule that names a file places the same code with LTO as without."""

import pytest
from linking import Elf, compile_, drive, write
from support import run

RAM = 0x2000_0000
SCRIPT = """
MEMORY { ROM : ORIGIN = 0, LENGTH = 64K  RAM : ORIGIN = 0x20000000, LENGTH = 8K }
ENTRY(reset)
SECTIONS { %s  .bss : { *(.bss*) } >RAM  /DISCARD/ : { *(.ARM.exidx*) } }
"""
FAST = ".fast : { %s } >RAM AT>ROM\n"
TEXT = ".text : { %s } >ROM\n"
LAYOUTS = {
    "archive": FAST % "*libflash.a:*(.text*)" + TEXT % "*(.text*)",
    "member": FAST % "*flash.o(.text*)" + TEXT % "*(.text*)",
    "excluded": TEXT % "*(EXCLUDE_FILE(*flash.o) .text*)" + FAST % "*(.text*)",
    "the-others": TEXT % "main.o(.text*) scale.o(.text*)" + FAST % "*(.text*)",
}
COMPILERS = {
    "gcc": (["arm-none-eabi-gcc"], "arm-none-eabi-gcc-ar"),
    "clang": (["clang-22", "--target=arm-none-eabi", "-fuse-ld=lld"], "llvm-ar-22"),
}


def build(family, layout):
    (compiler, *flags), ar = COMPILERS[family]
    flags += ["-mcpu=cortex-m3", "-Os", "-flto"]
    sources = {
        "flash.c": "volatile int reg; void erase(int page) { reg = page; }"
        '__attribute__((section(".table"))) void (*const table)(int) = erase;',
        "scale.c": "int scale(int x) { return 3 * x; }",
        "main.c": "void erase(int); int scale(int); void reset(void) { for (;;) erase(scale(2)); }",
    }
    for name, source in sources.items():
        compile_(name, source, *flags, compiler=compiler)
    run(ar, "rc", "libflash.a", "flash.o")
    inputs = ["-T", write("a.ld", SCRIPT % layout), "main.o", "scale.o", "libflash.a"]
    drive(*flags, "-nostdlib", *inputs, compiler=compiler)
    return Elf()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("family", COMPILERS)
def test_code_goes_where_its_files_rule_says(family, layout):
    image = build(family, LAYOUTS[layout])
    assert image.address("erase") >= RAM > image.address("reset")
    if layout != "the-others":
        assert "scale" not in image.symbols  # The other files are still optimised together.


@pytest.mark.parametrize("family", COMPILERS)
def test_a_rule_keeps_what_nothing_refers_to(family):
    image = build(family, FAST % "KEEP(*flash.o(.table))" + TEXT % "*(.text*)")
    assert image.address("table") == RAM


def test_a_rule_may_name_the_compiled_objects():
    image = build("gcc", FAST % "lto-*.o(.text*)" + TEXT % "*(.text*)")
    assert image.address("reset") >= RAM
    assert "erase" not in image.symbols

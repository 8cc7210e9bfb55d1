"""A small firmware that has one of everything that a report tells apart."""

import json

from linking import compile_, ld, write
from support import command, run

ARM = ("-mcpu=cortex-m3", "-mthumb", "-O1", "-ffunction-sections", "-fdata-sections")
GNU_LD = "arm-none-eabi-ld"
SCRIPT = """
MEMORY {
  FLASH (rx) : ORIGIN = 0x8000000, LENGTH = %s
  RAM (rwx) : ORIGIN = 0x20000000, LENGTH = 8K
}
ENTRY(reset)
stack_size = 0x200;
SECTIONS {
  .vectors : { LONG(0x20002000) LONG(reset) } >FLASH
  .text : ALIGN(64) { *(.text*) } >FLASH
  .rodata : { *(.rodata*) . = ALIGN(4); } >FLASH
  .init_array : { KEEP(*(.init_array)) } >FLASH
  .data : { *(.data*) *(.ram_code) . = ALIGN(4); } >RAM AT>FLASH
  .bss : { *(.bss*) *(COMMON) PROVIDE(unwanted = .); } >RAM
  .stack (NOLOAD) : { . = ALIGN(8); . += stack_size; } >RAM
}
"""
MAIN = """
int draw(int);
char pool[%d];
int counter = 7;
_Alignas(16) int aligned = 1;
const char *title = "a title", *shared_text = "in both files";
__attribute__((section(".ram_code"), noinline)) int fast(int x) { return x + counter; }
__attribute__((constructor)) void early(void) { counter++; }
void never_called(void) { counter--; }
void reset(void) { pool[aligned] = draw(fast(*title + *shared_text)); }
"""
DRAW = """
int lookup(int);
const char *volatile again = "in both files";
int draw(int x) { return lookup(x) + *again; }
"""
FONT = """
namespace font { extern const char glyphs[3000] = {1}; }
extern "C" int lookup(int x) { return font::glyphs[x]; }
"""


def compile_arm(name, source, *flags):
    return compile_(name, source, *ARM, *flags, compiler="arm-none-eabi-gcc")


def firmware(flash="16K", pool=1000, debug=()):
    """Build the inputs and return the arguments that link them."""
    members = [
        compile_arm("draw.c", DRAW, *debug),
        compile_arm("font.cc", FONT, "-fno-exceptions", *debug),
    ]
    run("arm-none-eabi-ar", "rcs", "libgfx.a", *members)
    script = write("app.ld", SCRIPT % flash)
    return ["--gc-sections", "-T", script, compile_arm("main.c", MAIN % pool, *debug), "libgfx.a"]


def link_with(linker, *arguments, **options):
    return ld(*arguments, **options) if linker == "fitlink" else run(linker, *arguments, **options)


def sizes(*arguments):
    return json.loads(command("size", "--json", *arguments).stdout)


def items_of(report):
    return [item for section in report["sections"] for item in section["items"]]


def check_sums(report):
    """At every level, the parts are the whole."""
    for memory in report["totals"] + report["regions"]:
        assert sum(line["size"] for line in memory["lines"]) == memory["used"]
        assert sum(memory["kinds"].values()) == sum(memory["files"].values()) == memory["used"]
    for section in report["sections"]:
        end = section["address"]
        for item in section["items"]:
            assert item["address"] == end and item["size"] > 0
            end += item["size"]
        assert end == section["address"] + section["size"] * section["allocated"]

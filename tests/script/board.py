"""A small Cortex-M object with a script, linked by fitlink and by its peers."""

from pathlib import Path

import pytest
from linking import Elf, write
from script.comparison import differences
from support import run

import fitlink

MEMORY = """MEMORY {
  FLASH (rx) : ORIGIN = 0x8000, LENGTH = 1K
  RAM (rwx) : ORIGIN = 0x20000000, LENGTH = 1K
}
"""
PROGRAM = """
.text; .balign 4; .globl reset; .thumb_func; reset: b reset; nop
.section .rodata,"a"; .globl table; table: .fill 10, 1, 0x11
.data; .balign 4; .globl counter; counter: .word 41
.bss; .balign 4; .globl zeroed; zeroed: .skip 40
"""
SECTIONS = """SECTIONS {
  .text : { *(.text*) *(.rodata*) } >FLASH
  .data : { *(.data*) } >RAM AT>FLASH
  .bss : { *(.bss*) } >RAM
}
"""


def assemble(source=PROGRAM, name="a.o"):
    run("arm-none-eabi-as", "-mcpu=cortex-m3", "-mthumb", "-o", name, input=source + "\n")
    return name


def section(name, size, flags="a", alignment=1):
    """An input section, with a global label that is its name without dots."""
    label = name.replace(".", "")
    kind = "nobits" if name.startswith((".bss", ".zeros")) else "progbits"
    body = f".skip {size}" if kind == "nobits" else f".fill {size}, 1, {len(name)}"
    return (
        f'.section {name},"{flags}",%{kind}; .balign {alignment}; .globl {label}; {label}: {body}\n'
    )


def arguments_for(script, words):
    """Unless objects are given, link a.o, which is PROGRAM if the test has not made one."""
    if not any(word.endswith(".o") for word in words):
        words = [*words, "a.o" if Path("a.o").exists() else assemble()]
    return [*words, "-T", write("app.ld", script)]


def link(script, *words):
    return fitlink.link(args=[*arguments_for(script, words), "--no-stack-check"])


def refusal(script, *words):
    with pytest.raises(fitlink.LinkError) as failure:
        link(script, *words)
    return failure.value.diagnostics[0]


def peer(script, *words, linker="arm-none-eabi-ld", status=0):
    run(linker, *arguments_for(script, words), "-o", "peer.elf", status=status)
    return None if status else Elf("peer.elf")


def agreed(script, *words, linker="arm-none-eabi-ld"):
    """Link, require the same result as the peer's, and return it."""
    ours = Elf(link(script, *words).image)
    assert differences(ours, peer(script, *words, linker=linker)) == []
    return ours


def names(elf):
    """The loaded sections, in the order of their headers."""
    return [name for name, each in elf.sections.items() if each["sh_flags"] & 2 and each["sh_size"]]

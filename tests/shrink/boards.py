"""Whole programs with a C library, linked with and without --shrink and run in qemu."""

import functools
import shlex
from pathlib import Path
from typing import NamedTuple

from linking import Elf, compile_, drive, write
from support import run

import fitlink

VENDOR_SCRIPT = """ENTRY(Reset_Handler)
MEMORY { FLASH (rx) : ORIGIN = 0, LENGTH = 256K  RAM (rwx) : ORIGIN = 0x20000000, LENGTH = 64K }
_estack = ORIGIN(RAM) + LENGTH(RAM);
SECTIONS {
  .vectors : { KEEP(*(.vectors)) } >FLASH
  .text : { *(.text*) KEEP(*(.init)) KEEP(*(.fini)) *(.rodata*) *(.ARM.extab*) } >FLASH
  .ARM.exidx : { __exidx_start = .; *(.ARM.exidx*) __exidx_end = .; } >FLASH
  .init_array : { __init_array_start = .; KEEP(*(.init_array*)) __init_array_end = .; } >FLASH
  .fini_array : { KEEP(*(.fini_array*)) . = ALIGN(4); _etext = .; } >FLASH
  _sidata = LOADADDR(.data);
  .data : { _sdata = .; *(.data*) *(.ramfunc) . = ALIGN(4); _edata = .; } >RAM AT>FLASH
  .bss : { __bss_start__ = .; *(.bss*) . = ALIGN(8); __bss_end__ = .; end = .; } >RAM
}"""
START_UP = """#include <stdlib.h>
#include <string.h>
extern unsigned _estack[], _etext[], _sidata[], _sdata[], _edata[], __bss_start__[], __bss_end__[];
void initialise_monitor_handles(void), Reset_Handler(void);
int main(void);
__attribute__((section(".vectors"), used)) void *const vectors[16] = {_estack, Reset_Handler};
%s
void Reset_Handler(void) {
    %s
    for (unsigned *to = __bss_start__; to < __bss_end__;) *to++ = 0;
    initialise_monitor_handles();
    exit(main());
}"""
COPY = "for (unsigned *from = _sidata, *to = _sdata; to < _edata;) *to++ = *from++;"
PICOLIBC = ("--specs=picolibc.specs", "--oslib=semihost", "--crt0=semihost")
SEMIHOSTING = ["-display", "none", "-chardev", "stdio,id=out", "-semihosting-config", "chardev=out"]


class Board(NamedTuple):
    compiler: str
    cpu: tuple[str, ...]
    library: tuple[str, ...]
    flash: int = 0
    ram: int = 0x2000_0000


def newlib(core, *more):
    return Board("arm-none-eabi-gcc", (f"-mcpu={core}",), ("--specs=rdimon.specs", *more))


NEWLIB, NEWLIB_M0 = newlib("cortex-m3"), newlib("cortex-m0")
NANO = newlib("cortex-m3", "--specs=nano.specs", "-u_printf_float", "-u_scanf_float")
ARM_PICOLIBC = Board("arm-none-eabi-gcc", ("-mcpu=cortex-m3",), PICOLIBC)
RV32 = Board(
    "riscv64-unknown-elf-gcc",
    ("-march=rv32imac", "-mabi=ilp32"),
    PICOLIBC,
    0x8000_0000,
    0x8020_0000,
)


@functools.cache
def link_words(board):
    """What the compiler driver gives the linker, with `OBJECTS` for the program's own."""
    words = [*board.cpu, *board.library, "-fno-use-linker-plugin", "-###", "-Wl,OBJECTS"]
    shown = run(board.compiler, *words, "-Tboard.ld", "-Wl,--gc-sections").stderr
    return shlex.split(next(line for line in shown.splitlines() if "collect2" in line))[1:]


class Firmware:
    def __init__(self, board, source, *flags, name="main.c", start_up=None, script=VENDOR_SCRIPT):
        self.board = board
        flags = [*board.cpu, board.library[0], "-Os", "-g", "-w", "-ffunction-sections", *flags]
        head = "#include <stdarg.h>\n#include <stdio.h>\n"
        objects = [compile_(name, head + source, *flags, compiler=board.compiler)]
        if board.library[: len(PICOLIBC)] == PICOLIBC:
            script = f"__flash = {board.flash}; __ram = {board.ram};\nINCLUDE picolibc.ld"
        else:
            start_name, text = start_up or ("start.c", START_UP % ("", COPY))
            objects.append(compile_(start_name, text, *flags, compiler=board.compiler))
        write("board.ld", script)
        at = (words := link_words(board)).index("OBJECTS")
        self.objects, self.words = objects, [*words[:at], *objects, *words[at + 1 :]]

    def link(self, *options):
        """Write out.elf and out.bin, and return what --print-shrink says."""
        outputs = ["-o", "out.elf", "--also-write=out.bin", "--no-stack-check"]
        listing = fitlink.link(args=[*self.words, *outputs, "--print-shrink", *options]).listing
        self.size, self.symbols = Path("out.bin").stat().st_size, Elf("out.elf").symbols
        return listing

    def link_with_lto(self, *options):
        """Through the compiler driver. The objects must have been compiled with -flto."""
        board, words = (
            self.board,
            ["--gc-sections", "--also-write=out.bin", "--print-shrink", *options],
        )
        flags = [*board.cpu, *board.library, "-Os", "-flto", "-Tboard.ld", f"-Wl,{','.join(words)}"]
        return drive(*flags, *self.objects, compiler=board.compiler, output="out.elf").stdout

    def output(self):
        """Run the flashed image."""
        machine = ["qemu-system-arm", "-M", "mps2-an385", "-kernel"]
        if "riscv" in self.board.compiler:
            machine = ["qemu-system-riscv32", "-M", "virt", "-bios"]
        return run(*machine, "out.bin", *SEMIHOSTING, input="", timeout=20).stdout

    def compare(self, *options):
        """Require the same output with the options. Return the bytes saved, and the listing."""
        self.link()
        expected, size = self.output(), self.size
        listing = self.link(*options)
        assert self.output() == expected != ""
        return size - self.size, listing

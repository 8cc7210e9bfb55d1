"""Firmware built with -flto boots, is as small as GNU ld's, and has a bound on its stack."""

import json
import zlib

import pytest
from linking import Elf, compile_, drive, write
from support import command, run

QEMU = "-display none -monitor none -serial none -nic none -chardev stdio,id=console"
QEMU += " -semihosting-config enable=on,target=native,chardev=console"
MAIN = """#include <stdio.h>
int mix(int);
volatile int seed = 3;
int main(void) { puts(mix(seed) == 22 ? "right" : "wrong"); return 0; }"""
MIX = "int mix(int x) { volatile char pad[300]; pad[x] = 7; return pad[x] * x + 1; }"

ARM = ["-mcpu=cortex-m3", "-mthumb", "--specs=nano.specs", "--specs=nosys.specs", "-nostartfiles"]
ARM_SCRIPT = """
MEMORY { FLASH (rx) : ORIGIN = 0, LENGTH = 64K  RAM (rwx) : ORIGIN = 0x20000000, LENGTH = 16K }
ENTRY(reset)
SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } >FLASH
  .data : { data_start = .; *(.data*) data_end = .; } >RAM AT>FLASH
  data_image = LOADADDR(.data);
  .bss : { *(.bss*) } >RAM
  .stack (NOLOAD) : ALIGN(8) { . += __stack_needed; stack_top = .; } >RAM
  end = .;
}
"""
ARM_START = """#include <string.h>
extern char stack_top[], data_start[], data_end[], data_image[];
int main(void);
static void semihost(int operation, const void *argument) {
  register int r0 __asm("r0") = operation;
  register const void *r1 __asm("r1") = argument;
  __asm volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}
KEPT int _write(int file, const char *data, int size) {
  for (int i = 0; i < size; i++) semihost(3, data + i);
  return size;
}
KEPT void *_sbrk(int size) { extern char end[]; static int n; n += size; return end + n - size; }
void reset(void) {
  memcpy(data_start, data_image, data_end - data_start);
  main();
  semihost(0x18, (void *)0x20026);
}
__attribute__((section(".vectors"), used)) void *const vectors[] = {stack_top, reset};
"""
RISCV = ["-march=rv32imac", "-mabi=ilp32", "--specs=picolibc.specs", "--oslib=semihost"]
RISCV += ["--crt0=hosted"]
RISCV_SCRIPT = """
__flash = 0x80000000; __flash_size = 0x40000; __ram = 0x80200000; __ram_size = 0x10000;
__stack_size = __stack_needed;
INCLUDE picolibc.ld
"""
BOARDS = {
    "cortex-m": ("arm-none-eabi-gcc", ARM, ARM_SCRIPT, "arm -M mps2-an385 -kernel"),
    "riscv": ("riscv64-unknown-elf-gcc", RISCV, RISCV_SCRIPT, "riscv32 -M virt -bios"),
}


def build(board, *extra):
    """Return the compiler, and its arguments for the link."""
    compiler, flags, script, _ = BOARDS[board]
    flags = [*flags, "-Os", "-flto", "-ffunction-sections", "-fdata-sections", *extra]
    sources = {"main.c": MAIN, "mix.c": MIX, **({"start.c": ARM_START} if board != "riscv" else {})}
    objects = [compile_(*source, *flags, compiler=compiler) for source in sources.items()]
    return compiler, [*flags, *objects, "-T" + write("board.ld", script), "-Wl,--gc-sections"]


def flash(image):
    run("llvm-objcopy-22", "-Obinary", image, "flash.bin")
    with open("flash.bin", "rb") as file:
        return file.read()


def boot(board):
    flash("out")
    return run(*f"qemu-system-{BOARDS[board][3]} flash.bin {QEMU}".split(), input="").stdout


@pytest.mark.parametrize("board", BOARDS)
def test_it_boots_with_a_measured_stack_and_is_no_larger_than_gnu_lds(board):
    compiler, arguments = build(board, "-DKEPT=__attribute__((used))")
    drive(*arguments, compiler=compiler)
    assert boot(board) == "right\n"
    assert Elf().symbols["seed"]["st_info"]["bind"] == "STB_LOCAL"  # The compiler saw it all.
    bound = json.loads(command("stack", "out", "--json").stdout)["total"]
    assert 300 < bound <= Elf().address("__stack_needed") < 2000
    run(compiler, *arguments, "-Wl,--defsym=__stack_needed=2048", "-o", "gnu")
    assert len(flash("out")) <= len(flash("gnu"))


def test_system_calls_survive_though_only_a_late_call_needs_them():
    """The compiler turns printf into puts or the like, so a linker may learn of _write too late."""
    compiler, arguments = build("cortex-m", "-DKEPT=")
    drive(*arguments, compiler=compiler)
    assert boot("cortex-m") == "right\n"


def test_the_symbols_of_a_plans_checksum_survive():
    compiler, arguments = build("cortex-m", "-DKEPT=")
    source = 'const unsigned crc[2] = {0}; const char text[] = "summed";'
    arguments.append(compile_("crc.c", source, *ARM, "-flto", compiler=compiler))
    write("plan.toml", '[checksum."crc+4"]\nalgorithm = "crc32"\nstart = "text"\nend = "text+6"')
    drive(*arguments, "-Wl,--plan=plan.toml", compiler=compiler)
    stored = flash("out")[Elf().address("crc") + 4 :][:4]
    assert int.from_bytes(stored, "little") == zlib.crc32(b"summed")


def test_a_shrunk_program_gets_a_measured_stack():
    compiler, arguments = build("riscv")
    drive(*arguments, "-Wl,--shrink", compiler=compiler)
    assert boot("riscv") == "right\n"


def test_the_functions_that_a_plan_names_survive():
    compiler, arguments = build("cortex-m", "-DKEPT=")
    write("plan.toml", '[stack]\nentries = ["reset", "mix"]')
    drive(*arguments, "-Wl,--plan=plan.toml", compiler=compiler)
    assert Elf().symbols["mix"]["st_info"]["bind"] == "STB_GLOBAL"

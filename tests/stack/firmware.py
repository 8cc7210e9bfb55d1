"""Small Cortex-M programs on real C libraries."""

from pathlib import Path

from support import run

from stack.emulator import STACK_TOP

LIBRARIES = {
    "newlib": ["--specs=nosys.specs"],
    "nano": ["--specs=nano.specs", "--specs=nosys.specs", "-u", "_printf_float"],
    "picolibc": ["--specs=picolibc.specs", "-DPICOLIBC"],
}

SCRIPT = """
MEMORY { FLASH (rx) : ORIGIN = 0, LENGTH = 256K  RAM (rwx) : ORIGIN = 0x20000000, LENGTH = 256K }
ENTRY(start)
SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } >FLASH
  .ARM.exidx : { __exidx_start = .; *(.ARM.exidx*) __exidx_end = .; } >FLASH
  .data : { *(.data*) } >RAM AT>FLASH
  __arm32_tls_tcb_offset = 8;
  .tbss : { *(.tbss*) } >RAM
  .bss (NOLOAD) : { . = ALIGN(8); __tls_base = .; . += 64; *(.bss*) *(COMMON) } >RAM
  %s
}
"""
ROOMY = f"""
  .heap (NOLOAD) : ALIGN(8) {{ end = .; __heap_start = .; . += 0x4000; __heap_end = .; }} >RAM
  stack_top = {STACK_TOP};
"""

PRINTING = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
extern char stack_top[], __tls_base[];
volatile int ticks, output;
volatile double reading = 12345.678e30;
int samples[300];

#ifdef PICOLIBC
static int put(char c, FILE *file) { return output = c; }
static FILE console = FDEV_SETUP_STREAM(put, NULL, NULL, _FDEV_SETUP_WRITE);
FILE *const stdout = &console, *const stderr = &console;
void _set_tls(void *);
void _exit(int status) { for (;;) {} }
#else
int _write(int file, const char *data, int size) { output = *data; return size; }
#endif

static void report(void) {
  char line[400];
  memset(line, 'a' + ticks, sizeof line - 1);
  line[sizeof line - 1] = 0;
  printf("%d ticks, %.9s, %f %g\n", ticks, line, reading, 1 / reading);
}
static void render(void) { volatile char page[200]; page[ticks] = 1; }
static void format(void) { char text[32]; snprintf(text, 32, "%d", ticks); output = text[0]; }
static void (*const handlers[])(void) = {report, render, format};
static int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

__attribute__((noinline)) void finish(void) { for (;;) output = 0; }
void tick(void) { ticks++; }
void start(void) {
#ifdef PICOLIBC
  _set_tls(__tls_base);
#endif
#ifdef UNBUFFERED
  setvbuf(stdout, NULL, _IONBF, 0);
#endif
#ifdef SORT
  for (int i = 0; i < 300; i++) samples[i] = i * 7919 % 1009;
  qsort(samples, 300, sizeof *samples, compare);
#endif
  for (volatile int i = 0; i < 3; i++) handlers[i]();
  finish();
}
__attribute__((section(".vectors"), used))
void *const vectors[16] = {stack_top, start, [15] = tick};
"""


def build_firmware(source, *flags, cpu="cortex-m3", stack=ROOMY):
    Path("firmware.c").write_text(source)
    Path("firmware.ld").write_text(SCRIPT % stack)
    options = [f"-mcpu={cpu}", "-mthumb", "-O2", "-nostartfiles", "-Wl,--gc-sections"]
    run("arm-none-eabi-gcc", *options, *flags, "-Tfirmware.ld", "firmware.c", "-o", "firmware.elf")
    return Path("firmware.elf")

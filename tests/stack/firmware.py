"""Small Cortex-M programs on real C libraries."""

from pathlib import Path

from support import run

from stack.emulator import STACK_TOP

LIBRARIES = {
    "newlib": ["--specs=nosys.specs"],
    "nano": ["--specs=nano.specs", "--specs=nosys.specs", "-u_printf_float"],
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
    run("arm-none-eabi-gcc", *options, "firmware.c", *flags, "-Tfirmware.ld", "-o", "firmware.elf")
    return Path("firmware.elf")


# Much of the C library, and libgcc's assembly.
VARIED = r"""
#define _GNU_SOURCE
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <wchar.h>
extern char stack_top[], __tls_base[];
volatile double x = 1234.5678e20, y;
volatile float small = 0.7f;
volatile long long wide = 98765432109876;
volatile int zero, output;
char text[400];

#ifdef PICOLIBC
static int put(char c, FILE *file) { return output = c; }
static int get(FILE *file) { return "12 3.5e9 word\n"[output++ % 14]; }
static FILE console = FDEV_SETUP_STREAM(put, get, NULL, _FDEV_SETUP_RW);
FILE *const stdout = &console, *const stderr = &console, *const stdin = &console;
void _set_tls(void *);
void _exit(int status) { for (;;) {} }
#else
int _write(int file, const char *data, int size) { volatile char pad[300]; return *pad = 1, size; }
int _read(int file, char *data, int size) { return memcpy(data, "12 3.5e9 word\n", 14), 14; }
#endif
static int compare(const void *a, const void *b) { return strcoll(text + *(int *)a, text); }

__attribute__((noinline)) void finish(void) { for (;;) output = 0; }
void start(void) {
  int n, keys[40] = {5, 3, 9, 1};
  double d;
  wchar_t letters[9];
  time_t when = wide % 2000000000;
#ifdef PICOLIBC
  _set_tls(__tls_base);
#endif
  snprintf(text, sizeof text, "%.30e %ls %10s %lld", x, L"wide", "text", wide);
  y = strtod(text, NULL) + strtof("1.00000005960464477539", NULL) + strtoll("-77", NULL, 0);
  sscanf("17 2.5e-300 abc", "%i %lf %[a-z]", &n, &d, text);
  scanf("%d %lf %s", &n, &d, text);
  fprintf(stderr, "%g\n", sin(x) + pow(x, 0.3) + tgamma(small) + tanf(small * 1e20f));
  puts(text), putchar(10), fflush(stdout), fseek(stdout, 0, SEEK_CUR), ungetc(1, stdin);
  strftime(text, sizeof text, "%c %Z", localtime(&when));
  output = mbstowcs(letters, text, 8) + wide / (zero + 7) + 99 % (zero + 5) + rand() + (int)small;
  output = !strstr(text, "no such text") + (unsigned long long)x + (long long)small;
  qsort(keys, 40, sizeof *keys, compare);
  output = !bsearch(keys, keys, 40, sizeof *keys, compare);
  free(realloc(calloc(9, 9), 999));
  finish();
}
__attribute__((section(".vectors"), used)) void *const vectors[] = {stack_top, start};
"""

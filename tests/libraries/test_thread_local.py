"""Thread-local common symbols, which gfortran makes of OpenMP's `threadprivate` blocks."""

import pytest
from libraries.building import exit_status, library
from linking import Elf, compile_, drive, ld, write

BLOCK = '__asm__(".tls_common block, %d, 64"); extern __thread int block[];'
MAIN = """
#include <pthread.h>
__thread int next = 1;
int fill(void);
void *other(void *unused) { block[0] = 100; return 0; }
int main() {
    pthread_t thread;
    block[0] = fill();
    pthread_create(&thread, 0, other, 0);
    pthread_join(thread, 0);
    return block[0] + block[63] + next + (long)block % 64;
}"""
FILL = "int fill(void) { for (int i = 0; i < 64; i++) block[i] = 7; return 2; }"


def objects():
    return compile_("main.c", BLOCK % 4 + MAIN), compile_("fill.c", BLOCK % 256 + FILL, "-fPIC")


@pytest.mark.parametrize("flags", [[], ["-no-pie"], ["-static", "-Wl,--gc-sections"]])
def test_each_thread_has_its_own_common_block(flags):
    drive(*objects(), *flags)
    assert exit_status() == 10


@pytest.mark.parametrize("flags", [[], ["-d"]])
def test_a_thread_local_common_survives_a_partial_link(flags):
    ld("-r", *flags, *objects(), "-o", "joined.o")
    drive("joined.o")
    assert exit_status() == 10


def test_a_script_need_not_name_thread_local_commons():
    script = write("a.ld", "SECTIONS { .tbss : { *(.tbss) } .bss : { *(COMMON) } }")
    ld("-shared", "-T", script, objects()[1], "-o", "out")
    assert Elf().sections[".tbss"]["sh_size"] == 256

"""Thread-local variables: gfortran's `threadprivate` commons, and libraries that disagree."""

import pytest
from linking import Elf, compile_, drive, ld, write
from passes.inputs.building import exit_status, library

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


@pytest.mark.parametrize("order", [1, -1])
def test_a_library_initialises_a_thread_local_common(order):
    main = compile_("main.c", BLOCK % 4 + "int main() { return *block; }")
    drive("-Wl,--no-as-needed", *[main, library("block", "__thread int block = 42;")][::order])
    assert exit_status() == 42


def test_a_thread_local_common_takes_a_librarys_size():
    drive(objects()[0], library("fill", BLOCK % 256 + FILL))
    assert (exit_status(), Elf().dynamic_symbols["block"]["st_size"]) == (10, 256)


@pytest.mark.parametrize(("ours", "theirs"), [("", "__thread"), ("__thread", "")])
def test_a_library_must_agree_with_the_definition_that_it_uses(ours, theirs):
    user = library("user", f"extern {theirs} int v; int get(void) {{ return v; }}")
    main = compile_("main.c", "int get(void); int main() { return get(); }")
    source = f"{ours} int v = 1;"
    for definition in (compile_("v.c", source), library("v", source)):
        said = drive(main, user, definition, status=1).stderr
        assert "libuser.so" in said and "thread-local" in said


@pytest.mark.parametrize("flags", [[], ["-flto"]])
@pytest.mark.parametrize(
    ("ours", "theirs", "status"),
    [("", "__thread", 21), ("__thread", "", 21), ("__thread", "__thread", 2)],
)
def test_a_variable_replaces_only_a_librarys_of_its_own_kind(ours, theirs, status, flags):
    own = library("own", f"{theirs} int v = 20; int get(void) {{ return v; }}")
    source = f"{ours} int v = 1; int get(void); int main() {{ return get() + v; }}"
    drive(*flags, compile_("main.c", source, *flags), own)
    assert exit_status() == status


def test_initialised_data_may_not_follow_the_zeros():
    """The two variables would have one address."""
    source = compile_("a.c", "__thread int zero, one = 1; int _start(void) { return zero + one; }")

    def link(first, second, status):
        rules = " ".join(f"{name} : {{ *({name}) }}" for name in (".text", first, second))
        script = write("a.ld", f"SECTIONS {{ {rules} }}")
        return ld(source, "-T", script, "-o", "out", status=status).stderr

    assert ".tdata must come before the zeros of .tbss" in link(".tbss", ".tdata", 1)
    link(".tdata", ".tbss", 0)
    assert (Elf().address("one"), Elf().address("zero")) == (0, 4)

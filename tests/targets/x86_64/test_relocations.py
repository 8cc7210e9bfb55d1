"""x86-64's relocations: what they are relaxed to, and both ends of each range."""

import pytest
from linking import Elf, compile_, drive, write
from support import run

import fitlink

TLS_LIBRARY = """
__thread int theirs = 3; static __thread int inner[2] = {1, 2};
int sum(void) { return inner[0]++ + inner[1] + theirs; }
"""
TLS_MAIN = """
#include <pthread.h>
extern __thread int theirs; int sum(void);
__thread int ours = 10; static __thread int zero;
__thread char aligned[3] __attribute__((aligned(128)));
void *total(void *result) {
  *(long *)result = ours++ + zero++ + theirs++;
  *(long *)result += sum() + (long)aligned % 128;
  return 0;
}
int main() {
  long first, second; pthread_t thread;
  total(&first);
  pthread_create(&thread, 0, total, &second); pthread_join(thread, 0);
  return first == second ? first : 1;
}
"""
TLS_FLAGS = [
    ["-ftls-model=global-dynamic"],
    ["-ftls-model=global-dynamic", "-fno-plt"],
    ["-ftls-model=global-dynamic", "-mcmodel=large"],
    ["-mtls-dialect=gnu2"],
    ["-ftls-model=initial-exec"],
]


@pytest.mark.parametrize("flags", TLS_FLAGS, ids=" ".join)
def test_thread_local_models(flags):
    library = compile_("l.c", TLS_LIBRARY, "-O2", "-fPIC", *flags)
    main = compile_("m.c", TLS_MAIN, "-O2", "-fPIC", *flags)
    drive(library, "-shared", output="libl.so")
    for rest in (["./libl.so"], ["./libl.so", "-no-pie"], [library], [library, "-static"]):
        drive(main, *rest)
        run("./out", status=20)
        assert "__tls_get_addr@plt>\n" not in run("objdump", "--disassemble=total", "out").stdout


@pytest.mark.parametrize("kind", ["-static", "-static-pie", "-no-pie", "-pie"])
def test_an_ifunc_is_resolved_and_has_one_address(kind):
    source = """static int real(void) { return 42; } static void *choose(void) { return real; }
        int f(void) __attribute__((ifunc("choose"))); int (*pointer)(void) = f;"""
    main = "int f(void); extern int (*pointer)(void); int main() { return pointer == f ? f() : 1; }"
    drive(write("a.c", source), write("m.c", main), kind)
    run("./out", status=42)


def test_copies_and_function_addresses_are_shared_with_the_library():
    library = """int counter = 1; extern int alias __attribute__((alias("counter")));
        void f(void) { alias += 40; } void *address(void) { return f; }"""
    drive(write("l.c", library), "-shared", "-fPIC", output="libl.so")
    main = """extern int counter; void f(void), *address(void);
        int main() { f(); return counter + (address() == f); }"""
    drive(write("m.c", main), "./libl.so", "-fno-pic", "-no-pie")
    run("./out", status=42)
    assert "R_X86_64_COPY" in run("readelf", "-r", "out").stdout


def test_loads_from_the_got_are_relaxed():
    source = compile_("a.s", ".globl _start\n_start: mov x@GOTPCREL(%rip), %rax\n.data\nx: .long 0")
    assert fitlink.link([source], pie=True).read(".text")[:3] == b"\x48\x8d\x05"
    assert (
        fitlink.link([source], pie=True, args=["--no-relax"]).read(".text")[:3] == b"\x48\x8b\x05"
    )


@pytest.mark.parametrize(
    ("kind", "size", "least", "greatest"),
    [
        ("32", 4, 0, 2**32 - 1),
        ("32S", 4, -(2**31), 2**31 - 1),
        ("16", 2, -(2**15), 2**16 - 1),
        ("8", 1, -128, 255),
        ("PC32", 4, -(2**31), 2**31 - 1),
        ("PLT32", 4, -(2**31), 2**31 - 1),
        ("PC16", 2, -(2**15), 2**16 - 1),
        ("PC8", 1, -128, 127),
    ],
)
def test_both_ends_of_each_range(kind, size, least, greatest):
    source = compile_("a.s", f".globl _start\n_start: .reloc ., R_X86_64_{kind}, x\n.zero {size}")
    origin = 0x1000_0000 if kind[0] == "P" else 0

    def link(value):
        address = (origin + value) % 2**64
        return fitlink.link([source], args=["-Ttext=0x10000000", f"--defsym=x={address:#x}"])

    for value in (least, greatest):
        assert Elf(link(value).image).read(0x1000_0000, size) == (value % 256**size).to_bytes(
            size, "little"
        )
    for value in (least - 1, greatest + 1):
        with pytest.raises(
            fitlink.LinkError,
            match=rf"R_X86_64_{kind} against x .* {value} is not in \[{least}, {greatest}\]",
        ):
            link(value)


def test_a_large_section_with_relocations_is_written_in_slices():
    """Fields at every alignment, so that some lie across the places where slices would end."""
    count = 300_000
    table = f".section .rodata\n.globl table\ntable: .rept {count}\n.byte 7\n.quad x\n.endr"
    linked = fitlink.link([compile_("a.s", table)], args=["-e0", "--defsym=x=0x1122334455667788"])
    assert linked.read(".rodata") == b"\x07\x88\x77\x66\x55\x44\x33\x22\x11" * count
    fitlink.link(["a.o"], args=["-e0", "--defsym=x=0x1122334455667788"], output="out")
    assert Elf().sections[".rodata"].data() == linked.read(".rodata")
